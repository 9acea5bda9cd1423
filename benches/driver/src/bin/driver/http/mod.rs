//! Measures a server from outside, with the load on another processor.

mod connections;
mod lasting;
mod memory;
mod server;
mod wrk;

use anyhow::Result;
use harness::Params;

use crate::implementation::{Figure, Implementation, on_processor};
use crate::sampler::Sampler;
use lasting::Connections;
use memory::{Memory, kernel_stack_bytes};
use server::{Server, calls_per_request};

const REQUEST: &[u8] = b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n";
const REPLY_START: &[u8] = b"HTTP/1.1 200 ";
const REPLY_END: &[u8] = b"\r\n\r\nHello, world!";

/// Loads a fresh server over lasting connections. With `count_calls`, also loads a second one under
/// `strace`, which would spoil the other figures.
pub fn keep_alive(
    implementation: &Implementation,
    row: &str,
    connections: u64,
    count_calls: bool,
) -> Result<Vec<Figure>> {
    let server = Server::start(implementation)?;
    let sampler = Sampler::of(Some(server.id()));
    let prefix = sampler.as_ref().map(Sampler::command).unwrap_or_default();
    let load = wrk::load(&prefix, server.address, connections)?;
    let usage = server.stop()?;
    let user_micros = sampler.map_or(Ok(usage.user_micros), Sampler::user_micros)?;
    let mut figures = vec![
        Figure { row: row.into(), value: user_micros / load.requests, unit: "µs" },
        Figure {
            row: "http-requests".into(),
            value: load.requests / load.seconds,
            unit: driver::RATE,
        },
        Figure { row: "http-p99".into(), value: load.p99_micros, unit: "µs" },
    ];
    if count_calls {
        let load = |address| Ok(wrk::load(&[], address, connections)?.requests);
        let value = calls_per_request(implementation, load)?;
        figures.push(Figure { row: "http-syscalls".into(), value, unit: "calls" });
    }
    Ok(figures)
}

/// As [`keep_alive`], with a new connection for each request.
pub fn connect(
    implementation: &Implementation,
    row: &str,
    params: Params,
    count_calls: bool,
) -> Result<Vec<Figure>> {
    let load = |address, params: Params| {
        on_processor(1, || connections::load(address, params)).map(|()| params.operations as f64)
    };
    let server = Server::start(implementation)?;
    let requests = load(server.address, params)?;
    let value = server.stop()?.total_micros / requests;
    let mut figures = vec![Figure { row: row.into(), value, unit: "µs" }];
    if count_calls {
        // `strace` makes each call many times slower.
        let fewer = Params { operations: params.operations / 2, ..params };
        let value = calls_per_request(implementation, |address| load(address, fewer))?;
        figures.push(Figure { row: "http-connect-syscalls".into(), value, unit: "calls" });
    }
    Ok(figures)
}

/// Measures a fresh server's time for requests on open connections, and its memory for those.
pub fn established(
    implementation: &Implementation,
    row: &str,
    params: Params,
) -> Result<Vec<Figure>> {
    let server = Server::start(implementation)?;
    let before = Memory::of(server.id())?;
    let (time, after, stack_bytes) = on_processor(1, || {
        let connections = Connections::open(server.address, params.size as usize)?;
        let start = server.processor_time()?;
        connections.load(params.operations as usize)?;
        Ok((server.processor_time()? - start, Memory::of(server.id())?, kernel_stack_bytes()?))
    })?;
    let micros = time.as_secs_f64() * 1e6 / params.operations as f64;
    let bytes = (after.bytes - before.bytes) / params.size as f64;
    let stacks = (after.threads - before.threads) * stack_bytes / params.size as f64;
    Ok(vec![
        Figure { row: row.into(), value: micros, unit: "µs" },
        Figure { row: format!("{row}-memory"), value: bytes, unit: "bytes" },
        Figure { row: format!("{row}-with-kernel-stacks"), value: bytes + stacks, unit: "bytes" },
    ])
}
