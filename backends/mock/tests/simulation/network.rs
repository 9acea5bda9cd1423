//! What only a simulated network can do. Its ordinary outcomes are compared with Linux's in the
//! workspace's `tests/sockets`.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use cokern::net::{TcpListener, TcpStream, UdpSocket, lookup_host};
use cokern::{Error, Instant, Result};
use cokern_mock::{Cause, Faults, Sim, Simulation};

use crate::support::{alone, ask, byte, echo, fails, few, ms, serve};

#[test]
fn hosts_have_names_addresses_and_a_loopback_each() {
    few().check(|sim| {
        let address = sim.address("server");
        sim.host("server", echo);
        sim.host("private", |cx| TcpListener::bind(cx, "127.0.0.1:1")?.accept().map(drop));
        alone(sim, move |cx| {
            assert_eq!(Vec::from_iter(lookup_host(cx, "server:1")?), [(address, 1).into()]);
            assert_eq!(ask(&TcpStream::connect(cx, (address, 1))?, 7), Ok(7));
            let refusal = |target| TcpStream::connect(cx, target).unwrap_err();
            assert_eq!(refusal("nobody:1"), Error::HostNotFound);
            assert_eq!(refusal("10.9.9.9:1"), Error::HostUnreachable);
            assert_eq!(["localhost:1", "private:1"].map(refusal), [Error::ConnectionRefused; 2]);
            assert_eq!(TcpListener::bind(cx, (address, 2)).unwrap_err(), Error::AddrNotAvailable);
            Ok(())
        });
    });
}

#[test]
fn a_round_trip_takes_two_latencies_from_the_range() {
    let seen = RefCell::new(BTreeSet::new());
    Simulation::new().latency(ms(100)..=ms(190)).check(|sim| {
        sim.host("server", echo);
        alone(sim, |cx| TcpStream::connect(cx, "server:1").map(drop));
        seen.borrow_mut().insert(sim.now() - Instant::ZERO);
    });
    assert_eq!(seen.take(), BTreeSet::from_iter((10..20).map(|tens| ms(20 * tens))));
}

#[test]
fn a_stream_stays_whole_and_in_order_through_small_buffers_stalls_and_partitions() {
    let data = || Vec::from_iter((0..=u8::MAX).cycle().take(1000));
    few().buffer_size(50).faults(Faults::default().stalls(0.1).partitions(0.1)).check(|sim| {
        sim.host("server", move |cx| serve(cx, |_, stream| stream.write_all(&data())));
        let received = alone(sim, |cx| {
            let mut all = Vec::new();
            std::io::Read::read_to_end(&mut TcpStream::connect(cx, "server:1")?, &mut all)?;
            Ok(all)
        });
        assert_eq!(received, data());
    });
}

#[test]
fn tcp_waits_out_a_partition_but_not_for_ever() {
    for (outage, outcome) in [(60, Ok(7)), (1000, Err(Error::ConnectionTimedOut))] {
        few().check(|sim| {
            sim.host("server", echo);
            let inner = sim.clone();
            let client = sim.host("client", move |cx| {
                let stream = TcpStream::connect(cx, "server:1")?;
                inner.partition("client", "server");
                ask(&stream, 7)
            });
            sim.sleep(Duration::from_secs(outage));
            assert_eq!(client.is_finished(), outcome.is_err());
            sim.heal("server", "client");
            assert_eq!(sim.join_within(client, ms(100)), outcome);
        });
    }
    few().check(|sim| {
        sim.host("server", echo);
        let client = sim.host("client", |cx| TcpStream::connect(cx, "server:1").unwrap_err());
        sim.isolate("server");
        assert_eq!(sim.join(client), Error::ConnectionTimedOut);
    });
}

#[test]
fn a_crash_resets_connections_sends_nothing_more_and_takes_no_time() {
    few().check(|sim| {
        let (starts, ends) = (Rc::new(Cell::new(0)), Rc::new(Cell::new(0)));
        let counters = (Rc::clone(&starts), Rc::clone(&ends));
        sim.server("server", move |cx| {
            counters.0.update(|count| count + 1);
            let (stream, _) = TcpListener::bind(cx, "0.0.0.0:1")?.accept()?;
            let crashed = byte(&stream).is_err();
            _ = cx.shield(|| (stream.write_all(b"!"), cx.sleep(ms(5000))));
            counters.1.update(|count| count + 1);
            assert!(!crashed, "a panic that nobody should hear");
            Result::<()>::Ok(())
        });
        let client = sim.host("client", |cx| byte(&TcpStream::connect(cx, "server:1")?));
        sim.sleep(ms(100));
        sim.crash("server");
        assert_eq!((starts.get(), ends.get(), sim.now()), (1, 1, Instant::ZERO + ms(100)));
        assert_eq!(sim.join(client), Err(Error::ConnectionReset));

        let visit =
            || sim.join(sim.host("client", |cx| ask(&TcpStream::connect(cx, "server:1")?, 0)));
        assert_eq!(visit(), Err(Error::ConnectionRefused));
        sim.restart("server");
        assert_eq!((visit(), starts.get()), (Ok(b'!'), 2));
    });
}

/// What arrives of the datagrams 0 and 1.
fn arrivals(sim: &Sim) -> Vec<u8> {
    let receiver = sim.host("receiver", |cx| {
        let (socket, mut buffer) = (UdpSocket::bind(cx, "0.0.0.0:1").unwrap(), [0]);
        let next = || cx.timeout(ms(100), || socket.recv(&mut buffer)).ok().map(|_| buffer[0]);
        Vec::from_iter(std::iter::from_fn(next))
    });
    alone(sim, |cx| {
        let socket = UdpSocket::bind(cx, "0.0.0.0:0")?;
        socket.send_to(&[0], "receiver:1").and_then(|_| socket.send_to(&[1], "receiver:1"))
    });
    sim.join(receiver)
}

#[test]
fn datagrams_are_reordered_and_on_request_lost_or_duplicated() {
    let outcomes = |faults| {
        let seen = RefCell::new(BTreeSet::new());
        Simulation::new()
            .runs(200)
            .faults(faults)
            .check(|sim| _ = seen.borrow_mut().insert(arrivals(sim)));
        Vec::from_iter(seen.take())
    };
    assert_eq!(outcomes(Faults::default()), [[0, 1], [1, 0]]);
    assert_eq!(outcomes(Faults::none().loss(0.5)), [&[][..], &[0], &[0, 1], &[1], &[1, 0]]);
    assert_eq!(outcomes(Faults::none().loss(1.0)), [[0; 0]]);
    assert!(outcomes(Faults::none().duplication(1.0)).iter().all(|seen| seen.len() == 4));
    assert_eq!(outcomes(Faults::none().partitions(1.0)), [[0; 0]]);
}

#[test]
fn stopping_faults_ends_every_outage_at_once() {
    let harsh = Faults::all().stalls(0.3).partitions(0.3).crashes(0.3).resets(0.3);
    Simulation::new().runs(300).faults(harsh).check(|sim| {
        sim.server("server", echo);
        let client = sim.host("client", |cx| {
            while TcpStream::connect(cx, "server:1").and_then(|stream| ask(&stream, 1)) != Ok(1) {}
        });
        sim.sleep(ms(30));
        sim.stop_faults();
        sim.join_within(client, ms(100));
    });
}

#[test]
fn a_report_keeps_an_early_fault_in_a_long_run() {
    let report = fails(Cause::Panic, |sim| {
        sim.set_faults(Faults::none().loss(0.5));
        let count = arrivals(sim).len();
        alone(sim, |cx| (0..100).try_for_each(|_| cx.sleep(ms(1))));
        assert_eq!(count, 2);
    });
    crate::support::assert_has(&report, "0 reorderings, 1 fault and 0 choices");
    crate::support::assert_has(&report, "(lost)");
}
