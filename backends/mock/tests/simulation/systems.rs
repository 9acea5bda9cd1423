//! A seed and a replay string give the same trace on every system.

use std::hash::Hasher;
use std::path::Path;
use std::time::UNIX_EPOCH;

use cokern::net::UdpSocket;
use cokern::{Cx, Error, Result};
use cokern_mock::{Faults, Sim, Simulation, Trace};
use cokern_os::fs;

use crate::support::{alone, assert_has, few, ms, together};

/// Uses all that a system could change: paths, wall clocks, and errors that have only a code.
fn work(cx: &Cx) -> Result<()> {
    let folder = Path::new("/data/c:logs");
    fs::create_dir(cx, "//data").and(fs::create_dir(cx, folder))?;
    together(cx, 2, |cx, index| {
        cx.sleep(ms(1) / 7)?;
        let now = cx.system_time().duration_since(UNIX_EPOCH).unwrap();
        assert_eq!(cx.unix_time()?.subsec_nanos() % 100, 0);
        let path = folder.join(format!("{index}-{}", now.subsec_nanos()));
        fs::write(cx, &path, format!("{now:?}")).and(fs::rename(cx, &path, folder.join("last")))
    });
    _ = UdpSocket::bind(cx, "0.0.0.0:0")?.send_to(&vec![0; 70_000], "localhost:1");
    _ = fs::write(cx, folder.join("n".repeat(300)), "");
    fs::File::open(cx, folder.join("../c:logs").join("last"))?.write_at(b"", 0).map(drop)
}

fn world(sim: &Sim) -> Result<()> {
    sim.join(sim.host("app", work))
}

fn simulation() -> Simulation {
    Simulation::new().faults(Faults::default().clock_drift(10_000).io_errors(0.1))
}

/// Of a location it takes the file, and not the line, which any edit would move.
fn fingerprint(trace: &Trace) -> u64 {
    let mut hasher = fnv::FnvHasher::default();
    for step in trace.steps() {
        let file =
            step.location.as_ref().map(|(file, _)| file).filter(|file| file.contains("tests"));
        let (time, host, task) = (step.time, &step.host, &step.task);
        hasher.write(
            format!("{time:?} {host} {task} {} {} {file:?}", step.operation, step.detail)
                .as_bytes(),
        );
    }
    hasher.finish()
}

#[test]
fn seeds_give_the_traces_that_they_give_on_linux() {
    let traces = Vec::from_iter((0..50).map(|seed| simulation().trace(seed, |sim| _ = world(sim))));
    let text = String::from_iter(traces.iter().map(Trace::to_string));
    for part in
        ["/data/c:logs/last", "Err(Os(5))", "Os(9)", "Os(36)", "Os(90)", "simulation/systems.rs:"]
    {
        assert_has(&text, part);
    }
    assert_eq!(
        traces.iter().map(fingerprint).fold(0, u64::wrapping_add),
        12_957_877_038_214_892_012
    );
}

#[test]
fn a_replay_string_from_linux_gives_the_trace_that_it_gives_there() {
    const FROM_LINUX: &str =
        "cokern2-n9vWHx4CAQEAAg8AAQEBAAMPAAGCOls07hHuDdG_8dxIlpze5hqhm69WJa3p72JCzg_5Rsff";
    let test = |sim: &Sim| assert!(world(sim) != Err(Error::NotFound));
    let found = simulation().run(test).unwrap_err();
    // The string starts with a hash of the test's name.
    assert_eq!(found.replay().unwrap().to_string(), FROM_LINUX);
    let replayed = simulation().replay(FROM_LINUX).run(test).unwrap_err();
    assert_eq!(
        [fingerprint(found.trace()), fingerprint(replayed.trace())],
        [10_321_965_332_849_216_479; 2]
    );
}

#[test]
fn a_path_of_linux_is_not_taken_for_a_drive_or_a_server() {
    few().runs(1).check(|sim| {
        for path in ["//a/b/c", "d:e"] {
            sim.write_file("app", path, path).unwrap();
        }
        let read = |cx: &Cx| Ok([fs::read(cx, "/a/b/c")?, fs::read(cx, "/d:e")?]);
        assert_eq!(alone(sim, read), [&b"//a/b/c"[..], b"d:e"]);
    });
}
