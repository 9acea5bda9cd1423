//! What an epoll event is about, in the 64 bits that it carries.

use std::os::fd::RawFd;

use cokern::net::SocketId;
use rustix::event::epoll::EventData;

#[derive(Clone, Copy, Debug)]
pub(super) enum Key {
    Socket(SocketId),
    /// A user's descriptor, and the serial number of the watch on it.
    Watch(RawFd, u32),
    Timer,
    Notifier,
    PollThread,
}

/// Marks a `Watch`. Socket indices and descriptors have only 31 bits, so this one is free.
const WATCH: u32 = 1 << 31;
const TIMER: u64 = u64::MAX;
const NOTIFIER: u64 = u64::MAX - 1;
const POLL_THREAD: u64 = u64::MAX - 2;

impl From<Key> for EventData {
    fn from(key: Key) -> Self {
        let join = |high: u32, low: u32| u64::from(high) << 32 | u64::from(low);
        Self::new_u64(match key {
            Key::Socket(id) => join(id.index(), id.generation()),
            Key::Watch(fd, serial) => join(WATCH | fd as u32, serial),
            Key::Timer => TIMER,
            Key::Notifier => NOTIFIER,
            Key::PollThread => POLL_THREAD,
        })
    }
}

impl From<EventData> for Key {
    #[inline]
    fn from(data: EventData) -> Self {
        let (high, low) = ((data.u64() >> 32) as u32, data.u64() as u32);
        match data.u64() {
            _ if high & WATCH == 0 => Self::Socket(SocketId::new(high, low)),
            TIMER => Self::Timer,
            NOTIFIER => Self::Notifier,
            POLL_THREAD => Self::PollThread,
            _ => Self::Watch((high & !WATCH) as RawFd, low),
        }
    }
}
