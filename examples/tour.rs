//! A server and a few thousand clients, on one thread, in plain blocking style.

use std::error::Error as StdError;
use std::io::{self, BufRead, BufReader};
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use cokern::net::{TcpListener, TcpStream};
use cokern::sync::{Barrier, Semaphore};
use cokern::{Cx, Error};
#[cfg(target_os = "linux")]
use cokern_epoll::run;
use cokern_examples::{echo::echo, server};
#[cfg(not(target_os = "linux"))]
use cokern_polling::run;

type Outcome<T> = Result<T, Box<dyn StdError>>;

const CLIENTS: u64 = 4_000;
const LINES: u64 = 25;
/// macOS lets only 128 connections wait for an `accept`.
const CONNECTING_AT_ONCE: usize = 32;

fn main() -> Outcome<()> {
    // Each connection takes a descriptor at both ends.
    let descriptors = rlimit::increase_nofile_limit(2 * CLIENTS + 32)?;
    let clients = (descriptors.saturating_sub(32) / 2).clamp(1, CLIENTS);
    if clients < CLIENTS {
        println!("The limit on open files leaves room for {clients} clients, not {CLIENTS}.");
    }
    run(move |cx| tour(cx, clients))?
}

fn tour(cx: &Cx, clients: u64) -> Outcome<()> {
    let listener = TcpListener::bind(cx, "127.0.0.1:0")?;
    let address = listener.local_addr()?;
    let server = cx
        .task()
        .name("server")
        .spawn(move |cx| server::serve(cx, &listener, |_, stream| echo(stream, &mut [0; 256])))?;
    println!("An echo server listens on {address}. It shares one thread with all its clients.");

    let (start, all_connected) = (Instant::now(), Barrier::new(clients as usize + 1));
    let connecting = Semaphore::new(CONNECTING_AT_ONCE);
    cx.scope(|scope| -> Outcome<()> {
        let tour = || -> Outcome<()> {
            let (connecting, barrier) = (&connecting, &all_connected);
            let spawn =
                |number| scope.spawn(move |cx| client(cx, address, number, connecting, barrier));
            let tasks =
                (0..clients).map(spawn).collect::<Result<Vec<_>, _>>().map_err(Error::from)?;
            cx.timeout(Duration::from_secs(60), || barrier.wait(cx))?;
            println!("{clients} clients connected in {:.0?}.", start.elapsed());

            let start = Instant::now();
            for task in tasks {
                task.join(cx)??;
            }
            let (lines, elapsed) = (clients * LINES, start.elapsed());
            let rate = lines as f64 / elapsed.as_secs_f64();
            println!("{lines} lines were echoed and checked in {elapsed:.0?}: {rate:.0} a second.");
            Ok(())
        };
        tour().inspect_err(|_| scope.cancel())
    })?;

    let (silent, start) = (TcpStream::connect(cx, address)?, Instant::now());
    let outcome = cx.timeout(Duration::from_micros(500), || silent.read(&mut [0]));
    println!("A read with a limit of 500µs gave {outcome:?} after {:.0?}.", start.elapsed());

    server.cancel();
    println!("The server was cancelled, and its `accept` gave {:?}.", server.join(cx)?);
    let counters = cx.counters();
    println!("{} tasks ran, with {} switches between them.", counters.spawned, counters.switches);
    Ok(())
}

fn client(
    cx: &Cx,
    address: SocketAddr,
    number: u64,
    connecting: &Semaphore,
    all_connected: &Barrier,
) -> io::Result<()> {
    let stream = connecting.acquire(cx).and_then(|_permit| TcpStream::connect(cx, address))?;
    all_connected.wait(cx)?;
    // Any blocking library works: this is the standard one.
    let mut replies = BufReader::with_capacity(64, &stream).lines();
    for line in 0..LINES {
        let sent = format!("line {line} of client {number}");
        stream.write_all(format!("{sent}\n").as_bytes())?;
        let reply = replies.next().transpose()?;
        if reply.as_ref() != Some(&sent) {
            return Err(io::Error::other(format!("sent {sent:?}, and got {reply:?}")));
        }
    }
    Ok(())
}
