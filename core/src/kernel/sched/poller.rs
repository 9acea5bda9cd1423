//! The scheduler's calls to its poller.

#![allow(unsafe_code)]

use core::cell::{RefCell, RefMut};
use core::ptr::NonNull;

use super::Scheduler;
use crate::base::{Error, Instant, Result, usage};
use crate::poller::{Events, Poller, Source, Timeout, Watch};

/// The methods of [`Poller`], which fail if it is already in a call. An `until` of `None` allows no
/// wait.
///
/// A `dyn Poller` would keep all of the poller's methods in flash. Here each is behind a `usage`
/// flag, so the optimiser drops those that the program never needs.
pub(super) trait DynPoller {
    /// Zero in place of an error, which leaves the kernel's clock as it is.
    fn now(&self) -> Instant;
    fn poll(&self, until: Option<Instant>, scheduler: &Scheduler) -> Result<()>;
    fn flush(&self, until: Option<Instant>) -> Result<()>;
    fn watch(&self, watch: Watch) -> Result<()>;
    fn unwatch(&self, source: Source) -> Result<()>;
}

impl<P: Poller> DynPoller for RefCell<P> {
    fn now(&self) -> Instant {
        self.try_borrow_mut().map_or(Instant::ZERO, |poller| poller.now())
    }

    fn poll(&self, until: Option<Instant>, scheduler: &Scheduler) -> Result<()> {
        let mut fire = |watch, ready| _ = usage::SOURCES.possible() && scheduler.fire(watch, ready);
        enter(self)?.poll(timeout(until), &mut Events::new(&mut fire))
    }

    fn flush(&self, until: Option<Instant>) -> Result<()> {
        if usage::STEPS.possible() { enter(self)?.flush(timeout(until)) } else { Ok(()) }
    }

    fn watch(&self, watch: Watch) -> Result<()> {
        if usage::SOURCES.possible() { enter(self)?.watch(watch) } else { Ok(()) }
    }

    fn unwatch(&self, source: Source) -> Result<()> {
        if usage::SOURCES.possible() {
            enter(self)?.unwatch(source);
        }
        Ok(())
    }
}

#[inline(always)]
fn timeout(until: Option<Instant>) -> Timeout {
    until.map_or(Timeout::Immediate, |until| until.finite().map_or(Timeout::Never, Timeout::At))
}

#[inline(always)]
fn enter<P>(poller: &RefCell<P>) -> Result<RefMut<'_, P>> {
    poller.try_borrow_mut().map_err(|_| Error::WrongContext)
}

impl Scheduler {
    #[inline(always)]
    fn poller(&self) -> Option<NonNull<dyn DynPoller>> {
        let poller = self.poller.get();
        // SAFETY: a scheduler is attached before anything reaches it, and only dropping its kernel
        // detaches it.
        unsafe { core::hint::assert_unchecked(usage::TEAR_DOWN.possible() || poller.is_some()) };
        poller
    }

    /// Calls the poller, unless it is gone.
    #[inline(always)]
    pub(super) fn with_poller<T>(&self, f: impl FnOnce(&dyn DynPoller) -> Result<T>) -> Result<T> {
        // SAFETY: the pointer is cleared before the poller is dropped, and one in a call is leaked.
        f(unsafe { self.poller().ok_or(Error::Closed)?.as_ref() })
    }

    /// Fails once the `Kernel` has been dropped.
    #[inline]
    pub(crate) fn check_attached(&self) -> Result<()> {
        self.poller.get().map(drop).ok_or(Error::Closed)
    }

    pub(crate) fn read_clock(&self) -> Instant {
        if let Ok(now) = self.with_poller(|poller| Ok(poller.now()))
            && now > self.now.get()
        {
            // The clock stops short of `NEVER`. Only a virtual one gets there.
            let is_never = !cfg!(bare_metal) && now == Instant::NEVER;
            self.now.set(Instant::from_nanos(now.as_nanos() - u64::from(is_never)));
        }
        self.now.get()
    }
}
