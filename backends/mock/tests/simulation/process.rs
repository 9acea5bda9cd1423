//! What a user sees of a whole test binary. Each test starts this one again, to play that part.

use std::io::{BufRead, BufReader};
use std::process::{Command, Output, Stdio};
use std::{env, fs, thread};

use cokern::net::TcpStream;
use cokern_mock::{Faults, Sim, Simulation};

use crate::support::{alone, ask, assert_has, count_twice, echo, few, race};

const CHILD: &str = "COKERN_TEST_CHILD";

fn is_child() -> bool {
    env::var_os(CHILD).is_some()
}

/// Runs `command` as a user without cargo would, and returns whether it passed and its output.
fn run(command: &mut Command) -> (bool, String) {
    command.env(CHILD, "1").env_remove("CARGO_PKG_NAME").env("RUST_BACKTRACE", "0");
    let Output { status, stdout, stderr } = command.output().unwrap();
    (status.success(), String::from_utf8([stdout, stderr].concat()).unwrap())
}

/// Runs a line that a report has printed.
fn shell(line: &str) -> (bool, String) {
    cfg_select! {
        windows => {
            let arguments = line.strip_prefix("cmd ").unwrap();
            run(std::os::windows::process::CommandExt::raw_arg(&mut Command::new("cmd"), arguments))
        }
        _ => run(Command::new("sh").args(["-c", line])),
    }
}

fn this_test() -> Command {
    let program = env::current_exe().unwrap().into();
    let mut words = env::var_os("COKERN_EMULATOR").into_iter().chain([program]);
    let mut command = Command::new(words.next().unwrap());
    command.args(words).args(["--exact", thread::current().name().unwrap()]);
    command
}

/// The command in `report` that sets `variable`.
fn command_in<'a>(report: &'a str, variable: &str) -> &'a str {
    report.lines().find(|line| line.contains(&format!("{variable}="))).unwrap().trim()
}

fn report_in(output: &str) -> &str {
    let report = &output[output.find("Simulation failed").expect(output)..];
    &report[..report.find("\nthread '").expect(output)]
}

#[test]
fn the_printed_commands_replay_the_failure_among_other_simulations() {
    if is_child() {
        few().check(|sim| count_twice(sim, false));
        Simulation::new().seeds(100..1000).shard(1, 2).check(race);
        unreachable!();
    }
    let (passed, output) = run(&mut this_test());
    assert!(!passed);
    assert_eq!(
        output.matches("\nthread '").count(),
        1,
        "only the final panic is printed:\n{output}"
    );
    let report = report_in(&output);

    assert_eq!(report_in(&shell(command_in(report, "COKERN_SEED")).1), report);
    let (passed, replayed) = shell(command_in(report, "COKERN_REPLAY"));
    let table = &report[report.find(" panicked").unwrap()..report.find("Run it again").unwrap()];
    assert!(!passed);
    assert_has(report_in(&replayed), table);
    assert_eq!(replayed.matches("saved by another simulation").count(), 1);
}

#[test]
fn the_printed_commands_replay_a_long_string_from_a_file() {
    if is_child() {
        few().check(|sim| assert!((0..300).any(|_| !sim.chance(0.9999))));
    }
    let output = run(&mut this_test()).1;
    assert!(report_in(&output).lines().all(|line| line.len() < 400), "{output}");
    let command = command_in(&output, "COKERN_REPLAY");
    assert_has(report_in(&shell(command).1), "Simulation failed: the test panicked at");
    let path = &command[command.find('@').unwrap() + 1..command.find(".replay").unwrap() + 7];
    fs::remove_file(path).unwrap();
    assert_has(shell(command).1, &format!("COKERN_REPLAY: cannot read {path:?}"));
}

#[test]
fn the_printed_commands_of_version_1_still_replay() {
    if is_child() {
        println!(
            "{}",
            few().runs(1).seeds(1..2).check(|sim| assert!(sim.random(0..1_000_000) != 123_456))
        );
        return;
    }
    assert!(run(&mut this_test()).0);
    assert_has(
        run(this_test().env("COKERN_REPLAY", "cokern1-80EtLQEBAAACAMDEBy1NgOHP")).1,
        "random 123456",
    );
}

/// Starts this test again, and returns what it writes up to the line that names a host.
fn first_complaint() -> String {
    let mut child =
        this_test().env(CHILD, "1").stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let (mut errors, mut text) = (BufReader::new(child.stderr.take().unwrap()), String::new());
    while !text.contains("on host") && errors.read_line(&mut text).unwrap() > 0 {}
    child.kill().and_then(|()| child.wait()).unwrap();
    text
}

/// Runs `body` in a task, with the seed 42.
fn with_a_parser(body: fn(&cokern::Cx)) {
    Simulation::new().seeds(42..50).check(|sim| {
        sim.host("server", move |cx| cx.task().name("parser").spawn(body).unwrap().join(cx));
    });
}

#[test]
fn a_stack_overflow_names_the_seed_and_the_task() {
    fn recurse(frame: &[u8; 256]) -> u8 {
        use std::hint::black_box;
        if black_box(false) { 0 } else { recurse(black_box(&[0; 256])) ^ black_box(frame)[0] }
    }
    if is_child() {
        return with_a_parser(|_| _ = recurse(&[0; 256]));
    }
    let text = first_complaint();
    assert_has(&text, "stack overflow: task 'parser'");
    assert_has(&text, "COKERN_SEED=42.\nThe task is on host 'server'.");
}

#[test]
fn an_endless_loop_names_the_seed_and_the_task() {
    if is_child() {
        return with_a_parser(|cx| {
            while cx.now() == cokern::Instant::ZERO {
                thread::park()
            }
        });
    }
    let text = first_complaint();
    assert_has(
        &text,
        "(COKERN_SEED=42), task 'parser#2' on host 'server' has made no blocking call for 3s",
    );
}

#[test]
fn the_environment_picks_seeds_saves_traces_and_is_checked() {
    if is_child() {
        return println!("{}", few().check(|sim| count_twice(sim, false)));
    }
    let says = |variables: &[&str], passes: bool, text: &str| {
        let variables = variables.iter().map(|variable| variable.split_once('=').unwrap());
        let (passed, output) = run(this_test().envs(variables).arg("--nocapture"));
        assert_has(&output, text);
        assert_eq!(passed, passes);
    };
    says(&["COKERN_SEED=18446744073709551615"], true, "1 run passed");
    says(&["COKERN_SEED=10..110", "COKERN_SHARD=3/4", "COKERN_TWICE=1"], true, "25 runs passed");
    for bad in [
        "SEED=x",
        "SEED=-1",
        "SEED=5..5",
        "SHARD=4/4",
        "SHARD=0/0",
        "TWICE=2",
        "REPLAY=x",
        "TRACE=/",
    ] {
        says(
            &[&format!("COKERN_{bad}")],
            false,
            &format!("failed: COKERN_{}: ", bad.split('=').next().unwrap()),
        );
    }
    let path = format!("{}/trace-{}.json", env!("CARGO_TARGET_TMPDIR"), std::process::id());
    says(&[&format!("COKERN_TRACE={path}")], true, "50 runs passed");
    assert_has(fs::read_to_string(&path).unwrap(), "\"name\":\"think\"");
    fs::remove_file(path).unwrap();
}

#[test]
fn memory_stays_level_over_many_runs() {
    if !is_child() {
        let (passed, output) = run(&mut this_test());
        return assert!(passed && output.contains("1 passed"), "{output}");
    }
    let resident_pages = || memory_stats::memory_stats().unwrap().physical_mem / 4096;
    let test = |sim: &Sim| {
        // A task that holds the `Sim` makes a cycle.
        let held = sim.clone();
        sim.server("server", move |cx| (held.now(), echo(cx)));
        alone(sim, |cx| {
            Ok(TcpStream::connect(cx, "server:1").and_then(|stream| ask(&stream, 1)).ok())
        });
    };
    let simulation = Simulation::new().faults(Faults::all());
    simulation.check(test);
    let before = resident_pages();
    simulation.runs(50_000).check(test);
    // The least that can be allocated, lost once in each run, would be some 200 pages.
    assert!(resident_pages() < before + 100, "from {before} to {} pages", resident_pages());
}
