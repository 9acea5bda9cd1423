//! The same work with no runtime at all. For reference.

use std::hint::black_box;
use std::io::{self, Read, Write};
use std::mem::MaybeUninit;
use std::net::{SocketAddr, TcpListener};
use std::os::fd::AsRawFd;

use harness::http::{self, Requests};
use harness::{Params, Sample, Stopwatch};
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};

/// An indirect call in place of a switch.
pub fn call(params: Params) -> Sample {
    let function = black_box(std::convert::identity as fn(u64) -> u64);
    let stopwatch = Stopwatch::start();
    stopwatch.stop((0..params.operations).map(function).sum())
}

/// A level-triggered epoll loop. Its writes block, which a client that reads never notices.
pub fn serve(address: SocketAddr) -> io::Result<()> {
    const LISTENER: u64 = u64::MAX;
    let listener = TcpListener::bind(address)?;
    http::configure(&listener)?;
    http::announce(listener.local_addr()?);
    let poller = epoll::create(CreateFlags::CLOEXEC)?;
    epoll::add(&poller, &listener, EventData::new_u64(LISTENER), EventFlags::IN)?;
    let mut connections = Vec::new();
    let mut events = [MaybeUninit::uninit(); 1024];
    let mut buffer = [0; http::BUFFER_BYTES];
    loop {
        for event in epoll::wait(&poller, &mut events, None)?.0 {
            let key = event.data.u64();
            if key == LISTENER {
                let (stream, _) = listener.accept()?;
                let index = stream.as_raw_fd() as usize;
                epoll::add(&poller, &stream, EventData::new_u64(index as u64), EventFlags::IN)?;
                connections.resize_with(connections.len().max(index + 1), || None);
                connections[index] = Some((stream, Requests::default()));
            } else if let Some((stream, requests)) = &mut connections[key as usize]
                && !answer(stream, requests, &mut buffer).unwrap_or(false)
            {
                connections[key as usize] = None;
            }
        }
    }
}

/// Reads once from a blocking stream and replies. Returns whether the stream is still open.
pub fn answer(
    stream: &mut (impl Read + Write),
    requests: &mut Requests,
    buffer: &mut [u8],
) -> io::Result<bool> {
    let length = stream.read(buffer)?;
    for _ in 0..requests.completed_by(&buffer[..length]) {
        stream.write_all(http::RESPONSE)?;
    }
    Ok(length > 0)
}
