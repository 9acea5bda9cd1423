//! One set of scripts, which must have the same outcomes on Linux and in the simulator.

use std::net::SocketAddr;
use std::time::Duration;

use cokern::net::{Shutdown, TcpListener, TcpStream, UdpSocket};
use cokern::{Cx, Error, Result};
use cokern_mock::Simulation;

/// Each script asserts its outcomes, on epoll and then under many seeds.
macro_rules! scripts {
    ($(fn $name:ident($cx:ident) $body:block)*) => {$(
        #[test]
        fn $name() {
            fn script($cx: &Cx) -> Result<()> {
                $body;
                Ok(())
            }
            cokern_epoll::run(|cx| cx.timeout(Duration::from_secs(60), || script(cx))).unwrap().unwrap();
            Simulation::new().runs(50).check(|sim| sim.join(sim.host("host", script)).unwrap());
        }
    )*};
}

const LOOPBACK: &str = "127.0.0.1:0";
/// Long enough for a packet to cross the loopback interface, which Linux does inside the call.
const MOMENT: Duration = Duration::from_millis(50);

fn pair(cx: &Cx) -> Result<(TcpStream, TcpStream)> {
    let listener = TcpListener::bind(cx, LOOPBACK)?;
    Ok((TcpStream::connect(cx, listener.local_addr()?)?, listener.accept()?.0))
}

fn read(stream: &TcpStream) -> Result<usize> {
    stream.read(&mut [0])
}

/// All that arrives, and how it ends.
fn drain(stream: &TcpStream) -> (Vec<u8>, Result<()>) {
    let (mut all, mut buffer) = (Vec::new(), vec![0; 1 << 16]);
    loop {
        match stream.read(&mut buffer) {
            Ok(count @ 1..) => all.extend(&buffer[..count]),
            end => return (all, end.map(drop)),
        }
    }
}

/// Writes until that blocks, and returns how much it took.
fn fill(cx: &Cx, stream: &TcpStream) -> Result<usize> {
    let (mut total, chunk) = (0, vec![7; 1 << 16]);
    loop {
        match cx.timeout(MOMENT, || stream.write(&chunk)) {
            Err(Error::TimedOut) => return Ok(total),
            written => total += written?,
        }
        assert!(total < 1 << 28, "the buffers have no end");
    }
}

/// A port that is ours, but on which nothing listens for TCP.
fn deaf_address(cx: &Cx) -> Result<(SocketAddr, impl Sized)> {
    let (client, server) = pair(cx)?;
    Ok((client.local_addr()?, (client, server)))
}

scripts! {
    fn a_full_buffer_blocks_the_writer_and_loses_nothing(cx) {
        let (a, b) = pair(cx)?;
        let total = fill(cx, &a)?;
        drop(a);
        assert!(total > 0);
        assert_eq!(drain(&b), (vec![7; total], Ok(())));
    }

    fn closing_with_unread_data_resets(cx) {
        let (a, b) = pair(cx)?;
        a.write_all(b"x")?;
        b.peek(&mut [0])?;
        drop(b);
        assert_eq!([read(&a), read(&a)], [Err(Error::ConnectionReset), Ok(0)]);
        assert_eq!(a.write(b"x"), Err(Error::BrokenPipe));
        assert_eq!((a.peer_addr(), a.shutdown(Shutdown::Both)), (Err(Error::NotConnected), Err(Error::NotConnected)));
    }

    fn closing_under_a_blocked_writer_resets(cx) {
        let (a, b) = pair(cx)?;
        fill(cx, &a)?;
        cx.spawn(move |cx| cx.sleep(MOMENT).map(|()| drop(b)))?;
        let error = std::iter::repeat_with(|| a.write(&[0; 4096])).find_map(Result::err);
        assert_eq!((error, a.write(b"x")), (Some(Error::ConnectionReset), Err(Error::BrokenPipe)));
    }

    fn data_that_came_before_a_reset_is_read_first(cx) {
        let (a, b) = pair(cx)?;
        b.set_nodelay(true)?;
        b.write_all(b"last words")?;
        b.set_reset_on_close(true)?;
        drop(b);
        cx.sleep(MOMENT)?;
        assert_eq!(drain(&a), (b"last words".into(), Err(Error::ConnectionReset)));
    }

    fn a_write_to_a_closed_peer_succeeds_once(cx) {
        let (a, b) = pair(cx)?;
        drop(b);
        assert_eq!((read(&a), a.write(b"x")), (Ok(0), Ok(1)));
        cx.sleep(MOMENT)?;
        assert_eq!((read(&a), a.write(b"x")), (Ok(0), Err(Error::BrokenPipe)));
    }

    fn a_half_closed_stream_still_receives(cx) {
        let (a, b) = pair(cx)?;
        a.write_all(b"question")?;
        a.shutdown(Shutdown::Write)?;
        assert_eq!(a.write(b"x"), Err(Error::BrokenPipe));
        assert_eq!(drain(&b), (b"question".into(), Ok(())));
        b.write_all(b"answer")?;
        drop(b);
        assert_eq!(drain(&a), (b"answer".into(), Ok(())));
    }

    fn shutting_down_or_closing_wakes_a_reader(cx) {
        for (close, outcome) in [(false, Ok(0)), (true, Err(Error::Closed))] {
            let (a, _b) = pair(cx)?;
            cx.scope(|scope| -> Result<()> {
                scope.spawn(|_| assert_eq!(read(&a), outcome))?;
                cx.sleep(MOMENT)?;
                if close { a.close() } else { a.shutdown(Shutdown::Read)? }
                Ok(())
            })?;
        }
    }

    fn a_port_without_a_listener_refuses(cx) {
        let (address, _held) = deaf_address(cx)?;
        assert_eq!(TcpStream::connect(cx, address).err(), Some(Error::ConnectionRefused));
    }

    fn a_port_is_bound_once(cx) {
        let (tcp, udp) = (TcpListener::bind(cx, LOOPBACK)?, UdpSocket::bind(cx, LOOPBACK)?);
        assert_eq!(TcpListener::bind(cx, tcp.local_addr()?).err(), Some(Error::AddrInUse));
        assert_eq!(UdpSocket::bind(cx, udp.local_addr()?).err(), Some(Error::AddrInUse));
    }

    fn closing_a_listener_resets_what_it_has_not_accepted(cx) {
        let listener = TcpListener::bind(cx, LOOPBACK)?;
        let client = TcpStream::connect(cx, listener.local_addr()?)?;
        cx.sleep(MOMENT)?;
        drop(listener);
        assert_eq!(read(&client), Err(Error::ConnectionReset));
    }

    fn both_ends_agree_on_addresses_and_options_are_kept(cx) {
        let (a, b) = pair(cx)?;
        assert_eq!((a.local_addr(), a.peer_addr()), (b.peer_addr(), b.local_addr()));
        assert_eq!((a.nodelay(), a.set_nodelay(true), a.nodelay()), (Ok(false), Ok(()), Ok(true)));
        assert_eq!((a.set_ttl(0), a.set_ttl(9), a.ttl()), (Err(Error::InvalidInput), Ok(()), Ok(9)));
    }

    fn a_read_that_times_out_takes_nothing(cx) {
        let (a, b) = pair(cx)?;
        a.set_read_timeout(Some(MOMENT))?;
        assert_eq!(read(&a), Err(Error::TimedOut));
        a.set_read_timeout(None)?;
        b.write_all(b"late")?;
        drop(b);
        assert_eq!((a.peek(&mut [0]), drain(&a)), (Ok(1), (b"late".into(), Ok(()))));
    }

    fn datagrams_keep_their_edges_and_are_cut_to_fit(cx) {
        let (a, b, mut buffer) = (UdpSocket::bind(cx, LOOPBACK)?, UdpSocket::bind(cx, LOOPBACK)?, [0; 4]);
        for (data, length) in [(&b""[..], 0), (b"too long", 4), (b"ok", 2)] {
            assert_eq!(a.send_to(data, b.local_addr()?), Ok(data.len()));
            assert_eq!(b.peek_from(&mut buffer), Ok((length, a.local_addr()?)));
            assert_eq!((b.recv(&mut buffer), &buffer[..length]), (Ok(length), &data[..length]));
        }
        assert_eq!(a.send_to(&vec![0; 65_508], b.local_addr()?), Err(Error::Os(90)));
        assert_eq!(a.send(b"to whom?"), Err(Error::Os(89)));
    }

    fn a_connected_udp_socket_hears_only_its_peer_and_refuses_others(cx) {
        let [a, peer, stranger] = [(); 3].map(|()| UdpSocket::bind(cx, LOOPBACK).unwrap());
        a.connect(peer.local_addr()?)?;
        stranger.connect(a.local_addr()?)?;
        stranger.send(b"no")?;
        peer.send_to(b"yes", a.local_addr()?)?;
        assert_eq!((a.recv(&mut [0; 8]), stranger.recv(&mut [0])), (Ok(3), Err(Error::ConnectionRefused)));
    }
}
