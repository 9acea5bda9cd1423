//! Measures a server from outside, with the load on another processor.

mod connections;
mod sampler;
mod server;
mod wrk;

use anyhow::Result;
use harness::Params;

use crate::implementation::{Figure, Implementation, on_processor};
use sampler::Sampler;
use server::{Server, calls_per_request};

const REQUEST: &[u8] = b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n";
const REPLY_START: &[u8] = b"HTTP/1.1 200 ";
const REPLY_END: &[u8] = b"\r\n\r\nHello, world!";

/// Loads a fresh server over lasting connections. With `count_calls`, also loads a second one under
/// `strace`, which would spoil the other figures.
pub fn keep_alive(
    implementation: &Implementation,
    row: &'static str,
    connections: u64,
    count_calls: bool,
) -> Result<Vec<Figure>> {
    let server = Server::start(implementation)?;
    let sampler = Sampler::of(server.id());
    let prefix = sampler.as_ref().map(Sampler::command).unwrap_or_default();
    let load = wrk::load(&prefix, server.address, connections)?;
    let usage = server.stop()?;
    let user_micros = sampler.map_or(Ok(usage.user_micros), Sampler::user_micros)?;
    let mut figures = vec![
        Figure { row, value: user_micros / load.requests, unit: "µs" },
        Figure { row: "http-requests", value: load.requests / load.seconds, unit: driver::RATE },
        Figure { row: "http-p99", value: load.p99_micros, unit: "µs" },
    ];
    if count_calls {
        let load = |address| Ok(wrk::load(&[], address, connections)?.requests);
        let value = calls_per_request(implementation, load)?;
        figures.push(Figure { row: "http-syscalls", value, unit: "calls" });
    }
    Ok(figures)
}

/// As [`keep_alive`], with a new connection for each request.
pub fn connect(
    implementation: &Implementation,
    row: &'static str,
    params: Params,
    count_calls: bool,
) -> Result<Vec<Figure>> {
    let load = |address, params: Params| {
        on_processor(1, || connections::load(address, params)).map(|()| params.operations as f64)
    };
    let server = Server::start(implementation)?;
    let requests = load(server.address, params)?;
    let value = server.stop()?.total_micros / requests;
    let mut figures = vec![Figure { row, value, unit: "µs" }];
    if count_calls {
        // `strace` makes each call many times slower.
        let fewer = Params { operations: params.operations / 2, ..params };
        let value = calls_per_request(implementation, |address| load(address, fewer))?;
        figures.push(Figure { row: "http-connect-syscalls", value, unit: "calls" });
    }
    Ok(figures)
}
