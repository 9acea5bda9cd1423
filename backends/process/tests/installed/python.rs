//! Servers in Python.

use std::process::Command;
use std::time::Duration;

use cokern_mock::{Sim, Simulation};
use cokern_process::Processes;

use crate::ask;

/// Debian's, since the first in `PATH` may be a script that forks.
fn start(sim: &Sim, arguments: &[&str]) {
    let mut python = Command::new("/usr/bin/python3");
    python.args(arguments);
    sim.process("server", python);
    sim.sleep(Duration::from_secs(1));
}

#[test]
fn an_asyncio_server_with_threads_repeats_exactly() {
    Simulation::new().runs(3).twice().check(|sim| {
        sim.write_file("server", "/server.py", include_str!("../programs/server.py")).unwrap();
        start(sim, &["server.py"]);
        for visit in ["1 ", "2 "] {
            assert!(ask(sim, "server:8000", "hello\n", 1).unwrap().starts_with(visit));
        }
        assert_eq!(sim.read_file("server", "/visits").unwrap(), b"2");
    });
}

#[test]
fn the_standard_http_server_serves_the_simulated_disk() {
    Simulation::new().runs(2).twice().check(|sim| {
        sim.write_file("server", "/site/page.txt", "simulated").unwrap();
        start(sim, &["-m", "http.server", "--directory", "/site"]);
        let answer = ask(sim, "server:8000", "GET /page.txt HTTP/1.0\r\n\r\n", usize::MAX).unwrap();
        assert!(
            answer.starts_with("HTTP/1.0 200 OK") && answer.ends_with("\r\n\r\nsimulated"),
            "{answer}"
        );
    });
}
