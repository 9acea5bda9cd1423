//! SQLite, with its rollback journal.

use std::process::Command;
use std::time::Duration;

use cokern_mock::{Faults, Sim, Simulation};
use cokern_process::{Processes, Program};

const TRANSFERS: usize = 3;

fn sqlite(sim: &Sim, commands: &[&str]) -> Program {
    let mut sqlite = Command::new("sqlite3");
    sqlite.args(["-bail", "/bank.db"]).args(commands);
    sim.process("bank", sqlite).expect_exit()
}

/// Moves money between two tables, which lie in different pages, and cuts the power at some point.
fn transfer_and_cut_power(sim: &Sim, synchronous: &str) {
    let setting = format!("PRAGMA synchronous={synchronous}");
    let create = "PRAGMA synchronous=EXTRA; BEGIN; CREATE TABLE a AS SELECT 100 AS x; \
                  CREATE TABLE b AS SELECT 0 AS x; COMMIT";
    assert!(sqlite(sim, &[create]).wait().success());

    // Each call on the disk takes time, so that the cut can come between any two.
    sim.set_faults(Faults::default().disk_latency(1.0));
    // `.once` has the acknowledgement written at once, and not kept in a buffer.
    let transfer = [
        "BEGIN; UPDATE a SET x = x - 1; UPDATE b SET x = x + 1; COMMIT",
        ".once /dev/stdout",
        ".print done",
    ];
    let writer = sqlite(sim, &[&[&*setting][..], &transfer.repeat(TRANSFERS)].concat());
    let wanted = sim.random(0..TRANSFERS as u64 + 1) as usize;
    while writer.stdout().lines().count() < wanted {
        assert_eq!(writer.status(), None, "{}", writer.stderr());
        sim.sleep(Duration::from_millis(100));
    }
    sim.sleep(Duration::from_millis(sim.random(0..15_000)));
    sim.power_cut("bank");
    sim.set_faults(Faults::default());

    let acknowledged = writer.stdout().lines().count();
    let query = format!("SELECT a.x + b.x, b.x - {acknowledged} IN (0, 1) FROM a, b");
    let reader = sqlite(sim, &["PRAGMA integrity_check", &query]);
    reader.wait();
    assert_eq!(reader.stdout() + &reader.stderr(), "ok\n100|1\n", "a transfer was lost or torn");
}

#[test]
fn it_survives_power_cuts_with_synchronous_extra() {
    Simulation::new().runs(20).twice().check(|sim| transfer_and_cut_power(sim, "EXTRA"));
}

#[test]
fn it_is_caught_with_synchronous_off() {
    let report = Simulation::new().run(|sim| transfer_and_cut_power(sim, "OFF")).unwrap_err();
    assert!(report.message().contains("a transfer was lost or torn"), "{report}");
    assert!(report.to_string().contains("the unsynced part of /bank.db"), "{report}");
}
