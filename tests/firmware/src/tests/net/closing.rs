//! How TCP connections end when the peer is absent or slow.

use cokern::Error;
use cokern::net::{Shutdown, TcpStream};
use portable_atomic::Ordering::Relaxed;

use super::loopback::{BUFFER, ETHERNET, JAMMED, LOSE_EVERY, run};
use super::{SECOND, assert_falls_silent, at, pair};
use crate::harness::tests;

tests!(
    fn connecting_to_an_absent_neighbour_leaks_no_socket() {
        ETHERNET.store(true, Relaxed);
        run::<2, 2>(|cx| {
            let absent = || TcpStream::connect(cx, at("127.0.0.2:1"));
            assert_eq!(absent().err(), Some(Error::ConnectionTimedOut));
            assert_eq!(cx.timeout(SECOND, absent).err(), Some(Error::TimedOut));
            assert_falls_silent(cx);
            pair(cx);
        });
    }

    fn a_dead_stream_that_is_kept_stops_asking_for_its_neighbour() {
        ETHERNET.store(true, Relaxed);
        run::<2, 2>(|cx| {
            let (client, _server) = pair(cx);
            LOSE_EVERY.store(1, Relaxed);
            client.write_all(b"x").unwrap();
            assert_eq!(client.read(&mut [0]), Err(Error::ConnectionReset));
            assert_falls_silent(cx);
            assert_eq!(client.read(&mut [0]), Err(Error::ConnectionReset));
        });
    }

    fn a_stream_that_ended_well_is_read_to_its_end_though_nothing_can_be_sent() {
        run::<2, 2>(|cx| {
            let (client, server) = pair(cx);
            client.shutdown(Shutdown::Write).and_then(|()| server.write_all(b"x")).unwrap();
            assert_eq!(server.read(&mut [0]), Ok(0));
            drop(server);
            cx.sleep(SECOND).unwrap();
            JAMMED.store(true, Relaxed);
            for count in [1, 0] {
                cx.sleep(10 * SECOND).unwrap();
                assert_eq!(client.read(&mut [0]), Ok(count));
            }
        });
    }

    fn an_unanswered_shutdown_is_given_up_after_two_minutes_however_long_it_was_idle() {
        run::<2, 2>(|cx| {
            let (client, _server) = pair(cx);
            cx.sleep(200 * SECOND).unwrap();
            LOSE_EVERY.store(1, Relaxed);
            client.shutdown(Shutdown::Write).unwrap();
            let read = |seconds| cx.timeout(seconds * SECOND, || client.read(&mut [0]));
            assert_eq!(
                (read(119_u32), read(2)),
                (Err(Error::TimedOut), Err(Error::ConnectionReset))
            );
        });
    }

    fn an_answered_shutdown_waits_for_the_reply() {
        run::<2, 2>(|cx| {
            let (client, server) = pair(cx);
            client.shutdown(Shutdown::Write).unwrap();
            cx.sleep(300 * SECOND).unwrap();
            assert_eq!((server.write(b"x"), client.read(&mut [0])), (Ok(1), Ok(1)));
        });
    }

    fn a_closed_stream_lasts_while_its_reader_makes_progress() {
        run::<2, 2>(|cx| {
            let (client, server) = pair(cx);
            client.write_all(&[1; 2 * BUFFER]).unwrap();
            drop(client);
            for _ in 0..4 {
                cx.sleep(80 * SECOND).unwrap();
                assert_eq!(server.read_exact(&mut [0; BUFFER / 2]), Ok(()));
            }
            assert_eq!(server.read(&mut [0]), Ok(0));
        });
    }

    fn a_closed_stream_is_reset_when_its_reader_makes_none() {
        run::<2, 2>(|cx| {
            let (client, server) = pair(cx);
            client.write_all(&[1; 2 * BUFFER]).unwrap();
            drop(client);
            cx.sleep(125 * SECOND).unwrap();
            assert_eq!(server.read_exact(&mut [0; 2 * BUFFER]), Err(Error::ConnectionReset));
        });
    }

    fn a_stream_that_was_reset_cannot_be_shut_down() {
        run::<2, 2>(|cx| {
            let (client, server) = pair(cx);
            server.set_reset_on_close(true).unwrap();
            drop(server);
            assert_eq!(client.read(&mut [0]), Err(Error::ConnectionReset));
            assert_eq!(client.shutdown(Shutdown::Write), Err(Error::NotConnected));
        });
    }
);
