//! What a completion is about, in the 64 bits that it carries.

use std::os::fd::RawFd;
use std::ptr;

use crate::ring::Landing;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Key {
    /// A task's operation, by where its result goes.
    Task(*const Landing),
    /// A descriptor, and which watch on that number, in 30 bits.
    Watch(RawFd, u32),
    Timer,
    Notifier,
    /// A cancellation, whose effect shows in what it cancels.
    Ignored,
}

/// A `Landing` is aligned, which leaves these bits to tell the kinds apart.
const KIND: u64 = 0b11;
const _: () = assert!(align_of::<Landing>() > KIND as usize);

const TIMER: u64 = 0b010;
const NOTIFIER: u64 = 0b110;
const IGNORED: u64 = 0b011;

impl From<Key> for u64 {
    #[inline]
    fn from(key: Key) -> Self {
        match key {
            Key::Task(landing) => landing.expose_provenance() as u64,
            Key::Watch(fd, serial) => (fd as u64) << 32 | u64::from(serial << 2) | 1,
            Key::Timer => TIMER,
            Key::Notifier => NOTIFIER,
            Key::Ignored => IGNORED,
        }
    }
}

impl From<u64> for Key {
    #[inline]
    fn from(bits: u64) -> Self {
        match (bits & KIND, bits) {
            (0, _) => Self::Task(ptr::with_exposed_provenance(bits as usize)),
            (1, _) => Self::Watch((bits >> 32) as RawFd, bits as u32 >> 2),
            (_, TIMER) => Self::Timer,
            (_, NOTIFIER) => Self::Notifier,
            _ => Self::Ignored,
        }
    }
}
