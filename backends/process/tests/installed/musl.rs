//! A static program with musl, which starts and ends threads in its own way.

use std::process::Command;

use cokern_mock::Simulation;
use cokern_process::Processes;

#[test]
fn its_threads_work() {
    let program = concat!(env!("CARGO_TARGET_TMPDIR"), "/program-musl");
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/programs/linux/threads.c");
    let arguments = ["-static", "-Dthreads=main", source, "-o", program];
    assert!(Command::new("musl-gcc").args(arguments).status().unwrap().success());
    Simulation::new().runs(20).twice().check(|sim| {
        let program = sim.process("host", Command::new(program));
        assert_eq!((program.wait().code(), &*program.stdout()), (Some(0), "passed\n"));
    });
}
