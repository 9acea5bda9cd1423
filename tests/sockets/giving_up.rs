//! A cancellation, a timeout or a panic loses no byte, and leaves no stream out of step.

use std::io::{BufWriter, Write, read_to_string};
use std::net::SocketAddr;
use std::time::Duration;

use cokern::net::{BindOptions, TcpListener, TcpStream, lookup_host};
use cokern::{Cx, Error};
use cokern_os::FdExt;
#[cfg(unix)]
use cokern_os::unix::UnixStream;

use crate::harness::{ENDINGS, MOMENT, PATIENCE, end_by, fill, listen, pair};

suite! {
    real a_buffered_writer_is_flushed_however_its_task_ends,
    portable a_cancelled_task_can_write_for_a_while_and_read_nothing,
    portable each_timeout_lets_late_calls_through_afresh,
    portable a_read_exact_that_times_out_keeps_its_bytes,
    portable no_message_starts_inside_one_that_was_cut,
    portable a_loop_that_never_waits_ends_and_is_flushed,
    portable a_peek_sees_past_the_bytes_that_are_kept,
    portable an_accept_loop_ends_with_its_task,
    real bytes_that_are_kept_are_not_given_away_in_silence,
    linux a_silent_address_leaves_time_for_the_next,
    linux a_lookup_keeps_every_address_and_its_zone,
    linux a_writer_hears_that_its_unix_peer_has_stopped_reading,
}

fn a_buffered_writer_is_flushed_however_its_task_ends(cx: &Cx) {
    for ending in ENDINGS {
        let (near, far) = pair(cx);
        let mut buffered = BufWriter::new(near);
        writeln!(buffered, "paid").unwrap();
        end_by(cx, ending, buffered);
        assert_eq!(read_to_string(far).unwrap(), "paid\n", "{ending:?}");
    }
}

fn a_cancelled_task_can_write_for_a_while_and_read_nothing(cx: &Cx) {
    let (near, far) = pair(cx);
    far.write_all(b"x").and(near.peek(&mut [0])).unwrap();
    let task = cx.spawn(move |cx| {
        // Neither of these starts the count again.
        let write =
            || cx.timeout(PATIENCE, || cx.shield(|| Ok::<_, Error>(())).and(near.write(b"y")));
        (near.read(&mut [0]), std::iter::repeat_with(write).take_while(Result::is_ok).count())
    });
    let task = task.unwrap();
    task.cancel();
    assert_eq!(task.join(cx).unwrap(), (Err(Error::Cancelled), 200));
}

fn each_timeout_lets_late_calls_through_afresh(cx: &Cx) {
    let (near, far) = pair(cx);
    for _ in 0..2 {
        let late =
            cx.timeout(Duration::ZERO, || (0..).try_for_each(|_: u32| near.write(b"x").map(drop)));
        assert_eq!((late, far.read_exact(&mut [0; 199])), (Err(Error::TimedOut), Ok(())));
        far.peek(&mut [0]).unwrap();
        assert_eq!(cx.timeout(Duration::ZERO, || far.read(&mut [0; 2])), Ok(1));
    }
}

fn a_read_exact_that_times_out_keeps_its_bytes(cx: &Cx) {
    let ((near, far), mut frame) = (pair(cx), [0; 4]);
    far.set_nodelay(true).unwrap();
    for piece in [&b"a"[..], b"bc"] {
        far.write_all(piece).unwrap();
        assert_eq!(cx.timeout(MOMENT * 5, || near.read_exact(&mut frame)), Err(Error::TimedOut));
    }
    assert_eq!((near.peek(&mut frame[..2]), near.read(&mut frame[2..3])), (Ok(2), Ok(1)));
    assert_eq!(&frame[..3], b"aba");
    near.set_read_timeout(Some(MOMENT)).unwrap();
    assert_eq!(near.read_exact(&mut frame), Err(Error::TimedOut));
    near.set_read_timeout(None)
        .and(far.write_all(b"def"))
        .and(near.read_exact(&mut frame))
        .unwrap();
    assert_eq!((&frame, near.read(&mut [0; 4])), (b"bcde", Ok(1)));
}

fn no_message_starts_inside_one_that_was_cut(cx: &Cx) {
    let (near, _far) = pair(cx);
    let endless = vec![0; 32 << 20];
    assert_eq!(cx.timeout(MOMENT * 5, || near.write_all(&endless)), Err(Error::TimedOut));
    assert_eq!([near.write_all(b"next"), near.write(b"next").map(drop)], [Err(Error::CutShort); 2]);

    // This one is cut between two of its pieces.
    let (near, _far) = pair(cx);
    let pieces = std::fmt::from_fn(|f| (0..1_000).try_for_each(|_| f.write_str("x")));
    cx.timeout(Duration::ZERO, || write!(&near, "{pieces}")).unwrap_err();
    assert_eq!(near.write(b"next"), Err(Error::CutShort));

    // One that has not begun leaves the stream as it was.
    let (near, far) = pair(cx);
    // A late acknowledgement can make room again.
    let mut attempts = std::iter::repeat_with(|| {
        fill(cx, |piece| near.write(piece));
        cx.timeout(MOMENT, || near.write_all(b"x"))
    });
    assert_eq!(attempts.find_map(Result::err), Some(Error::TimedOut));
    cx.spawn(move |_| std::io::copy(&mut &far, &mut std::io::sink())).unwrap().detach();
    assert_eq!(near.write_all(b"x"), Ok(()));
}

fn a_loop_that_never_waits_ends_and_is_flushed(cx: &Cx) {
    for reads in [false, true] {
        let ((source, input), (near, far), mut accepted) = (pair(cx), pair(cx), 0);
        source.write_all(&[0; 1_000]).and(input.peek(&mut [0])).unwrap();
        let relay = || -> std::io::Result<()> {
            let mut buffered = BufWriter::with_capacity(4, near);
            loop {
                if reads {
                    input.read_exact(&mut [0])?;
                }
                buffered.write_all(b"x")?;
                accepted += 1;
            }
        };
        cx.timeout(Duration::ZERO, relay).unwrap_err();
        assert_eq!(read_to_string(far).unwrap().len(), accepted);
    }
}

fn a_peek_sees_past_the_bytes_that_are_kept(cx: &Cx) {
    let ((near, far), mut header) = (pair(cx), [0; 4]);
    far.write_all(b"ab").unwrap();
    cx.timeout(MOMENT * 5, || near.read_exact(&mut header)).unwrap_err();
    assert_eq!(near.peek(&mut header), Ok(2));
    far.write_all(b"cd").unwrap();
    let whole = || {
        while near.peek(&mut header)? < 4 {
            cx.sleep(MOMENT)?;
        }
        Ok::<_, Error>(header)
    };
    assert_eq!(cx.timeout(PATIENCE, whole), Ok(*b"abcd"));
}

fn an_accept_loop_ends_with_its_task(cx: &Cx) {
    let listener = listen(cx);
    let server =
        cx.spawn(move |_| Vec::from_iter(listener.incoming().take(3).map(Result::err))).unwrap();
    server.cancel();
    assert_eq!(server.join(cx).unwrap(), [Some(Error::Cancelled)]);
}

fn bytes_that_are_kept_are_not_given_away_in_silence(cx: &Cx) {
    let (near, far) = pair(cx);
    far.write_all(b"a").and(near.peek(&mut [0])).unwrap();
    cx.timeout(MOMENT, || near.read_exact(&mut [0; 2])).unwrap_err();
    assert_eq!(near.into_fd().unwrap_err(), Error::CutShort);

    let (near, _far) = pair(cx);
    cx.timeout(MOMENT, || near.write_all(&vec![0; 32 << 20])).unwrap_err();
    assert_eq!(near.into_fd().unwrap_err(), Error::CutShort);
}

fn a_silent_address_leaves_time_for_the_next(cx: &Cx) {
    // A listener whose backlog is full drops handshakes, as a dead host does.
    let mut options = BindOptions::default();
    options.backlog = Some(1);
    let (silent, live) = (TcpListener::bind_with(cx, "127.0.0.1:0", &options).unwrap(), listen(cx));
    let [silent_at, live_at, refused_at] =
        [&silent, &live, &listen(cx)].map(|one| one.local_addr().unwrap());
    let connect = |list: &[SocketAddr], limit| TcpStream::connect_timeout(cx, list, limit);
    let queued = Vec::from_iter((0..8).map_while(|_| connect(&[silent_at], MOMENT * 20).ok()));
    assert!(queued.len() < 8);
    assert_eq!(connect(&[silent_at, live_at], MOMENT * 200).unwrap().peer_addr(), Ok(live_at));
    assert_eq!(connect(&[silent_at, refused_at], MOMENT * 60).unwrap_err(), Error::TimedOut);
}

fn a_lookup_keeps_every_address_and_its_zone(cx: &Cx) {
    let many = Vec::from_iter((1..=40).map(|port| SocketAddr::from(([127, 0, 0, 1], port))));
    assert!(lookup_host(cx, &many[..]).unwrap().eq(many));
    let zoned = ("fe80::1%1", 80);
    let expected = Vec::from_iter(std::net::ToSocketAddrs::to_socket_addrs(&zoned).unwrap());
    assert_eq!(expected, ["[fe80::1%1]:80".parse().unwrap()]);
    assert_eq!(Vec::from_iter(lookup_host(cx, zoned).unwrap()), expected);
}

#[cfg(unix)]
fn a_writer_hears_that_its_unix_peer_has_stopped_reading(cx: &Cx) {
    let (near, far) = UnixStream::pair(cx).unwrap();
    fill(cx, |piece| near.write(piece));
    let writer = cx.spawn(move |_| near.write(b"x")).unwrap();
    cx.sleep(MOMENT).and(far.shutdown(std::net::Shutdown::Read)).unwrap();
    assert_eq!(writer.join(cx).unwrap(), Err(Error::BrokenPipe));
}
