//! Building the programs in `tests/programs`, and other helpers.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::{env, fs};

use cokern_mock::{Report, Sim, Simulation};

pub(crate) static DEEDS: LazyLock<PathBuf> = LazyLock::new(|| build("deeds", "cc", &["deeds.c"]));

pub(crate) fn build(name: &str, compiler: &str, arguments: &[&str]) -> PathBuf {
    // Each build of the tests has a folder, since a program that is replaced loses its `/proc/self/exe`.
    let tests = env::current_exe().unwrap();
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(tests.file_name().unwrap());
    fs::create_dir_all(&folder).unwrap();
    let path = folder.join(format!("program-{name}"));
    // Another run of the tests may be using the old one.
    let (new, mut command) =
        (path.with_extension(std::process::id().to_string()), Command::new(compiler));
    command.current_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/programs"));
    if compiler == "cc" {
        command.args(["-pthread", "-Wall", "-Wextra"]);
    }
    let output = command.args(arguments).arg("-o").arg(&new).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    fs::rename(new, &path).unwrap();
    path
}

pub(crate) fn command(program: impl AsRef<Path>, arguments: &[&str]) -> Command {
    let mut command = Command::new(program.as_ref());
    command.args(arguments);
    command
}

pub(crate) fn deed(arguments: &[&str]) -> Command {
    command(&*DEEDS, arguments)
}

/// The report on a test that fails with its first seed.
pub(crate) fn failure(test: impl Fn(&Sim)) -> Report {
    // Built now, so that the compiler's time does not count as an endless loop.
    LazyLock::force(&DEEDS);
    Simulation::new().runs(1).run(test).expect_err("the run should fail")
}

/// An empty real directory, which is removed with this.
pub(crate) struct Scratch(pub(crate) PathBuf);

impl Scratch {
    pub(crate) fn new(name: &str) -> Self {
        let path = env::temp_dir().join(format!("cokern-{}-{name}", std::process::id()));
        fs::create_dir(&path).unwrap();
        Self(path.canonicalize().unwrap())
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        _ = fs::remove_dir_all(&self.0);
    }
}
