//! Nothing reaches the real machine, and no process outlives its run.

use std::cell::Cell;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, fs, thread};

use cokern_mock::{Cause, Simulation};
use cokern_process::Processes;

use crate::support::{DEEDS, Scratch, build, command, deed, failure};

/// How many live processes have `tag` among their arguments.
fn count_processes(tag: &str) -> usize {
    let lines =
        fs::read_dir("/proc").unwrap().flatten().flat_map(|it| fs::read(it.path().join("cmdline")));
    lines.filter(|line| line.split(|byte| *byte == 0).any(|word| word == tag.as_bytes())).count()
}

#[test]
fn calls_that_are_not_simulated_fail_the_run_by_name() {
    let shared_memory = libc::SYS_shmdt.to_string();
    for (arguments, wanted) in [
        (
            &["fork"][..],
            "called `clone`, which cannot be simulated: a host has one process, so the program cannot fork",
        ),
        (&["system"], "cannot fork or spawn"),
        (
            &["share"],
            "called `mmap`, which cannot be simulated: it asks for a shared mapping of a file",
        ),
        (&["call", &shared_memory], "called `shmdt`, which cannot be simulated"),
        (&["flood"], "called `write`, which cannot be simulated: more than 64 MiB of output"),
        (&["call", "9999"], "called system call 9999, which cannot be simulated"),
    ] {
        let report = failure(|sim| _ = sim.process("a", deed(arguments)).wait());
        assert!(
            report.cause() == Cause::Unsupported && report.message().contains(wanted),
            "{report}"
        );
    }
}

#[test]
fn calls_with_nonsense_arguments_never_upset_the_simulator() {
    let program = build("nonsense", "cc", &["nonsense.c"]);
    let mut calls = 0;
    for seed in 0..40 {
        // The program may end in any way, or get stuck, so the verdict does not matter.
        let trace = Simulation::new().step_limit(3_000).trace(seed, |sim| {
            sim.process("a", command(&program, &[])).wait_within(Duration::from_secs(10));
        });
        assert!(
            trace.steps().iter().all(|step| step.operation != "panic"),
            "seed {seed}:\n{trace}"
        );
        calls += trace.steps().len();
    }
    assert!(calls > 10_000, "{calls}");
}

#[test]
fn changes_to_real_files_go_to_the_simulated_disk() {
    let (scratch, names) = (Scratch::new("overlay"), ["changed", "moved", "removed"]);
    let directory = scratch.0.to_str().unwrap();
    names.iter().for_each(|name| fs::write(scratch.0.join(name), "old").unwrap());
    let listing = |sim: &cokern_mock::Sim| {
        let ls = sim.process("a", command("ls", &["-x", directory]));
        assert!(ls.wait().success(), "{}", ls.stderr());
        Vec::from_iter(ls.stdout().split_whitespace()).join(" ")
    };
    Simulation::new().runs(3).check(|sim| {
        assert!(sim.process("a", deed(&["change", directory])).wait().success());
        assert_eq!(sim.read_file("a", scratch.0.join("changed")).unwrap(), b"older");
        assert_eq!(sim.read_file("a", scratch.0.join("arrived")).unwrap(), b"old");
        assert_eq!(listing(sim), "arrived changed made");
    });
    assert_eq!(fs::read_dir(&scratch.0).unwrap().count(), names.len());
    names.iter().for_each(|name| assert_eq!(fs::read(scratch.0.join(name)).unwrap(), b"old"));
}

#[test]
fn a_real_file_that_does_not_fit_on_the_disk_stays_whole() {
    let scratch = Scratch::new("too-large");
    let path = scratch.0.join("file").into_os_string().into_string().unwrap();
    fs::write(&path, [1; 10_000]).unwrap();
    Simulation::new().runs(1).check(|sim| {
        sim.set_disk_size("a", 4096);
        assert!(!sim.process("a", deed(&["chmod", &path])).wait().success());
        let count = sim.process("a", command("wc", &["-c", &path]));
        assert!(
            count.wait().success() && count.stdout().starts_with("10000 "),
            "{}",
            count.stdout()
        );
    });
}

#[test]
fn changing_a_real_file_syncs_no_other_name() {
    let (scratch, losses) = (Scratch::new("unsynced"), Cell::new(0));
    let path = scratch.0.join("file").into_os_string().into_string().unwrap();
    fs::write(&path, "old").unwrap();
    Simulation::new().runs(20).check(|sim| {
        assert!(sim.process("a", deed(&["unsynced", &path])).wait().success());
        sim.power_cut("a");
        assert_eq!(sim.read_file("a", &path).unwrap(), b"old");
        losses.update(|count| count + usize::from(sim.read_file("a", "/unsynced").is_err()));
    });
    assert!(losses.get() > 0);
}

#[test]
fn a_process_dies_with_its_host_and_with_its_run() {
    let tag = format!("outlives-{}", std::process::id());
    let run = Simulation::new().runs(1).run(|sim| {
        for name in ["a", "b", "c"] {
            sim.process(name, deed(&["idle", &tag]));
        }
        sim.sleep(Duration::from_secs(1));
        sim.power_cut("a");
        sim.pause("b");
        panic!("{} are left", count_processes(&tag));
    });
    assert!(run.unwrap_err().message().ends_with("2 are left"));
    assert_eq!(count_processes(&tag), 0);
}

/// Has `command`, which ends in this test program, run only the calling test, and that run `deed`.
fn inner_run(mut command: Command, program: &str, deed: &str) -> Command {
    let test = thread::current().name().unwrap().to_owned();
    command
        .args(["--exact", &test, "--nocapture"])
        .env("INNER_PROGRAM", program)
        .env("INNER_DEED", deed);
    command.env("COKERN_SEED", "7");
    command
}

/// Whether this is such a run, which it then makes.
fn is_inner_run() -> bool {
    let (Ok(program), Ok(deed)) = (env::var("INNER_PROGRAM"), env::var("INNER_DEED")) else {
        return false;
    };
    let arguments = Vec::from_iter(deed.split(' '));
    Simulation::new().check(|sim| _ = sim.process("a", command(&program, &arguments)).wait());
    true
}

#[test]
fn a_crashed_start_keeps_no_descriptor_or_thread() {
    if env::var_os("INNER_PROGRAM").is_none() {
        // Other tests open descriptors too, so this one runs alone.
        let output = inner_run(Command::new(env::current_exe().unwrap()), "", "").output().unwrap();
        return assert!(output.status.success(), "{output:?}");
    }
    let count = |directory| fs::read_dir(directory).unwrap().count();
    Simulation::new().check(|sim| {
        sim.process("a", command("sleep", &["1000"]));
        let counts = [(); 20].map(|()| {
            sim.restart("a");
            sim.sleep(Duration::from_secs(1));
            (count("/proc/self/fd"), count("/proc/self/task"))
        });
        // A thread that has been joined may still be listed for a moment.
        assert!(counts[19].0 == counts[0].0 && counts[19].1 < counts[0].1 + 10, "{counts:?}");
    });
}

#[test]
fn a_spinning_thread_is_reported_and_dies_with_the_test() {
    if is_inner_run() {
        return;
    }
    let (tag, own) =
        (format!("spins-{}", std::process::id()), Command::new(env::current_exe().unwrap()));
    let mut inner = inner_run(own, DEEDS.to_str().unwrap(), &format!("spin {tag}"));
    let mut test = inner.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(test.stderr.take().unwrap()).lines().map(Result::unwrap);
    let report = lines.find(|line| line.contains("'main'")).unwrap();
    // On a busy machine, the report can come before the program has started.
    while count_processes(&tag) == 0 && test.try_wait().unwrap().is_none() {
        thread::sleep(Duration::from_millis(10));
    }
    assert_eq!(test.try_wait().unwrap(), None);
    test.kill().and_then(|()| test.wait()).unwrap();
    let wanted = "(COKERN_SEED=7), task 'main' on host 'a' has made no blocking call";
    assert!(report.contains(wanted), "{report}");
    let is_gone = (0..6_000).any(|_| {
        thread::sleep(Duration::from_millis(10));
        count_processes(&tag) == 0
    });
    assert!(is_gone);
}

#[test]
fn a_system_that_forbids_ptrace_or_seccomp_gives_one_clear_error() {
    if is_inner_run() {
        return;
    }
    let own = env::current_exe().unwrap();
    for (name, number) in [("ptrace", libc::SYS_ptrace), ("seccomp", libc::SYS_seccomp)] {
        let strict = deed(&["forbid", &number.to_string(), own.to_str().unwrap()]);
        let output = inner_run(strict, DEEDS.to_str().unwrap(), "nothing").output().unwrap();
        let text = String::from_utf8_lossy(&output.stdout);
        let wanted = format!(
            "cannot be started: this system does not allow {name}: Operation not permitted"
        );
        assert!(!output.status.success() && text.matches(&wanted).count() == 1, "{text}");
    }
}
