//! The description of one wait.

use core::cell::Cell;
use core::panic::Location;

use super::{Group, TaskPtr};
use crate::base::Instant;
use crate::inspect::{Suspension, TaskId};
use crate::poller::Source;

/// How a blocking call waits, and what dumps and listeners say of it.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Wait<'a> {
    pub(crate) operation: &'static str,
    location: &'static Location<'static>,
    target: Target<'a>,
    pub(crate) until: Instant,
    pub(crate) cancellable: bool,
    pub(crate) external: bool,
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
            cancellable: true,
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
        Self { cancellable: false, ..self }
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
    pub(super) fn for_source(self, source: &'a Source) -> Self {
        Self { target: Target::Source(source), ..self }
    }

    /// Passes each task to `needed` without which the wait of `waiter` cannot end.
    #[cfg(feature = "std")]
    pub(super) fn needs(&self, waiter: TaskPtr, mut needed: impl FnMut(TaskId)) {
        match self.target {
            _ if self.external || waiter.deadline.get() != Instant::NEVER => {}
            Target::Candidate(_) => {}
            Target::Members(group) => group.for_each(|member| needed(member.id)),
            _ => self.describe(waiter).task.into_iter().for_each(needed),
        }
    }

    pub(super) fn describe(&self, waiter: TaskPtr) -> Suspension {
        let (task, source) = match self.target {
            Target::Unknown => (None, None),
            Target::Task(task) | Target::Candidate(task) => (task.get(), None),
            Target::Members(group) => (group.first().map(|oldest| oldest.id), None),
            // The task numbers of another kernel would mislead.
            Target::Joined(task) => ((task.home == waiter.home).then_some(task.id), None),
            Target::Source(source) => (None, Some(*source)),
        };
        let (operation, location) = (self.operation, Some(self.location));
        Suspension { operation, location, task, source, wake_at: waiter.deadline.get().finite() }
    }
}
