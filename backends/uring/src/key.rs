//! What a completion is about, in the 64 bits that it carries.

use std::ptr;

use crate::ring::Landing;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Key {
    /// A task's operation, by where its result goes.
    Task(*const Landing),
    /// The epoll instance has events.
    Epoll,
    Timer,
    Notifier,
    /// A cancellation, whose effect shows in what it cancels.
    Ignored,
}

// No `Landing` has such an address.
const EPOLL: u64 = 1;
const TIMER: u64 = 2;
const NOTIFIER: u64 = 3;
const IGNORED: u64 = 4;

impl From<Key> for u64 {
    #[inline]
    fn from(key: Key) -> Self {
        match key {
            Key::Task(landing) => landing.expose_provenance() as u64,
            Key::Epoll => EPOLL,
            Key::Timer => TIMER,
            Key::Notifier => NOTIFIER,
            Key::Ignored => IGNORED,
        }
    }
}

impl From<u64> for Key {
    #[inline]
    fn from(bits: u64) -> Self {
        match bits {
            EPOLL => Self::Epoll,
            TIMER => Self::Timer,
            NOTIFIER => Self::Notifier,
            IGNORED => Self::Ignored,
            _ => Self::Task(ptr::with_exposed_provenance(bits as usize)),
        }
    }
}
