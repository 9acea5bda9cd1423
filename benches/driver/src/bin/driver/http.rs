//! Measures a server from outside, with `wrk` on another processor.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::process::{Child, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;

use crate::implementation::{Figure, Implementation, numbers, output, pinned};

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/src/bin/driver/wrk.lua");

/// The kernel divides CPU time between user and system by sampling, which needs a while.
const LOAD_DURATION: &str = "3s";

/// With `--daemonize` the server stays our child, and the summary follows its end.
const STRACE: &[&str] =
    &["strace", "--daemonize", "--follow-forks", "--summary-only", "--summary-columns=calls,name"];

/// Loads a fresh server. With `count_calls`, also loads a second one under `strace`, which would
/// spoil the other figures.
pub fn measure(
    implementation: &Implementation,
    row: &'static str,
    connections: u64,
    count_calls: bool,
) -> Result<Vec<Figure>> {
    let server = Server::start(implementation, &[])?;
    let load = server.load(connections)?;
    // A child's time is added to this total when it is reaped.
    let before = children_user_micros()?;
    drop(server);
    let user_micros = (children_user_micros()? - before) as f64;
    let mut figures = vec![
        Figure { row, value: user_micros / load.requests, unit: "µs" },
        Figure { row: "http-requests", value: load.requests / load.seconds, unit: driver::RATE },
        Figure { row: "http-p99", value: load.p99_micros, unit: "µs" },
    ];
    if count_calls {
        let value = calls_per_request(implementation, connections)?;
        figures.push(Figure { row: "http-syscalls", value, unit: "calls" });
    }
    Ok(figures)
}

fn children_user_micros() -> Result<i64> {
    Ok(getrusage(UsageWho::RUSAGE_CHILDREN)?.user_time().num_microseconds())
}

fn calls_per_request(implementation: &Implementation, connections: u64) -> Result<f64> {
    let mut server = Server::start(implementation, STRACE)?;
    let load = server.load(connections)?;
    let pipe = server.process.stderr.take().expect("a traced server's errors are piped");
    drop(server);
    let summary = std::io::read_to_string(pipe)?;
    let total = summary.lines().find_map(|line| line.trim_end().strip_suffix(" total"));
    let [calls] = numbers(total.with_context(|| format!("strace said: {summary}"))?)?;
    Ok(calls as f64 / load.requests)
}

struct Load {
    requests: f64,
    seconds: f64,
    p99_micros: f64,
}

/// A running server, which a drop kills.
struct Server {
    process: Child,
    address: SocketAddr,
}

impl Server {
    fn start(implementation: &Implementation, tracer: &[&str]) -> Result<Self> {
        let address = SocketAddr::from(([127, 0, 0, 1], 0));
        let mut command = pinned(0..1)?;
        command.args(tracer).arg(&implementation.program);
        command.args([&implementation.name, &implementation.routine, &address.to_string()]);
        command.stderr(if tracer.is_empty() { Stdio::inherit() } else { Stdio::piped() });
        let mut server = Self { process: command.stdout(Stdio::piped()).spawn()?, address };

        let mut line = String::new();
        BufReader::new(server.process.stdout.as_mut().expect("it is piped"))
            .read_line(&mut line)?;
        let announced = line.trim_end().strip_prefix("listening on ");
        server.address = announced
            .and_then(|address| address.parse().ok())
            .with_context(|| format!("{command:?} began with {line:?}, not `listening on`"))?;
        server.check_replies().context("the server's replies are wrong")?;
        Ok(server)
    }

    /// Checks the status, the body and keep-alive; `wrk` sees only the first.
    fn check_replies(&self) -> Result<()> {
        let mut stream = TcpStream::connect(self.address)?;
        stream.set_read_timeout(Some(Duration::from_secs(30)))?;
        for _ in 0..2 {
            stream.write_all(b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n")?;
            let mut reply = Vec::new();
            while !reply.ends_with(b"\r\n\r\nHello, world!") {
                let mut byte = [0];
                stream.read_exact(&mut byte).with_context(|| reply.escape_ascii().to_string())?;
                reply.extend(byte);
            }
            ensure!(reply.starts_with(b"HTTP/1.1 200 "), "{}", reply.escape_ascii());
        }
        Ok(())
    }

    fn load(&self, connections: u64) -> Result<Load> {
        let mut wrk = pinned(1..2)?;
        wrk.args(["wrk", "--threads", "1", "--timeout", "30s", "--script", SCRIPT]);
        wrk.args(["--duration", LOAD_DURATION, "--connections", &connections.to_string()]);
        wrk.arg(format!("http://{}/", self.address));
        let [requests, micros, failures, p99_micros] = numbers(&output(&mut wrk)?)?;
        ensure!(requests > 0 && failures == 0, "{failures} failures in {requests} requests");
        let seconds = micros as f64 / 1e6;
        Ok(Load { requests: requests as f64, seconds, p99_micros: p99_micros as f64 })
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // An error means that it has ended already.
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
