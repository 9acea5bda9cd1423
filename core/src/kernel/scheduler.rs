//! A kernel's state, and the ways to reach its parts.

use core::cell::{Cell, UnsafeCell};
use core::fmt;
use core::ptr::{self, NonNull};

use cokern_asm::Parent;
use intrusive_collections::LinkedList;

pub(super) use super::alerts::Alerts;
use super::control_block::{InSpawnOrder, sleepers};
use super::home::Home;
use super::hook::Hook;
use super::inbox::Inbox;
use super::pace::Pace;
use super::port::Port;
use super::run_queue::{RankedQueues, RunQueue};
use super::stacks::Stacks;
use super::wait_set::WaitSet;
use super::{Cx, Policy, TaskPtr};
use crate::base::{self, Error, Instant, Result, Shared, unwind, usage};
use crate::inspect::{Listener, State, Subject, TaskId};
use crate::net::Sockets;

#[repr(C)]
pub(crate) struct Scheduler {
    // What a hand-over uses comes first.
    pub(crate) current: Cell<Option<TaskPtr>>,
    /// Every task that becomes ready goes here. While hand-overs are not direct, the loop moves them
    /// on to `ranked`.
    pub(super) ready: RunQueue,
    /// The clock as last read.
    pub(crate) now: Cell<Instant>,
    pub(super) switches: Cell<usize>,
    /// A step has left nothing ready, so the host may be waiting for the poller.
    pub(super) host_waits: Cell<bool>,
    pub(super) closing: Cell<bool>,
    /// The tasks have had their last turns.
    pub(super) given_up: Cell<bool>,
    /// The kernel is being dropped in a panic, which is no reason for its tasks not to switch.
    pub(super) host_unwinds: Cell<bool>,
    pub(super) pace: Pace,

    // Then what every program uses, which Thumb reaches with its short instructions.
    /// Where the loop is saved while a task runs.
    pub(crate) driver: Parent,
    home: *mut Home,
    pub(super) poller: Cell<Option<NonNull<dyn Port>>>,
    /// The number of `Cx`s.
    pub(super) handles: Cell<usize>,
    pub(super) live: Cell<usize>,
    /// Parked tasks that a thread or an interrupt could wake.
    pub(super) external_waits: Cell<usize>,
    pub(super) last_id: Cell<usize>,
    pub(super) polls: Cell<usize>,
    // No user code runs while one of these three is borrowed.
    sleepers: UnsafeCell<sleepers::Set>,
    tasks: UnsafeCell<LinkedList<InSpawnOrder>>,
    waiters: UnsafeCell<WaitSet<TaskPtr>>,
    pub(crate) stacks: Stacks,

    pub(super) ranked: RankedQueues,
    /// Live tasks that are `SPECIAL`.
    pub(super) special: Cell<usize>,
    /// A live task near the one that a listing gave last.
    pub(super) bookmark: Cell<Option<TaskPtr>>,
    pub(crate) failed: Cell<usize>,
    pub(super) choices: Cell<usize>,
    pub(crate) syscall: Cell<Option<(TaskId, &'static str)>>,
    /// Links the kernels of an [`Alerts`].
    pub(super) next_alert: Cell<Option<Cx>>,
    pub(crate) sockets: Option<Shared<dyn Sockets>>,
    pub(super) listener: Hook<dyn Listener>,
    pub(super) policy: Hook<dyn Policy>,
    /// As [`Poller::is_virtual`](crate::Poller::is_virtual).
    #[cfg(feature = "std")]
    pub(super) has_virtual_clock: bool,
    /// Valid while `closing`.
    #[cfg(feature = "std")]
    pub(super) closes_by: Cell<Instant>,
    #[cfg(feature = "std")]
    pub(super) rings: super::rings::RingWatch,
    #[cfg(feature = "std")]
    pub(super) spans: super::spans::TaskSpans,
}

impl Scheduler {
    /// Of no use until it is [attached](Self::attach). Without a heap it is all zeros, so a static
    /// of it takes neither flash nor code to set up.
    pub(super) const fn blank() -> Self {
        Self {
            current: Cell::new(None),
            ready: RunQueue::new(),
            now: Cell::new(Instant::ZERO),
            switches: Cell::new(0),
            host_waits: Cell::new(false),
            closing: Cell::new(false),
            given_up: Cell::new(false),
            host_unwinds: Cell::new(false),
            pace: Pace::new(),
            driver: Parent::empty(),
            home: ptr::null_mut(),
            poller: Cell::new(None),
            handles: Cell::new(0),
            live: Cell::new(0),
            external_waits: Cell::new(0),
            last_id: Cell::new(0),
            polls: Cell::new(0),
            sleepers: UnsafeCell::new(sleepers::empty()),
            tasks: UnsafeCell::new(LinkedList::new(InSpawnOrder::NEW)),
            waiters: UnsafeCell::new(WaitSet::new()),
            stacks: Stacks::new(),
            ranked: RankedQueues::new([const { RunQueue::new() }; 3]),
            special: Cell::new(0),
            bookmark: Cell::new(None),
            failed: Cell::new(0),
            choices: Cell::new(0),
            syscall: Cell::new(None),
            next_alert: Cell::new(None),
            sockets: None,
            listener: Hook::none(),
            policy: Hook::none(),
            #[cfg(feature = "std")]
            has_virtual_clock: false,
            #[cfg(feature = "std")]
            closes_by: Cell::new(Instant::ZERO),
            #[cfg(feature = "std")]
            rings: super::rings::RingWatch::new(),
            #[cfg(feature = "std")]
            spans: super::spans::TaskSpans::new(),
        }
    }

    #[inline(always)]
    pub(super) fn attach(&mut self, home: NonNull<Home>, poller: NonNull<dyn Port>) {
        self.home = home.as_ptr();
        self.poller.set(Some(poller));
        self.driver = Parent::detached();
        self.host_waits.set(true);
    }

    #[inline(always)]
    pub(super) fn home(&self) -> NonNull<Home> {
        // SAFETY: a scheduler is attached before anything else reaches it.
        unsafe { NonNull::new_unchecked(self.home) }
    }

    #[inline]
    pub(super) fn sleepers<T>(&self, f: impl FnOnce(&mut sleepers::Set) -> T) -> T {
        // SAFETY: callers neither nest this nor run user code in it.
        f(unsafe { &mut *self.sleepers.get() })
    }

    #[inline]
    pub(super) fn waiters<T>(&self, f: impl FnOnce(&mut WaitSet<TaskPtr>) -> T) -> T {
        // SAFETY: as in `sleepers`.
        f(unsafe { &mut *self.waiters.get() })
    }

    #[inline]
    pub(super) fn tasks<T>(&self, f: impl FnOnce(&mut LinkedList<InSpawnOrder>) -> T) -> T {
        // SAFETY: as in `sleepers`.
        f(unsafe { &mut *self.tasks.get() })
    }

    #[inline]
    pub(super) fn inbox(&self) -> &Inbox {
        // SAFETY: the scheduler is a holder.
        unsafe { Home::inbox(self.home()) }
    }

    /// Calls the poller, unless it is gone.
    #[inline(always)]
    pub(super) fn with_poller<T>(&self, f: impl FnOnce(&dyn Port) -> Result<T>) -> Result<T> {
        // SAFETY: the pointer is cleared before the poller is dropped, which a call prevents.
        f(unsafe { self.poller.get().ok_or(Error::Closed)?.as_ref() })
    }

    pub(crate) fn read_clock(&self) -> Instant {
        if let Ok(now) = self.with_poller(|poller| Ok(poller.now()))
            && now > self.now.get()
        {
            // The clock stops short of `NEVER`.
            self.now.set(Instant::from_nanos(now.as_nanos() - u64::from(now == Instant::NEVER)));
        }
        self.now.get()
    }

    #[inline(always)]
    pub(crate) fn has_listener(&self) -> bool {
        self.listener.is_set()
    }

    #[inline]
    pub(crate) fn announce<'a>(&self, task: TaskPtr, state: impl FnOnce() -> State<'a>) {
        if let Some(listener) = self.listener.get() {
            listener.transition(Subject { id: Some(task.id), name: task.header.name() }, state());
        }
    }

    /// Tells the user of a fault that no call can return. A simulator makes its own reports.
    pub(crate) fn report(&self, message: fmt::Arguments<'_>) {
        if cfg!(feature = "std") && !self.policy.is_set() {
            base::report(message);
        }
    }

    /// Whether the caller is unwinding a panic, which other tasks must not see.
    #[inline(always)]
    pub(super) fn bars_switching(&self) -> bool {
        unwind::panicking() && {
            core::hint::cold_path();
            !self.host_unwinds.get()
        }
    }

    #[inline]
    pub(crate) fn is_closing(&self) -> bool {
        usage::CLOSING.possible() && self.closing.get()
    }

    pub(super) fn has_shut_down(&self) -> bool {
        self.closing.get() && self.live.get() == 0 || self.poller.get().is_none()
    }

    /// Fails once the `Kernel` has been dropped.
    #[inline]
    pub(crate) fn check_attached(&self) -> Result<()> {
        self.poller.get().map(drop).ok_or(Error::Closed)
    }
}
