//! Files and directories.

use std::io::{Read, Seek, SeekFrom, Write};
use std::path::Path;

use cokern::{Cx, Error, Result};
use cokern_mock::Simulation;
use cokern_os::fs::{self, File, Metadata};
use fastrand::Rng;

use super::difference;
use crate::harness::{Scratch, bytes};

suite! {
    linux file_scripts_give_the_same_on_a_real_disk_and_a_simulated_one,
}

const PATHS: [&str; 12] =
    ["a", "a", "b", "b", "d", "d/a", "d/e", "d/e/a", "a/x", "d/../b", "a/", "d/"];
const FILES: usize = 2;

/// Numbers that stand first say which of the open files.
#[derive(Clone, Copy, Debug)]
enum Step {
    /// Read, write, append, truncate, create and create new.
    Open(usize, &'static str, [bool; 6]),
    Read(usize, usize, Option<u64>),
    Write(usize, usize, Option<u64>),
    Seek(usize, SeekFrom),
    SetLen(usize, u64),
    Sync(usize),
    About(usize),
    OnPath(&'static str, &'static str),
    Rename(&'static str, &'static str),
}

fn script(seed: u64) -> Vec<Step> {
    let rng = &mut Rng::with_seed(seed);
    let path = |rng: &mut Rng| rng.choice(PATHS).unwrap();
    let calls = [
        "read",
        "write",
        "write",
        "metadata",
        "read_dir",
        "create_dir",
        "create_dir_all",
        "remove_file",
        "remove_dir",
        "remove_dir_all",
    ];
    let step = |rng: &mut Rng| {
        let (file, offset) = (rng.usize(..FILES), rng.bool().then(|| rng.u64(..2_000)));
        match rng.u8(..20) {
            0..4 => Step::Open(
                file,
                path(rng),
                [70, 80, 25, 20, 70, 10].map(|percent| rng.u8(..100) < percent),
            ),
            4..6 => Step::Read(file, rng.usize(1..1_500), offset),
            6..9 => Step::Write(file, rng.usize(1..1_500), offset),
            9 => Step::Seek(
                file,
                [SeekFrom::Current, SeekFrom::End][rng.usize(..2)](rng.i64(-900..900)),
            ),
            10 => Step::SetLen(file, rng.u64(..2_000)),
            11 => [Step::Sync, Step::About][rng.usize(..2)](file),
            12..18 => Step::OnPath(rng.choice(calls).unwrap(), path(rng)),
            // Versions of Linux differ in which error wins if the new name ends in a slash.
            _ => Step::Rename(path(rng), path(rng).trim_end_matches('/')),
        }
    };
    let both_ways = [true, true, false, false, true, false];
    let start = [
        Step::OnPath("create_dir", "d"),
        Step::Open(0, "b", both_ways),
        Step::Open(1, "d/a", both_ways),
    ];
    start.into_iter().chain((0..60).map(|_| step(rng))).collect()
}

fn about(metadata: Metadata) -> String {
    if metadata.is_dir() { "a directory".into() } else { format!("{} bytes", metadata.len()) }
}

fn digest(contents: &[u8]) -> String {
    let sum =
        contents.iter().fold(0_u32, |sum, byte| sum.wrapping_mul(31).wrapping_add((*byte).into()));
    format!("{} bytes, {sum:x}", contents.len())
}

fn on_path(cx: &Cx, call: &str, path: &Path) -> Result<String> {
    match call {
        "read" => return fs::read(cx, path).map(|contents| digest(&contents)),
        "metadata" => return fs::metadata(cx, path).map(about),
        "read_dir" => {
            let entries = fs::read_dir(cx, path)?.map(Result::unwrap);
            let mut all = Vec::from_iter(
                entries.map(|it| (it.file_name(), it.file_type().unwrap().is_dir())),
            );
            all.sort();
            return Ok(format!("{all:?}"));
        }
        "write" => fs::write(cx, path, bytes(0, 0..600)),
        "create_dir" => fs::create_dir(cx, path),
        "create_dir_all" => fs::create_dir_all(cx, path),
        "remove_file" => fs::remove_file(cx, path),
        "remove_dir" => fs::remove_dir(cx, path),
        _ => fs::remove_dir_all(cx, path),
    }
    .map(|()| String::new())
}

fn perform(
    cx: &Cx,
    root: &Path,
    files: &mut [Option<(File, bool)>; FILES],
    step: Step,
) -> Result<String> {
    let open = |index: usize| files[index].as_ref().map(|open| &open.0).ok_or(Error::Closed);
    let done = |()| String::new();
    match step {
        Step::Open(index, path, [read, write, append, truncate, create, new]) => {
            let mut options = File::options();
            options
                .read(read)
                .write(write)
                .append(append)
                .truncate(truncate)
                .create(create)
                .create_new(new);
            let file = options.open(cx, root.join(path))?;
            let is_directory = file.metadata()?.is_dir();
            files[index] = Some((file, is_directory));
            Ok(String::new())
        }
        Step::Read(index, count, offset) => {
            let (mut file, mut buffer) = (open(index)?, vec![0; count]);
            let count = match offset {
                Some(offset) => file.read_at(&mut buffer, offset)?,
                None => file.read(&mut buffer)?,
            };
            Ok(digest(&buffer[..count]))
        }
        Step::Write(index, count, Some(offset)) => {
            Ok(open(index)?.write_at(&bytes(count, 0..count), offset)?.to_string())
        }
        Step::Write(index, count, None) => {
            Ok(open(index)?.write(&bytes(count, 0..count))?.to_string())
        }
        // What a position in a directory means is up to the file system.
        Step::Seek(index, _) if matches!(files[index], Some((_, true))) => Ok(String::new()),
        Step::Seek(index, to) => Ok(open(index)?.seek(to)?.to_string()),
        Step::SetLen(index, length) => open(index)?.set_len(length).map(done),
        Step::Sync(index) => open(index)?.sync_data().map(done),
        Step::About(index) => open(index)?.metadata().map(about),
        Step::OnPath(call, path) => on_path(cx, call, &root.join(path)),
        Step::Rename(from, to) => fs::rename(cx, root.join(from), root.join(to)).map(done),
    }
}

fn play(cx: &Cx, root: &Path, script: &[Step]) -> Vec<String> {
    fs::create_dir_all(cx, root).unwrap();
    let mut files = Default::default();
    let outcomes =
        script.iter().map(|step| format!("{:?}", perform(cx, root, &mut files, *step))).collect();
    fs::remove_dir_all(cx, root).unwrap();
    outcomes
}

fn file_scripts_give_the_same_on_a_real_disk_and_a_simulated_one(cx: &Cx) {
    for seed in 0..60 {
        let (root, script) = (Scratch::new(), script(seed));
        let real = play(cx, &root.0, &script);
        Simulation::new().runs(1).check(|sim| {
            let (root, theirs) = (root.0.clone(), script.clone());
            let simulated = sim.join(sim.host("host", move |cx| play(cx, &root, &theirs)));
            difference(seed, &script, &real, &simulated).inspect(|text| panic!("{text}"));
        });
    }
}
