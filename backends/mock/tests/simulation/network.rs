//! What only a simulated network can do. Its ordinary outcomes are compared with Linux's in the
//! workspace's `tests/sockets`.

use std::io::Read;
use std::net::SocketAddr;
use std::time::Duration;

use cokern::net::{BindOptions, TcpListener, TcpStream, UdpSocket, lookup_host};
use cokern::{Cx, Error, Instant, Result};
use cokern_mock::{Cause, Faults, Sim, Simulation};

use crate::support::{alone, ask, echo, fails, few, ms, outcomes, serve};

#[test]
fn hosts_have_names_addresses_and_a_loopback_each() {
    few().check(|sim| {
        let (address, ipv6) = (sim.address("server"), sim.address_v6("server"));
        sim.host("server", echo);
        sim.host("private", |cx| TcpListener::bind(cx, "127.0.0.1:1")?.accept().map(drop));
        alone(sim, move |cx| {
            assert_eq!(
                Vec::from_iter(lookup_host(cx, "server:1")?),
                [address, ipv6].map(|ip| SocketAddr::new(ip, 1))
            );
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
    let times = outcomes(Simulation::new().latency(ms(100)..=ms(190)), |sim| {
        sim.host("server", echo);
        alone(sim, |cx| TcpStream::connect(cx, "server:1").map(drop));
        sim.now() - Instant::ZERO
    });
    assert_eq!(times, Vec::from_iter((10..20).map(|tens| ms(20 * tens))));
}

#[test]
fn a_stream_stays_whole_and_in_order_through_small_buffers_stalls_and_partitions() {
    let data = || Vec::from_iter((0..=u8::MAX).cycle().take(1000));
    few().buffer_size(50).faults(Faults::default().stalls(0.1).partitions(0.1)).check(|sim| {
        sim.host("server", move |cx| serve(cx, |_, stream| stream.write_all(&data())));
        let received = alone(sim, |cx| {
            let mut all = Vec::new();
            TcpStream::connect(cx, "server:1")?.read_to_end(&mut all)?;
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
fn hosts_speak_ipv6_by_address_and_by_name() {
    fn only_ipv6() -> BindOptions {
        let mut options = BindOptions::default();
        options.only_v6 = Some(true);
        options
    }
    few().check(|sim| {
        let (server, client) = (sim.address_v6("server"), sim.address_v6("client"));
        let peers = sim.host("server", |cx| -> Result<_> {
            let listener = TcpListener::bind_with(cx, "[::]:1", &only_ipv6())?;
            let (dual, udp) = (TcpListener::bind(cx, "[::]:2")?, UdpSocket::bind(cx, "[::]:1")?);
            Ok([
                listener.accept()?.1,
                listener.accept()?.1,
                udp.recv_from(&mut [0])?.1,
                dual.accept()?.1,
            ])
        });
        let (ipv4, mapped) = (sim.address("server"), format!("::ffff:{}", sim.address("client")));
        sim.host("client", move |cx| -> Result<()> {
            assert_eq!(TcpStream::connect(cx, (ipv4, 1)).unwrap_err(), Error::ConnectionRefused);
            assert_eq!(TcpStream::connect(cx, (server, 1))?.local_addr()?.ip(), client);
            assert_eq!(TcpStream::connect(cx, "server:1")?.peer_addr()?.ip(), server);
            assert!(UdpSocket::bind(cx, "0.0.0.0:0")?.send_to(b"x", (server, 1)).is_err());
            UdpSocket::bind(cx, (client, 0))?.send_to(b"x", "server:1")?;
            TcpStream::connect(cx, "server:2").map(drop)
        });
        let peers = sim.join(peers).unwrap().map(|peer| peer.ip());
        assert_eq!(peers, [client, client, client, mapped.parse().unwrap()]);
    });
}

/// Writes for a second, and returns how many bytes that came to.
fn fill(cx: &Cx, stream: &TcpStream) -> usize {
    std::iter::from_fn(|| cx.timeout(ms(1_000), || stream.write(&[0; 64])).ok()).sum()
}

#[test]
fn a_reader_frees_no_room_across_a_partition_and_reads_only_its_own_buffer() {
    few().buffer_size(100).check(|sim| {
        let reader = sim.host("reader", |cx| {
            let stream = TcpListener::bind(cx, "0.0.0.0:1").unwrap().accept().unwrap().0;
            cx.sleep(ms(3_000)).unwrap();
            std::iter::from_fn(|| cx.timeout(ms(500), || stream.read(&mut [0; 64])).ok())
                .sum::<usize>()
        });
        let writer = sim.host("writer", |cx| {
            let stream = TcpStream::connect(cx, "reader:1").unwrap();
            (fill(cx, &stream), cx.sleep(ms(2_100)), fill(cx, &stream))
        });
        sim.sleep(ms(2_000));
        sim.partition("reader", "writer");
        assert_eq!((sim.join(reader), sim.join(writer)), (100, (200, Ok(()), 0)));
    });
}

#[test]
fn a_one_way_partition_lets_through_what_needs_no_answer() {
    few().buffer_size(100).check(|sim| {
        let inner = sim.clone();
        let b = sim.host("b", |cx| -> Result<_> {
            let (listener, udp) =
                (TcpListener::bind(cx, "0.0.0.0:1")?, UdpSocket::bind(cx, "0.0.0.0:1")?);
            let (stream, from) = (listener.accept()?.0, udp.recv_from(&mut [0])?.1);
            udp.send_to(b"y", from)?;
            stream.read_exact(&mut [0; 100])?;
            Ok(cx.timeout(ms(5_000), || listener.accept().map(drop)))
        });
        sim.join(sim.host("a", move |cx| {
            let (stream, udp) =
                (TcpStream::connect(cx, "b:1").unwrap(), UdpSocket::bind(cx, "0.0.0.0:0").unwrap());
            inner.partition_one_way("b", "a");
            udp.send_to(b"x", "b:1").unwrap();
            assert_eq!(fill(cx, &stream), 100);
            assert_eq!(udp.try_recv(&mut [0]), Err(Error::WouldBlock));
            assert_eq!(TcpStream::connect(cx, "b:1").unwrap_err(), Error::ConnectionTimedOut);
            assert_eq!(stream.write(b"z"), Err(Error::ConnectionTimedOut));
        }));
        assert_eq!(sim.join(b), Ok(Err(Error::TimedOut)));
    });
}

#[test]
fn a_close_with_unread_input_drops_what_has_not_left() {
    few().buffer_size(100).check(|sim| {
        sim.host("server", |cx| {
            serve(cx, |cx, stream| cx.sleep(ms(50)).and(stream.write_all(&[1; 150])))
        });
        alone(sim, |cx| {
            let (mut stream, mut all) = (TcpStream::connect(cx, "server:1")?, Vec::new());
            stream.write_all(b"never read").and(cx.sleep(ms(1_000)))?;
            let end = stream.read_to_end(&mut all).map_err(Error::from);
            assert_eq!((all.len(), end), (100, Err(Error::ConnectionReset)));
            Ok(())
        });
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
    let outcomes = |faults| outcomes(Simulation::new().runs(200).faults(faults), arrivals);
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

#[test]
fn the_end_of_a_stream_never_arrives_past_bytes_that_were_lost() {
    few().latency(ms(10)..=ms(10)).check(|sim| {
        let reader = sim.host("reader", |cx| {
            let stream = TcpListener::bind(cx, "0.0.0.0:1")?.accept()?.0;
            cx.timeout(ms(5_000), || stream.read(&mut [0]))
        });
        let test = sim.clone();
        alone(sim, move |cx| {
            let stream = TcpStream::connect(cx, "reader:1")?;
            test.partition("app", "reader");
            stream.write_all(b"hello").and(cx.sleep(ms(50)))
        });
        sim.power_cut("app");
        sim.heal("app", "reader");
        assert_eq!(sim.join(reader), Err(Error::TimedOut));
    });
}
