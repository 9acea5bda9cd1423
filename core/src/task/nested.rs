//! Other stacks that count as a task's own: its coroutines and its segments.

#![allow(unsafe_code)]

use crate::base::unwind::Defer;
use crate::base::{Failure, Result};
use crate::coroutine::{Coroutine, Resumed};
use crate::kernel::Cx;

impl Cx {
    /// Resumes `coroutine` as part of the calling task, so that its blocking calls block the task.
    ///
    /// The task's cancellation and timeouts apply inside. A timeout or shield that the coroutine
    /// itself enters lasts only until it suspends.
    ///
    /// # Errors
    /// As [`Coroutine::resume`]. [`Error::WrongContext`](crate::Error::WrongContext) outside a task,
    /// and [`Error::Unguarded`](crate::Error::Unguarded) if the two stacks have different guards.
    pub fn resume<I, Y, R>(
        &self,
        coroutine: &mut Coroutine<I, Y, R>,
        input: I,
    ) -> Result<Resumed<Y, R>, Failure> {
        // SAFETY: a listener runs inside `without_suspending`, so the caller stays on `task`.
        unsafe {
            let task = self.own_task()?;
            task.header().innermost_owner().may_nest(coroutine.header())?;
            // Nested only for the switch: a listener runs on the caller's stack, and may block there.
            let nest = |flow| {
                let outer = task.enter_region(None);
                let leave = move || task.leave_region(outer, || self.scheduler().now());
                (task.header().nest(flow), Defer(leave))
            };
            task.header().without_suspending(|| coroutine.resume_under(input, nest))
        }
    }

    /// The bytes of stack that are left below the caller.
    ///
    /// # Errors
    /// [`Error::WrongContext`](crate::Error::WrongContext) outside a task.
    #[inline]
    pub fn remaining_stack(&self) -> Result<usize> {
        // SAFETY: the task is not kept.
        unsafe { self.own_task() }.map(|task| task.header().remaining())
    }

    /// Runs `f`, on a new guarded segment of `size` bytes if fewer than `red_zone` are left.
    ///
    /// Call it at each level of a deep recursion, with a `red_zone` larger than a level needs. No
    /// frame moves, the task can block on the segment, and a panic passes through. The segment comes
    /// from where the kernel's stacks do, and goes back when `f` ends; getting it again at once
    /// takes no system call.
    ///
    /// ```
    /// fn depth(cx: &cokern::Cx, n: u32) -> cokern::Result<u32> {
    ///     if n == 0 { return Ok(0) }
    ///     Ok(1 + cx.maybe_grow(8 << 10, 256 << 10, || depth(cx, n - 1))??)
    /// }
    /// # let mut kernel = cokern::Kernel::new(cokern_mock::Mock::new());
    /// # let task = kernel.task().stack_size(16 << 10).spawn(|cx| depth(cx, 10_000)).unwrap();
    /// # assert_eq!(kernel.join(task).unwrap(), Ok(10_000));
    /// ```
    ///
    /// # Errors
    /// [`Error::WrongContext`](crate::Error::WrongContext) outside a task, or the reason why no
    /// segment could be had. `f` has then not run.
    #[inline]
    pub fn maybe_grow<T>(&self, red_zone: usize, size: usize, f: impl FnOnce() -> T) -> Result<T> {
        // SAFETY: the task is not used once `f` has begun.
        let task = unsafe { self.own_task() }?;
        if task.header().remaining() >= red_zone {
            return Ok(f());
        }
        // SAFETY: `own_task` has shown that we run on the task.
        unsafe { task.header().extend(self.scheduler().stacks().take(Some(size))?, f) }
    }
}
