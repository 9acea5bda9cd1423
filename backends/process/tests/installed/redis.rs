//! Redis, with its append-only file.

use std::process::Command;
use std::time::Duration;

use cokern_mock::{Cause, Faults, Sim, Simulation};
use cokern_process::{Processes, Program};

fn start(sim: &Sim, sync: &str) -> Program {
    let mut redis = Command::new("redis-server");
    redis.args([
        "--protected-mode",
        "no",
        "--save",
        "",
        "--appendonly",
        "yes",
        "--appendfsync",
        sync,
    ]);
    redis.current_dir("/data");
    sim.process("store", redis)
}

fn ask(sim: &Sim, command: &str) -> String {
    let answer = crate::ask(sim, "store:6379", &format!("{command}\r\n"), 1);
    answer.map_or_else(|error| error.to_string(), |line| line.trim_end().into())
}

fn write_and_cut_power(sim: &Sim, sync: &str) {
    // It exits if its file ends in a torn write, which is then lost as well.
    start(sim, sync).expect_exit();
    assert_eq!(ask(sim, "INCR visits"), ":1");
    sim.power_cut("store");
    sim.restart("store");
    assert_eq!(ask(sim, "INCR visits"), ":2", "an acknowledged write was lost");
}

#[test]
fn it_keeps_an_acknowledged_write_with_appendfsync_always() {
    Simulation::new().runs(20).twice().check(|sim| write_and_cut_power(sim, "always"));
}

#[test]
fn it_is_caught_losing_one_with_appendfsync_no() {
    let report = Simulation::new().run(|sim| write_and_cut_power(sim, "no")).unwrap_err();
    let text = report.to_string();
    assert!(
        report.cause() == Cause::Panic && text.contains("an acknowledged write was lost"),
        "{text}"
    );
    assert!(text.contains("the unsynced part of /data/appendonlydir/"), "{text}");
}

#[test]
fn its_keys_expire_in_virtual_time_and_it_shuts_down_on_a_signal() {
    Simulation::new().runs(2).twice().check(|sim| {
        let redis = start(sim, "everysec");
        assert_eq!([ask(sim, "SET brief 1 EX 30"), ask(sim, "SET lasting 1")], ["+OK", "+OK"]);
        sim.sleep(Duration::from_secs(60));
        assert_eq!(ask(sim, "DBSIZE"), ":1");
        sim.signal("store", libc::SIGTERM);
        assert!(redis.wait().success() && redis.stdout().contains("ready to exit"));
        sim.restart("store");

        let mut cli = Command::new("redis-cli");
        cli.args(["-h", "store", "keys", "*"]);
        let cli = sim.process("cli", cli);
        assert_eq!((cli.wait().code(), &*cli.stdout()), (Some(0), "lasting\n"));
    });
}

#[test]
fn it_repeats_exactly_under_all_faults() {
    Simulation::new().runs(10).faults(Faults::all()).twice().check(|sim| {
        // It exits if a power cut tears a write that it has not acknowledged.
        start(sim, "always").expect_exit();
        let counts =
            (0..10).filter_map(|_| ask(sim, "INCR visits").strip_prefix(':')?.parse().ok());
        let counts: Vec<u32> = counts.collect();
        assert!(counts.is_sorted_by(|a, b| a < b), "an acknowledged write was lost: {counts:?}");
    });
}
