//! Channels with any number of senders and receivers, anywhere in the process.

use std::sync::{Arc, MutexGuard};
use std::{fmt, iter, mem};

use cokern::{Error, Rejected, Result};

use super::queue::Queue;
use super::{Caller, Monitor, WaitList};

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

impl<T> State<T> {
    fn send_must_wait(&self) -> bool {
        !self.closed && self.queue.len() >= self.capacity && self.receiving.len() == 0
    }

    fn receive_must_wait(&self) -> bool {
        !self.closed && self.queue.len() == 0 && self.sending.len() == 0
    }
}

impl<T> Channel<T> {
    fn put(&self, mut state: MutexGuard<'_, State<T>>, value: T) -> Result<(), Rejected<T>> {
        if state.closed || state.send_must_wait() {
            let error = if state.closed { Error::Closed } else { Error::WouldBlock };
            return Err(Rejected::new(value, error));
        }
        let mut value = Some(value);
        let receiver = state.receiving.serve(|payload| *payload = value.take());
        value.into_iter().for_each(|value| state.queue.push(value));
        self.publish(state, receiver);
        Ok(())
    }

    fn take(&self, mut state: MutexGuard<'_, State<T>>) -> Result<T> {
        let State { queue, sending, closed, .. } = &mut *state;
        let sender =
            sending.serve(|payload| payload.take().into_iter().for_each(|value| queue.push(value)));
        let value = queue.pop().ok_or(if *closed { Error::Closed } else { Error::WouldBlock })?;
        self.publish(state, sender);
        Ok(value)
    }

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
        let state =
            self.0.lock_after_spin(caller, |state| state.send_must_wait() && state.capacity > 0);
        if !state.send_must_wait() {
            return self.0.put(state, value);
        }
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
        self.0.put(self.0.lock(), value)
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
        let state = self.0.lock_after_spin(caller, State::receive_must_wait);
        if !state.receive_must_wait() {
            return self.0.take(state);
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
        self.0.take(self.0.lock())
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

macro_rules! either_end {
    ($end:ident, $count:ident) => {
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

either_end!(Sender, senders);
either_end!(Receiver, receivers);
