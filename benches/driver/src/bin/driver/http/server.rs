//! Starts a server, checks its replies, and accounts for what it used.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::process::{Child, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use nix::time::ClockId;
use nix::unistd::Pid;

use super::{REPLY_END, REPLY_START, REQUEST};
use crate::implementation::{Implementation, numbers, pinned};

/// With `--daemonize` the server stays our child, and the summary follows its end.
const STRACE: &[&str] =
    &["strace", "--daemonize", "--follow-forks", "--summary-only", "--summary-columns=calls,name"];

/// Runs a server under `strace`. `load` makes requests of it, and returns how many.
pub fn calls_per_request(
    implementation: &Implementation,
    load: impl FnOnce(SocketAddr) -> Result<f64>,
) -> Result<f64> {
    let mut server = Server::start_under(implementation, STRACE)?;
    let requests = load(server.address)?;
    let pipe = server.process.stderr.take().expect("a traced server's errors are piped");
    drop(server);
    let summary = std::io::read_to_string(pipe)?;
    let total = summary.lines().find_map(|line| line.trim_end().strip_suffix(" total"));
    let [calls] = numbers(total.with_context(|| format!("strace said: {summary}"))?)?;
    Ok(calls as f64 / requests)
}

pub struct Usage {
    /// Rough: Linux divides the total by where its ticks fell.
    pub user_micros: f64,
    /// Exact.
    pub total_micros: f64,
}

/// A running server, which a drop kills.
pub struct Server {
    process: Child,
    pub address: SocketAddr,
}

impl Server {
    pub fn start(implementation: &Implementation) -> Result<Self> {
        Self::start_under(implementation, &[])
    }

    fn start_under(implementation: &Implementation, tracer: &[&str]) -> Result<Self> {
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
            stream.write_all(REQUEST)?;
            let mut reply = Vec::new();
            while !reply.ends_with(REPLY_END) {
                let mut byte = [0];
                stream.read_exact(&mut byte).with_context(|| reply.escape_ascii().to_string())?;
                reply.extend(byte);
            }
            ensure!(reply.starts_with(REPLY_START), "{}", reply.escape_ascii());
        }
        Ok(())
    }

    pub fn id(&self) -> u32 {
        self.process.id()
    }

    /// The processor time of all its threads so far, system time included.
    pub fn processor_time(&self) -> Result<Duration> {
        Ok(ClockId::pid_cpu_clock_id(Pid::from_raw(self.id().try_into()?))?.now()?.into())
    }

    /// Ends it, and gives the processor time of its whole life.
    pub fn stop(self) -> Result<Usage> {
        // A child's time is added to these totals when it is reaped.
        let before = getrusage(UsageWho::RUSAGE_CHILDREN)?;
        drop(self);
        let after = getrusage(UsageWho::RUSAGE_CHILDREN)?;
        let user = after.user_time() - before.user_time();
        let total = user + (after.system_time() - before.system_time());
        Ok(Usage {
            user_micros: user.num_microseconds() as f64,
            total_micros: total.num_microseconds() as f64,
        })
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // An error means that it has ended already.
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
