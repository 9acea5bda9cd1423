//! Channels between the tasks of one thread, with any number of senders and receivers.
//!
//! ```
//! # let mut kernel = cokern::Kernel::new(cokern_mock::Mock::new());
//! let (sender, receiver) = cokern::channel::bounded(2);
//! kernel.spawn(move |cx| (1..=10).try_for_each(|n| sender.send(cx, n)))?.detach();
//! let sum = kernel.spawn(move |cx| receiver.iter(cx).sum::<cokern::Result<u32>>())?;
//! assert_eq!(kernel.join(sum)??, 55);
//! # Ok::<(), cokern::Failure>(())
//! ```
//!
//! Messages arrive in order, and tasks are served in order of arrival. A channel closes when either
//! side calls `close` or has dropped its last end. Messages that it holds by then can still be
//! received. Without a heap, use a [`ChannelStorage`].

mod ring;
mod state;
mod storage;

use core::panic::Location;
use core::{fmt, iter};

pub(crate) use state::Channel;
pub use storage::ChannelStorage;

use crate::base::counted::Counted;
use crate::base::{Error, Rejected, Result};
use crate::kernel::Cx;

/// A channel that holds up to `capacity` messages, and takes memory for them as needed. With zero,
/// it is a rendezvous: a send lasts until a receiver has taken the message.
#[doc(alias = "rendezvous")]
#[cfg(feature = "alloc")]
pub fn bounded<T>(capacity: usize) -> (Sender<T>, Receiver<T>) {
    ends(Counted::new(Channel::new(ring::Ring::new(capacity))))
}

/// A channel whose senders never wait.
#[cfg(feature = "alloc")]
pub fn unbounded<T>() -> (Sender<T>, Receiver<T>) {
    bounded(usize::MAX)
}

/// A channel for a single message.
#[cfg(feature = "alloc")]
pub fn oneshot<T>() -> (OneshotSender<T>, Receiver<T>) {
    let (sender, receiver) = bounded(1);
    (OneshotSender(sender), receiver)
}

fn ends<T>(channel: Counted<Channel<T>>) -> (Sender<T>, Receiver<T>) {
    (Sender(channel.clone()), Receiver(channel))
}

/// The sending end of a channel. Clone it for more senders.
pub struct Sender<T>(pub(crate) Counted<Channel<T>>);

/// The receiving end of a channel. Clone it for more receivers; each message goes to one of them.
pub struct Receiver<T>(pub(crate) Counted<Channel<T>>);

impl<T> Sender<T> {
    /// Blocks until the channel or a receiver has taken `value`.
    ///
    /// # Errors
    /// Hands `value` back, unsent: with [`Error::Closed`], with [`Error::OutOfMemory`] if the
    /// channel cannot grow, or as [any blocking call](Cx#errors-of-blocking-calls).
    #[inline(always)]
    #[track_caller]
    pub fn send(&self, cx: &Cx, value: T) -> Result<(), Rejected<T>> {
        self.0.send(cx, value)
    }

    /// Sends `value` if that takes no wait. It works outside tasks too.
    ///
    /// # Errors
    /// Hands `value` back, with [`Error::WouldBlock`], [`Error::Closed`] or [`Error::OutOfMemory`].
    #[inline]
    pub fn try_send(&self, value: T) -> Result<(), Rejected<T>> {
        self.0.try_send(value)
    }
}

impl<T> Receiver<T> {
    /// Blocks until it has a message.
    ///
    /// # Errors
    /// [`Error::Closed`] once the channel is closed and empty; otherwise as
    /// [any blocking call](Cx#errors-of-blocking-calls), with no message taken.
    #[inline(always)]
    #[track_caller]
    pub fn recv(&self, cx: &Cx) -> Result<T> {
        self.0.recv(cx, Location::caller())
    }

    /// Takes a message if that takes no wait. It works outside tasks too.
    ///
    /// # Errors
    /// [`Error::Closed`] once the channel is closed and empty; otherwise [`Error::WouldBlock`].
    #[inline]
    pub fn try_recv(&self) -> Result<T> {
        self.0.try_recv()
    }

    /// [Receives](Self::recv) until the channel is closed and empty. Any other error, such as a
    /// cancellation or a timeout, is the last item, so that it cannot pass for the end.
    #[track_caller]
    pub fn iter(&self, cx: &Cx) -> impl Iterator<Item = Result<T>> {
        let (location, mut failed) = (Location::caller(), false);
        iter::from_fn(move || {
            let item = (!failed).then(|| self.0.recv(cx, location))?;
            failed = item.is_err();
            let ended = matches!(item, Err(Error::Closed)) && self.is_closed() && self.is_empty();
            (!ended).then_some(item)
        })
    }
}

/// What both ends can do. `$count` counts those of the kind, and the last calls `$last`.
macro_rules! end {
    ($end:ident, $count:ident, $last:ident) => {
        impl<T> $end<T> {
            /// Closes the channel for everyone. Waiting senders get their values back.
            pub fn close(&self) {
                self.0.close();
            }

            /// Whether the channel is closed. It may still hold messages.
            pub fn is_closed(&self) -> bool {
                self.0.closed.get()
            }

            /// The number of messages that the channel holds.
            pub fn len(&self) -> usize {
                self.0.buffer.len()
            }

            /// Whether the channel holds no message.
            pub fn is_empty(&self) -> bool {
                self.len() == 0
            }

            /// The most messages that the channel can hold; `None` if it is unbounded.
            pub fn capacity(&self) -> Option<usize> {
                Some(self.0.buffer.limit()).filter(|&limit| limit != usize::MAX)
            }
        }

        impl<T> Clone for $end<T> {
            fn clone(&self) -> Self {
                let channel = self.0.clone();
                channel.$count.update(|count| count + 1);
                Self(channel)
            }
        }

        impl<T> Drop for $end<T> {
            fn drop(&mut self) {
                self.0.$count.update(|count| count - 1);
                if self.0.$count.get() == 0 {
                    self.0.$last();
                }
            }
        }

        impl<T> fmt::Debug for $end<T> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                (f.debug_struct(stringify!($end)).field("len", &self.len()))
                    .field("closed", &self.is_closed())
                    .finish_non_exhaustive()
            }
        }
    };
}

end!(Sender, senders, close);
end!(Receiver, receivers, abandon);

/// The sending end of a channel for a single message. Dropping it unused closes the channel.
pub struct OneshotSender<T>(Sender<T>);

impl<T> OneshotSender<T> {
    /// Sends `value`. It never waits, and works outside tasks too.
    ///
    /// # Errors
    /// Hands `value` back, with [`Error::Closed`] or [`Error::OutOfMemory`].
    pub fn send(self, value: T) -> Result<(), Rejected<T>> {
        self.0.try_send(value)
    }

    /// Whether the receiver has gone, or has closed the channel.
    pub fn is_closed(&self) -> bool {
        self.0.is_closed()
    }
}

impl<T> fmt::Debug for OneshotSender<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("OneshotSender").field(&self.0).finish()
    }
}
