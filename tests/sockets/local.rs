//! Pipes and Unix sockets.

use std::io::{IoSlice, Read, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::SocketAddr;
use std::process::{Command, Stdio};

use cokern::net::Shutdown;
use cokern::{Cx, Error};
use cokern_os::unix::{UnixDatagram, UnixListener, UnixStream};
use cokern_os::{FdExt, PipeReader, PipeWriter, pipe};

use crate::harness::{MOMENT, Scratch, assert_idle, bytes, fill};

suite! {
    linux closing_a_pipe_ends_the_wait_at_its_far_end,
    native a_child_process_is_fed_and_read_at_once,
    linux unix_streams_connect_by_path_and_by_abstract_name,
    linux a_unix_connect_waits_for_room_in_the_backlog,
    linux unix_datagrams_wait_for_room,
    linux shutting_down_wakes_a_unix_writer,
}

fn closing_a_pipe_ends_the_wait_at_its_far_end(cx: &Cx) {
    let (reader, writer) = pipe(cx).unwrap();
    let reading = cx.spawn(move |_| reader.read(&mut [0])).unwrap();
    cx.sleep(MOMENT).map(|()| drop(writer)).unwrap();
    assert_eq!(reading.join(cx).unwrap(), Ok(0));

    let (reader, writer) = pipe(cx).unwrap();
    fill(cx, |piece| writer.write(piece));
    let writing = cx.spawn(move |_| writer.write(b"x")).unwrap();
    cx.sleep(MOMENT).map(|()| drop(reader)).unwrap();
    assert_eq!(writing.join(cx).unwrap(), Err(Error::BrokenPipe));
}

fn a_child_process_is_fed_and_read_at_once(cx: &Cx) {
    let mut cat = Command::new("cat").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut input = PipeWriter::from_fd(cx, cat.stdin.take().unwrap()).unwrap();
    let mut output = PipeReader::from_fd(cx, cat.stdout.take().unwrap()).unwrap();
    let feeder = cx.spawn(move |_| {
        let start = input.write_vectored(&[IoSlice::new(&bytes(1, 0..9)); 1]).unwrap();
        input.write_all(&bytes(1, start..1 << 20))
    });
    let mut echoed = Vec::new();
    output.read_to_end(&mut echoed).unwrap();
    assert!(echoed == bytes(1, 0..1 << 20) && cat.wait().unwrap().success());
    assert_eq!(feeder.unwrap().join(cx).unwrap(), Ok(()));
}

fn unix_streams_connect_by_path_and_by_abstract_name(cx: &Cx) {
    let path = Scratch::new();
    assert_eq!(UnixStream::connect(cx, &path.0).unwrap_err().errno(), libc::ENOENT);
    let name = SocketAddr::from_abstract_name(path.0.as_os_str().as_encoded_bytes()).unwrap();
    for listener in [UnixListener::bind(cx, &path.0), UnixListener::bind_addr(cx, &name)] {
        let listener = listener.unwrap();
        let address = listener.local_addr().unwrap();
        let server = cx.spawn(move |_| {
            let (stream, peer) = listener.accept().unwrap();
            assert!(peer.is_unnamed());
            stream.write_all(b"hello")
        });
        cx.sleep(MOMENT).unwrap();
        let (mut client, mut text) =
            (UnixStream::connect_addr(cx, &address).unwrap(), String::new());
        assert_eq!(client.peer_addr().unwrap().as_pathname(), address.as_pathname());
        client.read_to_string(&mut text).unwrap();
        assert_eq!((text.as_str(), server.unwrap().join(cx).unwrap()), ("hello", Ok(())));
    }
}

fn a_unix_connect_waits_for_room_in_the_backlog(cx: &Cx) {
    let path = Scratch::new();
    let listener = UnixListener::bind(cx, &path.0).unwrap();
    rustix::net::listen(listener.try_clone_fd().unwrap(), 0).unwrap();
    let _first = UnixStream::connect(cx, &path.0).unwrap();
    cx.scope(|scope| {
        let second = scope.spawn(|cx| UnixStream::connect(cx, &path.0).map(drop)).unwrap();
        cx.sleep(MOMENT * 10).unwrap();
        assert_idle(cx);
        assert!(!second.is_finished() && listener.accept().is_ok());
        assert_eq!(second.join(cx).unwrap(), Ok(()));
    });
}

fn unix_datagrams_wait_for_room(cx: &Cx) {
    let path = Scratch::new();
    let (receiver, sender) =
        (UnixDatagram::bind(cx, &path.0).unwrap(), UnixDatagram::unbound(cx).unwrap());
    let (near, far) = UnixDatagram::pair(cx).unwrap();
    type Send<'a> = &'a dyn Fn() -> cokern::Result<usize>;
    let ways: [(Send<'_>, _); 2] =
        [(&|| sender.send_to(b"x", &path.0), &receiver), (&|| near.send(b"x"), &far)];
    for (send, receiver) in ways {
        let queued = fill(cx, |_| send());
        cx.scope(|scope| {
            scope.spawn(|_| send().unwrap()).unwrap().detach();
            cx.sleep(MOMENT).unwrap();
            (0..=queued).for_each(|_| assert_eq!(receiver.recv(&mut [0; 4]), Ok(1)));
        });
    }
}

fn shutting_down_wakes_a_unix_writer(cx: &Cx) {
    let ways: [fn(&UnixStream) -> cokern::Result<usize>; 2] = [
        |stream| stream.write(b"x"),
        |mut stream| Ok(Write::write_vectored(&mut stream, &[IoSlice::new(b"x")])?),
    ];
    for write in ways {
        let (near, _far) = UnixStream::pair(cx).unwrap();
        fill(cx, |piece| near.write(piece));
        cx.scope(|scope| {
            let writer = scope.spawn(|_| write(&near)).unwrap();
            cx.sleep(MOMENT).and(near.shutdown(Shutdown::Write)).unwrap();
            assert_eq!(writer.join(cx).unwrap(), Err(Error::BrokenPipe));
        });
    }
}

#[test]
fn another_backend_has_no_pipes() {
    let kernel = cokern::Kernel::new(cokern_mock::Mock::new());
    assert_eq!(pipe(kernel.cx()).unwrap_err(), Error::Unsupported);
    assert_eq!(
        cokern::net::TcpListener::bind(kernel.cx(), "127.0.0.1:0").unwrap_err(),
        Error::Unsupported
    );
}
