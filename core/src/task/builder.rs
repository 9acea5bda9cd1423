//! Spawning.

#![allow(unsafe_code)]

use core::mem::ManuallyDrop;
use core::ptr;

use super::JoinHandle;
use super::entry::{Supervisor, Unsupervised, entry};
use crate::base::{Error, Rejected, Result, usage};
use crate::kernel::{Cx, Kernel, Priority, TaskPtr};
use crate::stack::{Block, Header, Options, Role, TaskStorage, stack_options};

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
    // Without optimisation, inlining would put every copy of the closure in the caller's frame.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) unsafe fn spawn_supervised<S, F, T>(
        self,
        supervisor: S,
        function: F,
    ) -> Result<JoinHandle<T>, Rejected<F>>
    where
        S: Supervisor,
        F: FnOnce(&Cx) -> T,
    {
        let (cx, function) = (self.cx, ManuallyDrop::new(function));
        // SAFETY: as the caller promises. The function is moved only if the task is admitted.
        unsafe {
            // The first case is inlined by itself, so that the fields of its header are constants.
            let admitted = match self.block_without_stack::<S, F, T>() {
                Some(block) => self.admit_in(block, supervisor, &*function),
                None => self.admit_with_stack(supervisor, &*function),
            };
            let task = match admitted {
                Ok(task) => task,
                Err(error) => {
                    return Err(Rejected { value: ManuallyDrop::into_inner(function), error });
                }
            };
            let handle = JoinHandle::new(cx.clone(), task);
            cx.scheduler().alert_embedder();
            Ok(handle)
        }
    }

    /// A block with the promise of a stack, if the task can do without one until it runs.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn block_without_stack<S: Supervisor, F, T>(&self) -> Option<Result<Block>> {
        let (size, align) = Header::payload_layout::<(S, F), T>();
        let reserved = self.options.bytes_in_block()? + S::RESERVES.map_or(0, |it| it.size());
        // The area ends at a multiple of eight, and a member is aligned to no more.
        let area =
            reserved.next_multiple_of(8) + size.next_multiple_of(8) + align.saturating_sub(8);
        self.cx.scheduler().stacks().block_without_stack(self.options.size, area)
    }

    #[cfg_attr(feature = "libc", inline(never), cold)]
    #[cfg_attr(not(feature = "libc"), inline(always))]
    unsafe fn admit_with_stack<S: Supervisor, F: FnOnce(&Cx) -> T, T>(
        mut self,
        supervisor: S,
        function: &F,
    ) -> Result<TaskPtr> {
        let stacks = self.cx.scheduler().stacks();
        let block = stacks.block_with_stack(self.options.given.take(), self.options.size);
        // SAFETY: as the caller promises.
        unsafe { self.admit_in(block, supervisor, function) }
    }

    /// # Safety
    /// As [`Self::spawn_supervised`]. An area in the block has room for this task. If it succeeds, it
    /// has moved `function`, which is passed by reference since it may be large.
    #[cfg_attr(not(debug_assertions), inline(always))]
    unsafe fn admit_in<S: Supervisor, F: FnOnce(&Cx) -> T, T>(
        self,
        block: Result<Block>,
        supervisor: S,
        function: &F,
    ) -> Result<TaskPtr> {
        let block = block?;
        // SAFETY: as the caller promises. `frames` leaves room for the payload, which `entry` reads
        // with the same types.
        unsafe {
            self.options.apply(block.header(), Role::Task)?;
            S::RESERVES.map(|layout| block.header().reserve(layout)).transpose()?;
            let frames = block.header().frames::<(S, F), T>()?;
            block.header().payload::<(S, F)>().write((supervisor, ptr::read(function)));
            let task = self.cx.scheduler().admit(block, frames, self.priority, entry::<S, F, T>);
            supervisor.admitted(task);
            Ok(task)
        }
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
