//! A task's status and deadline, and every way in which they change. `kernel/mod.rs` draws them.

#![allow(unsafe_code)]

use core::ptr::NonNull;

use super::{Task, Wait};
use crate::base::{Instant, usage};

/// How urgent a task is. Nothing is preempted: priority only orders the tasks that are ready.
///
/// A higher priority goes first, but none starves: `Normal` gets at least one turn in four, and
/// `Low` one in sixteen. Within a priority, turns are in order of arrival.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Priority {
    /// Runs mostly when nothing else is ready.
    Low,
    /// The default.
    #[default]
    Normal,
    /// Runs before the others.
    High,
}

bitflags::bitflags! {
    #[derive(Clone, Copy, PartialEq, Eq)]
    pub(super) struct Status: u32 {
        // Life. A task with neither of the first two is running or ready.
        const PARKED = 1;
        const FINISHED = 1 << 1;
        /// Its join handle is gone.
        const DETACHED = 1 << 5;
        /// Its join handle is being consumed, so only the one who does that can be waiting for it.
        const JOINING = 1 << 27;
        /// It is parked on a lock.
        const ON_LOCK = 1 << 24;

        // Cancellation.
        const CANCELLED = 1 << 2;
        const SHIELDED = 1 << 3;
        /// A call has returned `Cancelled` since the innermost region began.
        const INTERRUPTED = 1 << 4;
        /// Its code is in a region, and no coroutine has been resumed since that began.
        const IN_REGION = 1 << 13;
        /// A count of the transfers that have been let through in spite of an interruption.
        const LATE_CALLS = 0xFF << 16;
        /// It belongs to a scope.
        const SCOPED = 1 << 8;
        /// It descends from a scope that was opened under a shield, so a shutdown does not cancel it.
        const IN_SHIELDED_SCOPE = 1 << 14;
        /// It is in a call that waits for new work, which a drain interrupts.
        const AWAITS_WORK = 1 << 28;

        // Wakers.
        /// It has made a waker, so other threads may refer to it.
        const SHARED = 1 << 6;
        /// A waker has been used since the last `Cx::park`.
        const PARK_WAKE = 1 << 7;
        /// The same for `block_on`. Each has its own, since either can run inside the other's wait.
        const POLL_WAKE = 1 << 15;

        // Trimming.
        /// A sweep has visited it.
        const SWEPT = 1 << 26;
        /// It has been parked since a sweep found it so.
        const IDLE = 1 << 9;
        /// Sweeps pass it by until it is woken.
        const TRIMMED = 1 << 10;
        /// Its stack is lent or painted, or it may park with live frames below its stack pointer.
        const NEVER_TRIM = 1 << 25;

        const HIGH = 1 << 11;
        const LOW = 1 << 12;
    }
}

impl Status {
    #[inline(always)]
    pub(super) fn new(priority: Priority) -> Self {
        match priority {
            Priority::Low => Self::LOW,
            Priority::Normal => Self::empty(),
            Priority::High => Self::HIGH,
        }
    }
}

macro_rules! queries {
    ($($(#[$attribute:meta])* $name:ident: $flag:ident,)*) => {
        impl Task {$(
            $(#[$attribute])*
            #[inline(always)]
            pub(crate) fn $name(&self) -> bool {
                self.is(Status::$flag)
            }
        )*}
    };
}

queries! {
    is_parked: PARKED,
    is_finished: FINISHED,
    is_detached: DETACHED,
    is_being_joined: JOINING,
    #[cfg(feature = "std")]
    is_on_lock: ON_LOCK,
    is_cancelled: CANCELLED,
    is_shielded: SHIELDED,
    is_interrupted: INTERRUPTED,
    is_in_region: IN_REGION,
    is_scoped: SCOPED,
    is_in_shielded_scope: IN_SHIELDED_SCOPE,
    awaits_work: AWAITS_WORK,
    is_shared: SHARED,
    #[cfg(feature = "libc")]
    was_swept: SWEPT,
    #[cfg(feature = "libc")]
    is_trimmed: TRIMMED,
}

/// Life.
impl Task {
    #[inline(always)]
    fn is(&self, flag: Status) -> bool {
        self.status.get().intersects(flag)
    }

    #[inline(always)]
    fn set(&self, flag: Status, on: bool) {
        let status = if on { self.status.get() | flag } else { self.status.get() - flag };
        if cfg!(bare_metal) {
            return self.status.set(status);
        }
        // Volatile, or the compiler would store only the byte that changes. The whole word is loaded
        // soon after, and the processor stalls on a load that is wider than a recent store.
        // SAFETY: it is a write to a `Cell`.
        unsafe { self.status.as_ptr().write_volatile(status) }
    }

    /// # Safety
    /// The task is current, and switches away next. `wait` outlasts that.
    #[inline(always)]
    pub(in crate::kernel) unsafe fn mark_parked(&self, wait: &Wait<'_>) {
        self.wait.set(Some(NonNull::from(wait).cast()));
        self.set(Status::PARKED, true);
    }

    /// Returns whether it was parked. If so, the caller queues it.
    #[inline(always)]
    pub(in crate::kernel) fn unpark(&self) -> bool {
        let was_parked = self.is_parked();
        if was_parked {
            let idle = if cfg!(feature = "libc") { Status::IDLE } else { Status::empty() };
            self.set(Status::PARKED | idle, false);
        }
        was_parked
    }

    /// What it is parked on.
    ///
    /// # Safety
    /// The result is not used once the task has run again.
    pub(in crate::kernel) unsafe fn wait(&self) -> Option<&Wait<'_>> {
        // SAFETY: invariant 4.
        self.wait.get().filter(|_| self.is_parked()).map(|wait| unsafe { wait.as_ref() })
    }

    /// # Safety
    /// The task runs no more user code, and has left its outcome unless it is detached.
    #[inline(always)]
    pub(crate) unsafe fn finish(&self) {
        self.set(Status::FINISHED, true);
    }

    /// # Safety
    /// The caller is the join handle of an unfinished task, and does not use it again.
    #[inline(always)]
    pub(crate) unsafe fn detach(&self) {
        self.set(Status::DETACHED, true);
    }

    #[inline(always)]
    pub(super) fn note_joining(&self) {
        self.set(Status::JOINING, true);
    }

    /// Whether a handle or a waker may keep its control block for long after its end.
    #[cfg(feature = "libc")]
    pub(in crate::kernel) fn may_linger(&self) -> bool {
        self.is_shared() || !self.is(Status::DETACHED | Status::JOINING)
    }

    #[cfg(feature = "std")]
    #[inline(always)]
    pub(in crate::kernel) fn set_on_lock(&self, on: bool) {
        self.set(Status::ON_LOCK, on);
    }

    pub(crate) fn priority(&self) -> Priority {
        match self.status.get() {
            status if status.contains(Status::HIGH) => Priority::High,
            status if status.contains(Status::LOW) => Priority::Low,
            _ => Priority::Normal,
        }
    }

    pub(in crate::kernel) fn reprioritize(&self, priority: Priority) {
        self.set(Status::HIGH | Status::LOW, false);
        self.set(Status::new(priority), true);
    }

    /// Whether it has one other than `Normal`.
    #[inline(always)]
    pub(in crate::kernel) fn has_priority(&self) -> bool {
        usage::PRIORITIES.possible() && self.is(Status::HIGH | Status::LOW)
    }

    /// Whether making it ready takes more than a push: it has a priority, or has been trimmed.
    #[inline(always)]
    pub(in crate::kernel) fn needs_more_than_push(&self) -> bool {
        self.has_priority() | (cfg!(feature = "libc") && self.is(Status::TRIMMED))
    }
}

/// Trimming.
#[cfg(feature = "libc")]
impl Task {
    /// A sweep's visit. Returns whether the caller is to trim it.
    pub(in crate::kernel) fn sweep(&self) -> bool {
        let is_due = self.is(Status::IDLE);
        self.set(if is_due { Status::TRIMMED } else { Status::IDLE }, self.is_parked());
        is_due
    }

    pub(in crate::kernel) fn mark_untrimmed(&self) {
        self.status.update(|status| (status - Status::TRIMMED) | Status::SWEPT);
    }

    pub(in crate::kernel) fn may_trim(&self) -> bool {
        !self.is(Status::NEVER_TRIM)
    }

    pub(in crate::kernel) fn forbid_trimming(&self) {
        self.set(Status::NEVER_TRIM, true);
    }
}

/// What limits a task's blocking calls.
#[derive(Clone, Copy)]
pub(crate) struct Bounds {
    pub(crate) deadline: Instant,
    pub(crate) shielded: bool,
}

/// What the end of a region, or of a coroutine's resume, puts back.
#[derive(Clone, Copy)]
pub(crate) struct Outer {
    deadline: Instant,
    status: Status,
}

/// Cancellation and regions.
impl Task {
    const INTERRUPTION: Status = Status::INTERRUPTED.union(Status::LATE_CALLS);
    const SAVED: Status = Self::INTERRUPTION.union(Status::SHIELDED).union(Status::IN_REGION);

    #[inline(always)]
    pub(crate) fn deadline(&self) -> Instant {
        self.deadline.get()
    }

    /// The deadline of a task that is not parked, which only a timeout or a drain can set.
    #[inline(always)]
    pub(in crate::kernel) fn region_deadline(&self) -> Instant {
        let may_have_one = usage::TIMEOUTS.possible() || usage::DRAINS.possible();
        if may_have_one { self.deadline() } else { Instant::NEVER }
    }

    /// Whether that deadline has come.
    #[inline(always)]
    pub(in crate::kernel) fn is_overdue(&self, now: Instant) -> bool {
        (usage::TIMEOUTS.possible() || usage::DRAINS.possible()) && self.deadline() <= now
    }

    /// # Safety
    /// The task is not in the sleep set (invariant 5).
    #[inline(always)]
    pub(in crate::kernel) unsafe fn set_deadline(&self, deadline: Instant) {
        self.deadline.set(deadline);
    }

    #[inline(always)]
    pub(crate) fn bounds(&self) -> Bounds {
        Bounds { deadline: self.deadline(), shielded: self.is_shielded() }
    }

    /// Returns whether that is new.
    pub(in crate::kernel) fn cancel(&self) -> bool {
        let is_new = !self.is(Status::CANCELLED | Status::FINISHED);
        if is_new {
            self.set(Status::CANCELLED, true);
        }
        is_new
    }

    /// For a kernel that gives up on its tasks.
    pub(in crate::kernel) fn cancel_through_shield(&self) {
        self.status.update(|status| (status - Status::SHIELDED) | Status::CANCELLED);
    }

    /// Gives a task that has not started what it inherits from its scope.
    pub(super) fn join_scope(&self, deadline: Instant, cancelled: bool, in_shielded_scope: bool) {
        self.deadline.set(deadline);
        self.set(Status::SCOPED, true);
        self.set(Status::CANCELLED, cancelled);
        self.set(Status::IN_SHIELDED_SCOPE, in_shielded_scope);
    }

    /// Whether it is cancelled, and not shielded from that.
    #[inline(always)]
    pub(crate) fn is_cancelled_unshielded(&self) -> bool {
        self.status.get() & (Status::CANCELLED | Status::SHIELDED) == Status::CANCELLED
    }

    /// Records whether a call has failed with `Cancelled`. A timeout asks that when it ends.
    #[inline(always)]
    pub(crate) fn set_interrupted(&self, interrupted: bool) {
        self.set(Status::INTERRUPTED, interrupted);
    }

    #[inline(always)]
    pub(in crate::kernel) fn set_awaits_work(&self, awaits: bool) {
        self.set(Status::AWAITS_WORK, awaits);
    }

    /// Changes the count of late transfers, which is below 256.
    pub(in crate::kernel) fn update_late_calls(&self, change: impl FnOnce(u32) -> u32) {
        const SHIFT: u32 = Status::LATE_CALLS.bits().trailing_zeros();
        let count = change((self.status.get() & Status::LATE_CALLS).bits() >> SHIFT);
        self.set(Status::LATE_CALLS, false);
        self.set(Status::from_bits_retain(count << SHIFT) & Status::LATE_CALLS, true);
    }

    /// Starts a region with the bounds `inner`. With `None` it keeps its bounds, and only hides the
    /// present region from a coroutine that it resumes.
    ///
    /// # Safety
    /// The task is running.
    #[inline(always)]
    pub(crate) unsafe fn enter_region(&self, inner: Option<Bounds>) -> Outer {
        let outer = Outer { deadline: self.deadline(), status: self.status.get() & Self::SAVED };
        self.set(Status::INTERRUPTED, false);
        self.set(Status::IN_REGION, inner.is_some());
        if let Some(inner) = inner {
            self.deadline.set(inner.deadline);
            self.set(Status::SHIELDED, inner.shielded);
        }
        outer
    }

    /// # Safety
    /// The task is running.
    #[inline(always)]
    pub(crate) unsafe fn leave_region(&self, outer: Outer, now: impl FnOnce() -> Instant) {
        let inner = self.status.replace((self.status.get() - Self::SAVED) | outer.status);
        self.deadline.set(outer.deadline);
        // An interruption counts outside the region only if its cause applies there too.
        if inner.intersects(Self::INTERRUPTION) && self.is_interrupted_outside(outer, now()) {
            self.status.update(|status| (status - Status::LATE_CALLS) | inner & Self::INTERRUPTION);
        }
    }

    #[inline(always)]
    pub(in crate::kernel) fn is_interrupted_outside(&self, outer: Outer, now: Instant) -> bool {
        self.is_cancelled_unshielded() || outer.deadline <= now
    }
}

/// Wakers.
impl Task {
    /// Returns whether this is its first waker.
    #[inline(always)]
    pub(super) fn share(&self) -> bool {
        let is_first = !self.is_shared();
        if is_first {
            self.set(Status::SHARED, true);
        }
        is_first
    }

    #[inline(always)]
    pub(in crate::kernel) fn note_wake(&self) {
        self.set(Status::PARK_WAKE | Status::POLL_WAKE, true);
    }

    /// Uses up the wake for `user`, and returns whether there was one.
    pub(crate) fn take_wake(&self, user: WakeUser) -> bool {
        let flag = if user == WakeUser::Park { Status::PARK_WAKE } else { Status::POLL_WAKE };
        self.status.replace(self.status.get() - flag).contains(flag)
    }

    /// Leaves a wake for an outer `block_on`.
    pub(crate) fn return_poll_wake(&self) {
        self.set(Status::POLL_WAKE, true);
    }
}

/// Who waits for a task's waker.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum WakeUser {
    Park,
    Poll,
}
