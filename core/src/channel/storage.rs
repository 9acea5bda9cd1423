//! Channels without a heap.

#![allow(unsafe_code)]

use core::cell::UnsafeCell;
use core::fmt;
use core::mem::MaybeUninit;
use core::ptr::NonNull;

use super::ring::Ring;
use super::{Channel, OneshotSender, Receiver, Sender, ends};
use crate::base::Result;
use crate::base::counted::Place;

/// Static memory for one channel at a time, which holds up to `CAPACITY` messages. With zero, it is
/// a rendezvous. It is free again once every end has been dropped.
///
/// ```
/// use cokern::channel::ChannelStorage;
///
/// static READINGS: ChannelStorage<u16, 8> = ChannelStorage::new();
/// let (sender, receiver) = READINGS.channel()?;
/// sender.try_send(21)?;
/// assert_eq!(receiver.try_recv()?, 21);
/// # Ok::<(), cokern::Error>(())
/// ```
pub struct ChannelStorage<T, const CAPACITY: usize> {
    place: Place<Channel<T>>,
    cells: UnsafeCell<MaybeUninit<[T; CAPACITY]>>,
}

// SAFETY: only the thread that has claimed the place reaches the cells, and it leaves them empty.
unsafe impl<T, const CAPACITY: usize> Sync for ChannelStorage<T, CAPACITY> {}

impl<T, const CAPACITY: usize> ChannelStorage<T, CAPACITY> {
    /// Free storage. A `static` of it takes no room in the program's image.
    pub const fn new() -> Self {
        Self { place: Place::new(), cells: UnsafeCell::new(MaybeUninit::uninit()) }
    }

    /// Makes a channel here.
    ///
    /// # Errors
    /// [`Error::NoStorage`](crate::Error::NoStorage) if the storage is in use.
    pub fn channel(&'static self) -> Result<(Sender<T>, Receiver<T>)> {
        // SAFETY: the cells go with the claim, which outlasts the ring.
        let ring = || unsafe { Ring::lent(NonNull::from(&self.cells).cast(), CAPACITY) };
        self.place.claim(|| Channel::new(ring())).map(ends)
    }
}

impl<T> ChannelStorage<T, 1> {
    /// Makes a channel for a single message here.
    ///
    /// # Errors
    /// As [`channel`](Self::channel).
    pub fn oneshot(&'static self) -> Result<(OneshotSender<T>, Receiver<T>)> {
        self.channel().map(|(sender, receiver)| (OneshotSender(sender), receiver))
    }
}

impl<T, const CAPACITY: usize> Default for ChannelStorage<T, CAPACITY> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T, const CAPACITY: usize> fmt::Debug for ChannelStorage<T, CAPACITY> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ChannelStorage").finish_non_exhaustive()
    }
}
