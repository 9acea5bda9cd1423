//! What a real system's TCP adds: options, and the traps of cached readiness.

use std::io::{Read, Write};

use cokern::net::{BindOptions, Shutdown, TcpListener, TcpStream};
use cokern::poller::Interest;
use cokern::{Cx, Error, Poller};
use cokern_os::FdExt;
#[cfg(unix)]
use cokern_os::wait_fd;
use rustix::net::{SendFlags, sockopt};

use crate::harness::{MOMENT, assert_idle, connect, fill, listen, pair, read_after_reset, run};

/// Parks a reader, and lets `send` do its all before the reader hears of any of it.
fn read_after(cx: &Cx, send: impl FnOnce(&TcpStream)) -> [cokern::Result<usize>; 2] {
    let (near, far) = pair(cx);
    far.set_nodelay(true).unwrap();
    cx.scope(|scope| {
        let reader = scope.spawn(|_| [(); 2].map(|()| near.read(&mut [0; 16]))).unwrap();
        cx.sleep(MOMENT).unwrap();
        send(&far);
        reader.join(cx).unwrap()
    })
}

fn send_now(stream: &TcpStream, data: &[u8], flags: SendFlags) {
    rustix::net::send(stream.try_clone_fd().unwrap(), data, flags).unwrap();
}

suite! {
    real a_short_read_does_not_hide_the_end_behind_it,
    linux a_short_read_does_not_hide_what_follows_urgent_data,
    unix a_peer_that_half_closes_and_never_reads_costs_nothing,
    real options_reach_the_socket,
    linux listeners_can_share_a_port,
    linux connect_waits_for_a_full_backlog_and_can_time_out,
    real a_connection_moves_to_another_thread_and_back_to_std(poller),
    real a_port_is_free_as_soon_as_its_listener_is_closed(poller),
    real a_port_is_free_at_once_behind_many_completions,
}

fn a_short_read_does_not_hide_the_end_behind_it(cx: &Cx) {
    let reads = read_after(cx, |far| {
        send_now(far, b"abc", SendFlags::empty());
        far.shutdown(Shutdown::Write).unwrap();
    });
    assert_eq!(reads, [Ok(3), Ok(0)]);
}

fn a_short_read_does_not_hide_what_follows_urgent_data(cx: &Cx) {
    let reads = read_after(cx, |far| {
        send_now(far, b"abc!", SendFlags::OOB);
        send_now(far, b"de", SendFlags::empty());
    });
    assert_eq!(reads, [Ok(3), Ok(2)]);
}

#[cfg(unix)]
fn a_peer_that_half_closes_and_never_reads_costs_nothing(cx: &Cx) {
    let (near, far) = pair(cx);
    far.shutdown(Shutdown::Write).unwrap();
    let queued = fill(cx, |piece| near.write(piece));
    let duplicate = near.try_clone_fd().unwrap();
    cx.scope(|scope| {
        let writer = scope.spawn(|_| near.write_all(&vec![0; queued])).unwrap();
        let watcher = scope.spawn(|cx| {
            while wait_fd(cx, &duplicate, Interest::WRITABLE).is_ok()
                && !writer_has_room(&duplicate)
            {}
        });
        cx.sleep(MOMENT * 30).unwrap();
        assert_idle(cx);
        far.read_exact(&mut vec![0; queued * 2]).unwrap();
        assert_eq!(writer.join(cx).unwrap(), Ok(()));
        watcher.unwrap().join(cx).unwrap();
    });
}

fn options_reach_the_socket(cx: &Cx) {
    let listener = listen(cx);
    listener.set_nodelay(true).and(listener.set_keepalive(true)).unwrap();
    let (client, (server, _)) = (connect(cx, &listener), listener.accept().unwrap());
    assert_eq!(
        (client.nodelay(), server.nodelay(), server.keepalive()),
        (Ok(false), Ok(true), Ok(true))
    );
    client
        .set_ttl(9)
        .and(client.set_recv_buffer_size(8192))
        .and(client.set_send_buffer_size(16384))
        .unwrap();
    // Linux doubles the sizes, for its own bookkeeping.
    if cfg!(target_os = "linux") {
        assert_eq!((client.recv_buffer_size(), client.send_buffer_size()), (Ok(16384), Ok(32768)));
    }
    assert!(client.send_buffer_size().unwrap() >= 16384);
    assert_eq!(sockopt::ip_ttl(client.try_clone_fd().unwrap()), Ok(9));
    assert_eq!(client.set_reset_on_close(true).and(client.reset_on_close()), Ok(true));
    drop(client);
    assert_eq!(server.read(&mut [0]), read_after_reset(cx));
}

fn listeners_can_share_a_port(cx: &Cx) {
    let mut options = BindOptions::default();
    (options.reuse_port, options.only_v6) = (true, Some(true));
    let first = TcpListener::bind_with(cx, "[::1]:0", &options).unwrap();
    let address = first.local_addr().unwrap();
    let second = TcpListener::bind_with(cx, address, &options).unwrap();
    assert_eq!(TcpListener::bind(cx, address).unwrap_err(), Error::AddrInUse);
    let _clients: Vec<_> = (0..64).map(|_| connect(cx, &first)).collect();
    assert!(first.accept().is_ok() && second.accept().is_ok());
}

fn connect_waits_for_a_full_backlog_and_can_time_out(cx: &Cx) {
    let mut options = BindOptions::default();
    options.backlog = Some(0);
    let listener = TcpListener::bind_with(cx, "127.0.0.1:0", &options).unwrap();
    let (_first, address) = (connect(cx, &listener), listener.local_addr().unwrap());
    assert_eq!(TcpStream::connect_timeout(cx, address, MOMENT).unwrap_err(), Error::TimedOut);
    let late = cx.spawn(move |cx| TcpStream::connect(cx, address)?.peer_addr()).unwrap();
    cx.sleep(MOMENT).and(listener.accept()).unwrap();
    assert_eq!(late.join(cx).unwrap(), Ok(address));
}

fn a_connection_moves_to_another_thread_and_back_to_std<P: Poller + 'static>(poller: fn() -> P) {
    run(poller, move |cx| {
        let (near, far) = pair(cx);
        assert_eq!(cx.timeout(MOMENT, || far.read(&mut [0])), Err(Error::TimedOut));
        let fd = far.into_fd().unwrap();
        let other = std::thread::spawn(move || {
            run(poller, |cx| {
                let far = TcpStream::from_fd(cx, fd).unwrap();
                far.read_exact(&mut [0]).and(far.write_all(b"b")).unwrap();
                let mut blocking = far.into_std().unwrap();
                blocking.read_exact(&mut [0]).and(blocking.write_all(b"d")).unwrap();
            })
        });
        for (sent, expected) in [(b"a", b"b"), (b"c", b"d")] {
            let mut reply = [0];
            cx.sleep(MOMENT).and(near.write_all(sent)).and(near.read_exact(&mut reply)).unwrap();
            assert_eq!(&reply, expected);
        }
        other.join().unwrap();
    });
}

fn a_port_is_free_as_soon_as_its_listener_is_closed<P: Poller + 'static>(poller: fn() -> P) {
    run(poller, |cx| {
        let listener = listen(cx);
        let address = listener.local_addr().unwrap();
        cx.scope(|scope| {
            scope.spawn(|_| listener.accept().unwrap_err()).unwrap().detach();
            cx.sleep(MOMENT).unwrap();
            listener.close();
            TcpListener::bind(cx, address).unwrap();
        });
    });
}

fn a_port_is_free_at_once_behind_many_completions(cx: &Cx) {
    let (listener, pairs) = (listen(cx), Vec::from_iter((0..100).map(|_| pair(cx))));
    let address = listener.local_addr().unwrap();
    let senders = Vec::from_iter(pairs.iter().map(|(_, far)| far.try_clone_fd().unwrap()));
    cx.scope(|scope| {
        scope.spawn(|_| listener.accept().unwrap_err()).unwrap().detach();
        for (near, _) in &pairs {
            scope.spawn(|_| near.read(&mut [0]).unwrap()).unwrap().detach();
        }
        cx.sleep(MOMENT).unwrap();
        for sender in &senders {
            rustix::net::send(sender, b"x", SendFlags::empty()).unwrap();
        }
        listener.close();
        TcpListener::bind(cx, address).unwrap();
    });
}

#[cfg(unix)]
fn writer_has_room(fd: &std::os::fd::OwnedFd) -> bool {
    use rustix::event::{PollFd, PollFlags, Timespec, poll};
    poll(&mut [PollFd::new(fd, PollFlags::OUT)], Some(&Timespec::default())) == Ok(1)
}
