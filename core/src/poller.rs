//! What a backend implements: a clock, and a way to wait for events.

use core::fmt;
use core::task::Waker;

use crate::base::{Instant, Result, Shared};
use crate::net::Sockets;

/// A kernel's connection to the world.
///
/// The kernel calls these methods one at a time, on its own thread, and none of them may block a
/// task. A poller that breaks its contract can make tasks wake late, early or never; it cannot
/// cause undefined behaviour. `cokern_mock::conformance` checks an implementation.
///
/// This one has a virtual clock, and no sources:
///
/// ```
/// use cokern::poller::{Events, Source, Timeout, Watch};
/// use cokern::{Error, Instant, Kernel, Poller, Result};
/// # use core::{task::Waker, time::Duration};
///
/// struct Jumping(Instant);
///
/// impl Poller for Jumping {
///     fn now(&self) -> Instant { self.0 }
///     fn watch(&mut self, _: Watch) -> Result<()> { Err(Error::Unsupported) }
///     fn unwatch(&mut self, _: Source) {}
///     fn poll(&mut self, timeout: Timeout, _: &mut Events<'_>) -> Result<()> {
///         if let Timeout::At(time) = timeout { self.0 = time.max(self.0) }
///         Ok(())
///     }
///     // `poll` never waits, so there is nothing to wake.
///     fn waker(&self) -> Waker { Waker::noop().clone() }
///     fn is_virtual(&self) -> bool { true }
/// }
///
/// let mut kernel = Kernel::new(Jumping(Instant::ZERO));
/// let task = kernel.spawn(|cx| cx.sleep(Duration::from_secs(3600))).unwrap();
/// assert_eq!(kernel.join(task).unwrap(), Ok(()));
/// ```
pub trait Poller {
    /// The time, which never goes back.
    fn now(&self) -> Instant;

    /// Starts a watch, in place of any earlier one on the same source.
    ///
    /// A watch is one-shot: [`poll`](Poller::poll) reports it once, when the source is ready in a
    /// way that it asks for, also if it was ready before this call. A spurious report is harmless.
    ///
    /// # Errors
    /// The waiting task gets the error, and the earlier watch, if any, must stay as it was.
    fn watch(&mut self, watch: Watch) -> Result<()>;

    /// Ends the watch on `source`. There may be none, and the source may no longer exist.
    fn unwatch(&mut self, source: Source);

    /// Reports the watches that are due. If there is none, first waits until one is, until the
    /// [`waker`](Poller::waker) is woken, or until `timeout`. Returning early is harmless, and is
    /// required after running code that may have made a task ready, such as an embedder's callbacks.
    ///
    /// # Errors
    /// The error ends the kernel's `step` or `run`; its tasks stay as they are.
    fn poll(&mut self, timeout: Timeout, events: &mut Events<'_>) -> Result<()>;

    /// A waker that ends the `poll` in progress or, if there is none, the wait of the next.
    ///
    /// The kernel asks once. It may use the waker from any thread or interrupt, and after the poller
    /// is dropped.
    fn waker(&self) -> Waker;

    /// Called when [`Kernel::step`](crate::Kernel::step) returns control to the embedder, which should
    /// step again by `next`. A poller that queues work submits it here.
    ///
    /// # Errors
    /// `step` returns the error.
    fn flush(&mut self, next: Timeout) -> Result<()> {
        let _ = next;
        Ok(())
    }

    /// Whether its clock jumps to a timeout in place of waiting for it. The kernel then sets no
    /// timer to search for deadlocks, which would move the program's time.
    fn is_virtual(&self) -> bool {
        false
    }

    /// The backend's network, if it has one. The kernel asks once, and keeps it until the last
    /// [`Cx`](crate::Cx) is gone, which may be after the poller.
    fn sockets(&self) -> Option<Shared<dyn Sockets>> {
        None
    }
}

/// How long a [`Poller`] may wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Timeout {
    /// Not at all.
    Immediate,
    /// Until this time, which may have passed.
    At(Instant),
    /// Without a limit.
    Never,
}

/// Something that can become ready. The poller gives the number its meaning: a descriptor, an
/// interrupt, a pending operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Source(pub u64);

bitflags::bitflags! {
    /// Ways in which a [`Source`] can be ready. An error or a hang-up is reported as all of them.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
    pub struct Interest: u8 {
        /// It can be read, or has simply happened.
        const READABLE = 1;
        /// It can be written.
        const WRITABLE = 1 << 1;
        /// It has urgent data, or another exceptional condition.
        const PRIORITY = 1 << 2;
    }
}

/// A request to hear, once, that a source is ready. It covers all tasks that wait on the source.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Watch {
    source: Source,
    interest: Interest,
    token: u64,
}

impl Watch {
    /// Rebuilds a watch from its parts, or makes one to test a poller with.
    #[inline]
    pub const fn new(source: Source, interest: Interest, token: u64) -> Self {
        Self { source, interest, token }
    }

    /// What to watch.
    #[inline]
    pub const fn source(&self) -> Source {
        self.source
    }

    /// What to watch it for.
    #[inline]
    pub const fn interest(&self) -> Interest {
        self.interest
    }

    /// A number that the kernel never reuses. By it, a late report cannot wake a task that began
    /// to wait afterwards, perhaps on a new source with an old number.
    #[inline]
    pub const fn token(&self) -> u64 {
        self.token
    }
}

/// Where [`Poller::poll`] reports. It takes any number of events.
pub struct Events<'a> {
    sink: &'a mut dyn FnMut(Watch, Interest),
}

impl<'a> Events<'a> {
    /// Passes each event to `sink`.
    #[inline]
    pub fn new(sink: &'a mut dyn FnMut(Watch, Interest)) -> Self {
        Self { sink }
    }

    /// Reports that the source of `watch` is `ready`, which ends the watch.
    #[inline]
    pub fn push(&mut self, watch: Watch, ready: Interest) {
        (self.sink)(watch, ready);
    }
}

impl fmt::Debug for Events<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Events").finish_non_exhaustive()
    }
}
