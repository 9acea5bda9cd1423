//! A counting semaphore, whose permits go back when they are dropped.

use std::sync::{Arc, OnceLock};
use std::{fmt, mem};

use cokern::Result;
use cokern::select::arms::{AcquireArm, Exchange};
use cokern::select::{Case, Event, Selector};

use super::permits::PermitCounter;
use super::{Caller, NOT_ENLISTED};

/// A number of permits for any core or thread, granted in order of arrival: a large request holds
/// up smaller ones behind it, and so never starves.
///
/// ```
/// use cokern_os::sync::Caller;
/// use cokern_os::sync::Semaphore;
///
/// static UPLOADS: Semaphore = Semaphore::new(8);
///
/// let _permit = UPLOADS.acquire(Caller::thread())?;
/// assert_eq!(UPLOADS.available_permits(), 7);
/// # Ok::<(), cokern::Error>(())
/// ```
pub struct Semaphore {
    initial: usize,
    /// Shared with the permits. Made on first use, so that `new` can be `const`.
    counter: OnceLock<Arc<PermitCounter>>,
}

/// Permits of a [`Semaphore`], which go back when this is dropped. It borrows nothing, so it can
/// move into a job.
#[must_use = "dropping it gives the permits back"]
#[doc(alias = "acquire_owned")]
pub struct Permit {
    counter: Arc<PermitCounter>,
    count: usize,
}

impl Semaphore {
    /// A semaphore with `permits` available.
    pub const fn new(permits: usize) -> Self {
        Self { initial: permits, counter: OnceLock::new() }
    }

    /// Blocks until it has a permit.
    ///
    /// # Errors
    /// [`Error::Closed`](cokern::Error::Closed), or as
    /// [any blocking call](Caller#errors-of-blocking-calls). The caller then holds nothing.
    #[track_caller]
    pub fn acquire<'c>(&self, caller: impl Into<Caller<'c>>) -> Result<Permit> {
        self.acquire_many(caller, 1)
    }

    /// Blocks until it has `count` permits, which it takes all at once.
    ///
    /// # Errors
    /// As [`acquire`](Self::acquire).
    #[track_caller]
    pub fn acquire_many<'c>(&self, caller: impl Into<Caller<'c>>, count: usize) -> Result<Permit> {
        self.counter().acquire_many(caller.into(), count, "Semaphore::acquire", || ())?;
        Ok(self.permit(count))
    }

    /// Takes a permit, if one is available and nobody waits.
    ///
    /// # Errors
    /// [`Error::WouldBlock`](cokern::Error::WouldBlock) or [`Error::Closed`](cokern::Error::Closed).
    pub fn try_acquire(&self) -> Result<Permit> {
        self.try_acquire_many(1)
    }

    /// Takes `count` permits, if they are available and nobody waits.
    ///
    /// # Errors
    /// As [`try_acquire`](Self::try_acquire).
    pub fn try_acquire_many(&self, count: usize) -> Result<Permit> {
        self.counter().permits().take(count)?;
        Ok(self.permit(count))
    }

    /// Adds permits. Their number, held or not, stops at `usize::MAX`.
    pub fn add_permits(&self, count: usize) {
        self.counter().change(|permits| permits.capacity = permits.capacity.saturating_add(count));
    }

    /// The number of permits that nobody holds.
    pub fn available_permits(&self) -> usize {
        self.counter().permits().available()
    }

    /// Makes waiting and later acquisitions fail. Permits that are held stay valid.
    pub fn close(&self) {
        self.counter().close();
    }

    /// Whether it is closed.
    pub fn is_closed(&self) -> bool {
        self.counter().permits().closed
    }

    fn counter(&self) -> &Arc<PermitCounter> {
        self.counter.get_or_init(|| Arc::new(PermitCounter::new(self.initial)))
    }

    fn permit(&self, count: usize) -> Permit {
        Permit { counter: Arc::clone(self.counter()), count }
    }
}

impl Permit {
    /// Uses the permits up. [`Semaphore::add_permits`] makes new ones.
    pub fn forget(mut self) {
        let (count, mut permits) = (mem::take(&mut self.count), self.counter.permits());
        permits.taken -= count;
        permits.capacity -= count;
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.counter.change(|permits| permits.taken -= self.count);
    }
}

impl Event for Semaphore {
    type Slot = Option<Permit>;

    fn is_ready(&self, slot: &Self::Slot) -> bool {
        slot.is_none() && !self.counter().permits().must_wait(1)
    }

    fn attempt(&self, slot: &mut Self::Slot) -> Result<()> {
        self.try_acquire().map(|permit| *slot = Some(permit))
    }

    fn enlist(&self, slot: &mut Self::Slot, selector: &Selector<'_>) -> Result<Option<u64>> {
        Ok(if slot.is_some() { Some(NOT_ENLISTED) } else { self.counter().enlist(selector) })
    }

    fn withdraw(&self, slot: &mut Self::Slot, key: u64) {
        if self.counter().withdraw(key) {
            *slot = Some(self.permit(1));
        }
    }
}

impl Exchange<AcquireArm> for Semaphore {
    type Value = Permit;
    type Output = Result<Permit>;

    fn case<'a>(&'a self, slot: &'a mut Option<Permit>) -> Case<'a> {
        Case::event(self, slot)
    }
}

impl fmt::Debug for Permit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Permit").field("count", &self.count).finish()
    }
}

impl fmt::Debug for Semaphore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_struct("Semaphore").field("available", &self.available_permits()))
            .finish_non_exhaustive()
    }
}
