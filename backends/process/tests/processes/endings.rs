//! How programs end, and what the test learns of that.

use std::os::unix::process::ExitStatusExt;
use std::time::Duration;

use cokern_mock::{Cause, Faults, Simulation};
use cokern_process::Processes;

use crate::support::{command, deed, failure};

const SECOND: Duration = Duration::from_secs(1);

#[test]
fn an_unexpected_exit_fails_the_run_with_the_last_lines() {
    for code in ["0", "3"] {
        let report = failure(|sim| _ = sim.process("a", deed(&["exit", code])));
        let message = report.message();
        assert_eq!(report.cause(), Cause::Exit);
        assert!(
            message.contains(&format!("on host 'a' ended unexpectedly, with exit status: {code}"))
        );
        assert!(
            message.contains("Its last lines:\n  line 11\n  line 12\n")
                && message.ends_with("line 30")
        );
    }
}

#[test]
fn the_test_gets_the_status_and_both_streams() {
    Simulation::new().runs(2).check(|sim| {
        let program = sim.process("a", deed(&["exit", "3"]));
        assert_eq!((program.status(), program.wait().code()), (None, Some(3)));
        assert!(
            program.stdout().starts_with("line 2\nline 4\n")
                && program.stderr().ends_with("line 29\n")
        );
        sim.restart("a");
        assert_eq!((program.status(), program.wait().code()), (None, Some(3)));
        assert_eq!(program.stdout().lines().count(), 30);

        assert_eq!(sim.process("a", deed(&["abort"])).wait().signal(), Some(libc::SIGABRT));
        assert_eq!(sim.process("a", deed(&["fault"])).wait().signal(), Some(libc::SIGSEGV));
        assert_eq!(program.status().and_then(|status| status.code()), Some(3));
    });
}

#[test]
fn a_program_that_gives_up_on_a_faulty_disk_is_restarted() {
    Simulation::new().runs(1).faults(Faults::none().io_errors(1.0)).check(|sim| {
        sim.write_file("a", "/file", "readable").unwrap();
        let cat = sim.process("a", command("cat", &["/file"]));
        sim.sleep(SECOND / 4);
        assert_eq!(cat.stderr().matches("Input/output error").count(), 3);
        sim.stop_faults();
        assert_eq!((cat.wait().code(), &*cat.stdout()), (Some(0), "readable"));
    });
}

#[test]
fn the_test_gives_the_input() {
    Simulation::new().runs(1).check(|sim| {
        let cat = sim.process("a", command("cat", &[])).stdin([0xFF, b'a']);
        assert_eq!((cat.wait().code(), cat.stdout_bytes()), (Some(0), vec![0xFF, b'a']));
    });
}

#[test]
fn a_signal_from_the_test_runs_a_handler_or_is_a_crash() {
    Simulation::new().runs(2).check(|sim| {
        let program = sim.process("a", deed(&["idle"]));
        sim.sleep(SECOND);
        sim.signal("a", libc::SIGINT);
        sim.restart("a");
        sim.sleep(SECOND);
        sim.pause("a");
        sim.signal("a", libc::SIGTERM);
        sim.sleep(SECOND);
        assert_eq!(program.status(), None);
        sim.resume("a");
        sim.sleep(SECOND);
        assert_eq!(program.stdout(), "started\nstarted\ngoodbye after 15\n");
        assert!(program.status().unwrap().success());
    });
}

#[test]
fn a_wait_that_does_not_end_names_the_call() {
    let report = failure(|sim| _ = sim.process("a", deed(&["idle"])).wait_within(3 * SECOND));
    assert_eq!(report.cause(), Cause::NoProgress);
    assert!(
        report.message().ends_with("task 'main' on host 'a' waits in clock_nanosleep"),
        "{report}"
    );
}

#[test]
fn a_program_that_cannot_be_started_is_named() {
    for (program, why) in [
        ("no-such-program", "it is in no directory of PATH"),
        ("/no/such/program", "No such file or directory"),
        ("/", "Permission denied"),
    ] {
        let report = failure(|sim| _ = sim.process("a", command(program, &[])));
        let wanted = format!("program '{program}' on host 'a' cannot be started: {why}");
        assert!(
            report.cause() == Cause::Unsupported && report.message().starts_with(&wanted),
            "{report}"
        );
    }
}
