//! The sleep set of microcontrollers: a list sorted by deadline, ties in arrival order.
//!
//! They have few tasks, and the tree would cost a kilobyte of flash and two words a task.

#![allow(unsafe_code)]

use core::cell::Cell;
use core::ptr::NonNull;

use crate::base::Instant;

type Link<T> = Cell<Option<NonNull<T>>>;

pub(crate) trait Sleeper: Sized {
    fn link(&self) -> &Link<Self>;
    fn wake_time(&self) -> Instant;
}

#[cfg(microcontroller)]
impl Sleeper for super::Task {
    fn link(&self) -> &Link<Self> {
        self.timer_link()
    }

    fn wake_time(&self) -> Instant {
        self.deadline()
    }
}

/// It has the methods and the rules of `SleepSet`.
pub(crate) struct SleepList<T>(Link<T>);

impl<T: Sleeper> SleepList<T> {
    pub(super) const fn new() -> Self {
        Self(Cell::new(None))
    }

    fn follow(link: &Link<T>) -> Option<&T> {
        // SAFETY: sleepers are alive while they are in the list.
        link.get().map(|sleeper| unsafe { sleeper.as_ref() })
    }

    /// The link to the first sleeper that passes `test`, or else the last link.
    fn find(&self, test: impl Fn(&T) -> bool) -> &Link<T> {
        let mut link = &self.0;
        while let Some(sleeper) = Self::follow(link).filter(|sleeper| !test(sleeper)) {
            link = sleeper.link();
        }
        link
    }

    pub(in crate::kernel) unsafe fn insert(&mut self, sleeper: NonNull<T>) {
        // SAFETY: as the caller promises.
        let new = unsafe { sleeper.as_ref() };
        let link = self.find(|other| other.wake_time() > new.wake_time());
        new.link().set(link.replace(Some(sleeper)));
    }

    pub(in crate::kernel) unsafe fn remove(&mut self, sleeper: NonNull<T>) {
        let link = self.find(|other| NonNull::from(other) == sleeper);
        link.set(Self::follow(link).and_then(|found| found.link().get()));
    }

    pub(in crate::kernel) fn next_deadline(&self) -> Instant {
        Self::follow(&self.0).map_or(Instant::NEVER, T::wake_time)
    }

    pub(in crate::kernel) fn pop_due(&mut self, now: Instant) -> Option<NonNull<T>> {
        let first = Self::follow(&self.0).filter(|first| first.wake_time() <= now)?;
        self.0.replace(first.link().get())
    }
}
