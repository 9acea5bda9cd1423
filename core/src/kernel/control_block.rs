//! A task's control block.

use core::cell::Cell;
use core::ops::Deref;
use core::ptr::NonNull;

use cokern_asm::Context;
use intrusive_collections::{LinkedListLink, UnsafeRef, intrusive_adapter};

use super::home::Home;
use super::inbox::Remote;
use super::scheduler::Scheduler;
use super::{Priority, Wait, WaitQueue};
use crate::base::Instant;
use crate::inspect::TaskId;
use crate::stack::{Header, Record, Stack};

bitflags::bitflags! {
    /// A task with neither `PARKED` nor `FINISHED` is running or in a run queue.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub(crate) struct Status: u32 {
        const PARKED = 1;
        const FINISHED = 1 << 1;
        const CANCELLED = 1 << 2;
        /// Cancellation is held back.
        const SHIELDED = 1 << 3;
        /// A call has returned `Cancelled` since the innermost timeout began.
        const INTERRUPTED = 1 << 4;
        /// Its join handle is gone.
        const DETACHED = 1 << 5;
        /// It has made a waker, so other threads may refer to it.
        const SHARED = 1 << 6;
        /// A waker was used since the last `Cx::park`.
        const WOKEN = 1 << 7;
        /// It belongs to a scope.
        const SCOPED = 1 << 8;
        /// Its stack is of the kernel's default kind, and can be kept for the next task.
        const CACHEABLE = 1 << 9;
        /// Its priority or guard needs the loop at every switch.
        const SPECIAL = 1 << 10;
        const HIGH = 1 << 11;
        const LOW = 1 << 12;
        /// Its code is in a timeout or a shield, and no coroutine has been resumed since that began.
        const IN_REGION = 1 << 13;
        /// It descends from a scope that was opened under a shield, so shutdown passes it over.
        const SHELTERED = 1 << 14;
        /// A park has used up a wake, which may have been meant for a future that is being polled.
        const UNPARKED = 1 << 15;
        /// A count of the [transfers](super::Cx::begin_transfer) that its interruption has let through.
        const LATE_CALLS = 0xFF << 16;
        /// It is parked on a lock.
        const ON_LOCK = 1 << 24;
    }
}

/// Other threads touch only `home` and `remote`.
#[repr(C)]
pub(crate) struct Task {
    pub(crate) header: Header,

    // One cache line with the header's bounds: all that a switch needs.
    pub(crate) context: Context,
    pub(super) next_ready: Cell<Option<TaskPtr>>,
    /// When the innermost timeout expires. While parked, when it wakes.
    pub(crate) deadline: Cell<Instant>,
    pub(crate) status: Cell<Status>,
    /// Valid while parked.
    pub(super) wait: Cell<Option<NonNull<Wait<'static>>>>,
    pub(super) home: NonNull<Home>,

    pub(super) timer_link: sleepers::Link,
    pub(crate) id: TaskId,
    all_link: LinkedListLink,
    /// The queue in its join handle, while anyone waits there.
    pub(crate) joiners: Cell<Option<NonNull<WaitQueue>>>,
    pub(super) remote: Remote,
}

const _: () = assert!(size_of::<Task>() <= size_of::<Record>());
const _: () = assert!(align_of::<Task>() <= align_of::<Record>());

impl Task {
    #[inline(always)]
    pub(crate) fn is(&self, flag: Status) -> bool {
        self.status.get().intersects(flag)
    }

    #[inline(always)]
    pub(crate) fn set(&self, flag: Status, on: bool) {
        let mut status = self.status.get();
        status.set(flag, on);
        self.status.set(status);
    }

    /// Marks it as ended. The loop reads the status at once, and would stall if the compiler
    /// narrowed the store to the one byte that changes.
    #[inline(always)]
    pub(crate) fn finish(&self) {
        // SAFETY: it is a write to a `Cell`.
        unsafe { self.status.as_ptr().write_volatile(self.status.get() | Status::FINISHED) }
    }

    /// Whether it is cancelled, and not shielded from that.
    #[inline(always)]
    pub(crate) fn feels_cancelled(&self) -> bool {
        self.status.get() & (Status::CANCELLED | Status::SHIELDED) == Status::CANCELLED
    }

    pub(crate) fn priority(&self) -> Priority {
        match self.status.get() {
            status if status.contains(Status::HIGH) => Priority::High,
            status if status.contains(Status::LOW) => Priority::Low,
            _ => Priority::Normal,
        }
    }

    /// Not for other threads, nor once the task has ended and its handle is gone.
    #[inline(always)]
    pub(crate) fn scheduler(&self) -> &Scheduler {
        // SAFETY: a kernel with unfinished tasks is never torn down, and a handle holds a `Cx`.
        unsafe { Home::scheduler(self.home) }
    }
}

/// A control block that is known to be alive: its task has not ended, or the holder is its join
/// handle or has a count in its [`Remote`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct TaskPtr(pub(crate) NonNull<Task>);

impl TaskPtr {
    /// Turns the record of `stack` into a control block.
    #[inline]
    pub(super) fn new(stack: Stack, home: NonNull<Home>, id: TaskId, status: Status) -> Self {
        let task = stack.into_raw().cast::<Task>();
        // SAFETY: the record is ours, has room for a task, and starts with its header.
        unsafe {
            task.write(Task {
                header: task.cast::<Header>().read(),
                context: Context::empty(),
                next_ready: Cell::new(None),
                deadline: Cell::new(Instant::NEVER),
                status: Cell::new(status),
                wait: Cell::new(None),
                home,
                timer_link: sleepers::Link::default(),
                id,
                all_link: LinkedListLink::new(),
                joiners: Cell::new(None),
                remote: Remote::new(),
            });
        }
        Self(task)
    }

    /// For a set that the task leaves before it ends.
    #[inline]
    pub(super) fn to_member(self) -> UnsafeRef<Task> {
        // SAFETY: the control block never moves, and is never borrowed mutably.
        unsafe { UnsafeRef::from_raw(self.0.as_ptr()) }
    }
}

impl From<&Task> for TaskPtr {
    #[inline]
    fn from(task: &Task) -> Self {
        Self(task.into())
    }
}

impl Deref for TaskPtr {
    type Target = Task;

    #[inline(always)]
    fn deref(&self) -> &Task {
        // SAFETY: the type's invariant.
        unsafe { self.0.as_ref() }
    }
}

intrusive_adapter!(pub(super) InSpawnOrder = UnsafeRef<Task>: Task { all_link => LinkedListLink });

#[cfg(all(target_os = "none", target_pointer_width = "32"))]
pub(super) mod sleepers {
    pub(in crate::kernel) use crate::kernel::sleep_list::{Link, SleepList as Set};

    pub(in crate::kernel) const fn empty() -> Set {
        Set::new()
    }
}

#[cfg(not(all(target_os = "none", target_pointer_width = "32")))]
pub(super) mod sleepers {
    pub(super) use intrusive_collections::RBTreeLink as Link;
    use intrusive_collections::{KeyAdapter, UnsafeRef, intrusive_adapter};

    use super::{Instant, Task};

    pub(in crate::kernel) type Set = crate::kernel::sleep_set::SleepSet<Task, ByDeadline>;

    pub(in crate::kernel) const fn empty() -> Set {
        Set::new(ByDeadline::NEW)
    }

    intrusive_adapter!(pub(in crate::kernel) ByDeadline = UnsafeRef<Task>: Task { timer_link => Link });

    impl KeyAdapter<'_> for ByDeadline {
        type Key = Instant;

        #[inline]
        fn get_key(&self, task: &Task) -> Instant {
            task.deadline.get()
        }
    }
}
