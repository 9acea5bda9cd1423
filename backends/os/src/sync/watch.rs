//! Channels that keep only their latest value, such as a program's settings.
//!
//! ```
//! use cokern_os::sync::{Caller, watch};
//!
//! let (progress, watcher) = watch::channel(0);
//! std::thread::spawn(move || (1..=100).try_for_each(|percent| progress.send(percent)));
//! assert_eq!(*watcher.wait_for(Caller::thread(), |&percent| percent == 100)?, 100);
//! # Ok::<(), cokern::Error>(())
//! ```

use std::ops::Deref;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex};
use std::{fmt, mem};

use cokern::select::arms::{ChangedArm, Exchange};
use cokern::select::{Case, Event, Selector};
use cokern::{Error, Rejected, Result};

use super::changes::Changes;
use super::{Caller, NOT_ENLISTED, lock};

/// A channel whose value is `initial`, which the receiver counts as seen.
pub fn channel<T>(initial: T) -> (Sender<T>, Receiver<T>) {
    let sender = Sender::new(initial);
    let receiver = sender.subscribe();
    (sender, receiver)
}

/// The sending end of a watch channel. Dropping its last clone closes the channel.
pub struct Sender<T>(Arc<Channel<T>>);

/// A receiving end of a watch channel, which remembers the value that it saw last. A clone starts
/// from the same.
pub struct Receiver<T> {
    channel: Arc<Channel<T>>,
    seen: AtomicU64,
}

/// A value as it was when it was borrowed. It holds no lock, so it may be kept across a wait, and
/// holds up no sender.
pub struct Ref<T>(Arc<T>);

struct Channel<T> {
    value: Mutex<Arc<T>>,
    /// Counts the values. Written under the lock.
    version: AtomicU64,
    senders: AtomicUsize,
    receivers: AtomicUsize,
    changes: Changes,
}

impl<T> Channel<T> {
    fn receiver(self: &Arc<Self>, seen: u64) -> Receiver<T> {
        self.receivers.fetch_add(1, Relaxed);
        Receiver { channel: Arc::clone(self), seen: seen.into() }
    }

    fn borrow(&self) -> Ref<T> {
        Ref(Arc::clone(&lock(&self.value)))
    }

    /// Applies `change`, and tells the receivers if that returns true.
    fn update(&self, change: impl FnOnce(&mut Arc<T>) -> bool) -> bool {
        let mut value = lock(&self.value);
        let changed = change(&mut value);
        if changed {
            self.version.fetch_add(1, Release);
            drop(value);
            self.changes.notify();
        }
        changed
    }
}

impl<T> Sender<T> {
    /// A [`channel`] that has no receiver yet.
    pub fn new(initial: T) -> Self {
        Self(Arc::new(Channel {
            value: Mutex::new(Arc::new(initial)),
            version: AtomicU64::new(0),
            senders: AtomicUsize::new(1),
            receivers: AtomicUsize::new(0),
            changes: Changes::default(),
        }))
    }

    /// Replaces the value. It never waits.
    ///
    /// # Errors
    /// Hands `value` back with [`Error::Closed`] if there is no receiver at the moment.
    pub fn send(&self, value: T) -> Result<(), Rejected<T>> {
        if self.receiver_count() == 0 {
            return Err(Rejected::new(value, Error::Closed));
        }
        self.send_replace(value);
        Ok(())
    }

    /// Replaces the value, even if there is no receiver, and returns the one before.
    pub fn send_replace(&self, value: T) -> Ref<T> {
        let mut other = Arc::new(value);
        self.0.update(|value| {
            mem::swap(value, &mut other);
            true
        });
        Ref(other)
    }

    /// Changes the value in place, having cloned it if a [`Ref`] to it exists. `modify` runs under
    /// the channel's lock, so it must neither block nor use the channel.
    pub fn send_modify(&self, modify: impl FnOnce(&mut T))
    where
        T: Clone,
    {
        self.send_if_modified(|value| {
            modify(value);
            true
        });
    }

    /// [`send_modify`](Self::send_modify), which tells the receivers only if `modify` returns true,
    /// and returns the same.
    pub fn send_if_modified(&self, modify: impl FnOnce(&mut T) -> bool) -> bool
    where
        T: Clone,
    {
        self.0.update(|value| modify(Arc::make_mut(value)))
    }

    /// The latest value.
    pub fn borrow(&self) -> Ref<T> {
        self.0.borrow()
    }

    /// A receiver that counts the latest value as seen.
    pub fn subscribe(&self) -> Receiver<T> {
        self.0.receiver(self.0.version.load(Acquire))
    }

    /// The number of receivers.
    pub fn receiver_count(&self) -> usize {
        self.0.receivers.load(Relaxed)
    }
}

impl<T> Receiver<T> {
    /// The latest value, which this does not mark as seen.
    pub fn borrow(&self) -> Ref<T> {
        self.channel.borrow()
    }

    /// The latest value, which this marks as seen.
    pub fn borrow_and_update(&self) -> Ref<T> {
        let value = lock(&self.channel.value);
        self.seen.fetch_max(self.channel.version.load(Relaxed), Relaxed);
        Ref(Arc::clone(&value))
    }

    /// Whether it has yet to see the latest value.
    ///
    /// # Errors
    /// [`Error::Closed`] if it has seen that, and the channel is closed.
    pub fn has_changed(&self) -> Result<bool> {
        // Read first, or the last value could be sent between the two reads, and be missed.
        let closed = self.channel.senders.load(Acquire) == 0;
        match self.seen.load(Relaxed) < self.channel.version.load(Acquire) {
            false if closed => Err(Error::Closed),
            changed => Ok(changed),
        }
    }

    /// Blocks until there is a value that it has not seen, and marks that as seen.
    ///
    /// # Errors
    /// [`Error::Closed`] once the channel is closed and it has seen the last value. Otherwise as
    /// [any blocking call](Caller#errors-of-blocking-calls), with nothing marked.
    #[track_caller]
    pub fn changed<'c>(&self, caller: impl Into<Caller<'c>>) -> Result<()> {
        self.channel.changes.wait_until(caller.into(), "watch::changed", || self.take_change())
    }

    /// Blocks until `wanted` accepts the latest value, seen or not, and returns that. Each value
    /// that it is shown is marked as seen. One that is soon replaced may not be shown.
    ///
    /// # Errors
    /// [`Error::Closed`] if the channel is closed and the last value is not accepted. Otherwise as
    /// [any blocking call](Caller#errors-of-blocking-calls).
    #[track_caller]
    pub fn wait_for<'c>(
        &self,
        caller: impl Into<Caller<'c>>,
        mut wanted: impl FnMut(&T) -> bool,
    ) -> Result<Ref<T>> {
        // Its own mark, so that another caller's use of this receiver hides no value from it.
        let (caller, own) = (caller.into(), self.clone());
        caller.checkpoint("watch::wait_for")?;
        loop {
            let value = own.borrow_and_update();
            self.seen.fetch_max(own.seen.load(Relaxed), Relaxed);
            if wanted(&value) {
                return Ok(value);
            }
            drop(value);
            self.channel.changes.wait_until(caller, "watch::wait_for", || own.take_change())?;
        }
    }

    fn take_change(&self) -> Result<()> {
        let latest = || self.channel.version.load(Acquire);
        let version = self.has_changed()?.then(latest).ok_or(Error::WouldBlock)?;
        if self.seen.fetch_max(version, Relaxed) < version {
            Ok(())
        } else {
            Err(Error::WouldBlock)
        }
    }

    fn has_news(&self) -> bool {
        self.has_changed() != Ok(false)
    }
}

impl<T> Event for Receiver<T> {
    type Slot = Option<()>;

    fn is_ready(&self, slot: &Self::Slot) -> bool {
        slot.is_none() && self.has_news()
    }

    fn attempt(&self, slot: &mut Self::Slot) -> Result<()> {
        self.take_change().map(|()| *slot = Some(()))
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

impl<T> Exchange<ChangedArm> for Receiver<T> {
    type Value = ();
    type Output = Result<()>;

    fn case<'a>(&'a self, slot: &'a mut Option<()>) -> Case<'a> {
        Case::event(self, slot)
    }
}

impl<T> Clone for Sender<T> {
    fn clone(&self) -> Self {
        self.0.senders.fetch_add(1, Relaxed);
        Self(Arc::clone(&self.0))
    }
}

impl<T> Clone for Receiver<T> {
    fn clone(&self) -> Self {
        self.channel.receiver(self.seen.load(Relaxed))
    }
}

impl<T> Drop for Sender<T> {
    fn drop(&mut self) {
        if self.0.senders.fetch_sub(1, AcqRel) == 1 {
            self.0.changes.notify();
        }
    }
}

impl<T> Drop for Receiver<T> {
    fn drop(&mut self) {
        self.channel.receivers.fetch_sub(1, Relaxed);
    }
}

impl<T> Deref for Ref<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T: fmt::Debug> fmt::Debug for Ref<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl<T> fmt::Debug for Sender<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sender").field("receivers", &self.receiver_count()).finish_non_exhaustive()
    }
}

impl<T> fmt::Debug for Receiver<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Receiver").field("changed", &self.has_changed()).finish_non_exhaustive()
    }
}
