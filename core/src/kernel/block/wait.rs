//! The description of one wait.

#![allow(unsafe_code)]

use core::cell::Cell;
use core::panic::Location;

use super::{Group, TaskPtr};
use crate::base::{Instant, usage};
use crate::inspect::{Suspension, TaskId};
use crate::poller::Source;

/// How a blocking call waits, and what dumps and listeners say of it.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Wait<'a> {
    operation: &'static str,
    location: &'static Location<'static>,
    target: Target<'a>,
    until: Instant,
    interruption: Interruption,
    external: bool,
}

/// What the task's cancellation, or the expiry of a timeout, does to a wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Interruption {
    Ignored,
    EndsCall,
    /// The call may still succeed, with what has arrived meanwhile.
    EndsWait,
}

#[derive(Clone, Copy, Debug)]
enum Target<'a> {
    Unknown,
    Task(&'a Cell<Option<TaskId>>),
    /// One of the tasks that could end the wait.
    Candidate(&'a Cell<Option<TaskId>>),
    Members(&'a Group),
    Joined(&'a TaskPtr),
    Source(&'a Source),
}

impl<'a> Wait<'a> {
    /// A wait at the caller's location that only another task, or cancellation, can end.
    #[inline(always)]
    #[track_caller]
    pub fn new(operation: &'static str) -> Self {
        Self {
            operation,
            location: Location::caller(),
            target: Target::Unknown,
            until: Instant::NEVER,
            interruption: Interruption::EndsCall,
            external: false,
        }
    }

    /// Gives up at `deadline`, with [`Error::TimedOut`](crate::Error::TimedOut).
    #[inline(always)]
    pub fn until(self, deadline: Instant) -> Self {
        Self { until: deadline, ..self }
    }

    /// When it gives up: what [`until`](Self::until) set, or else [`Instant::NEVER`].
    #[inline(always)]
    pub fn deadline(&self) -> Instant {
        self.until
    }

    /// A thread or an interrupt could end it, so it is no part of a deadlock.
    #[inline(always)]
    pub fn external(self) -> Self {
        Self { external: true, ..self }
    }

    /// Ignores cancellation and timeouts, for instance while the operating system uses a buffer.
    #[inline(always)]
    pub fn uncancellable(self) -> Self {
        Self { interruption: Interruption::Ignored, ..self }
    }

    /// The call tries once more after an interruption. If it still fails, it has to pass the error
    /// to `Cx::note_failure`.
    #[doc(hidden)]
    #[inline(always)]
    pub fn with_last_try(self) -> Self {
        Self { interruption: Interruption::EndsWait, ..self }
    }

    /// Names the task that is waited for, such as a lock's holder. It is read at each report.
    #[inline(always)]
    pub fn for_task(self, task: &'a Cell<Option<TaskId>>) -> Self {
        Self { target: Target::Task(task), ..self }
    }

    /// [`Wait::for_task`], where another task could end the wait as well.
    #[inline(always)]
    pub(crate) fn for_candidate(self, task: &'a Cell<Option<TaskId>>) -> Self {
        Self { target: Target::Candidate(task), ..self }
    }

    /// It lasts until all of `group` have ended. Reports name the oldest.
    #[inline(always)]
    pub(crate) fn for_members(self, group: &'a Group) -> Self {
        Self { target: Target::Members(group), ..self }
    }

    /// Names the task of a join handle, which may belong to another kernel.
    #[inline(always)]
    pub(crate) fn for_joined(self, task: &'a TaskPtr) -> Self {
        Self { target: Target::Joined(task), ..self }
    }

    /// Reports it at `location`, for a wait that is made later than the user's call.
    #[inline(always)]
    pub(crate) fn at(self, location: &'static Location<'static>) -> Self {
        Self { location, ..self }
    }

    #[inline(always)]
    pub(in crate::kernel) fn for_source(self, source: &'a Source) -> Self {
        Self { target: Target::Source(source), ..self }
    }

    #[inline(always)]
    pub(crate) fn operation(&self) -> &'static str {
        self.operation
    }

    #[inline(always)]
    pub(in crate::kernel) fn is_external(&self) -> bool {
        self.external
    }

    #[inline(always)]
    pub(in crate::kernel) fn is_cancellable(&self) -> bool {
        self.interruption != Interruption::Ignored
    }

    #[inline(always)]
    pub(in crate::kernel) fn has_last_try(&self) -> bool {
        // Only a timeout asks whether the call has failed.
        usage::TIMEOUTS.possible() && self.interruption == Interruption::EndsWait
    }

    /// When a task whose region ends at `deadline` has to wake from it.
    #[inline(always)]
    pub(in crate::kernel) fn wake_time(&self, deadline: Instant) -> Instant {
        if self.is_cancellable() { deadline.min(self.until) } else { self.until }
    }

    /// Passes each task to `needed` without which the wait of `waiter` cannot end.
    #[cfg(feature = "std")]
    pub(in crate::kernel) fn needs(&self, waiter: TaskPtr, mut needed: impl FnMut(TaskId)) {
        match self.target {
            _ if self.external || waiter.deadline() != Instant::NEVER => {}
            Target::Candidate(_) => {}
            // SAFETY: `needed` is no user code.
            Target::Members(group) => unsafe { group.members() }.for_each(|one| needed(one.id())),
            _ => self.describe(waiter).task.into_iter().for_each(needed),
        }
    }

    pub(in crate::kernel) fn describe(&self, waiter: TaskPtr) -> Suspension {
        let (task, source) = match self.target {
            Target::Unknown => (None, None),
            Target::Task(task) | Target::Candidate(task) => (task.get(), None),
            // SAFETY: the borrow ends here.
            Target::Members(group) => (unsafe { group.members() }.next().map(|one| one.id()), None),
            // A `TaskId` is unique only within a kernel.
            Target::Joined(task) => ((task.inbox == waiter.inbox).then_some(task.id()), None),
            Target::Source(source) => (None, Some(*source)),
        };
        let (operation, location) = (self.operation, Some(self.location));
        Suspension { operation, location, task, source, wake_at: waiter.deadline().finite() }
    }
}
