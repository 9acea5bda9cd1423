//! Each case of `programs/linux` passes on the real kernel, and so must in the simulator.

use std::path::PathBuf;
use std::sync::LazyLock;

use cokern_mock::Simulation;
use cokern_process::Processes;

use crate::support::{Scratch, build, command};

/// Linked dynamically, and statically.
static PROGRAMS: LazyLock<[PathBuf; 2]> = LazyLock::new(|| {
    let files = ["main", "files", "sockets", "waiting", "signals", "threads"];
    let files = files.map(|name| format!("linux/{name}.c"));
    let files = files.each_ref().map(String::as_str);
    [build("linux", "cc", &files), build("static", "cc", &[&files[..], &["-static"]].concat())]
});

fn compare(case: &str) {
    for program in &*PROGRAMS {
        let scratch = Scratch::new(case);
        let real = command(program, &[case]).current_dir(&scratch.0).output().unwrap();
        assert_eq!(real.stdout, b"passed\n", "on Linux: {real:?}");

        Simulation::new().runs(5).twice().check(|sim| {
            let mut command = command(program, &[case]);
            command.current_dir("/a/new/directory");
            let program = sim.process("host", command);
            let status = program.wait();
            assert_eq!(program.stdout(), "passed\n", "{status}: {}", program.stderr());
        });
    }
}

macro_rules! cases {
    ($($name:ident)*) => {$(
        #[test]
        fn $name() {
            compare(stringify!($name));
        }
    )*};
}

cases! {
    files names mappings descriptors replacing
    tcp connecting udp local resolving
    pipes epolling timers
    handlers interruptions faults threads
}
