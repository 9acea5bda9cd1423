//! A C program made of cases. With no argument it lists them, and with one it runs that one.

use std::io::ErrorKind;
use std::os::unix::fs::symlink;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::{env, fs, thread};

pub(crate) struct Program(PathBuf);

/// One of cargo's outputs, which lie beside this test.
pub(crate) fn library(file: &str) -> String {
    env::current_exe().unwrap().with_file_name(file).display().to_string()
}

/// What runs the programs of another architecture.
static EMULATOR: LazyLock<Option<String>> = LazyLock::new(|| env::var("COKERN_EMULATOR").ok());

/// A folder that has the shared library under its SONAME.
static INSTALLED: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = PathBuf::from(library("installed"));
    fs::create_dir_all(&folder).unwrap();
    match symlink("../libcokern_hook.so", folder.join("libcokern_hook.so.0")) {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => panic!("{error}"),
        _ => folder,
    }
});

fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let [printed, complaints] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(output.status.success(), "{command:?}: {}\n{printed}{complaints}", output.status);
    printed
}

impl Program {
    /// Builds `source`, under `tests/`, as the variant `label`.
    pub(crate) fn build(source: &str, label: &str, arguments: &[&str]) -> Self {
        let root = Path::new(env!("CARGO_MANIFEST_DIR"));
        let name = format!("{}-{label}-{}", source.replace('/', "-"), std::process::id());
        let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
        let compiler = match env::consts::ARCH {
            "x86" => "i686-linux-gnu-gcc".into(),
            "arm" if EMULATOR.is_some() => "arm-linux-gnueabihf-gcc".into(),
            arch if EMULATOR.is_some() => format!("{arch}-linux-gnu-gcc"),
            _ => "cc".into(),
        };
        output_of(
            Command::new(compiler)
                .args(["-g", "-Wall", "-Wextra", "-Wno-unused-parameter", "-pthread", "-I"])
                .args([
                    root.join("../include"),
                    root.join("tests").join(source),
                    "-o".into(),
                    path.clone(),
                ])
                .args(arguments)
                .arg(format!("-Wl,-rpath,{}", INSTALLED.display()))
                .arg("-lm"),
        );
        Self(path)
    }

    /// What `case` prints. It must succeed.
    pub(crate) fn run(&self, case: &str) -> String {
        output_of(&mut self.command(case))
    }

    /// As [`run`](Self::run), for a case that reads `$SEED`.
    pub(crate) fn run_seed(&self, case: &str, seed: u64) -> String {
        output_of(self.command(case).env("SEED", seed.to_string()))
    }

    /// What `case` prints on standard error. It must abort.
    pub(crate) fn last_words(&self, case: &str) -> String {
        let output = self.command(case).output().unwrap();
        assert_eq!(output.status.signal(), Some(libc::SIGABRT), "{case}: {output:?}");
        String::from_utf8(output.stderr).unwrap()
    }

    fn command(&self, case: &str) -> Command {
        let mut command = Command::new("timeout");
        command.arg("60").args(&*EMULATOR).arg(&self.0).args((!case.is_empty()).then_some(case));
        command
    }

    /// Calls `check` for all of its cases at once, since they mostly sleep.
    pub(crate) fn for_each_case(&self, check: impl Fn(&str) + Sync) {
        let cases = self.run("");
        assert!(!cases.is_empty());
        thread::scope(|scope| cases.lines().for_each(|case| _ = scope.spawn(|| check(case))));
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        // A program that has failed stays, to be debugged.
        if !thread::panicking() {
            fs::remove_file(&self.0).unwrap();
        }
    }
}
