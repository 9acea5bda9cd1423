//! A load of requests over lasting connections, from `wrk`.

use std::net::SocketAddr;

use anyhow::{Result, ensure};

use crate::implementation::{numbers, output, pinned};

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/src/bin/driver/http/wrk.lua");

/// The least that `wrk` takes.
const DURATION: &str = "1s";

pub struct Load {
    pub requests: f64,
    pub seconds: f64,
    pub p99_micros: f64,
}

/// Runs `wrk`, as an argument of the command `prefix` if that is not empty.
pub fn load(prefix: &[String], address: SocketAddr, connections: u64) -> Result<Load> {
    let mut wrk = pinned(1..2)?;
    wrk.args(prefix).args(["wrk", "--threads", "1", "--timeout", "30s", "--script", SCRIPT]);
    wrk.args(["--duration", DURATION, "--connections", &connections.to_string()]);
    wrk.arg(format!("http://{address}/"));
    let [requests, micros, failures, p99_micros] = numbers(&output(&mut wrk)?)?;
    ensure!(requests > 0 && failures == 0, "{failures} failures in {requests} requests");
    let seconds = micros as f64 / 1e6;
    Ok(Load { requests: requests as f64, seconds, p99_micros: p99_micros as f64 })
}
