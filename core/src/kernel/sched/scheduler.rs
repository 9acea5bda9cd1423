//! A kernel's state.

#![allow(unsafe_code)]

use core::cell::{Cell, UnsafeCell};
use core::fmt;
use core::ptr::{self, NonNull};

use cokern_asm::Parent;

use super::Handle;
use super::drain::Drain;
use super::hook::Hook;
use super::poller::DynPoller;
use super::stacks::Stacks;
use crate::base::{self, Instant, Shared, unwind, usage};
use crate::inspect::{Listener, State, Subject, TaskId};
use crate::kernel::block::{InSpawnOrder, TaskList, TaskPtr};
use crate::kernel::queues::{Pace, Policy, Ranked, RunQueue, Sleepers, WaitSet, no_sleepers};
use crate::machine::Machine;
use crate::net::Sockets;
use crate::poller::Poller;

#[repr(C)]
pub(crate) struct Scheduler {
    // What a hand-over uses comes first, in one cache line.
    pub(super) current: Cell<Option<TaskPtr>>,
    /// Where a task that becomes ready goes, unless it has a priority: see `picking.rs`.
    pub(super) ready: RunQueue,
    /// The clock as last read.
    pub(super) now: Cell<Instant>,
    pub(super) switches: Cell<usize>,
    /// A step has left nothing ready, so the embedder may be waiting for the poller.
    pub(super) embedder_waits: Cell<bool>,
    pub(super) closing: Cell<bool>,
    /// The tasks have had their last turns.
    pub(super) given_up: Cell<bool>,
    /// The kernel is being dropped in a panic, which is no reason for its tasks not to switch.
    pub(super) embedder_unwinds: Cell<bool>,
    pub(super) pace: Pace,

    // Then what every program uses, since Thumb has shorter instructions for small offsets.
    /// Where the loop is saved while a task runs.
    pub(super) event_loop: Parent,
    /// Its own address, as a pointer that may reach the inbox too.
    pub(super) memory: *mut Self,
    pub(super) poller: Cell<Option<NonNull<dyn DynPoller>>>,
    pub(super) handles: Cell<usize>,
    pub(super) live: Cell<usize>,
    /// Parked tasks that a thread or an interrupt could wake.
    pub(super) external_waits: Cell<usize>,
    pub(super) last_id: Cell<usize>,
    pub(super) polls: Cell<usize>,
    sleepers: UnsafeCell<Sleepers>,
    tasks: UnsafeCell<TaskList>,
    waiters: UnsafeCell<WaitSet<TaskPtr>>,
    pub(super) stacks: Stacks,

    pub(super) ranked: Ranked<RunQueue>,
    /// Live tasks that [need the loop](Self::needs_loop) at every switch.
    pub(super) need_loop: Cell<usize>,
    /// A live task near the one that a listing gave last.
    pub(super) bookmark: Cell<Option<TaskPtr>>,
    pub(super) failed: Cell<usize>,
    choices: Cell<usize>,
    pub(super) syscall: Cell<Option<(TaskId, &'static str)>>,
    /// Links the kernels of an [`Alerts`](super::Alerts).
    pub(super) next_alert: Cell<Option<Handle>>,
    sockets: Option<Shared<dyn Sockets>>,
    machine: Option<Shared<dyn Machine>>,
    pub(super) drain: Drain,
    pub(super) listener: Hook<dyn Listener>,
    pub(super) policy: Hook<dyn Policy>,
    #[cfg(feature = "libc")]
    pub(super) has_virtual_clock: bool,
    #[cfg(feature = "libc")]
    pub(super) upkeep: super::upkeep::Upkeep,
    #[cfg(feature = "libc")]
    pub(super) trimming: super::trimming::Trimming,
    /// The ready tasks that the embedder holds: see `lending.rs`.
    #[cfg(feature = "std")]
    pub(super) lent: Cell<usize>,
    /// While `closing`, when the embedder will give up on the tasks.
    #[cfg(feature = "std")]
    pub(super) closes_by: Cell<Instant>,
    #[cfg(feature = "std")]
    pub(super) lock_cycles: super::lock_cycles::CycleSearch,
    #[cfg(feature = "std")]
    pub(super) spans: super::spans::TaskSpans,
}

/// What a kernel's builder collects.
pub(in crate::kernel) struct Settings {
    pub(in crate::kernel) stacks: Stacks,
    pub(in crate::kernel) listener: Option<Shared<dyn Listener>>,
    pub(in crate::kernel) policy: Option<Shared<dyn Policy>>,
    pub(in crate::kernel) machine: Option<Shared<dyn Machine>>,
}

impl Settings {
    #[inline(always)]
    pub(in crate::kernel) const fn new() -> Self {
        Self { stacks: Stacks::new(), listener: None, policy: None, machine: None }
    }
}

impl Scheduler {
    /// Where a `Probe` finds the running task, and what changes whenever that blocks.
    #[cfg(feature = "std")]
    pub(in crate::kernel) const OFFSETS: [usize; 4] = {
        use core::mem::offset_of;
        [
            offset_of!(Self, current),
            offset_of!(Self, switches),
            offset_of!(Self, polls),
            offset_of!(Self, pace),
        ]
    };

    /// Of no use until it is [attached](Self::attach). Without a heap it is all zeros, so a static
    /// of it takes neither flash nor code to set up.
    pub(super) const fn blank() -> Self {
        Self {
            current: Cell::new(None),
            ready: RunQueue::new(),
            now: Cell::new(Instant::ZERO),
            switches: Cell::new(0),
            embedder_waits: Cell::new(false),
            closing: Cell::new(false),
            given_up: Cell::new(false),
            embedder_unwinds: Cell::new(false),
            pace: Pace::new(),
            event_loop: Parent::empty(),
            memory: ptr::null_mut(),
            poller: Cell::new(None),
            handles: Cell::new(0),
            live: Cell::new(0),
            external_waits: Cell::new(0),
            last_id: Cell::new(0),
            polls: Cell::new(0),
            sleepers: UnsafeCell::new(no_sleepers()),
            tasks: UnsafeCell::new(TaskList::new(InSpawnOrder::NEW)),
            waiters: UnsafeCell::new(WaitSet::new()),
            stacks: Stacks::new(),
            ranked: Ranked::new([const { RunQueue::new() }; 3]),
            need_loop: Cell::new(0),
            bookmark: Cell::new(None),
            failed: Cell::new(0),
            choices: Cell::new(0),
            syscall: Cell::new(None),
            next_alert: Cell::new(None),
            sockets: None,
            machine: None,
            drain: Drain::new(),
            listener: Hook::none(),
            policy: Hook::none(),
            #[cfg(feature = "libc")]
            has_virtual_clock: false,
            #[cfg(feature = "libc")]
            upkeep: super::upkeep::Upkeep::new(),
            #[cfg(feature = "libc")]
            trimming: super::trimming::Trimming::new(),
            #[cfg(feature = "std")]
            lent: Cell::new(0),
            #[cfg(feature = "std")]
            closes_by: Cell::new(Instant::ZERO),
            #[cfg(feature = "std")]
            lock_cycles: super::lock_cycles::CycleSearch::new(),
            #[cfg(feature = "std")]
            spans: super::spans::TaskSpans::new(),
        }
    }

    #[inline(always)]
    pub(super) fn configure(&mut self, poller: &impl Poller, settings: Settings) {
        // A blank scheduler has none of these, and not storing an absent one saves flash.
        if let Some(sockets) = poller.sockets() {
            self.sockets = Some(sockets);
        }
        self.stacks.configure(settings.stacks);
        if settings.machine.is_some() {
            self.machine = settings.machine;
        }
        #[cfg(feature = "libc")]
        {
            self.has_virtual_clock = poller.is_virtual();
        }
        #[cfg(feature = "std")]
        super::spans::listen_for_subscribers();
        if usage::HOOKS.possible() {
            self.listener.replace(settings.listener);
            self.policy.replace(settings.policy);
        }
    }

    #[inline(always)]
    pub(super) fn attach(&mut self, memory: NonNull<Self>, poller: NonNull<dyn DynPoller>) {
        self.memory = memory.as_ptr();
        self.poller.set(Some(poller));
        self.event_loop = Parent::detached();
        self.embedder_waits.set(true);
    }

    // The callers of these three keep invariant 6.

    #[inline]
    pub(super) fn sleepers<T>(&self, f: impl FnOnce(&mut Sleepers) -> T) -> T {
        // SAFETY: `f` neither runs user code nor comes back here.
        f(unsafe { &mut *self.sleepers.get() })
    }

    #[inline]
    pub(super) fn waiters<T>(&self, f: impl FnOnce(&mut WaitSet<TaskPtr>) -> T) -> T {
        // SAFETY: as in `sleepers`.
        f(unsafe { &mut *self.waiters.get() })
    }

    #[inline]
    pub(super) fn tasks<T>(&self, f: impl FnOnce(&mut TaskList) -> T) -> T {
        // SAFETY: as in `sleepers`.
        f(unsafe { &mut *self.tasks.get() })
    }

    /// The running task, if the caller is on its stack.
    ///
    /// # Safety
    /// The caller keeps to invariant 2.
    #[inline(always)]
    pub(crate) unsafe fn task_here(&self) -> Option<TaskPtr> {
        self.current.get().filter(|task| task.header().is_running())
    }

    /// For a call that was not made on the running task's stack, perhaps because it has overflowed.
    #[inline(always)]
    pub(in crate::kernel) fn check_jump(&self) {
        if cfg!(bare_metal)
            && let Some(task) = self.current.get()
        {
            task.header().check_jump();
        }
    }

    /// The clock as last read.
    #[inline(always)]
    pub(crate) fn now(&self) -> Instant {
        self.now.get()
    }

    #[inline(always)]
    pub(super) fn next_timer(&self) -> Instant {
        self.sleepers(|sleepers| sleepers.next_deadline())
    }

    #[inline(always)]
    pub(crate) fn stacks(&self) -> &Stacks {
        &self.stacks
    }

    #[inline(always)]
    pub(crate) fn sockets(&self) -> Option<&dyn Sockets> {
        self.sockets.as_deref()
    }

    #[inline(always)]
    pub(crate) fn machine(&self) -> Option<&dyn Machine> {
        self.machine.as_deref()
    }

    #[inline(always)]
    pub(crate) fn has_listener(&self) -> bool {
        self.listener.is_set()
    }

    /// Tells the listener, if there is one, of `task`'s new state.
    #[inline]
    pub(crate) fn announce<'a>(&self, task: TaskPtr, state: impl FnOnce() -> State<'a>) {
        if let Some(listener) = self.listener.get() {
            listener
                .transition(Subject { id: Some(task.id()), name: task.header().name() }, state());
        }
    }

    /// Tells the user of a fault that no call can return. A simulator makes its own reports.
    pub(crate) fn report(&self, message: fmt::Arguments<'_>) {
        if cfg!(feature = "std") && !self.policy.is_set() {
            base::report(message);
        }
    }

    /// Whether the caller is unwinding a panic, which other tasks would take for their own.
    #[inline(always)]
    pub(in crate::kernel) fn is_unwinding(&self) -> bool {
        unwind::panicking() && {
            core::hint::cold_path();
            !self.embedder_unwinds.get()
        }
    }

    /// A number whose remainder picks one of `options`.
    pub(in crate::kernel) fn choose(&self, options: usize) -> usize {
        self.policy.get().map(|policy| policy.choose(options)).unwrap_or_else(|| {
            // Scrambled, or two tasks that choose by turns would each get the same every time.
            self.choices.update(|count| count.wrapping_add(1));
            let count = (self.choices.get() as u32).wrapping_mul(0x9E37_79B9);
            ((count ^ count >> 15).wrapping_mul(0x85EB_CA6B) >> 8) as usize
        })
    }
}
