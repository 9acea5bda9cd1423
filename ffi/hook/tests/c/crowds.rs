//! An event costs the same however many tasks wait for it.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::collections::VecDeque;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::net::UnixDatagram;
use std::rc::Rc;
use std::task::Waker;
use std::time::Duration;

use cokern::poller::{Events, Source, Timeout, Watch};
use cokern::{Instant, Kernel, Poller, Result};
use cokern_epoll::Epoll;
use cokern_hook::with_hooks;

const CROWD: usize = 200;
const EVENTS: usize = 10;

/// Counts watches. A task that is woken for nothing makes one more.
struct Counting(Epoll, Rc<Cell<usize>>);

impl Poller for Counting {
    fn now(&self) -> Instant {
        self.0.now()
    }

    fn watch(&mut self, watch: Watch) -> Result<()> {
        self.1.update(|count| count + 1);
        self.0.watch(watch)
    }

    fn unwatch(&mut self, source: Source) {
        self.0.unwatch(source);
    }

    fn poll(&mut self, timeout: Timeout, events: &mut Events<'_>) -> Result<()> {
        self.0.poll(timeout, events)
    }

    fn waker(&self) -> Waker {
        self.0.waker()
    }
}

/// Parks a crowd in `take`, and calls `give` a few times. Each time, it cancels the first in line.
fn check(take: impl Fn() -> bool + 'static, give: impl Fn() + 'static) {
    let (watches, take) = (Rc::new(Cell::new(0)), Rc::new(take));
    let mut kernel = Kernel::new(Counting(Epoll::new().unwrap(), Rc::clone(&watches)));
    let main = kernel.spawn(move |cx| {
        let spawn = |_| {
            let take = Rc::clone(&take);
            // SAFETY: the calls use no thread-local and no lock.
            cx.spawn(move |cx| unsafe { with_hooks(cx, &*take) }.unwrap()).unwrap()
        };
        let mut crowd: VecDeque<_> = (0..CROWD).map(spawn).collect();
        cx.sleep(Duration::from_millis(10)).unwrap();
        watches.set(0);
        for _ in 0..EVENTS {
            let cancelled = crowd.pop_front().unwrap();
            cancelled.cancel();
            assert!(!cancelled.join(cx).unwrap());
            cx.sleep(Duration::from_millis(1)).unwrap();
            give();
            let served = loop {
                match crowd.iter().position(|task| task.is_finished()) {
                    Some(index) => break crowd.remove(index).unwrap(),
                    None => cx.sleep(Duration::from_millis(1)).unwrap(),
                }
            };
            assert!(served.join(cx).unwrap());
        }
        crowd.iter().for_each(|task| task.cancel());
        watches.get()
    });
    let watches = kernel.join(main.unwrap()).unwrap();
    assert!(watches <= 4 * EVENTS, "{watches} watches");
}

#[test]
fn a_connection_wakes_one_acceptor() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    check(move || listener.accept().is_ok(), move || drop(TcpStream::connect(address).unwrap()));
}

#[test]
fn a_datagram_wakes_one_reader_of_any_duplicate() {
    let (near, far) = UnixDatagram::pair().unwrap();
    let take = move || near.try_clone().unwrap().recv(&mut [0]).is_ok();
    check(take, move || _ = far.send(b"x").unwrap());
}

#[test]
fn a_byte_wakes_one_reader_of_a_pipe() {
    let (reader, writer) = std::io::pipe().unwrap();
    check(move || (&reader).read(&mut [0]).is_ok(), move || (&writer).write_all(b"x").unwrap());
}
