//! Cancellation, and the groups through which it reaches scoped tasks.

use core::cell::{Cell, UnsafeCell};
use core::ptr::NonNull;
use core::{fmt, iter};

use intrusive_collections::{LinkedList, LinkedListLink, UnsafeRef, intrusive_adapter};

use super::{Status, TaskPtr};
use crate::inspect::TaskId;
use crate::stack::Header;

/// A task's place in a [`Group`].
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
    /// It was opened under a shield, so its owner's cancellation stops here.
    pub(crate) shielded: Cell<bool>,
    /// Its members are [`Status::SHELTERED`].
    sheltered: bool,
    /// The [root](TaskPtr::root) of the task that opened it.
    root: Option<TaskId>,
    /// The owner's next scope outwards.
    pub(crate) outer: Option<NonNull<Group>>,
    /// Links the groups that a cancellation has yet to visit.
    next_pending: Cell<Option<NonNull<Group>>>,
}

impl Group {
    pub(crate) fn new(
        opener: Option<TaskPtr>,
        shielded: bool,
        outer: Option<NonNull<Group>>,
    ) -> Self {
        let members = UnsafeCell::new(LinkedList::new(Members::NEW));
        Self {
            members,
            cancelled: Cell::new(false),
            shielded: Cell::new(shielded),
            sheltered: shielded || opener.is_some_and(|task| task.is(Status::SHELTERED)),
            root: opener.map(TaskPtr::root),
            outer,
            next_pending: Cell::new(None),
        }
    }

    pub(crate) fn first(&self) -> Option<TaskPtr> {
        // SAFETY: no borrow of the list outlives a method of this file.
        unsafe { &*self.members.get() }.front().get().map(|member| member.task)
    }

    /// `visit` must run none of the program's code.
    #[cfg(feature = "std")]
    pub(super) fn for_each(&self, visit: impl FnMut(TaskPtr)) {
        // SAFETY: as in `first`.
        unsafe { &*self.members.get() }.iter().map(|member| member.task).for_each(visit);
    }

    /// Adds a task that has not started.
    ///
    /// # Safety
    /// `place` is what the task's stack reserved last. [`Group::remove`] is called before it ends.
    pub(crate) unsafe fn add(&self, place: NonNull<Member>, task: TaskPtr) {
        let shut_down = task.scheduler().is_closing() && !self.sheltered;
        task.set(Status::CANCELLED, self.cancelled.get() || shut_down);
        task.set(Status::SHELTERED, self.sheltered);
        // SAFETY: as the caller promises.
        unsafe {
            place.write(Member { link: LinkedListLink::new(), task, root: self.root });
            (*self.members.get()).push_back(UnsafeRef::from_raw(place.as_ptr()));
        }
    }

    /// # Safety
    /// `member` is in this group.
    pub(crate) unsafe fn remove(&self, member: NonNull<Member>) {
        // SAFETY: as the caller promises.
        unsafe { (*self.members.get()).cursor_mut_from_ptr(member.as_ptr()).remove() };
    }

    /// Cancels its members, present and future.
    pub(crate) fn cancel(&self) {
        let mut pending = Pending(None);
        pending.add(self);
        pending.finish();
        if let Some(member) = self.first() {
            member.scheduler().alert_host();
        }
    }
}

impl fmt::Debug for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Group").finish_non_exhaustive()
    }
}

impl TaskPtr {
    /// The task outside any scope that this one is, or descends from.
    pub(crate) fn root(self) -> TaskId {
        // SAFETY: `Group::add` has put a member there for each scoped task.
        let member = || unsafe { &*self.header.top().cast::<Member>() }.root;
        self.is(Status::SCOPED).then(member).flatten().unwrap_or(self.id)
    }

    /// Cancels the task and all that it has in scopes. The caller must alert the host.
    pub(crate) fn cancel_quietly(self) {
        let mut pending = Pending(None);
        pending.cancel(self);
        pending.finish();
    }
}

/// A work list, since scopes may nest deeper than the canceller's stack.
struct Pending(Option<NonNull<Group>>);

impl Pending {
    fn add(&mut self, group: &Group) {
        if !group.cancelled.replace(true) {
            group.next_pending.set(self.0.replace(group.into()));
        }
    }

    fn cancel(&mut self, task: TaskPtr) {
        if task.is(Status::CANCELLED | Status::FINISHED) {
            return;
        }
        task.set(Status::CANCELLED, true);
        if !task.is(Status::SHIELDED) {
            task.scheduler().wake_quietly(task);
        }
        task.header
            .owners()
            .flat_map(groups)
            .filter(|group| !group.shielded.get())
            .for_each(|group| self.add(group));
    }

    fn finish(mut self) {
        while let Some(group) = self.0 {
            // SAFETY: no other code runs meanwhile, so the group is still open and unborrowed.
            let (group, members) = unsafe { (group.as_ref(), &*group.as_ref().members.get()) };
            self.0 = group.next_pending.get();
            members.iter().for_each(|member| self.cancel(member.task));
        }
    }
}

fn groups(owner: &Header) -> impl Iterator<Item = &Group> {
    // SAFETY: a group is linked only while the frame that holds it is live.
    let open = |group: NonNull<Group>| unsafe { group.as_ref() };
    iter::successors(owner.scopes.get().map(NonNull::cast).map(open), move |group| {
        group.outer.map(open)
    })
}
