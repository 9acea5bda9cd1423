//! Spawning.

#![allow(unsafe_code)]

use super::JoinHandle;
use super::entry::{Supervisor, Unsupervised, entry};
use crate::base::{Error, Rejected, Result, usage};
use crate::kernel::{Cx, Kernel, Priority};
use crate::stack::{Header, Options, Role, TaskStorage, stack_options};

/// The settings of a new task. Made by [`Cx::task`].
#[derive(Debug)]
#[must_use]
pub struct TaskBuilder<'a> {
    pub(super) cx: &'a Cx,
    options: Options<'a>,
    priority: Priority,
}

impl<'a> TaskBuilder<'a> {
    stack_options!('a);

    /// Runs it in `storage`, under the kernel's [`guard`](crate::kernel::KernelBuilder::guard).
    #[inline]
    pub fn storage<const BYTES: usize>(mut self, storage: &'static TaskStorage<BYTES>) -> Self {
        self.options.given = Some(self.cx.scheduler().stacks().claim(storage));
        self
    }

    /// Sets its priority. While a task with one but `Normal` is ready, switches cost a little more.
    #[inline]
    pub fn priority(self, priority: Priority) -> Self {
        usage::PRIORITIES.note();
        Self { priority, ..self }
    }

    /// Spawns the task, which runs after those that are ready already. It inherits neither the
    /// caller's cancellation nor its timeouts.
    ///
    /// # Errors
    /// Hands `function` back if the kernel is closed, the name is too long, or no large enough
    /// stack can be had.
    #[inline]
    pub fn spawn<F, T>(self, function: F) -> Result<JoinHandle<T>, Rejected<F>>
    where
        F: FnOnce(&Cx) -> T + 'static,
        T: 'static,
    {
        if self.cx.scheduler().is_closing() {
            return Err(Rejected { value: function, error: Error::Closed });
        }
        // SAFETY: the closure and its result borrow nothing.
        unsafe { self.spawn_supervised(Unsupervised, function) }
    }

    /// [`spawn`](Self::spawn) for work that was accepted earlier. If the kernel has been closed since,
    /// the task is cancelled from the start.
    ///
    /// # Errors
    /// As [`spawn`](Self::spawn), but for a kernel that is only closed.
    #[doc(hidden)]
    pub fn spawn_accepted<F, T>(self, function: F) -> Result<JoinHandle<T>, Rejected<F>>
    where
        F: FnOnce(&Cx) -> T + 'static,
        T: 'static,
    {
        let scheduler = self.cx.scheduler();
        if let Err(error) = scheduler.check_attached() {
            return Err(Rejected { value: function, error });
        }
        // SAFETY: the closure and its result borrow nothing, and the kernel is attached.
        let task = unsafe { self.spawn_supervised(Unsupervised, function) }?;
        if scheduler.is_closing() {
            task.cancel();
        }
        Ok(task)
    }

    /// # Safety
    /// Whatever `F`, `T` and `S` borrow outlives the task, and the kernel has not been dropped.
    #[inline]
    pub(super) unsafe fn spawn_supervised<S, F, T>(
        self,
        supervisor: S,
        function: F,
    ) -> Result<JoinHandle<T>, Rejected<F>>
    where
        S: Supervisor,
        F: FnOnce(&Cx) -> T,
    {
        let (scheduler, mut options) = (self.cx.scheduler(), self.options);
        let bytes = options.bytes_in_block().map(|named| {
            let (size, align) = Header::payload_layout::<(S, F), T>();
            let member = S::RESERVES.map_or(0, |layout| layout.size());
            // The area ends at a multiple of eight, and a member is aligned to no more.
            (named + member).next_multiple_of(8)
                + size.next_multiple_of(8)
                + align.saturating_sub(8)
        });
        let block = scheduler.stacks().block(options.given.take(), options.size, bytes);
        // SAFETY: the block is unused, and `bytes` covers all that goes into its area.
        let placed = block.and_then(|block| unsafe {
            options.apply(block.header(), Role::Task)?;
            S::RESERVES.map(|layout| block.header().reserve(layout)).transpose()?;
            Ok((block.header().frames::<(S, F), T>()?, block))
        });
        let (frames, block) = match placed {
            Ok(placed) => placed,
            Err(error) => return Err(Rejected { value: function, error }),
        };
        // SAFETY: `frames` has left room for the payload, which `entry` reads with the same types.
        let handle = unsafe {
            block.header().payload::<(S, F)>().write((supervisor, function));
            let task = scheduler.admit(block, frames, self.priority, entry::<S, F, T>);
            supervisor.admitted(task);
            JoinHandle::new(self.cx.clone(), task)
        };
        scheduler.alert_host();
        Ok(handle)
    }
}

impl Cx {
    /// Starts making a task with a name, a stack or a priority of its own.
    #[inline]
    pub fn task(&self) -> TaskBuilder<'_> {
        TaskBuilder { cx: self, options: Options::default(), priority: Priority::Normal }
    }

    /// Spawns a task with the default settings. It does not block.
    ///
    /// # Errors
    /// As [`TaskBuilder::spawn`].
    #[inline]
    pub fn spawn<F, T>(&self, function: F) -> Result<JoinHandle<T>, Rejected<F>>
    where
        F: FnOnce(&Cx) -> T + 'static,
        T: 'static,
    {
        self.task().spawn(function)
    }
}

impl<P> Kernel<P> {
    /// The same as [`Cx::task`].
    #[inline]
    pub fn task(&self) -> TaskBuilder<'_> {
        self.cx().task()
    }

    /// The same as [`Cx::spawn`].
    ///
    /// # Errors
    /// As [`TaskBuilder::spawn`].
    #[inline]
    pub fn spawn<F, T>(&self, function: F) -> Result<JoinHandle<T>, Rejected<F>>
    where
        F: FnOnce(&Cx) -> T + 'static,
        T: 'static,
    {
        self.task().spawn(function)
    }
}
