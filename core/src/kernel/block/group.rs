//! The children of a scope, through which a cancellation reaches them.

#![allow(unsafe_code)]

use core::cell::{Cell, UnsafeCell};
use core::ptr::NonNull;
use core::{fmt, iter};

use intrusive_collections::{LinkedList, LinkedListLink, UnsafeRef, intrusive_adapter};

use super::TaskPtr;
use crate::base::Instant;
use crate::inspect::TaskId;
use crate::stack::Header;

/// A task's place in a [`Group`]. It is the last thing that the task's header reserves.
pub(crate) struct Member {
    link: LinkedListLink,
    task: TaskPtr,
    root: Option<TaskId>,
}

intrusive_adapter!(Members = UnsafeRef<Member>: Member { link => LinkedListLink });

/// The children of one scope, all on one kernel.
pub(crate) struct Group {
    members: UnsafeCell<LinkedList<Members>>,
    cancelled: Cell<bool>,
    /// It is open under a shield, so its owner's cancellation stops here.
    shielded: Cell<bool>,
    /// It was opened under a shield, here or further out.
    in_shielded_scope: bool,
    /// The [root](TaskPtr::root) of the task that opened it.
    root: Option<TaskId>,
    /// The next scope outwards of the same task or coroutine.
    outer: Cell<Option<NonNull<Group>>>,
    /// Links the groups that a cancellation has yet to visit.
    next_pending: Cell<Option<NonNull<Group>>>,
}

impl Group {
    pub(crate) fn new(opener: Option<TaskPtr>) -> Self {
        let shielded = opener.is_some_and(|task| task.is_shielded());
        Self {
            members: UnsafeCell::new(LinkedList::new(Members::NEW)),
            cancelled: Cell::new(false),
            shielded: Cell::new(shielded),
            in_shielded_scope: shielded || opener.is_some_and(|task| task.is_in_shielded_scope()),
            root: opener.map(TaskPtr::root),
            outer: Cell::new(None),
            next_pending: Cell::new(None),
        }
    }

    /// Makes it the innermost scope of `owner` during `body`.
    ///
    /// # Safety
    /// The caller runs on `owner`, and `body` does not unwind.
    #[inline(always)]
    pub(crate) unsafe fn open_in<T>(&self, owner: Option<&Header>, body: impl FnOnce() -> T) -> T {
        // SAFETY: only this file uses the word, and the group outlasts its time there.
        let innermost = owner.map(|owner| unsafe { owner.user_word() });
        let outer = innermost.and_then(|word| word.replace(Some(NonNull::from(self).cast())));
        self.outer.set(outer.map(NonNull::cast));
        let value = body();
        innermost.inspect(|word| word.set(outer));
        value
    }

    /// Oldest first.
    ///
    /// # Safety
    /// No user code runs while the result is in use (invariant 6).
    pub(crate) unsafe fn members(&self) -> impl Iterator<Item = TaskPtr> {
        // SAFETY: as the caller promises.
        unsafe { &*self.members.get() }.iter().map(|member| member.task)
    }

    pub(crate) fn is_empty(&self) -> bool {
        // SAFETY: the borrow ends here.
        unsafe { self.members() }.next().is_none()
    }

    /// Adds a task that has not started, to a kernel that may be `closing`.
    ///
    /// # Safety
    /// Its header has reserved a [`Member`] last. [`Group::remove`] is called before it ends.
    pub(crate) unsafe fn add(&self, task: TaskPtr, deadline: Instant, closing: bool) {
        task.join_scope(
            deadline,
            self.cancelled.get() || closing && !self.in_shielded_scope,
            self.in_shielded_scope,
        );
        // SAFETY: as the caller promises.
        unsafe {
            task.member().write(Member { link: LinkedListLink::new(), task, root: self.root });
            (*self.members.get()).push_back(UnsafeRef::from_raw(task.member()));
        }
    }

    /// # Safety
    /// `task` is in this group.
    pub(crate) unsafe fn remove(&self, task: TaskPtr) {
        // SAFETY: as the caller promises.
        unsafe { (*self.members.get()).cursor_mut_from_ptr(task.member()).remove() };
    }

    /// Whether `owner`'s cancellation reaches it. A coroutine can have taken it out of its shield.
    pub(crate) fn inherits_from(&self, owner: TaskPtr) -> bool {
        self.shielded.update(|shielded| shielded && owner.is_shielded());
        !self.shielded.get()
    }

    /// Marks it, its members, and all that they have in scopes as cancelled. `wake` gets those that
    /// should notice, and runs no user code.
    pub(in crate::kernel) fn cancel_tree(&self, wake: fn(TaskPtr)) {
        let mut pending = Pending { newest: None, wake };
        pending.add(self);
        pending.finish();
    }
}

impl fmt::Debug for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Group").finish_non_exhaustive()
    }
}

impl TaskPtr {
    fn member(self) -> *mut Member {
        self.header.top().cast()
    }

    /// The task outside any scope that this one is, or descends from.
    pub(crate) fn root(self) -> TaskId {
        // SAFETY: `Group::add` has written the member of each scoped task.
        self.is_scoped().then(|| unsafe { &*self.member() }.root).flatten().unwrap_or(self.id())
    }

    /// As [`Group::cancel_tree`].
    pub(in crate::kernel) fn cancel_tree(self, wake: fn(TaskPtr)) {
        let mut pending = Pending { newest: None, wake };
        pending.cancel(self);
        pending.finish();
    }
}

/// A work list in place of recursion, since scopes may nest deeper than the canceller's stack allows.
struct Pending {
    newest: Option<NonNull<Group>>,
    wake: fn(TaskPtr),
}

impl Pending {
    fn add(&mut self, group: &Group) {
        if !group.cancelled.replace(true) {
            group.next_pending.set(self.newest.replace(group.into()));
        }
    }

    fn cancel(&mut self, task: TaskPtr) {
        if !task.cancel() {
            return;
        }
        if !task.is_shielded() {
            (self.wake)(task);
        }
        let open = task.header.owners().flat_map(groups);
        open.filter(|group| !group.shielded.get()).for_each(|group| self.add(group));
    }

    fn finish(mut self) {
        while let Some(group) = self.newest {
            // SAFETY: no user code runs meanwhile, so the group is still open.
            unsafe {
                self.newest = group.as_ref().next_pending.get();
                group.as_ref().members().for_each(|member| self.cancel(member));
            }
        }
    }
}

fn groups(owner: &Header) -> impl Iterator<Item = &Group> {
    // SAFETY: `open_in` links a group only while its frame is live.
    unsafe {
        let innermost = owner.user_word().get().map(|group| group.cast::<Group>().as_ref());
        iter::successors(innermost, |group| group.outer.get().map(|outer| outer.as_ref()))
    }
}
