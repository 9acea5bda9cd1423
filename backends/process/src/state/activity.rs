//! Waiting for open files to change.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::task::Waker;

use cokern::Instant;
use cokern::net::Direction;

/// Bits as `poll` and `epoll` have them.
pub(crate) type Events = u32;

pub(crate) const IN: Events = (libc::EPOLLIN | libc::EPOLLRDNORM) as Events;
pub(crate) const OUT: Events = (libc::EPOLLOUT | libc::EPOLLWRNORM) as Events;
pub(crate) const ERROR: Events = libc::EPOLLERR as Events;
pub(crate) const HANG_UP: Events = libc::EPOLLHUP as Events;
pub(crate) const INPUT_ENDED: Events = libc::EPOLLRDHUP as Events;

/// By direction, whether a change in it can bring one of `events`. An error changes both.
fn directions(events: Events) -> [bool; 2] {
    [events & (IN | INPUT_ENDED) != 0 || events & OUT == 0, events & OUT != 0]
}

/// The changes of one open file, and the threads that wait for the next.
#[derive(Default)]
pub(crate) struct Activity {
    counts: [Cell<u64>; 2],
    waiters: RefCell<Vec<(u32, Events, Waker)>>,
}

impl Activity {
    /// The file may have become ready in `direction`.
    pub(crate) fn notify(&self, direction: Direction) {
        self.counts[direction as usize].update(|count| count + 1);
        for (_, events, waker) in &*self.waiters.borrow() {
            if directions(*events)[direction as usize] {
                waker.wake_by_ref();
            }
        }
    }

    /// A number that grows with each change that can bring one of `events`.
    pub(crate) fn count(&self, events: Events) -> u64 {
        let counts = self.counts.iter().zip(directions(events));
        counts.filter(|(_, matters)| *matters).map(|(count, _)| count.get()).sum()
    }
}

/// What a call that cannot go on yet waits for.
pub(crate) struct Watches {
    files: Vec<(Rc<Activity>, Events)>,
    pub(crate) deadline: Instant,
}

impl Watches {
    pub(crate) fn new() -> Self {
        Self { files: Vec::new(), deadline: Instant::NEVER }
    }

    pub(crate) fn add(&mut self, activity: &Rc<Activity>, events: Events) {
        self.files.push((Rc::clone(activity), events));
    }

    pub(crate) fn add_time(&mut self, time: Instant) {
        self.deadline = self.deadline.min(time);
    }

    /// Calls `wait`, during which any change wakes `thread`.
    pub(crate) fn during<T>(&self, thread: u32, waker: &Waker, wait: impl FnOnce() -> T) -> T {
        for (activity, events) in &self.files {
            activity.waiters.borrow_mut().push((thread, *events, waker.clone()));
        }
        let outcome = wait();
        for (activity, _) in &self.files {
            activity.waiters.borrow_mut().retain(|waiter| waiter.0 != thread);
        }
        outcome
    }
}
