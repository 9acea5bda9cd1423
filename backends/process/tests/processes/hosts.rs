//! Programs among the other hosts: the network, seeds, schedules and replay.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::LazyLock;
use std::time::{Duration, UNIX_EPOCH};

use cokern::net::TcpListener;
use cokern_mock::{Cause, Faults, Sim, Simulation};
use cokern_process::{Processes, Program};

use crate::support::{build, command, deed};

static CLIENT: LazyLock<PathBuf> = LazyLock::new(|| build("client", "cc", &["client.c"]));
static STATIC_CLIENT: LazyLock<PathBuf> =
    LazyLock::new(|| build("static-client", "cc", &["client.c", "-static"]));
static SERVER: LazyLock<PathBuf> =
    LazyLock::new(|| build("server", "rustc", &["--edition=2024", "server.rs"]));

/// `.ci/checks/processes long` asks for more seeds with `COKERN_SEED`.
fn simulation() -> Simulation {
    [&CLIENT, &STATIC_CLIENT, &SERVER].into_iter().for_each(|program| _ = LazyLock::force(program));
    Simulation::new().runs(10)
}

fn client(sim: &Sim, name: &str, server: &str) -> Program {
    sim.process(name, command(&*CLIENT, &[server, "7000", name])).expect_exit()
}

fn two_clients_and_a_server(sim: &Sim) {
    sim.process("server", command(&*SERVER, &[]));
    let a = client(sim, "a", "server");
    let b = sim.process("b", command(&*STATIC_CLIENT, &["server", "7000", "b"])).expect_exit();
    assert!(a.wait().success() && b.wait().success(), "{}{}", a.stderr(), b.stderr());
    assert_eq!([a.stdout(), b.stdout()], ["A", "B"]);
    assert!(matches!(&sim.read_file("server", "/tmp/requests").unwrap()[..], b"ab" | b"ba"));
}

#[test]
fn c_clients_and_a_rust_server_repeat_exactly() {
    simulation().twice().check(two_clients_and_a_server);
}

#[test]
fn searches_run_in_parallel_and_in_shards() {
    assert_eq!(
        Simulation::runs(simulation(), 12).check_parallel(3, two_clients_and_a_server).runs(),
        12
    );
    assert_eq!(simulation().shard(1, 5).check(two_clients_and_a_server).runs(), 2);
}

#[test]
fn calls_are_traced_like_a_tasks() {
    let trace = simulation().faults(Faults::none()).trace(0, two_clients_and_a_server);
    let lines = Vec::from_iter(trace.steps().iter().map(ToString::to_string));
    for wanted in
        ["a  main  connect 3 server:7000", "a  main  write 1 \"A\"", "/tmp/requests \"b\""]
    {
        assert!(lines.iter().any(|line| line.contains(wanted)), "no {wanted} in\n{trace}");
    }
    assert!(!trace.to_string().contains("src/calls"), "{trace}");
}

#[test]
fn a_trace_names_the_file_that_is_missing() {
    let remove = |sim: &Sim| _ = sim.process("a", command("unlink", &["/nowhere"])).wait();
    let trace = Simulation::new().trace(0, remove).to_string();
    assert!(trace.contains("/nowhere fails: NotFound"), "{trace}");
}

#[test]
fn a_program_talks_to_a_task() {
    simulation().check(|sim| {
        sim.host("task", |cx| {
            TcpListener::bind(cx, "0.0.0.0:7000")?.accept().and_then(|(stream, _)| {
                while stream.read(&mut [0; 8])? > 0 {}
                stream.write_all(b"from a task")
            })
        });
        let client = client(sim, "a", "task");
        assert!(client.wait().success());
        assert_eq!(client.stdout(), "from a task");
    });
}

#[test]
fn a_program_meets_crashes_partitions_and_unknown_names() {
    simulation().runs(3).check(|sim| {
        let complaint = |name, server| {
            let client = client(sim, name, server);
            client.wait();
            client.stderr()
        };
        sim.process("server", command(&*SERVER, &[]));
        assert_eq!(complaint("a", "server"), "");
        sim.crash("server");
        assert_eq!(complaint("a", "server"), "connect: Connection refused\n");
        sim.restart("server");
        assert_eq!(complaint("a", "server"), "");
        sim.partition("a", "server");
        assert_eq!(complaint("a", "server"), "connect: Connection timed out\n");
        assert_eq!(complaint("a", "nowhere"), "Name or service not known\n");
    });
}

#[test]
fn all_that_a_program_sees_comes_from_the_seed() {
    let seen = RefCell::new(BTreeSet::new());
    simulation().twice().check(|sim| {
        sim.set_system_time("box", UNIX_EPOCH + Duration::from_secs(77));
        let program = sim.process("box", deed(&["observe"]));
        assert!(program.wait().success());
        assert_eq!(program.stdout().lines().next(), Some("box 77 1000 clean"));
        seen.borrow_mut().insert(program.stdout());
    });
    assert!(seen.borrow().len() >= 10);
}

#[test]
fn a_race_between_threads_is_found_and_replayed() {
    let withdraw = |sim: &Sim, how| {
        let bank = sim.process("bank", deed(&[how]));
        assert!(bank.wait().success(), "{}", bank.stdout());
    };
    let report = simulation().runs(200).run(|sim| withdraw(sim, "race")).unwrap_err();
    assert!(report.message().contains("the balance is -100"), "{report}");
    assert!(report.to_string().contains("Shrunk to 1 reordering"), "{report}");
    let replay = Simulation::new().replay(&report.replay().unwrap().to_string());
    let again = replay.run(|sim| withdraw(sim, "race")).unwrap_err();
    assert_eq!((again.cause(), again.trace()), (Cause::Panic, report.trace()));

    simulation().runs(30).twice().check(|sim| withdraw(sim, "locked"));
}
