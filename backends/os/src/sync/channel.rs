//! Channels with any number of senders and receivers, anywhere in the process.

use std::sync::{Arc, MutexGuard};
use std::task::Waker;
use std::{fmt, iter, mem};

use cokern::select::arms::{Exchange, RecvArm, SendArm};
use cokern::select::{Case, Event, Selector};
use cokern::{Error, Rejected, Result};

use super::queue::Queue;
use super::{Caller, Monitor, NOT_ENLISTED, WaitList};

/// A channel that holds up to `capacity` messages. With zero, a send waits for a receive.
#[doc(alias = "rendezvous")]
pub fn bounded<T>(capacity: usize) -> (Sender<T>, Receiver<T>) {
    let channel = Arc::new(Monitor::new(State {
        queue: Queue::default(),
        capacity,
        closed: false,
        sending: WaitList::new(),
        receiving: WaitList::new(),
        senders: 1,
        receivers: 1,
    }));
    (Sender(Arc::clone(&channel)), Receiver(channel))
}

/// A channel on which a send never waits.
pub fn unbounded<T>() -> (Sender<T>, Receiver<T>) {
    bounded(usize::MAX)
}

/// The sending end of a channel. Dropping its last clone closes the channel.
pub struct Sender<T>(Arc<Channel<T>>);

/// The receiving end of a channel. Dropping its last clone closes the channel, and drops the
/// messages in it.
pub struct Receiver<T>(Arc<Channel<T>>);

type Channel<T> = Monitor<State<T>>;

// The fields that every call writes come first, to share a cache line with the lock.
#[repr(C)]
struct State<T> {
    queue: Queue<T>,
    capacity: usize,
    closed: bool,
    /// Blocked senders, each with its message. One that wakes with it still there was woken by a
    /// close.
    sending: WaitList<Option<T>>,
    /// Blocked receivers. One that wakes without a message was woken by a close.
    receiving: WaitList<Option<T>>,
    senders: usize,
    receivers: usize,
}

// A waiter may be a case that has lost, so only `put` and `take` can tell that a call need not wait.
impl<T> State<T> {
    fn send_must_wait(&self) -> bool {
        !self.closed && self.queue.len() >= self.capacity && self.receiving.len() == 0
    }

    fn receive_must_wait(&self) -> bool {
        !self.closed && self.queue.len() == 0 && self.sending.len() == 0
    }

    /// Returns the waker of the receiver that it has served.
    fn put(&mut self, value: T) -> Result<Option<Waker>, Rejected<T>> {
        if self.closed {
            return Err(Rejected::new(value, Error::Closed));
        }
        let mut value = Some(value);
        let receiver = self.receiving.serve(|payload| *payload = value.take());
        match value {
            Some(value) if self.queue.len() >= self.capacity => {
                return Err(Rejected::new(value, Error::WouldBlock));
            }
            Some(value) => self.queue.push(value),
            None => {}
        }
        Ok(receiver)
    }

    /// Also returns the waker of the sender that it has served.
    fn take(&mut self) -> Result<(T, Option<Waker>)> {
        let Self { queue, sending, closed, .. } = self;
        let sender =
            sending.serve(|payload| payload.take().into_iter().for_each(|value| queue.push(value)));
        let value = queue.pop().ok_or(if *closed { Error::Closed } else { Error::WouldBlock })?;
        Ok((value, sender))
    }
}

impl<T> Channel<T> {
    fn close(&self, mut state: MutexGuard<'_, State<T>>) {
        state.closed = true;
        let dismissed = state.sending.serve_all().into_iter().chain(state.receiving.serve_all());
        self.publish(state, dismissed);
    }
}

impl<T> Sender<T> {
    /// Blocks until the channel has room for `value`, or a receiver takes it.
    ///
    /// # Errors
    /// Hands `value` back with [`Error::Closed`], or as
    /// [any blocking call](Caller#errors-of-blocking-calls).
    #[track_caller]
    pub fn send<'c>(&self, caller: impl Into<Caller<'c>>, value: T) -> Result<(), Rejected<T>> {
        let caller = caller.into();
        if let Err(error) = caller.checkpoint("Sender::send") {
            return Err(Rejected::new(value, error));
        }
        // With zero capacity, only the receiver spins: if both did, neither would find the other
        // waiting.
        let mut state =
            self.0.lock_after_spin(caller, |state| state.send_must_wait() && state.capacity > 0);
        let value = match state.put(value) {
            Err(Rejected { value, error: Error::WouldBlock, .. }) => value,
            done => return done.map(|receiver| self.0.publish(state, receiver)),
        };
        let waited =
            self.0.wait(state, caller, "Sender::send", |state| &mut state.sending, Some(value));
        let Rejected { value, error, .. } =
            waited.map_or_else(|unsent| unsent, |value| Rejected::new(value, Error::Closed));
        value.map_or(Ok(()), |value| Err(Rejected::new(value, error)))
    }

    /// Sends `value` if that needs no wait.
    ///
    /// # Errors
    /// Hands `value` back with [`Error::WouldBlock`] or [`Error::Closed`].
    pub fn try_send(&self, value: T) -> Result<(), Rejected<T>> {
        let mut state = self.0.lock();
        state.put(value).map(|receiver| self.0.publish(state, receiver))
    }

    /// How many of the messages in the channel equal `value`.
    pub(crate) fn count(&self, value: &T) -> usize
    where
        T: Copy + PartialEq,
    {
        self.0.lock().queue.iter().filter(|queued| *queued == value).count()
    }
}

impl<T> Receiver<T> {
    /// Blocks until there is a message, and returns the oldest.
    ///
    /// # Errors
    /// [`Error::Closed`] once the channel is closed and empty, or as
    /// [any blocking call](Caller#errors-of-blocking-calls). No message is lost.
    #[track_caller]
    pub fn recv<'c>(&self, caller: impl Into<Caller<'c>>) -> Result<T> {
        let caller = caller.into();
        caller.checkpoint("Receiver::recv")?;
        let mut state = self.0.lock_after_spin(caller, State::receive_must_wait);
        match state.take() {
            Ok((value, sender)) => {
                self.0.publish(state, sender);
                return Ok(value);
            }
            Err(Error::WouldBlock) => {}
            Err(error) => return Err(error),
        }
        let payload =
            self.0.wait(state, caller, "Receiver::recv", |state| &mut state.receiving, None)?;
        payload.ok_or(Error::Closed)
    }

    /// Receives a message if that needs no wait.
    ///
    /// # Errors
    /// [`Error::WouldBlock`], or [`Error::Closed`] once the channel is closed and empty.
    pub fn try_recv(&self) -> Result<T> {
        let mut state = self.0.lock();
        let (value, sender) = state.take()?;
        self.0.publish(state, sender);
        Ok(value)
    }

    /// [Receives](Self::recv) until the channel is closed and empty. Any other error is the last item.
    pub fn iter<'c>(&self, caller: impl Into<Caller<'c>>) -> impl Iterator<Item = Result<T>> {
        let mut caller = Some(caller.into());
        iter::from_fn(move || {
            let item = self.recv(caller?);
            caller = caller.filter(|_| item.is_ok());
            // `Closed` can also mean that the caller's kernel has shut down, which is not the end
            // of the channel.
            let ended = matches!(item, Err(Error::Closed)) && self.is_closed() && self.is_empty();
            (!ended).then_some(item)
        })
    }
}

impl<T> Event for Sender<T> {
    type Slot = Option<T>;

    fn is_ready(&self, slot: &Option<T>) -> bool {
        slot.is_some() && !self.0.lock().send_must_wait()
    }

    fn attempt(&self, slot: &mut Option<T>) -> Result<()> {
        self.try_send(slot.take().ok_or(Error::WouldBlock)?).map_err(|rejected| {
            *slot = Some(rejected.value);
            rejected.error
        })
    }

    fn enlist(&self, slot: &mut Option<T>, selector: &Selector<'_>) -> Result<Option<u64>> {
        if slot.is_none() {
            return Ok(Some(NOT_ENLISTED));
        }
        let mut state = self.0.lock();
        let is_ready = state.closed
            || state.queue.len() < state.capacity
            || state.receiving.has_partner_for(selector);
        Ok((!is_ready).then(|| state.sending.enlist(selector, slot.take())))
    }

    fn withdraw(&self, slot: &mut Option<T>, key: u64) {
        if let Some(unsent) = self.0.lock().sending.withdraw(key) {
            *slot = unsent;
        }
    }
}

impl<T> Event for Receiver<T> {
    type Slot = Option<T>;

    fn is_ready(&self, slot: &Option<T>) -> bool {
        slot.is_none() && !self.0.lock().receive_must_wait()
    }

    fn attempt(&self, slot: &mut Option<T>) -> Result<()> {
        self.try_recv().map(|value| *slot = Some(value))
    }

    fn enlist(&self, slot: &mut Option<T>, selector: &Selector<'_>) -> Result<Option<u64>> {
        if slot.is_some() {
            return Ok(Some(NOT_ENLISTED));
        }
        let mut state = self.0.lock();
        let is_ready =
            state.closed || state.queue.len() > 0 || state.sending.has_partner_for(selector);
        Ok((!is_ready).then(|| state.receiving.enlist(selector, None)))
    }

    fn withdraw(&self, slot: &mut Option<T>, key: u64) {
        if let Some(received) = self.0.lock().receiving.withdraw(key) {
            *slot = received;
        }
    }
}

macro_rules! either_end {
    ($end:ident, $count:ident, $arm:ident) => {
        impl<T> Exchange<$arm> for $end<T> {
            type Value = T;
            type Output = Result<T>;

            fn case<'a>(&'a self, slot: &'a mut Option<T>) -> Case<'a> {
                Case::event(self, slot)
            }
        }

        impl<T> $end<T> {
            /// Makes waiting and later sends fail. The messages in the channel can still be received.
            pub fn close(&self) {
                self.0.close(self.0.lock());
            }

            /// Whether the channel is closed.
            pub fn is_closed(&self) -> bool {
                self.0.lock().closed
            }

            /// The number of messages in the channel.
            pub fn len(&self) -> usize {
                self.0.lock().queue.len()
            }

            /// Whether the channel holds no message.
            pub fn is_empty(&self) -> bool {
                self.len() == 0
            }

            /// The most messages that the channel holds; `None` if it is unbounded.
            pub fn capacity(&self) -> Option<usize> {
                Some(self.0.lock().capacity).filter(|&capacity| capacity != usize::MAX)
            }
        }

        impl<T> Clone for $end<T> {
            fn clone(&self) -> Self {
                self.0.lock().$count += 1;
                Self(Arc::clone(&self.0))
            }
        }

        impl<T> Drop for $end<T> {
            fn drop(&mut self) {
                let mut state = self.0.lock();
                state.$count -= 1;
                if state.$count == 0 {
                    // Dropped after the unlock: a message may hold an end of this very channel.
                    let _unread = (state.receivers == 0).then(|| mem::take(&mut state.queue));
                    self.0.close(state);
                }
            }
        }

        impl<T> fmt::Debug for $end<T> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_struct(stringify!($end)).field("len", &self.len()).finish_non_exhaustive()
            }
        }
    };
}

either_end!(Sender, senders, SendArm);
either_end!(Receiver, receivers, RecvArm);
