//! Looking inside a kernel.

use core::fmt;

use crate::kernel::blocking::Cx;
use crate::kernel::sched::{Counters, TaskReport, Tasks};

impl Cx {
    /// The kernel's counters.
    pub fn counters(&self) -> Counters {
        self.scheduler().counters()
    }

    /// The tasks that have not ended, oldest first. It is fine to block between items; tasks that
    /// are spawned meanwhile are left out.
    pub fn tasks(&self) -> Tasks<'_> {
        self.scheduler().listing()
    }

    /// Runs `f`, while listeners and dumps see the calling task as
    /// [`State::InSyscall`](crate::inspect::State::InSyscall).
    #[inline]
    pub fn syscall<T>(&self, name: &'static str, f: impl FnOnce() -> T) -> T {
        let _leave = self.scheduler().enter_syscall(name);
        f()
    }

    /// Keeps the calling task's stack whole while it is parked. C may park on a stack that lies within
    /// its own, with live frames below.
    #[doc(hidden)]
    #[inline]
    pub fn forbid_trimming(&self) {
        #[cfg(feature = "libc")]
        self.scheduler().forbid_trimming();
    }

    /// The calling task, if there is one.
    #[doc(hidden)]
    pub fn own_report(&self) -> Option<TaskReport> {
        self.scheduler().own_report()
    }

    /// A report on every task, for people. It is made as it is displayed, and needs no heap.
    ///
    /// ```text
    /// task 1 'left': waits in Mutex::lock for task 2 'right', at src/main.rs:14 (stack: 208 of 266240 bytes)
    /// ```
    pub fn dump(&self) -> Dump<'_> {
        Dump { cx: self, most_tasks: usize::MAX, backtraces: false }
    }
}

/// See [`Cx::dump`].
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Dump<'a> {
    cx: &'a Cx,
    most_tasks: usize,
    backtraces: bool,
}

impl Dump<'_> {
    /// Shows only the oldest `tasks`, and the number of the rest.
    pub fn limit(self, tasks: usize) -> Self {
        Self { most_tasks: tasks, ..self }
    }

    /// Adds the backtrace of each parked task, if the kernel can supply a 1 MiB stack to take it on.
    #[cfg(feature = "std")]
    pub fn with_backtraces(self) -> Self {
        Self { backtraces: true, ..self }
    }
}

impl fmt::Display for Dump<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.cx.scheduler().dump(self.most_tasks, self.backtraces).fmt(f)
    }
}

#[cfg(feature = "defmt")]
impl defmt::Format for Dump<'_> {
    fn format(&self, f: defmt::Formatter<'_>) {
        self.cx.scheduler().log_dump(f, self.most_tasks);
    }
}
