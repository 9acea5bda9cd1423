//! The fields of a control block.

#![allow(unsafe_code)]

use core::cell::Cell;
use core::ops::Deref;
use core::ptr::NonNull;

use cokern_asm::{Context, Entry};
use intrusive_collections::{LinkedList, LinkedListLink, UnsafeRef, intrusive_adapter};

use super::inbox::Remote;
use super::status::Status;
use super::{Inbox, Priority, Wait, WaiterList};
use crate::base::Instant;
use crate::inspect::TaskId;
use crate::stack::{Block, Header};

#[repr(C)]
pub(crate) struct Task {
    pub(super) header: Header,

    // These share a cache line with the header's bounds, and are all that a switch needs.
    context: Context,
    next_ready: Cell<Option<TaskPtr>>,
    /// When the innermost timeout expires. While the task is parked, when it wakes.
    pub(super) deadline: Cell<Instant>,
    pub(super) status: Cell<Status>,
    /// Valid while the task is parked.
    pub(super) wait: Cell<Option<NonNull<Wait<'static>>>>,
    /// That of its kernel.
    pub(super) inbox: NonNull<Inbox>,

    #[cfg(microcontroller)]
    timer_link: Cell<Option<NonNull<Task>>>,
    #[cfg(not(microcontroller))]
    timer_link: intrusive_collections::RBTreeLink,
    id: TaskId,
    list_link: LinkedListLink,
    /// Who waits for its end: one `Task` if it is being joined, or else the `WaiterList` in its handle.
    joiners: Cell<Option<NonNull<()>>>,
    pub(super) remote: Remote,
    /// Kept until the task has a stack to prepare for it.
    #[cfg(feature = "libc")]
    entry: Entry,
    #[cfg(feature = "libc")]
    sweep_link: LinkedListLink,
}

const _: () = assert!(Block::holds::<Task>());

impl Task {
    /// Where a `Probe` finds the header and the id.
    #[cfg(feature = "std")]
    pub(in crate::kernel) const OFFSETS: [usize; 2] =
        [core::mem::offset_of!(Self, header), core::mem::offset_of!(Self, id)];

    #[inline(always)]
    pub(crate) fn header(&self) -> &Header {
        &self.header
    }

    #[inline(always)]
    pub(crate) fn id(&self) -> TaskId {
        self.id
    }

    #[inline(always)]
    pub(in crate::kernel) fn context(&self) -> &Context {
        &self.context
    }

    #[inline(always)]
    pub(in crate::kernel) fn inbox(&self) -> NonNull<Inbox> {
        self.inbox
    }

    #[cfg(feature = "libc")]
    #[inline(always)]
    pub(in crate::kernel) fn entry(&self) -> Entry {
        self.entry
    }

    /// For the run queue that the task is in.
    #[inline(always)]
    pub(in crate::kernel) fn queue_link(&self) -> &Cell<Option<TaskPtr>> {
        &self.next_ready
    }

    /// For the sleep list.
    #[cfg(microcontroller)]
    pub(in crate::kernel) fn timer_link(&self) -> &Cell<Option<NonNull<Task>>> {
        &self.timer_link
    }

    /// Changes who is notified when the task ends.
    ///
    /// # Safety
    /// It is not being joined. The list stays in place until it is replaced.
    #[inline(always)]
    pub(crate) unsafe fn set_waiters(&self, waiters: Option<&WaiterList>) {
        self.joiners.set(waiters.map(|list| NonNull::from(list).cast()));
    }

    /// Changes who is woken when the task ends, which needs no list.
    ///
    /// # Safety
    /// The caller is consuming the task's handle. `joiner` stays live until it is replaced.
    #[inline(always)]
    pub(crate) unsafe fn set_joiner(&self, joiner: Option<TaskPtr>) {
        self.note_joining();
        self.joiners.set(joiner.map(|joiner| joiner.0.cast()));
    }

    /// # Safety
    /// The result is used before any user code runs.
    #[inline(always)]
    pub(in crate::kernel) unsafe fn take_joiners(&self) -> Option<Joiners<'_>> {
        let joiners = self.joiners.take()?;
        Some(match self.is_being_joined() {
            true => Joiners::One(TaskPtr(joiners.cast())),
            // SAFETY: as the caller of `set_waiters` promises.
            false => Joiners::Many(unsafe { joiners.cast().as_ref() }),
        })
    }
}

pub(in crate::kernel) enum Joiners<'a> {
    One(TaskPtr),
    Many(&'a WaiterList),
}

/// A live control block (invariant 1).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct TaskPtr(NonNull<Task>);

impl TaskPtr {
    /// Makes `block` that of a new task, which has no saved context yet.
    ///
    /// # Safety
    /// The result is used as invariant 1 says.
    #[inline]
    pub(in crate::kernel) unsafe fn new(
        block: Block,
        inbox: NonNull<Inbox>,
        id: TaskId,
        priority: Priority,
        _entry: Entry,
    ) -> Self {
        let task = block.into_raw().cast::<Task>();
        // SAFETY: the block is ours, and has only its header so far.
        unsafe {
            task.write(Task {
                header: task.cast::<Header>().read(),
                context: Context::empty(),
                next_ready: Cell::new(None),
                deadline: Cell::new(Instant::NEVER),
                status: Cell::new(Status::new(priority)),
                wait: Cell::new(None),
                inbox,
                timer_link: Default::default(),
                id,
                list_link: LinkedListLink::new(),
                joiners: Cell::new(None),
                remote: Remote::new(),
                #[cfg(feature = "libc")]
                entry: _entry,
                #[cfg(feature = "libc")]
                sweep_link: LinkedListLink::new(),
            });
        }
        Self(task)
    }

    /// # Safety
    /// `task` is live, and the result is used as invariant 1 says.
    #[inline(always)]
    pub(crate) unsafe fn from_raw(task: NonNull<Task>) -> Self {
        Self(task)
    }

    #[inline(always)]
    pub(crate) fn as_raw(self) -> NonNull<Task> {
        self.0
    }
}

impl Deref for TaskPtr {
    type Target = Task;

    #[inline(always)]
    fn deref(&self) -> &Task {
        // SAFETY: invariant 1.
        unsafe { self.0.as_ref() }
    }
}

impl From<&Task> for TaskPtr {
    #[inline]
    fn from(task: &Task) -> Self {
        Self(task.into())
    }
}

intrusive_adapter!(pub(in crate::kernel) InSpawnOrder = UnsafeRef<Task>: Task { list_link => LinkedListLink });

#[cfg(feature = "libc")]
intrusive_adapter!(pub(in crate::kernel) ForSweeps = UnsafeRef<Task>: Task { sweep_link => LinkedListLink });

/// All the live tasks of a kernel.
pub(in crate::kernel) type TaskList = LinkedList<InSpawnOrder>;

#[cfg(not(microcontroller))]
intrusive_adapter!(pub(in crate::kernel) ByDeadline = UnsafeRef<Task>: Task { timer_link => intrusive_collections::RBTreeLink });

#[cfg(not(microcontroller))]
impl intrusive_collections::KeyAdapter<'_> for ByDeadline {
    type Key = Instant;

    #[inline]
    fn get_key(&self, task: &Task) -> Instant {
        task.deadline.get()
    }
}
