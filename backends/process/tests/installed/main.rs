//! Debian's Redis, SQLite, Python and musl as simulated hosts. `.ci/checks/processes` installs them.

#![cfg(all(target_os = "linux", target_arch = "x86_64", target_env = "gnu"))]

mod musl;
mod python;
mod redis;
mod sqlite;

use std::time::Duration;

use cokern::net::TcpStream;
use cokern::{Cx, Result};
use cokern_mock::Sim;

const PATIENCE: Duration = Duration::from_secs(20);

/// Sends `request` from a host of its own, and returns the answer up to its first `lines` lines.
fn ask(sim: &Sim, address: &'static str, request: &str, lines: usize) -> Result<String> {
    let request = request.to_owned();
    let exchange = move |cx: &Cx| {
        let (stream, mut answer, mut buffer) =
            (TcpStream::connect(cx, address)?, String::new(), [0; 512]);
        stream.write_all(request.as_bytes())?;
        while answer.matches('\n').count() < lines
            && let count @ 1.. = stream.read(&mut buffer)?
        {
            answer += &String::from_utf8_lossy(&buffer[..count]);
        }
        Ok(answer)
    };
    // After a power cut, nothing else would end a read.
    sim.join(sim.host("client", move |cx| cx.timeout(PATIENCE, || exchange(cx))))
}
