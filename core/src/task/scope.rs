//! Scopes: tasks that borrow from their parent.

use core::alloc::Layout;
use core::cell::Cell;
use core::fmt;
use core::marker::PhantomData;
use core::ops::Deref;
use core::ptr::NonNull;

use super::entry::Supervisor;
use super::timeout::Bounds;
use super::{JoinHandle, TaskBuilder};
use crate::base::{Error, Failure, Instant, Panic, Rejected, Result, unwind};
use crate::kernel::{Cx, Group, Member, Status, TaskPtr, Wait, WaitQueue};
use crate::stack::Header;

/// Spawns tasks that may borrow what outlives the scope. See [`Cx::scope`].
pub struct Scope<'scope, 'env: 'scope> {
    family: Family,
    // Invariant, as in `std::thread::Scope`, so that neither lifetime can shrink.
    lifetimes: PhantomData<(&'scope mut &'scope (), &'env mut &'env ())>,
}

struct Family {
    cx: Cx,
    group: Group,
    /// What children inherit, or why the scope can have none: its end could not wait for them.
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
    pub fn scope<'env, T>(
        &self,
        body: impl for<'scope> FnOnce(&'scope Scope<'scope, 'env>) -> T,
    ) -> T {
        let task = self.blockable();
        let bounds = task.map(Bounds::of);
        let owner = task.ok().map(|task| NonNull::from(task.header.innermost_owner()));
        // SAFETY: this frame is on the owner's stack or one of its segments, so the owner outlives it.
        let owner = owner.map(|owner| unsafe { owner.as_ref() });
        let outer = owner.and_then(|owner| owner.scopes.get());
        let family = Family {
            cx: self.clone(),
            group: Group::new(
                task.ok(),
                bounds.is_ok_and(|bounds| bounds.shielded),
                outer.map(NonNull::cast),
            ),
            deadline: bounds.map(|bounds| bounds.deadline),
            parent: WaitQueue::new(),
            unclaimed: Cell::new(0),
            panic: Cell::new(None),
        };
        let scope = Scope { family, lifetimes: PhantomData };
        let family = &scope.family;

        // Nothing between here and the unlinking unwinds.
        owner.inspect(|owner| owner.scopes.set(Some(NonNull::from(&family.group).cast())));
        family.inherit_cancellation();
        let outcome = unwind::catch(|| body(&scope));
        let wait = Wait::new("scope").uncancellable().for_members(&family.group);
        if !matches!(unwind::catch(|| family.join(&wait, outcome.is_err())), Ok(Ok(()))) {
            unwind::abort(&"a scope cannot wait for its children outside a task");
        }
        owner.inspect(|owner| owner.scopes.set(outer));

        match (outcome, family.panic.take()) {
            (Err(panic), _) | (_, Some(panic)) => panic.resume(),
            // Its siblings were cancelled, so the body's value cannot be trusted.
            _ if family.unclaimed.get() > 0 => {
                panic!("a scoped task panicked, and its handle was leaked")
            }
            (Ok(value), None) => value,
        }
    }
}

impl Family {
    fn inherit_cancellation(&self) {
        let Some(task) = self.cx.task_here() else { return };
        // A coroutine can take its scope out of the shield under which it was resumed.
        self.group.shielded.update(|shielded| shielded && task.is(Status::SHIELDED));
        if !self.group.shielded.get() && task.is(Status::CANCELLED) {
            self.group.cancel();
        }
    }

    fn join(&self, wait: &Wait<'_>, cancel: bool) -> Result<()> {
        if cancel {
            self.group.cancel();
        }
        // A cancellation misses a scope whose coroutine is suspended.
        self.inherit_cancellation();
        while self.group.first().is_some() {
            self.parent.wait(&self.cx, wait)?;
        }
        if let Some(task) = self.cx.task_here() {
            // Lets a timeout around the scope know that its expiry may be why the children failed.
            let _ = self.cx.interruption(task);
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
struct Child {
    family: NonNull<Family>,
    member: NonNull<Member>,
}

impl Child {
    /// # Safety
    /// The child has not ended, so the scope has not either.
    unsafe fn family<'a>(self) -> &'a Family {
        // SAFETY: as the caller promises.
        unsafe { self.family.as_ref() }
    }
}

impl Supervisor for Child {
    fn reserve(&mut self, header: &Header) -> Result<()> {
        self.member = header.reserve(Layout::new::<Member>())?.cast();
        Ok(())
    }

    unsafe fn admitted(self, task: TaskPtr) {
        // SAFETY: the member lies on the task's stack, and `ended` removes it.
        unsafe {
            task.set(Status::SCOPED, true);
            task.deadline.set(self.family().deadline.unwrap_or(Instant::NEVER));
            self.family().group.add(self.member, task);
        }
    }

    unsafe fn failed(self) {
        // SAFETY: the child has not ended.
        let family = unsafe { self.family() };
        family.unclaimed.update(|count| count + 1);
        family.group.cancel();
    }

    unsafe fn unobserved(self, _: TaskPtr, panic: Panic) {
        // SAFETY: the child has not ended.
        unsafe { self.family() }.keep_panic(panic);
    }

    unsafe fn ended(self) {
        // SAFETY: it was admitted, and the parent cannot run before this returns.
        let family = unsafe {
            self.family().group.remove(self.member);
            self.family()
        };
        if family.group.first().is_none() {
            family.parent.notify_one();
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
        self.family.cx.task().spawn_scoped(self, function)
    }

    /// Cancels every child, also those spawned later. The scope's body is not affected.
    pub fn cancel(&self) {
        self.family.group.cancel();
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
        let family = &scope.family;
        let same_kernel = if *self.cx == family.cx { Ok(()) } else { Err(Error::WrongContext) };
        if let Err(error) =
            family.deadline.and(same_kernel).and(family.cx.scheduler().check_attached())
        {
            return Err(Rejected { value: function, error });
        }
        let child = Child { family: family.into(), member: NonNull::dangling() };
        // SAFETY: `Cx::scope` neither returns nor unwinds before the child has ended, and by then a
        // child without a handle has dropped its result.
        let handle = unsafe { self.spawn_under(child, function) }?;
        Ok(ScopedJoinHandle { handle, family })
    }
}

/// The [`JoinHandle`] of a scope's child. Dropping it [detaches](Self::detach) the child.
#[must_use = "the task's result, even an error, is lost unless it is joined; `detach` it to say so"]
pub struct ScopedJoinHandle<'scope, T> {
    handle: JoinHandle<T>,
    family: &'scope Family,
}

impl<T> ScopedJoinHandle<'_, T> {
    /// Blocks until the child has ended, and returns its result.
    ///
    /// # Errors
    /// As [`JoinHandle::join`].
    #[inline]
    #[track_caller]
    pub fn join(mut self, cx: &Cx) -> Result<T, Failure> {
        self.handle.wait(cx)?;
        self.handle.take_result().inspect_err(|_| self.family.unclaimed.update(|count| count - 1))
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
        if let Some(Err(panic)) = self.handle.take_outcome() {
            self.family.keep_panic(panic);
        }
    }
}

impl<T> fmt::Debug for ScopedJoinHandle<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.handle.fmt(f)
    }
}
