//! A poller, as its scheduler sees it.

use core::cell::{RefCell, RefMut};

use super::scheduler::Scheduler;
use crate::base::{Error, Instant, Result, usage};
use crate::poller::{Events, Poller, Source, Timeout, Watch};

/// The methods of [`Poller`], which fail while it is in a call.
///
/// A `dyn Poller` would keep all of them in a program's flash. Here each is compiled for the
/// poller's own type, and can be left empty. An `until` of `None` allows no wait.
pub(super) trait Port {
    /// Zero in place of an error, which leaves the kernel's clock as it is.
    fn now(&self) -> Instant;
    fn poll(&self, until: Option<Instant>, scheduler: &Scheduler) -> Result<()>;
    fn flush(&self, until: Option<Instant>) -> Result<()>;
    fn watch(&self, watch: Watch) -> Result<()>;
    fn unwatch(&self, source: Source) -> Result<()>;
}

impl<P: Poller> Port for RefCell<P> {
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
