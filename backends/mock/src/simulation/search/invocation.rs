//! How this program was started: what its environment asks for, and the command that repeats it.

use std::cell::Cell;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::{env, mem, thread};

use super::replay::{self, Replay};
use super::replay_file;
use super::report::Report;

#[derive(Default)]
pub(super) struct Environment {
    pub(super) seeds: Option<RangeInclusive<u64>>,
    pub(super) shard: Option<(u64, u64)>,
    pub(super) replay: Option<Replay>,
    pub(super) twice: bool,
    pub(super) trace: Option<PathBuf>,
}

fn variable<T>(
    name: &str,
    parse: impl FnOnce(&str) -> Result<T, String>,
) -> Result<Option<T>, Report> {
    let value = env::var_os(name).filter(|value| !value.is_empty());
    let parsed = value.map(|value| parse(&value.to_string_lossy())).transpose();
    parsed.map_err(|why| Report::invalid(format!("{name}: {why}")))
}

fn parse_seeds(text: &str) -> Option<RangeInclusive<u64>> {
    let (first, last) = match text.split_once("..") {
        Some((start, end)) => (start.parse().ok()?, end.parse::<u64>().ok()?.checked_sub(1)?),
        None => (text.parse().ok()?, text.parse().ok()?),
    };
    (first <= last).then_some(first..=last)
}

fn parse_shard(text: &str) -> Option<(u64, u64)> {
    let (index, count) = text.split_once('/')?;
    Some((index.parse().ok()?, count.parse().ok()?)).filter(|(index, count)| index < count)
}

impl Environment {
    pub(super) fn read() -> Result<Self, Report> {
        let seeds = "expected a number, or a range that is not empty such as 0..10000";
        let shard = "expected INDEX/COUNT with an index below the count, such as 0/4";
        let twice = |text: &str| {
            text.parse::<u8>().ok().filter(|flag| *flag < 2).ok_or("expected 0 or 1".into())
        };
        Ok(Self {
            seeds: variable("COKERN_SEED", |text| parse_seeds(text).ok_or(seeds.into()))?,
            shard: variable("COKERN_SHARD", |text| parse_shard(text).ok_or(shard.into()))?,
            replay: variable("COKERN_REPLAY", replay_file::from_value)?,
            twice: variable("COKERN_TWICE", twice)? == Some(1),
            trace: env::var_os("COKERN_TRACE").filter(|path| !path.is_empty()).map(PathBuf::from),
        })
    }
}

/// An id for the next simulation: a hash of its test's name and its position in that test. It lets
/// `COKERN_REPLAY` apply only to the simulation that printed it.
pub(super) fn next_simulation_id() -> u32 {
    thread_local!(static STARTED: Cell<u32> = const { Cell::new(0) });
    let ordinal = STARTED.replace(STARTED.get().wrapping_add(1));
    replay::hash(format!("{} {ordinal}", thread::current().name().unwrap_or_default()).as_bytes())
}

/// A shell command that runs this program again or, of a test binary, only this test.
pub(super) fn command() -> String {
    let mut arguments = env::args_os().map(|argument| argument.to_string_lossy().into_owned());
    let (program, mut arguments) =
        (arguments.next().unwrap_or_default(), Vec::from_iter(arguments));
    // The test harness names a thread after its test, and cargo keeps test binaries in `deps`.
    let folder = Path::new(&program).parent().and_then(Path::file_name).unwrap_or_default();
    let thread = thread::current();
    if let Some(test) = thread.name().filter(|name| *name != "main" && folder == "deps") {
        let ignored =
            arguments.iter().any(|flag| flag == "--ignored" || flag == "--include-ignored");
        arguments = vec!["--exact".into(), test.into()];
        arguments.extend(ignored.then(|| "--include-ignored".into()));
    }
    let mut words = match cargo_command(Path::new(&program)) {
        Some(cargo) => cargo.into_iter().chain(arguments.first().map(|_| "--".into())).collect(),
        None => vec![program],
    };
    words.extend(arguments);
    let quoter = shlex::Quoter::new().allow_nul(true);
    quoter.join(words.iter().map(String::as_str)).unwrap_or_default()
}

/// The cargo command that builds and runs `program`, if cargo started it.
fn cargo_command(program: &Path) -> Option<Vec<String>> {
    let (package, root) = (env::var("CARGO_PKG_NAME").ok()?, env::var_os("CARGO_MANIFEST_DIR")?);
    let (name, folder) = (program.file_stem()?.to_str()?, program.parent()?);
    let exists = |path: String| Path::new(&root).join(path).exists();
    let (verb, target) = match (folder.file_name()?.to_str()?, name.rsplit_once('-')) {
        ("deps", Some((name, _)))
            if exists(format!("tests/{name}.rs")) || exists(format!("tests/{name}/main.rs")) =>
        {
            ("test", vec!["--test", name])
        }
        ("deps", _) => ("test", vec![]),
        ("examples", _) => ("run", vec!["--example", name]),
        ("debug" | "release", _) => ("run", vec!["--bin", name]),
        _ if name == "rust_out" => ("test", vec!["--doc"]),
        _ => return None,
    };
    let release = folder.ends_with("release") || folder.parent()?.ends_with("release");
    let words = ["cargo", verb].into_iter().chain(release.then_some("--release"));
    let parent = parent_command().unwrap_or_default();
    let words = words.chain(["-p", &package]).chain(target).chain(feature_flags(&parent));
    Some(words.map(String::from).collect())
}

/// Cargo does not tell a program its features, so they are read from the parent's command line. Only
/// Linux gives that out as a file.
fn parent_command() -> Option<String> {
    cfg_select! {
        target_os = "linux" => {
            let parent = std::os::unix::process::parent_id();
            std::fs::read_to_string(format!("/proc/{parent}/cmdline")).ok()
        }
        _ => None,
    }
}

/// The feature flags in `command`, a NUL-separated command line, if it is cargo's.
fn feature_flags(command: &str) -> impl Iterator<Item = &str> {
    let (mut words, mut before) = (command.split_terminator('\0'), "");
    let is_cargo = words.next().is_some_and(|program| Path::new(program).ends_with("cargo"));
    words.take_while(move |word| is_cargo && *word != "--").filter(move |word| {
        let flags = ["-F", "--features", "--all-features", "--no-default-features"];
        flags[..2].contains(&mem::replace(&mut before, word))
            || flags.iter().any(|flag| word.starts_with(flag))
    })
}

#[test]
fn only_cargos_own_feature_flags_are_repeated() {
    let flags = |line: &str| Vec::from_iter(feature_flags(&line.replace(' ', "\0"))).join(" ");
    let chosen = "--features a,b -F c -Fd --features=e --no-default-features --all-features";
    assert_eq!(flags(&format!("/bin/cargo test -q {chosen} name -- --features x")), chosen);
    assert_eq!(flags("grep -F text") + &flags(""), "");
}
