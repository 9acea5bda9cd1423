//! Channels on which every receiver gets every message.
//!
//! A send never waits. A channel keeps a message until all its receivers have it, but keeps no more
//! than its capacity: a receiver that falls further behind gets [`Error::Lagged`], and goes on from
//! the oldest that is left.
//!
//! ```
//! use cokern::Error;
//! use cokern_linux::sync::{Caller, broadcast};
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
//! Each receiver but the last clones the message, under the channel's lock. So `clone` must not
//! block, and a large message is best sent in an `Arc`.

use std::collections::VecDeque;
use std::fmt;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex};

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
    /// The number of the message that it gets next. Written under the lock.
    next: AtomicU64,
}

struct Channel<T> {
    state: Mutex<State<T>>,
    /// How many messages have been sent. It and `closed` are written under the lock, and let a
    /// receiver that has nothing to get do without it.
    sent: AtomicU64,
    closed: AtomicBool,
    /// Not under the lock, since a message that is cloned there may hold a sender.
    senders: AtomicUsize,
    capacity: usize,
    changes: Changes,
}

struct State<T> {
    /// The latest messages, each with the number of receivers that have yet to get it. Receivers
    /// go in order, so the oldest is the first to reach zero.
    messages: VecDeque<(T, usize)>,
    receivers: usize,
}

impl<T> Channel<T> {
    fn subscribe(self: &Arc<Self>) -> Receiver<T> {
        let mut state = lock(&self.state);
        state.receivers += 1;
        Receiver { channel: Arc::clone(self), next: self.sent.load(Relaxed).into() }
    }

    /// The number of the oldest message that is kept.
    fn oldest(&self, state: &State<T>) -> u64 {
        self.sent.load(Relaxed) - state.messages.len() as u64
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
            state: Mutex::new(State { messages: VecDeque::new(), receivers: 0 }),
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
    /// moment; or with [`Error::OutOfMemory`].
    pub fn send(&self, value: T) -> Result<usize, Rejected<T>> {
        let channel = &*self.0;
        let mut state = lock(&channel.state);
        let State { messages, receivers } = &mut *state;
        let receivers = *receivers;
        if receivers == 0 || channel.closed.load(Relaxed) {
            return Err(Rejected::new(value, Error::Closed));
        }
        // Dropped after the unlock: a message may hold an end of this very channel.
        let _missed = (messages.len() == channel.capacity).then(|| messages.pop_front());
        if messages.try_reserve(1).is_err() {
            return Err(Rejected::new(value, Error::OutOfMemory));
        }
        messages.push_back((value, receivers));
        channel.sent.store(channel.sent.load(Relaxed) + 1, Release);
        drop(state);
        channel.changes.notify();
        Ok(receivers)
    }

    /// A receiver of the messages that are sent from now on.
    pub fn subscribe(&self) -> Receiver<T> {
        self.0.subscribe()
    }

    /// The number of receivers.
    pub fn receiver_count(&self) -> usize {
        lock(&self.0.state).receivers
    }

    /// Makes later sends fail. The messages in the channel can still be received.
    pub fn close(&self) {
        let state = lock(&self.0.state);
        self.0.closed.store(true, Release);
        drop(state);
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
        self.channel.changes.wait_until(caller.into(), "broadcast::recv", || self.try_recv())
    }

    /// Receives a message if that needs no wait.
    ///
    /// # Errors
    /// [`Error::WouldBlock`], or [`Error::Lagged`] or [`Error::Closed`] as for [`recv`](Self::recv).
    #[inline]
    pub fn try_recv(&self) -> Result<T> {
        if !self.has_news() {
            return Err(Error::WouldBlock);
        }
        let mut state = lock(&self.channel.state);
        let (next, oldest) = (self.next.load(Relaxed), self.channel.oldest(&state));
        if next < oldest {
            // What does not fit is reported by the next call.
            let missed = u32::try_from(oldest - next).unwrap_or(u32::MAX);
            self.next.store(next + u64::from(missed), Relaxed);
            return Err(Error::Lagged(missed));
        }
        let value = match state.messages.get_mut((next - oldest) as usize) {
            None if self.is_closed() => return Err(Error::Closed),
            None => return Err(Error::WouldBlock),
            Some((_, 1)) => state.messages.pop_front().expect("it is the oldest").0,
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
        let state = lock(&self.channel.state);
        let behind = self.channel.sent.load(Relaxed) - self.next.load(Relaxed);
        behind.min(state.messages.len() as u64) as usize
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
        let mut state = lock(&self.channel.state);
        state.receivers -= 1;
        let read = self.next.load(Relaxed).saturating_sub(self.channel.oldest(&state)) as usize;
        state.messages.range_mut(read..).for_each(|(_, unread)| *unread -= 1);
        let unwanted = state.messages.iter().take_while(|(_, unread)| *unread == 0).count();
        // Dropped after the unlock, as in `send`.
        let _unwanted = Vec::from_iter(state.messages.drain(..unwanted));
        drop(state);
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
