//! The states of tasks and coroutines, and hearing them change.

#[cfg(feature = "std")]
mod spans;
#[cfg(feature = "tracing")]
mod tracing;

use core::fmt;
use core::num::NonZeroUsize;
use core::panic::Location;

#[cfg(feature = "std")]
pub(crate) use self::spans::Spans;
#[cfg(feature = "std")]
#[doc(hidden)]
pub use self::spans::in_current_span;
#[cfg(feature = "tracing")]
pub use self::tracing::Tracing;
use crate::base::{Instant, shared_from_implementers};
use crate::poller::Source;

/// A task's number within its kernel. They count up from 1, and wrap after `usize::MAX`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TaskId(pub(crate) NonZeroUsize);

impl TaskId {
    /// The number.
    pub fn as_u64(self) -> u64 {
        self.0.get() as u64
    }
}

impl fmt::Display for TaskId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// What a task or a coroutine is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum State<'a> {
    /// It waits only for its turn, or for its first resume.
    Ready,
    /// It runs.
    Running,
    /// It waits for something.
    Suspended(Suspension),
    /// It runs, inside the named [`syscall`](crate::Cx::syscall).
    InSyscall(&'static str),
    /// It has returned.
    Complete,
    /// It has panicked, with this message.
    Failed(&'a str),
}

/// What a suspended task or coroutine waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Suspension {
    /// The call that waits, such as `Mutex::lock`.
    pub operation: &'static str,
    /// Where that call is. A bare coroutine does not record it.
    pub location: Option<&'static Location<'static>>,
    /// The task that it joins, or that holds what it wants.
    pub task: Option<TaskId>,
    /// The source that it waits on; the first, if there are several.
    pub source: Option<Source>,
    /// When it wakes at the latest.
    pub wake_at: Option<Instant>,
}

/// The task or coroutine that a [`Listener`] hears of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Subject<'a> {
    /// `None` for a bare coroutine.
    pub id: Option<TaskId>,
    /// Empty if it has none.
    pub name: &'a str,
}

/// Hears every change of [`State`], of a kernel's tasks or of one coroutine.
///
/// A listener may run on the subject's stack or on the kernel's. It should neither block nor panic.
pub trait Listener {
    /// `subject` is now in `state`.
    fn transition(&self, subject: Subject<'_>, state: State<'_>);
}

impl<F: Fn(Subject<'_>, State<'_>)> Listener for F {
    fn transition(&self, subject: Subject<'_>, state: State<'_>) {
        self(subject, state);
    }
}

shared_from_implementers!(Listener);
