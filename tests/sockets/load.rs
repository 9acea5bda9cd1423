//! Many connections, with calls cut short at random. Nothing may be lost, invented or leaked.

use std::cell::Cell;
use std::collections::HashSet;
use std::time::Duration;

use cokern::net::{Shutdown, TcpStream};
use cokern::{Cx, Error, Poller, Result};
use fastrand::Rng;

use crate::harness::{
    MOMENT, bytes, connect, listen, open_descriptors, pair, read_after_reset, run,
};

/// Makes calls under a timeout or a cancellation that races with them, until one gets through.
struct Harasser<'a> {
    cx: &'a Cx,
    dice: Rng,
    cut_short: &'a Cell<usize>,
}

impl Harasser<'_> {
    fn insist<T>(&mut self, mut call: impl FnMut() -> Result<T>) -> Result<T> {
        // The limits grow, so that thousands of waiting tasks do not spin.
        let mut longest_micros = 200;
        loop {
            let limit = Duration::from_micros(self.dice.u64(1..longest_micros));
            let outcome = match self.dice.u8(..4) {
                0 => self.cx.scope(|scope| {
                    let task = scope.spawn(|_| call()).unwrap();
                    let _ = self.cx.timeout(limit, || task.wait(self.cx));
                    task.cancel();
                    self.cx.shield(|| task.join(self.cx)).unwrap()
                }),
                _ => self.cx.timeout(limit, &mut call),
            };
            if !matches!(outcome, Err(Error::Cancelled | Error::TimedOut)) {
                return outcome;
            }
            self.cx.checkpoint("insist")?;
            self.cut_short.update(|count| count + 1);
            longest_micros = (longest_micros * 30).min(5_000_000);
        }
    }

    fn size(&mut self, most: usize) -> usize {
        self.dice.usize(1..=most * 4).min(most)
    }

    fn send(&mut self, stream: &TcpStream, mut data: &[u8]) -> Result<()> {
        while !data.is_empty() {
            let piece = &data[..self.size(data.len().min(1 << 16))];
            data = &data[self.insist(|| stream.write(piece))?..];
        }
        Ok(())
    }

    /// Also checks that a read which fails leaves its buffer alone, then and afterwards.
    fn receive(&mut self, stream: &TcpStream, most: usize) -> Result<Vec<u8>> {
        let mut buffer = vec![0xAA; self.size(most)];
        let count = self.insist(|| {
            assert!(buffer.iter().all(|&byte| byte == 0xAA));
            stream.read(&mut buffer)
        })?;
        buffer.truncate(count);
        Ok(buffer)
    }

    fn expect(&mut self, stream: &TcpStream, mut expected: &[u8]) -> Result<()> {
        while !expected.is_empty() {
            let piece = self.receive(stream, expected.len().min(1 << 12))?;
            assert!(!piece.is_empty(), "{} bytes are missing", expected.len());
            expected = expected.strip_prefix(&piece[..]).expect("the bytes should be as sent");
        }
        Ok(())
    }
}

const CONNECTIONS: usize = 9_000;

/// Opens all connections, and only then uses them. A fifth are reset part of the way through.
fn soak(cx: &Cx, connections: usize) {
    let (listener, cut_short) = (listen(cx), Cell::new(0));
    let harasser = |seed| Harasser { cx, dice: Rng::with_seed(seed as u64), cut_short: &cut_short };
    let (mut acceptor, reports_resets) = (harasser(0), read_after_reset(cx).is_err());
    let mut open = |_| (connect(cx, &listener), acceptor.insist(|| listener.accept()).unwrap().0);
    let streams: Vec<_> = (0..connections).map(&mut open).collect();
    cx.scope(|scope| {
        for (number, (client, server)) in streams.into_iter().enumerate() {
            let (mut near, mut far) = (harasser(number * 2 + 1), harasser(number * 2 + 2));
            let resets = near.dice.u8(..5) == 0;
            let serve = move |_: &Cx| {
                let mut echo = || -> Result<()> {
                    while let piece @ [_, ..] = &far.receive(&server, 256)?[..] {
                        far.send(&server, piece)?;
                    }
                    Ok(())
                };
                match echo() {
                    Err(Error::ConnectionReset | Error::BrokenPipe) => assert!(resets),
                    Err(Error::ConnectionAborted) if cfg!(windows) => assert!(resets),
                    outcome => assert_eq!((outcome, resets && reports_resets), (Ok(()), false)),
                }
            };
            let ask = move |_: &Cx| {
                let sent = bytes(number, 0..near.dice.usize(2..400));
                let (first, second) = sent.split_at(sent.len() / 2);
                client.set_nodelay(true).and(client.set_reset_on_close(resets)).unwrap();
                near.send(&client, first).and_then(|()| near.expect(&client, first)).unwrap();
                near.send(&client, second).unwrap();
                if !resets {
                    client
                        .shutdown(Shutdown::Write)
                        .and_then(|()| near.expect(&client, second))
                        .unwrap();
                    assert_eq!(near.receive(&client, 1), Ok(Vec::new()));
                }
            };
            scope.spawn(serve).unwrap().detach();
            scope.spawn(ask).unwrap().detach();
        }
    });
    assert!(cut_short.get() > connections / 10, "only {} calls were cut short", cut_short.get());
}

#[cfg(target_os = "linux")]
fn resident_bytes() -> usize {
    let statm = std::fs::read_to_string("/proc/self/statm").unwrap();
    statm.split(' ').nth(1).unwrap().parse::<usize>().unwrap() * rustix::param::page_size()
}

suite! {
    real a_call_that_is_cancelled_as_it_completes_keeps_its_result,
    real a_reset_that_meets_a_timeout_is_not_lost,
    real calls_that_are_cut_short_lose_no_byte,
    real accepts_that_are_cut_short_lose_no_connection,
    real a_hundred_connections_lose_no_byte,
    linux a_soak_checks_every_byte_and_ends_level(poller),
}

fn a_hundred_connections_lose_no_byte(cx: &Cx) {
    soak(cx, 100);
}

/// Cancels `call` straight after it has begun, when what it asks for is already there.
fn cancel_at_once<T>(cx: &Cx, call: impl Fn() -> Result<T>) -> T {
    let first = cx.scope(|scope| {
        let task = scope.spawn(|_| call()).unwrap();
        cx.yield_now().unwrap();
        task.cancel();
        task.join(cx).unwrap()
    });
    first.or_else(|_| call()).unwrap()
}

/// The system reports a reset only once, and after it an ordinary end of the stream.
fn a_reset_that_meets_a_timeout_is_not_lost(cx: &Cx) {
    for _ in 0..10 {
        let (client, server) = pair(cx);
        client.set_reset_on_close(true).unwrap();
        drop(client);
        // This makes the read look at the clock after it has begun, and only then find itself late.
        server.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        let late = || {
            std::thread::sleep(MOMENT / 5);
            server.read(&mut [0])
        };
        let outcome = match cx.timeout(MOMENT / 10, late) {
            Err(Error::TimedOut) => server.read(&mut [0]),
            outcome => outcome,
        };
        assert_eq!(outcome, read_after_reset(cx));
    }
}

fn a_call_that_is_cancelled_as_it_completes_keeps_its_result(cx: &Cx) {
    let listener = listen(cx);
    for _ in 0..20 {
        let client = connect(cx, &listener);
        client.write_all(b"x").unwrap();
        let (server, peer) = cancel_at_once(cx, || listener.accept());
        assert_eq!(client.local_addr(), Ok(peer));
        assert_eq!(cancel_at_once(cx, || server.read(&mut [0])), 1);
    }
}

fn calls_that_are_cut_short_lose_no_byte(cx: &Cx) {
    let cut_short = &Cell::new(0);
    cx.scope(|scope| {
        for number in 0..16 {
            let harasser = |seed| Harasser { cx, dice: Rng::with_seed(seed), cut_short };
            let (mut sender, mut receiver) = (harasser(number * 2), harasser(number * 2 + 1));
            let ((near, far), data) = (pair(cx), bytes(number as usize, 0..400_000));
            near.set_nodelay(true).and(near.set_send_buffer_size(4096)).unwrap();
            let expected = data.clone();
            scope.spawn(move |_| sender.send(&near, &data).unwrap()).unwrap().detach();
            scope
                .spawn(move |_| {
                    receiver.expect(&far, &expected).unwrap();
                    assert_eq!(receiver.receive(&far, 1), Ok(Vec::new()));
                })
                .unwrap()
                .detach();
        }
    });
    assert!(cut_short.get() > 50, "only {} calls were cut short", cut_short.get());
}

fn accepts_that_are_cut_short_lose_no_connection(cx: &Cx) {
    let (listener, cut_short) = (listen(cx), &Cell::new(0));
    let address = listener.local_addr().unwrap();
    // From a thread, so that connections arrive at any moment.
    let clients = std::thread::spawn(move || {
        let connect = |number: u16| {
            std::thread::sleep(Duration::from_micros(u64::from(number % 7) * 40));
            std::io::Write::write_all(
                &mut std::net::TcpStream::connect(address)?,
                &number.to_le_bytes(),
            )
        };
        (0..500).try_for_each(connect)
    });
    let (mut acceptor, mut seen) =
        (Harasser { cx, dice: Rng::with_seed(1), cut_short }, HashSet::new());
    while seen.len() < 500 {
        let mut number = [0; 2];
        acceptor.insist(|| listener.accept()).unwrap().0.read_exact(&mut number).unwrap();
        assert!(seen.insert(number));
    }
    clients.join().unwrap().unwrap();
    assert!(cut_short.get() > 0);
}

#[cfg(target_os = "linux")]
fn a_soak_checks_every_byte_and_ends_level<P: Poller + 'static>(poller: fn() -> P) {
    let descriptors = rlimit::increase_nofile_limit(1 << 20).unwrap() as usize;
    // Where the limit is too low for all at once, they come in waves.
    let wave = CONNECTIONS.min((descriptors.min(1 << 20) - 64) / 2);
    let (descriptors, resident) = (open_descriptors(), resident_bytes());
    let heap = allocation_counter::measure(|| {
        run(poller, move |cx| {
            let descriptors = open_descriptors();
            (0..CONNECTIONS.div_ceil(wave)).for_each(|_| soak(cx, wave));
            assert_eq!(open_descriptors(), descriptors);
            // The tables have their size by now, so more connections take no more memory.
            let more = allocation_counter::measure(|| soak(cx, wave / 10));
            assert!(more.bytes_current <= 0, "{more:?}");
            cx.sleep(MOMENT).unwrap();
        })
    });
    assert_eq!(open_descriptors(), descriptors);
    assert!(heap.bytes_current < 64 << 10, "{heap:?}");
    assert!(resident_bytes() < resident + (32 << 20), "{resident} became {}", resident_bytes());
}
