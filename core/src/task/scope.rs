//! Scopes: tasks that borrow from their parent.

#![allow(unsafe_code)]

use core::alloc::Layout;
use core::cell::Cell;
use core::fmt;
use core::marker::PhantomData;
use core::ops::Deref;
use core::ptr::NonNull;

use super::entry::Supervisor;
use super::{JoinHandle, TaskBuilder};
use crate::base::{
    Error, Failure, Instant, LARGE_FRAME, Panic, Rejected, Result, probe_stack, unwind,
};
use crate::kernel::{Cx, Group, Member, TaskPtr, Wait, WaitQueue};

/// Spawns tasks that may borrow what outlives the scope. See [`Cx::scope`].
pub struct Scope<'scope, 'env: 'scope> {
    state: ScopeState,
    // Invariant, as in `std::thread::Scope`, so that neither lifetime can shrink.
    lifetimes: PhantomData<(&'scope mut &'scope (), &'env mut &'env ())>,
}

struct ScopeState {
    cx: Cx,
    group: Group,
    /// The deadline that children inherit. `Err` if the scope was opened where it cannot block: it
    /// could not wait for children, so it may spawn none.
    deadline: Result<Instant>,
    parent: WaitQueue,
    /// Children that have panicked, and whose panic is still in their handle.
    unclaimed: Cell<usize>,
    /// The first panic that no handle has reported.
    panic: Cell<Option<Panic>>,
}

impl Cx {
    /// Runs `body`, and then blocks until every task spawned in its scope has ended.
    ///
    /// ```
    /// # let mut kernel = cokern::Kernel::new(cokern_mock::Mock::new());
    /// # let task = kernel.spawn(|cx| {
    /// let mut halves = [vec![3, 1], vec![4, 2]];
    /// cx.scope(|scope| {
    ///     for half in &mut halves {
    ///         scope.spawn(|_| half.sort()).unwrap().detach();
    ///     }
    /// });
    /// assert_eq!(halves, [[1, 3], [2, 4]]);
    /// # }).unwrap();
    /// # kernel.join(task).unwrap();
    /// ```
    ///
    /// Children inherit the cancellation and the timeouts that apply to this call. The final wait
    /// ignores both, and relies on the children to end. Where it cannot be done at all, as in a
    /// coroutine that is dropped while suspended inside a scope, the program aborts.
    ///
    /// # Panics
    /// When `body` or a child panics, all children are cancelled. Once they have ended the panic
    /// continues here, unless it was a child's and a `join` has returned it.
    #[track_caller]
    #[cfg_attr(microcontroller, inline(always))]
    pub fn scope<'env, T>(
        &self,
        body: impl for<'scope> FnOnce(&'scope Scope<'scope, 'env>) -> T,
    ) -> T {
        probe_stack(LARGE_FRAME);
        self.run_scope(body)
    }

    #[cfg_attr(microcontroller, inline(never))]
    #[cfg_attr(not(microcontroller), inline(always))]
    #[track_caller]
    fn run_scope<'env, T>(
        &self,
        body: impl for<'scope> FnOnce(&'scope Scope<'scope, 'env>) -> T,
    ) -> T {
        // SAFETY: the task is not used once `body` has begun. This frame is on the owner's stack or
        // on one of its segments, so the owner outlives it.
        let (task, owner) = unsafe {
            let task = self.blockable();
            (task, task.ok().map(|task| NonNull::from(task.header().innermost_owner()).as_ref()))
        };
        let state = ScopeState {
            cx: self.clone(),
            group: Group::new(task.ok()),
            deadline: task.map(|task| task.deadline()),
            parent: WaitQueue::new(),
            unclaimed: Cell::new(0),
            panic: Cell::new(None),
        };
        let scope = Scope { state, lifetimes: PhantomData };
        let state = &scope.state;
        let wait = Wait::new("scope").uncancellable().for_members(&state.group);
        let run = || {
            state.inherit_cancellation();
            let outcome = unwind::catch(|| body(&scope));
            if !matches!(unwind::catch(|| state.join(&wait, outcome.is_err())), Ok(Ok(()))) {
                unwind::abort(&"a scope cannot wait for its children outside a task");
            }
            outcome
        };
        // SAFETY: the caller runs on the owner, and `run` catches every panic.
        let outcome = unsafe { state.group.open_in(owner, run) };

        match (outcome, state.panic.take()) {
            (Err(panic), _) | (_, Some(panic)) => panic.resume(),
            // Its siblings were cancelled, so the body's value cannot be trusted.
            _ if state.unclaimed.get() > 0 => {
                panic!("a scoped task panicked, and its handle was leaked")
            }
            (Ok(value), None) => value,
        }
    }
}

impl ScopeState {
    fn inherit_cancellation(&self) {
        // SAFETY: the task is not kept.
        let task = unsafe { self.cx.own_task() };
        if task.is_ok_and(|task| self.group.inherits_from(task) && task.is_cancelled()) {
            self.group.cancel();
        }
    }

    fn join(&self, wait: &Wait<'_>, cancel: bool) -> Result<()> {
        if cancel {
            self.group.cancel();
        }
        // A cancellation misses a scope whose coroutine is suspended.
        self.inherit_cancellation();
        while !self.group.is_empty() {
            self.parent.wait(&self.cx, wait)?;
        }
        // SAFETY: the task is not kept.
        if let Ok(task) = unsafe { self.cx.own_task() } {
            // Lets a timeout around the scope know that its expiry may be why the children failed.
            let _ = self.cx.check_interruption(task);
        }
        Ok(())
    }

    fn keep_panic(&self, panic: Panic) {
        self.unclaimed.update(|count| count - 1);
        if let Some(first) = self.panic.replace(Some(panic)) {
            unwind::discard(self.panic.replace(Some(first)));
        }
    }
}

#[derive(Clone, Copy)]
struct Child(NonNull<ScopeState>);

impl Child {
    /// # Safety
    /// The child has not ended, so the scope has not either.
    unsafe fn state<'a>(self) -> &'a ScopeState {
        // SAFETY: as the caller promises.
        unsafe { self.0.as_ref() }
    }
}

impl Supervisor for Child {
    const RESERVES: Option<Layout> = Some(Layout::new::<Member>());

    unsafe fn admitted(self, task: TaskPtr) {
        // SAFETY: the member was reserved last, and `ended` removes the member.
        unsafe {
            let ScopeState { group, deadline, cx, .. } = self.state();
            group.add(task, deadline.unwrap_or(Instant::NEVER), cx.scheduler().is_closing());
        }
    }

    unsafe fn failed(self) {
        // SAFETY: the child has not ended.
        let state = unsafe { self.state() };
        state.unclaimed.update(|count| count + 1);
        state.group.cancel();
    }

    unsafe fn unobserved(self, _: TaskPtr, panic: Panic) {
        // SAFETY: the child has not ended.
        unsafe { self.state() }.keep_panic(panic);
    }

    unsafe fn ended(self, task: TaskPtr) {
        // SAFETY: it was admitted, and the parent cannot run before this returns.
        let state = unsafe {
            self.state().group.remove(task);
            self.state()
        };
        if state.group.is_empty() {
            state.parent.notify_one();
        }
    }
}

impl<'scope> Scope<'scope, '_> {
    /// Spawns a child with the default settings. For others, see [`TaskBuilder::spawn_scoped`].
    ///
    /// # Errors
    /// As [`TaskBuilder::spawn_scoped`].
    #[inline]
    pub fn spawn<F, T>(
        &'scope self,
        function: F,
    ) -> Result<ScopedJoinHandle<'scope, T>, Rejected<F>>
    where
        F: FnOnce(&Cx) -> T + 'scope,
        T: 'scope,
    {
        self.state.cx.task().spawn_scoped(self, function)
    }

    /// Cancels every child, also those spawned later. The scope's body is not affected.
    pub fn cancel(&self) {
        self.state.group.cancel();
    }
}

impl fmt::Debug for Scope<'_, '_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scope").finish_non_exhaustive()
    }
}

impl TaskBuilder<'_> {
    /// Spawns the task as a child of `scope`. This works during shutdown too.
    ///
    /// # Errors
    /// Hands `function` back if the name is too long, no large enough stack can be had, or the
    /// scope was not opened by a task of this kernel that could block.
    #[inline]
    pub fn spawn_scoped<'scope, F, T>(
        self,
        scope: &'scope Scope<'scope, '_>,
        function: F,
    ) -> Result<ScopedJoinHandle<'scope, T>, Rejected<F>>
    where
        F: FnOnce(&Cx) -> T + 'scope,
        T: 'scope,
    {
        let state = &scope.state;
        let same_kernel = if *self.cx == state.cx { Ok(()) } else { Err(Error::WrongContext) };
        if let Err(error) =
            state.deadline.and(same_kernel).and(state.cx.scheduler().check_attached())
        {
            return Err(Rejected { value: function, error });
        }
        let child = Child(state.into());
        // SAFETY: `Cx::scope` neither returns nor unwinds before the child has ended, and by then a
        // child without a handle has dropped its result.
        let handle = unsafe { self.spawn_supervised(child, function) }?;
        Ok(ScopedJoinHandle { handle, state })
    }
}

/// The [`JoinHandle`] of a scope's child. Dropping it [detaches](Self::detach) the child.
#[must_use = "the task's result, even an error, is lost unless it is joined; `detach` it to say so"]
pub struct ScopedJoinHandle<'scope, T> {
    handle: JoinHandle<T>,
    state: &'scope ScopeState,
}

impl<T> ScopedJoinHandle<'_, T> {
    /// Blocks until the child has ended, and returns its result.
    ///
    /// # Errors
    /// As [`JoinHandle::join`].
    #[inline]
    #[track_caller]
    pub fn join(mut self, cx: &Cx) -> Result<T, Failure> {
        // SAFETY: `self` is dropped next.
        let outcome = unsafe { self.handle.wait_to_join(cx).map(|()| self.handle.take_outcome()) };
        (outcome?.ok_or(Error::WouldBlock)?)
            .map_err(Failure::Panicked)
            .inspect_err(|_| self.state.unclaimed.update(|count| count - 1))
    }

    /// Leaves the child to its scope, and throws its result away. A panic continues in the scope.
    #[inline]
    pub fn detach(self) {}
}

impl<T> Deref for ScopedJoinHandle<'_, T> {
    type Target = JoinHandle<T>;

    #[inline]
    fn deref(&self) -> &JoinHandle<T> {
        &self.handle
    }
}

impl<T> Drop for ScopedJoinHandle<'_, T> {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: the handle is dropped next.
        if let Some(Err(panic)) = unsafe { self.handle.take_outcome() } {
            self.state.keep_panic(panic);
        }
    }
}

impl<T> fmt::Debug for ScopedJoinHandle<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.handle.fmt(f)
    }
}
