//! A kernel's state, and the ways to reach its parts.

use core::cell::{Cell, RefCell, UnsafeCell};
use core::ptr::NonNull;

use cokern_asm::Parent;
use intrusive_collections::LinkedList;

pub(super) use super::alerts::Alerts;
use super::control_block::{InSpawnOrder, sleepers};
use super::home::Home;
use super::hook::Hook;
use super::inbox::Inbox;
use super::pace::Pace;
use super::run_queue::{RankedQueues, RunQueue};
use super::stacks::Stacks;
use super::wait_set::WaitSet;
use super::{Cx, Policy, TaskPtr};
use crate::base::{Error, Instant, Result, Shared};
use crate::inspect::{Listener, State, Subject, TaskId};
use crate::net::Sockets;
use crate::poller::Poller;

/// The latest time that the clock can show.
const END_OF_TIME: Instant = Instant::from_nanos(u64::MAX - 1);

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
    pub(super) pace: Pace,

    /// Where the loop is saved while a task runs.
    pub(crate) driver: Parent,
    pub(super) ranked: RankedQueues,
    // No user code runs while one of these three is borrowed.
    sleepers: UnsafeCell<sleepers::Set>,
    waiters: UnsafeCell<WaitSet<TaskPtr>>,
    tasks: UnsafeCell<LinkedList<InSpawnOrder>>,
    /// A live task near the one that a listing gave last.
    pub(super) bookmark: Cell<Option<TaskPtr>>,
    pub(crate) stacks: Stacks,

    pub(super) live: Cell<usize>,
    /// Live tasks that are `SPECIAL`.
    pub(super) special: Cell<usize>,
    /// Parked tasks that a thread or an interrupt could wake.
    pub(super) external_waits: Cell<usize>,
    pub(super) last_id: Cell<usize>,
    pub(crate) failed: Cell<usize>,
    pub(super) polls: Cell<usize>,
    pub(super) choices: Cell<usize>,
    pub(super) closing: Cell<bool>,
    pub(crate) syscall: Cell<Option<(TaskId, &'static str)>>,

    /// Links the kernels of an [`Alerts`].
    pub(super) next_alert: Cell<Option<Cx>>,
    /// The number of `Cx`s.
    pub(super) handles: Cell<usize>,
    pub(super) home: NonNull<Home>,
    pub(super) poller: Cell<Option<NonNull<RefCell<dyn Poller>>>>,
    pub(crate) sockets: Option<Shared<dyn Sockets>>,
    pub(super) listener: Hook<dyn Listener>,
    pub(super) policy: Hook<dyn Policy>,
}

impl Scheduler {
    #[inline(always)]
    pub(super) fn new(
        home: NonNull<Home>,
        poller: NonNull<RefCell<dyn Poller>>,
        sockets: Option<Shared<dyn Sockets>>,
        stacks: Stacks,
    ) -> Self {
        Self {
            current: Cell::new(None),
            ready: RunQueue::default(),
            now: Cell::new(Instant::ZERO),
            switches: Cell::new(0),
            host_waits: Cell::new(true),
            pace: Pace::new(),
            driver: Parent::detached(),
            ranked: RankedQueues::default(),
            sleepers: UnsafeCell::new(sleepers::Set::new()),
            waiters: UnsafeCell::new(WaitSet::new()),
            tasks: UnsafeCell::new(LinkedList::new(InSpawnOrder::NEW)),
            bookmark: Cell::new(None),
            stacks,
            live: Cell::new(0),
            special: Cell::new(0),
            external_waits: Cell::new(0),
            last_id: Cell::new(0),
            failed: Cell::new(0),
            polls: Cell::new(0),
            choices: Cell::new(0),
            closing: Cell::new(false),
            syscall: Cell::new(None),
            next_alert: Cell::new(None),
            handles: Cell::new(0),
            home,
            poller: Cell::new(Some(poller)),
            sockets,
            listener: Hook::none(),
            policy: Hook::none(),
        }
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
        unsafe { Home::inbox(self.home) }
    }

    /// Calls the poller, unless it is gone or is the caller.
    #[inline]
    pub(super) fn with_poller<T>(&self, f: impl FnOnce(&mut dyn Poller) -> Result<T>) -> Result<T> {
        // SAFETY: the pointer is cleared before the poller is dropped, which a borrow prevents.
        let poller = unsafe { self.poller.get().ok_or(Error::Closed)?.as_ref() };
        f(&mut *poller.try_borrow_mut().map_err(|_| Error::WrongContext)?)
    }

    pub(crate) fn read_clock(&self) -> Instant {
        if let Ok(now) = self.with_poller(|poller| Ok(poller.now())) {
            self.now.set(now.min(END_OF_TIME).max(self.now.get()));
        }
        self.now.get()
    }

    #[inline]
    pub(crate) fn announce<'a>(&self, task: TaskPtr, state: impl FnOnce() -> State<'a>) {
        if let Some(listener) = self.listener.get() {
            listener.transition(Subject { id: Some(task.id), name: task.header.name() }, state());
        }
    }

    #[inline]
    pub(crate) fn is_closing(&self) -> bool {
        self.closing.get()
    }

    /// Fails once the `Kernel` has been dropped.
    #[inline]
    pub(crate) fn check_attached(&self) -> Result<()> {
        self.poller.get().map(drop).ok_or(Error::Closed)
    }
}
