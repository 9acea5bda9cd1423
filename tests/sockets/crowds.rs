//! Many sockets at once: more than one poll's batch, and more than wait in the ring.

use std::io::Write;
use std::os::unix::net::UnixStream as Peer;
use std::rc::Rc;
use std::thread;

use cokern::poller::Interest;
use cokern::{Budget, Cx, Error, Kernel};
use cokern_os::unix::UnixStream;
use cokern_os::{FdExt, wait_fd};
use rustix::event::epoll;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::harness::{LinuxPoller, MOMENT};

suite! {
    linux replies_that_came_in_time_are_no_timeouts_after_a_stall,
    linux sockets_beyond_the_rings_share_are_served_closed_and_cancelled,
    native a_host_that_waits_for_edges_misses_no_event(poller),
}

fn pairs(cx: &Cx, count: usize) -> (Vec<Rc<UnixStream>>, Vec<Peer>) {
    let limit = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }).unwrap();
    let adopt = |(near, far)| (Rc::new(UnixStream::from_std(cx, near).unwrap()), far);
    (0..count).map(|_| adopt(Peer::pair().unwrap())).unzip()
}

fn replies_that_came_in_time_are_no_timeouts_after_a_stall(cx: &Cx) {
    let ((streams, mut peers), limit) = (pairs(cx, 900), MOMENT * 200);
    let readers = Vec::from_iter(streams.into_iter().enumerate().map(|(index, stream)| {
        let read = move |cx: &Cx| match index % 3 {
            0 => cx.timeout(limit, || stream.read(&mut [0]).and(stream.read(&mut [0]))),
            1 => stream.set_read_timeout(Some(limit)).and(stream.read(&mut [0])),
            _ => cx.timeout(limit, || {
                wait_fd(cx, stream.try_clone_fd()?, Interest::READABLE).map(|_| 1)
            }),
        };
        cx.spawn(read).unwrap()
    }));
    while cx.tasks().any(|task| task.state == cokern::inspect::State::Ready) {
        cx.yield_now().unwrap();
    }
    peers.iter_mut().rev().for_each(|peer| peer.write_all(b"xy").unwrap());
    thread::sleep(limit + MOMENT);
    let results = readers.into_iter().map(|reader| reader.join(cx).unwrap());
    assert_eq!(results.filter(|read| *read != Ok(1)).count(), 0);
}

fn sockets_beyond_the_rings_share_are_served_closed_and_cancelled(cx: &Cx) {
    let (streams, mut peers) = pairs(cx, 2_400);
    let echo = |stream: Rc<UnixStream>| {
        let read = move |_: &Cx| {
            (0..).find_map(|count| stream.read_exact(&mut [0; 2]).err().map(|error| (count, error)))
        };
        cx.task().stack_size(64 << 10).spawn(read).unwrap()
    };
    let readers = Vec::from_iter(streams.iter().cloned().map(echo));
    let settle = || {
        while cx.sleep(MOMENT).is_ok()
            && cx.tasks().any(|task| task.state == cokern::inspect::State::Ready)
        {}
    };
    for piece in [&b"a"[..], b"bc", b"def"] {
        settle();
        peers.iter_mut().for_each(|peer| peer.write_all(piece).unwrap());
    }
    while streams
        .iter()
        .any(|stream| rustix::io::ioctl_fionread(stream.try_clone_fd().unwrap()) != Ok(0))
    {
        settle();
    }
    settle();
    for (index, (stream, reader)) in streams.iter().zip(&readers).enumerate() {
        if index % 2 == 0 { stream.close() } else { reader.cancel() }
    }
    for (index, reader) in readers.into_iter().enumerate() {
        assert_eq!(
            reader.join(cx).unwrap(),
            Some((3, [Error::Closed, Error::Cancelled][index % 2]))
        );
    }
}

fn a_host_that_waits_for_edges_misses_no_event<P: LinuxPoller>(poller: fn() -> P) {
    let mut kernel = Kernel::new(poller());
    let (streams, mut peers) = pairs(kernel.cx(), 600);
    let last = Rc::clone(&streams[599]);
    let reader = kernel.spawn(move |_| last.read_exact(&mut [0; 2])).unwrap();
    // These stop reading, so their second events wake nobody.
    streams[..599]
        .iter()
        .cloned()
        .for_each(|stream| kernel.spawn(move |_| stream.read(&mut [0])).unwrap().detach());
    let host = epoll::create(epoll::CreateFlags::CLOEXEC).unwrap();
    let edges = epoll::EventFlags::IN | epoll::EventFlags::ET;
    epoll::add(&host, &*kernel.poller(), epoll::EventData::new_u64(0), edges).unwrap();
    let has_edge = || {
        let mut room = Vec::with_capacity(1);
        epoll::wait(
            &host,
            rustix::buffer::spare_capacity(&mut room),
            Some(&(MOMENT * 10).try_into().unwrap()),
        ) != Ok(0)
    };
    let mut settle = || while kernel.step(Budget::default()).unwrap().has_ready() || has_edge() {};
    settle();
    for _ in 0..2 {
        peers.iter_mut().for_each(|peer| peer.write_all(b"x").unwrap());
        assert!(has_edge());
        settle();
    }
    assert_eq!(reader.try_join().unwrap().unwrap(), Ok(()));
}
