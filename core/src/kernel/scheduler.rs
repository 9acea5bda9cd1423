//! A kernel's state, and the life of a task in it: admit, wake, park, hand over, release.

use core::cell::{Cell, RefCell, UnsafeCell};
use core::num::NonZeroUsize;
use core::ops::Range;
use core::ptr::{self, NonNull};

use cokern_asm::{Entry, Parent};
use intrusive_collections::LinkedList;

use super::control_block::{InSpawnOrder, sleepers};
use super::home::Home;
use super::inbox::Inbox;
use super::pace::Pace;
use super::run_queue::{RankedQueues, RunQueue};
use super::stacks::Stacks;
use super::wait_set::WaitSet;
use super::{Call, Cx, Policy, Priority, Status, TaskPtr, Wait, waker};
use crate::base::{Error, Instant, Result, Shared, usage};
use crate::inspect::{Listener, State, Subject, TaskId};
use crate::net::Sockets;
use crate::poller::Poller;
use crate::stack::Stack;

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
    next_alert: Cell<Option<Cx>>,
    /// The number of `Cx`s.
    pub(super) handles: Cell<usize>,
    pub(super) home: NonNull<Home>,
    pub(super) poller: Cell<Option<NonNull<RefCell<dyn Poller>>>>,
    pub(crate) sockets: Option<Shared<dyn Sockets>>,
    pub(super) listener: Hook<dyn Listener>,
    pub(super) policy: Hook<dyn Policy>,
}

/// User code that the kernel calls. Each call works on a copy, so it may outlive the hook.
pub(crate) struct Hook<T: ?Sized + 'static>(UnsafeCell<Option<Shared<T>>>);

impl<T: ?Sized> Hook<T> {
    #[inline(always)]
    pub(super) fn is_set(&self) -> bool {
        // SAFETY: no borrow outlives a method of this type, and none of them runs user code.
        usage::HOOKS.possible() && unsafe { &*self.0.get() }.is_some()
    }

    #[inline(always)]
    pub(super) fn get(&self) -> Option<Shared<T>> {
        // SAFETY: as in `is_set`.
        if usage::HOOKS.possible() { unsafe { &*self.0.get() }.clone() } else { None }
    }

    /// A hook counts only once `usage::HOOKS` is noted.
    pub(super) fn replace(&self, hook: Option<Shared<T>>) -> Option<Shared<T>> {
        // SAFETY: as in `is_set`.
        unsafe { self.0.get().replace(hook) }
    }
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
            listener: Hook(UnsafeCell::new(None)),
            policy: Hook(UnsafeCell::new(None)),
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

    /// Makes a ready task that calls `entry` with its control block. The caller must alert the host.
    ///
    /// # Safety
    /// `frames` came from the stack's header. `entry` sets `FINISHED` last of all.
    #[inline]
    pub(crate) unsafe fn admit(
        &self,
        stack: Stack,
        frames: Range<*mut u8>,
        mut status: Status,
        entry: Entry,
    ) -> TaskPtr {
        if status.intersects(Status::HIGH | Status::LOW) || stack.header().follower().is_some() {
            status |= Status::SPECIAL;
            self.special.update(|count| count + 1);
            self.pace.allow_direct(false);
        }
        let id = NonZeroUsize::new(self.last_id.get().wrapping_add(1)).unwrap_or(NonZeroUsize::MIN);
        self.last_id.set(id.get());
        self.live.update(|count| count + 1);
        let task = TaskPtr::new(stack, self.home, TaskId(id), status);
        // SAFETY: the loop is stopped in `driver` whenever a task runs, and neither it nor the
        // control block moves.
        unsafe { task.context.prepare(frames, &self.driver, entry, task.0.as_ptr().cast()) };
        self.tasks(|tasks| tasks.push_back(task.to_member()));
        self.ready.push(task);
        task
    }

    /// Makes `task` ready if it is parked. Runs no user code, so the caller must alert the host.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub(super) fn wake_quietly(&self, task: TaskPtr) {
        if task.is(Status::PARKED) {
            task.set(Status::PARKED, false);
            self.ready.push(task);
        }
    }

    /// Tells a waiting host that a task has become ready between steps. This runs the poller's
    /// waker, which is user code: nothing that tasks own may be borrowed or used across it.
    #[inline(always)]
    pub(crate) fn alert_host(&self) {
        let mut alerts = Alerts::default();
        alerts.add(self);
        alerts.send();
    }

    /// Stops the running task until it is woken, for whatever reason, or its time is up.
    ///
    /// # Safety
    /// The caller runs on `task`, which is current.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub(crate) unsafe fn park(&self, task: TaskPtr, wait: &Wait<'_>) {
        let deadline = task.deadline.get();
        let wake_at = if wait.cancellable { deadline.min(wait.until) } else { wait.until };
        let (timed, external) =
            (wake_at != Instant::NEVER || deadline != Instant::NEVER, wait.external);
        task.wait.set(Some(NonNull::from(wait).cast()));
        task.set(Status::PARKED, true);
        if timed {
            self.arm(task, wake_at);
        }
        if external {
            self.external_waits.update(|count| count + 1);
        }
        let next = if self.pace.spend_directly() { self.ready.pop() } else { None };
        // SAFETY: as the caller promises.
        unsafe { self.hand_over(task, next) };
        if external {
            self.external_waits.update(|count| count - 1);
        }
        if timed {
            self.disarm(task, deadline);
        }
    }

    #[inline(never)]
    fn arm(&self, task: TaskPtr, wake_at: Instant) {
        task.deadline.set(wake_at);
        if wake_at != Instant::NEVER {
            // SAFETY: `park` disarms before the task goes on.
            self.sleepers(|sleepers| unsafe { sleepers.insert(task.0) });
        }
    }

    #[inline(never)]
    fn disarm(&self, task: TaskPtr, deadline: Instant) {
        // SAFETY: the task is alive.
        self.sleepers(|sleepers| unsafe { sleepers.remove(task.0) });
        task.deadline.set(deadline);
    }

    /// Sends the running task to the back of the queue.
    ///
    /// # Safety
    /// The caller runs on `task`, which is current.
    #[inline(always)]
    #[track_caller]
    pub(super) unsafe fn requeue(&self, task: TaskPtr) {
        let next = if self.pace.spend_directly() {
            let Some(next) = self.ready.rotate(task) else { return };
            Some(next)
        } else {
            self.requeue_for_loop(task);
            None
        };
        // SAFETY: as the caller promises.
        unsafe { self.hand_over(task, next) };
    }

    #[cold]
    #[track_caller]
    fn requeue_for_loop(&self, task: TaskPtr) {
        if let Some(policy) = self.policy.get() {
            policy.preempt(self.call(task, "yield_now"));
        }
        self.ready.push(task);
    }

    #[track_caller]
    pub(super) fn call(&self, task: TaskPtr, operation: &'static str) -> Call {
        let woke_others = !self.ready.is_empty() || self.inbox().has_posts();
        Call { task: task.id, operation, location: core::panic::Location::caller(), woke_others }
    }

    /// Switches to `next`, or else to the loop.
    ///
    /// # Safety
    /// The caller runs on `task`, which is current, and is parked or queued. `next` was queued.
    #[inline(always)]
    pub(super) unsafe fn hand_over(&self, task: TaskPtr, next: Option<TaskPtr>) {
        let to = match &next {
            Some(next) => {
                self.current.set(Some(*next));
                self.switches.update(|count| count.wrapping_add(1));
                &next.context
            }
            None => self.driver.context(),
        };
        // SAFETY: queued tasks are stopped, and so is the loop while a task runs.
        unsafe { cokern_asm::switch_sharing(&task.context, to, ptr::null_mut(), self) };
    }

    /// Gives up the reference that the kernel and the join handle share.
    ///
    /// # Safety
    /// The task has ended, its stack is left, its outcome and handle are gone.
    #[inline]
    pub(crate) unsafe fn release(&self, task: TaskPtr) {
        let cacheable = task.is(Status::CACHEABLE) && !self.closing.get();
        // SAFETY: as the caller promises; an unshared control block has no other reference.
        let stack = unsafe {
            if task.is(Status::SHARED) {
                waker::drop_reference(task.0)
            } else {
                Some(Stack::from_raw(task.0.cast()))
            }
        };
        if let Some(stack) = stack.filter(|_| cacheable) {
            self.stacks.keep(stack);
        }
    }

    /// Wakes the tasks that other threads have asked for.
    pub(super) fn drain_inbox(&self, close: bool) {
        // A simulator takes many short steps, and wants the waker used in any case.
        if self.policy.is_set() && !close && !self.inbox().has_posts() {
            return;
        }
        self.inbox().drain(close, &mut |task| {
            let posted = TaskPtr(task);
            posted.set(Status::WOKEN, true);
            self.wake_quietly(posted);
            // SAFETY: the inbox has passed a reference on.
            drop(unsafe { waker::drop_reference(task) });
        });
    }
}

impl TaskPtr {
    /// Only for the running task, which is in no queue.
    pub(crate) fn set_priority(self, priority: Priority) {
        let special = priority != Priority::Normal || self.header.follower().is_some();
        let (scheduler, was_special) = (self.scheduler(), self.is(Status::SPECIAL));
        scheduler.special.update(|count| count + usize::from(special) - usize::from(was_special));
        if special {
            scheduler.pace.allow_direct(false);
        }
        self.set(Status::SPECIAL, special);
        usage::PRIORITIES.note();
        self.set(Status::HIGH, priority == Priority::High);
        self.set(Status::LOW, priority == Priority::Low);
    }
}

/// The kernels whose hosts have to be alerted, so that many tasks can be woken before any user code
/// runs.
#[derive(Default)]
pub(crate) struct Alerts(Option<Cx>);

impl Alerts {
    /// Runs `wakes`, and then alerts the hosts of the tasks that it woke.
    #[inline(always)]
    pub(crate) fn after<T>(wakes: impl FnOnce(&mut Self) -> T) -> T {
        let mut alerts = Self::default();
        let value = wakes(&mut alerts);
        alerts.send();
        value
    }

    /// Makes `task` ready if it is parked.
    #[inline(always)]
    pub(crate) fn wake(&mut self, task: TaskPtr) {
        task.scheduler().wake_quietly(task);
        self.add(task.scheduler());
    }

    /// Alerts `scheduler`'s host along with the others. Until then, no other call does.
    #[inline(always)]
    pub(crate) fn add(&mut self, scheduler: &Scheduler) {
        if usage::STEPS.possible() && scheduler.host_waits.get() {
            self.0 = Some(Self::link(scheduler, self.0.take()));
        }
    }

    #[cold]
    fn link(scheduler: &Scheduler, rest: Option<Cx>) -> Cx {
        scheduler.host_waits.set(false);
        scheduler.next_alert.set(rest);
        scheduler.cx()
    }

    /// Runs the pollers' wakers.
    #[inline(always)]
    pub(crate) fn send(self) {
        #[cold]
        fn send_from(first: Cx) {
            let mut next = Some(first);
            while let Some(cx) = next {
                next = cx.scheduler().next_alert.take();
                cx.scheduler().inbox().notifier.wake_by_ref();
            }
        }
        if let Some(first) = self.0 {
            send_from(first);
        }
    }
}
