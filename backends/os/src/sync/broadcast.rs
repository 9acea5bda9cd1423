//! Channels on which every receiver gets every message.
//!
//! A send never waits. A channel keeps a message until all its receivers have it, but keeps no more
//! than its capacity: a receiver that falls further behind gets [`Error::Lagged`], and goes on from
//! the oldest that is left.
//!
//! ```
//! use cokern::Error;
//! use cokern_os::sync::{Caller, broadcast};
//!
//! let (room, ann) = broadcast::channel(2);
//! room.send("one")?;
//! let bob = room.subscribe();
//! room.send("two")?;
//! room.send("three")?;
//! drop(room);
//!
//! let next = |receiver: &broadcast::Receiver<_>| receiver.recv(Caller::thread());
//! assert_eq!([next(&ann), next(&ann)], [Err(Error::Lagged(1)), Ok("two")]);
//! assert_eq!([next(&bob), next(&bob), next(&bob)], [Ok("two"), Ok("three"), Err(Error::Closed)]);
//! # Ok::<(), Error>(())
//! ```
//!
//! Messages are cloned under the channel's locks, and each thread that receives them has its own
//! copies. So `clone` must not block, and a large message is best sent in an `Arc`.

use std::collections::VecDeque;
use std::fmt;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};

use cokern::select::arms::{Exchange, RecvArm};
use cokern::select::{Case, Event, Selector};
use cokern::{Error, Rejected, Result};

use super::changes::Changes;
use super::{Caller, NOT_ENLISTED, lock};

/// A channel that keeps up to `capacity` messages, and takes memory only as it needs it.
///
/// # Panics
/// If `capacity` is zero.
#[track_caller]
pub fn channel<T: Clone>(capacity: usize) -> (Sender<T>, Receiver<T>) {
    let sender = Sender::new(capacity);
    let receiver = sender.subscribe();
    (sender, receiver)
}

/// The sending end of a broadcast channel. Dropping its last clone closes the channel.
pub struct Sender<T>(Arc<Channel<T>>);

/// A receiving end of a broadcast channel, with its own place in the messages.
pub struct Receiver<T> {
    channel: Arc<Channel<T>>,
    /// The index of its lane. Written under the locks of the channel and of the lane that it leaves.
    lane: AtomicUsize,
    /// The number of the message that it gets next. Written under the lock of its lane.
    next: AtomicU64,
}

/// With more threads than this, some share a lane.
const LANES: usize = 16;

struct Channel<T> {
    /// How many receivers each lane has. This is the channel's lock, which orders sends, and is
    /// taken before that of a lane.
    receivers: Mutex<[usize; LANES]>,
    lanes: [OnceLock<Box<Lane<T>>>; LANES],
    /// How many messages have reached every lane. It and `closed` are written under the lock, and
    /// let a receiver that has nothing to get do without any.
    sent: AtomicU64,
    closed: AtomicBool,
    /// Not under the lock, since a message that is cloned there may hold a sender.
    senders: AtomicUsize,
    capacity: usize,
    changes: Changes,
}

/// The messages for the receivers of one thread. With one copy for all, each receive would have to
/// fetch the lock from another core. Aligned so that no two share a cache line.
#[repr(align(128))]
struct Lane<T>(Mutex<Backlog<T>>);

struct Backlog<T> {
    /// The latest messages, each with the number of receivers that have yet to get it. Receivers
    /// go in order, so the oldest is the first to reach zero.
    messages: VecDeque<(T, usize)>,
    /// The number of the message after the latest.
    end: u64,
}

impl<T> Backlog<T> {
    /// The number of the oldest message.
    fn start(&self) -> u64 {
        self.end - self.messages.len() as u64
    }

    /// Returns the message that has had to make room.
    fn push(&mut self, value: T, receivers: usize, capacity: usize) -> Option<T> {
        let missed = (self.messages.len() == capacity).then(|| self.messages.pop_front());
        self.messages.push_back((value, receivers));
        self.end += 1;
        missed.flatten().map(|(value, _)| value)
    }
}

#[inline]
fn lane_of_this_thread() -> usize {
    static THREADS: AtomicUsize = AtomicUsize::new(0);
    thread_local!(static LANE: usize = THREADS.fetch_add(1, Relaxed) % LANES);
    LANE.with(|lane| *lane)
}

impl<T> Channel<T> {
    #[inline]
    fn backlog(&self, lane: usize) -> MutexGuard<'_, Backlog<T>> {
        let new = || Box::new(Lane(Mutex::new(Backlog { messages: VecDeque::new(), end: 0 })));
        lock(&self.lanes[lane].get_or_init(new).0)
    }

    /// Counts a receiver that has had every message into this thread's lane, and returns that.
    fn enter_lane(&self, receivers: &mut [usize; LANES]) -> usize {
        let lane = lane_of_this_thread();
        receivers[lane] += 1;
        // A lane gets no messages while it has no receiver.
        self.backlog(lane).end = self.sent.load(Relaxed);
        lane
    }

    fn subscribe(self: &Arc<Self>) -> Receiver<T> {
        let mut receivers = lock(&self.receivers);
        let (lane, next) = (self.enter_lane(&mut receivers), self.sent.load(Relaxed));
        Receiver { channel: Arc::clone(self), lane: lane.into(), next: next.into() }
    }
}

impl<T> Sender<T> {
    /// A [`channel`] that has no receiver yet.
    ///
    /// # Panics
    /// If `capacity` is zero.
    #[track_caller]
    pub fn new(capacity: usize) -> Self {
        assert!(capacity > 0, "a broadcast channel needs a capacity of at least one");
        Self(Arc::new(Channel {
            receivers: Mutex::default(),
            lanes: Default::default(),
            sent: AtomicU64::new(0),
            closed: AtomicBool::new(false),
            senders: AtomicUsize::new(1),
            capacity,
            changes: Changes::default(),
        }))
    }

    /// Sends `value` to the receivers that exist now, and returns their number. It never waits.
    ///
    /// # Errors
    /// Hands `value` back with [`Error::Closed`] if the channel is closed, or has no receiver at the
    /// moment.
    pub fn send(&self, value: T) -> Result<usize, Rejected<T>>
    where
        T: Clone,
    {
        let channel = &*self.0;
        // Declared first, to be dropped after the unlock: a message may hold an end of this channel.
        let (mut own, mut copies) = (Some(value), Vec::new());
        let receivers = lock(&channel.receivers);
        let lanes = || receivers.iter().copied().enumerate().filter(|&(_, count)| count > 0);
        let total = receivers.iter().sum();
        if (total == 0 || channel.closed.load(Relaxed))
            && let Some(value) = own.take()
        {
            return Err(Rejected::new(value, Error::Closed));
        }
        // All are made before any is used, so that after a panic in `clone` no lane has it.
        copies.extend(lanes().skip(1).map(|_| own.clone()));
        for ((lane, count), place) in lanes().zip(copies.iter_mut().chain([&mut own])) {
            let push = |value| channel.backlog(lane).push(value, count, channel.capacity);
            *place = place.take().and_then(push);
        }
        channel.sent.store(channel.sent.load(Relaxed) + 1, Release);
        drop(receivers);
        channel.changes.notify();
        Ok(total)
    }

    /// A receiver of the messages that are sent from now on.
    pub fn subscribe(&self) -> Receiver<T> {
        self.0.subscribe()
    }

    /// The number of receivers.
    pub fn receiver_count(&self) -> usize {
        lock(&self.0.receivers).iter().sum()
    }

    /// Makes later sends fail. The messages in the channel can still be received.
    pub fn close(&self) {
        let no_send_is_under_way = lock(&self.0.receivers);
        self.0.closed.store(true, Release);
        drop(no_send_is_under_way);
        self.0.changes.notify();
    }

    /// Whether the channel is closed. Having no receiver does not close it.
    pub fn is_closed(&self) -> bool {
        self.0.closed.load(Acquire)
    }
}

impl<T: Clone> Receiver<T> {
    /// Blocks until there is a message that this receiver has not had, and returns the oldest.
    ///
    /// # Errors
    /// [`Error::Lagged`] if it has missed some, after which it can go on. [`Error::Closed`] once the
    /// channel is closed and it has had the last. Otherwise as
    /// [any blocking call](Caller#errors-of-blocking-calls), with no message taken.
    #[inline]
    #[track_caller]
    pub fn recv<'c>(&self, caller: impl Into<Caller<'c>>) -> Result<T> {
        self.channel.changes.wait_until(
            caller.into(),
            "broadcast::recv",
            #[inline(always)]
            || self.try_recv(),
        )
    }

    /// Receives a message if that needs no wait.
    ///
    /// # Errors
    /// [`Error::WouldBlock`], or [`Error::Lagged`] or [`Error::Closed`] as for [`recv`](Self::recv).
    #[inline(always)]
    pub fn try_recv(&self) -> Result<T> {
        if !self.has_news() {
            self.move_to_this_thread();
            return Err(Error::WouldBlock);
        }
        let mut backlog = self.backlog();
        let (next, oldest) = (self.next.load(Relaxed), backlog.start());
        if next < oldest {
            // What does not fit is reported by the next call.
            let missed = u32::try_from(oldest - next).unwrap_or(u32::MAX);
            self.next.store(next + u64::from(missed), Relaxed);
            return Err(Error::Lagged(missed));
        }
        let value = match backlog.messages.get_mut((next - oldest) as usize) {
            None if self.is_closed() => return Err(Error::Closed),
            None => return Err(Error::WouldBlock),
            Some((_, 1)) => backlog.messages.pop_front().expect("it is the oldest").0,
            Some((value, unread)) => {
                let value = value.clone();
                *unread -= 1;
                value
            }
        };
        self.next.store(next + 1, Relaxed);
        Ok(value)
    }
}

impl<T> Receiver<T> {
    /// Another receiver, of the messages that are sent from now on.
    pub fn resubscribe(&self) -> Self {
        self.channel.subscribe()
    }

    /// The number of messages that it can receive now.
    pub fn len(&self) -> usize {
        let backlog = self.backlog();
        // A message that a sender has stored cannot be received until it is counted as sent.
        let end = backlog.end.min(self.channel.sent.load(Acquire));
        end.saturating_sub(self.next.load(Relaxed).max(backlog.start())) as usize
    }

    /// Whether it has had every message.
    pub fn is_empty(&self) -> bool {
        self.next.load(Relaxed) >= self.channel.sent.load(Acquire)
    }

    /// Whether the channel is closed. It may still hold messages.
    pub fn is_closed(&self) -> bool {
        self.channel.closed.load(Acquire)
    }

    fn has_news(&self) -> bool {
        !self.is_empty() || self.is_closed()
    }

    #[inline(always)]
    fn backlog(&self) -> MutexGuard<'_, Backlog<T>> {
        loop {
            let lane = self.lane.load(Acquire);
            let backlog = self.channel.backlog(lane);
            // Another thread that shares this receiver may have moved it.
            if self.lane.load(Relaxed) == lane {
                return backlog;
            }
        }
    }

    /// A receiver is often made on one thread and used on another. It changes lanes only when it
    /// has had every message, since none is then kept for it.
    #[inline(always)]
    fn move_to_this_thread(&self) {
        if self.lane.load(Relaxed) != lane_of_this_thread() {
            self.change_lanes();
        }
    }

    #[cold]
    #[inline(never)]
    fn change_lanes(&self) {
        let mut receivers = lock(&self.channel.receivers);
        let old = self.lane.load(Relaxed);
        if self.is_empty() {
            let new = self.channel.enter_lane(&mut receivers);
            receivers[old] -= 1;
            let _nobody_reads_there = self.channel.backlog(old);
            self.lane.store(new, Release);
        }
    }
}

impl<T: Clone> Event for Receiver<T> {
    type Slot = Option<Result<T>>;

    fn is_ready(&self, slot: &Self::Slot) -> bool {
        slot.is_none() && self.has_news()
    }

    fn attempt(&self, slot: &mut Self::Slot) -> Result<()> {
        match self.try_recv() {
            Err(error @ (Error::WouldBlock | Error::Closed)) => return Err(error),
            outcome => *slot = Some(outcome),
        }
        Ok(())
    }

    fn enlist(&self, slot: &mut Self::Slot, selector: &Selector<'_>) -> Result<Option<u64>> {
        if slot.is_some() {
            return Ok(Some(NOT_ENLISTED));
        }
        self.move_to_this_thread();
        Ok(self.channel.changes.enlist(selector, || self.has_news()))
    }

    fn withdraw(&self, _: &mut Self::Slot, key: u64) {
        self.channel.changes.withdraw(key);
    }
}

impl<T: Clone> Exchange<RecvArm> for Receiver<T> {
    type Value = Result<T>;
    type Output = Result<T>;

    fn case<'a>(&'a self, slot: &'a mut Option<Result<T>>) -> Case<'a> {
        Case::event(self, slot)
    }
}

impl<T> Clone for Sender<T> {
    fn clone(&self) -> Self {
        self.0.senders.fetch_add(1, Relaxed);
        Self(Arc::clone(&self.0))
    }
}

impl<T> Drop for Sender<T> {
    fn drop(&mut self) {
        if self.0.senders.fetch_sub(1, AcqRel) == 1 {
            self.close();
        }
    }
}

impl<T> Drop for Receiver<T> {
    fn drop(&mut self) {
        let mut receivers = lock(&self.channel.receivers);
        receivers[self.lane.load(Relaxed)] -= 1;
        let mut backlog = self.backlog();
        let read = self.next.load(Relaxed).saturating_sub(backlog.start()) as usize;
        backlog.messages.range_mut(read..).for_each(|(_, unread)| *unread -= 1);
        let unwanted = backlog.messages.iter().take_while(|(_, unread)| *unread == 0).count();
        // Dropped after the unlock, as in `send`.
        let _unwanted = Vec::from_iter(backlog.messages.drain(..unwanted));
        drop((backlog, receivers));
    }
}

impl<T> fmt::Debug for Sender<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sender").field("capacity", &self.0.capacity).finish_non_exhaustive()
    }
}

impl<T> fmt::Debug for Receiver<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Receiver").field("len", &self.len()).finish_non_exhaustive()
    }
}
