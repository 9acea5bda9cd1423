//! What a completion is about, in the 64 bits that it carries.

use std::ptr;

use crate::ring::CompletionSlot;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Key {
    /// A task's operation, identified by the address of its slot.
    Task(*const CompletionSlot),
    /// The epoll instance has events.
    Epoll,
    Timer,
    Notifier,
    /// A cancellation request. Its outcome shows in the completion of the operation that it
    /// cancels.
    Ignored,
}

// These addresses are too low to be a `CompletionSlot`'s.
const EPOLL: u64 = 1;
const TIMER: u64 = 2;
const NOTIFIER: u64 = 3;
const IGNORED: u64 = 4;

impl From<Key> for u64 {
    #[inline]
    fn from(key: Key) -> Self {
        match key {
            Key::Task(slot) => slot.expose_provenance() as u64,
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
