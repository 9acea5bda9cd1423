//! One start of a host: a kernel, and the hooks through which the world steers it.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Wake, Waker};
use std::time::Duration;

use cokern::inspect::{Listener, State, Subject, TaskId};
use cokern::kernel::{Call, Policy, Priority};
use cokern::net::Sockets;
use cokern::poller::{Events, Source, Timeout, Watch};
use cokern::{Budget, Cx, Error, Instant, Kernel, Poller, Result, Shared};

use crate::simulation::choice::{Actor, Kind};
use crate::simulation::net::{Interface, Network};
use crate::simulation::trace::{Role, Text};
use crate::simulation::world::World;

/// How many steps each task of a crashed host may take to end.
const STEPS_TO_END: usize = 1_000;

/// A host from one start to its crash or its end.
pub(super) struct Boot {
    kernel: Kernel<HostPoller>,
    pub(super) hooks: Rc<Hooks>,
    woken: Arc<HostWaker>,
    /// The kernel's next deadline, as of its last step.
    pub(super) due: Instant,
    stepped_at: Instant,
}

/// The kernel's listener and policy: they report its tasks to the world, and run the one that it
/// picks.
pub(super) struct Hooks {
    world: Rc<World>,
    interface: Rc<Interface>,
    pub(super) number: u32,
    /// Each task's index in the world, by its `TaskId` less one.
    tasks: RefCell<Vec<usize>>,
    /// The task for the next step to run. With `None`, the world picks during that step.
    chosen: Cell<Option<Actor>>,
    pub(super) main_ended: Cell<bool>,
    closed: Cell<bool>,
    /// After a crash, this host's clock jumps ahead to here, so that its tasks end without the
    /// world's time passing.
    ahead: Cell<Instant>,
}

pub(super) fn task_name(id: TaskId, name: &str) -> String {
    if id.as_u64() == 1 { name.into() } else { format!("{name}#{id}") }
}

impl Boot {
    pub(super) fn new(
        world: &Rc<World>,
        network: &Rc<RefCell<Network>>,
        node: usize,
        number: u32,
    ) -> Self {
        let interface = Interface { network: Rc::clone(network), node, crashed: Cell::new(false) };
        let hooks = Rc::new(Hooks {
            world: Rc::clone(world),
            interface: Rc::new(interface),
            number,
            tasks: RefCell::default(),
            chosen: Cell::new(None),
            main_ended: Cell::new(false),
            closed: Cell::new(false),
            ahead: Cell::new(Instant::ZERO),
        });
        let woken =
            Arc::new(HostWaker { own: AtomicBool::new(false), any: Arc::clone(&world.woken) });
        let poller = HostPoller { hooks: Rc::clone(&hooks), woken: Arc::clone(&woken) };
        let kernel = Kernel::builder(poller).listener(Rc::clone(&hooks)).policy(Rc::clone(&hooks));
        Self {
            kernel: kernel.build(),
            hooks,
            woken,
            due: Instant::NEVER,
            stepped_at: Instant::ZERO,
        }
    }

    pub(super) fn cx(&self) -> &Cx {
        self.kernel.cx()
    }

    pub(super) fn live_tasks(&self) -> usize {
        self.cx().counters().live
    }

    /// Whether it may have ready tasks that are not in the world's queue yet.
    #[inline]
    pub(super) fn may_have_ready(&self, now: Instant) -> bool {
        self.woken.own.load(Ordering::Acquire) || self.due <= now && self.stepped_at < now
    }

    /// Adds its newly ready tasks to the world's queue, without running any.
    pub(super) fn queue_ready(&mut self) {
        self.step(0);
    }

    /// Runs `task`. With `None`, it first adds its ready tasks to the world's queue, and the world
    /// picks one.
    pub(super) fn run(&mut self, task: Option<Actor>) {
        self.hooks.chosen.set(task);
        self.step(1);
    }

    fn step(&mut self, slices: usize) {
        let step = self.kernel.step(Budget::slices(slices));
        let step = step.expect("a simulation cannot run while its thread is panicking");
        // The step has handled every wake made on this thread, even those made during it.
        self.woken.own.store(false, Ordering::Relaxed);
        self.stepped_at = self.hooks.world.now.get();
        self.due = step.next_deadline().unwrap_or(Instant::NEVER);
    }

    /// Cancels its tasks, as an orderly shutdown does.
    pub(super) fn close(&mut self) {
        self.hooks.closed.set(true);
        self.kernel.close();
    }

    /// Resets its connections, and cancels and runs its tasks. Returns whether they have all ended.
    pub(super) fn crash(&mut self) -> bool {
        let interface = &self.hooks.interface;
        interface.crashed.set(true);
        self.hooks.world.state.borrow_mut().forget(self.hooks.number);
        interface.network.borrow_mut().reset_sockets(interface.node);
        self.close();
        for _ in 0..STEPS_TO_END * self.live_tasks() {
            self.step(1);
            if self.due == Instant::NEVER {
                break;
            }
            self.hooks.ahead.set(self.due);
        }
        self.live_tasks() == 0
    }
}

impl Drop for Boot {
    fn drop(&mut self) {
        // Dropping the kernel would wait for ever for tasks that ignore cancellation, so give them
        // no time.
        self.hooks.interface.crashed.set(true);
        if self.live_tasks() > 0 {
            _ = self.kernel.shutdown(Duration::ZERO);
        }
    }
}

impl Hooks {
    pub(super) fn node(&self) -> usize {
        self.interface.node
    }

    pub(super) fn host_name(&self) -> String {
        self.interface.network.borrow().nodes[self.node()].name.clone()
    }

    /// A task as a report names it.
    pub(super) fn describe(&self, id: TaskId, name: &str) -> String {
        format!("task '{}' on host '{}'", Text(&task_name(id, name)), Text(&self.host_name()))
    }

    fn has_crashed(&self) -> bool {
        self.interface.crashed.get()
    }
}

impl Listener for Hooks {
    fn transition(&self, subject: Subject<'_>, state: State<'_>) {
        let (Some(id), false) = (subject.id, self.has_crashed()) else { return };
        let (world, number) = (&self.world, id.as_u64() as u32);
        match state {
            State::Ready => {
                let (mut tasks, mut state) = (self.tasks.borrow_mut(), world.state.borrow_mut());
                // Ids count from 1, and tasks first become ready in that order, so this is a new
                // task.
                if tasks.len() < number as usize {
                    let names = || (self.host_name(), task_name(id, subject.name));
                    tasks.push(state.add_task(Actor { boot: self.number, task: number }, names));
                }
                // If `decided` is set, this task was just preempted, and `World::on_call` has
                // queued it already.
                if state.decided.is_none() {
                    state.make_ready(tasks[number as usize - 1]);
                }
            }
            State::Suspended(wait) => world.state.borrow_mut().on_wait(world.now.get(), wait),
            State::Complete => {
                self.main_ended.update(|ended| ended || number == 1);
                let steps = world.state.borrow().steps;
                world.state.borrow_mut().last_spawn_or_end = steps;
                world.journal(|journal| _ = journal.add(world.now.get(), Role::Edge, "end", None));
            }
            State::Failed(message) => {
                let hint = "\nThe test had returned, which cancels the tasks that are left. \
                            Join the host, or pass the error on with `?`.";
                let hint = if self.closed.get() { hint } else { "" };
                world.panicked(&self.describe(id, subject.name), message, hint);
            }
            _ => {}
        }
    }
}

impl Policy for Hooks {
    fn pick(&self, ready: &mut dyn Iterator<Item = (TaskId, Priority)>) -> usize {
        if self.has_crashed() {
            return 0;
        }
        let pick = || self.world.state.borrow_mut().pick(self.world.now.get());
        let chosen = self.chosen.take().or_else(pick).unwrap_or_default();
        ready.take_while(|(id, _)| id.as_u64() != u64::from(chosen.task)).count()
    }

    fn preempt(&self, call: Call) -> bool {
        self.has_crashed() || self.world.on_call(call)
    }

    fn choose(&self, options: usize) -> usize {
        let most = if self.has_crashed() { 0 } else { options as u64 - 1 };
        self.world.draw(Kind::Tie, most, |rng| rng.up_to(most)) as usize
    }
}

/// Flags a wake both for its host and for the world.
struct HostWaker {
    own: AtomicBool,
    any: Arc<AtomicBool>,
}

impl Wake for HostWaker {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.own.store(true, Ordering::Release);
        self.any.store(true, Ordering::Relaxed);
    }
}

/// A host's poller. It never blocks, since the run's loop advances the clock, and it has no
/// sources.
struct HostPoller {
    hooks: Rc<Hooks>,
    woken: Arc<HostWaker>,
}

impl Poller for HostPoller {
    fn is_virtual(&self) -> bool {
        true
    }

    fn now(&self) -> Instant {
        self.hooks.world.now.get().max(self.hooks.ahead.get())
    }

    fn watch(&mut self, _: Watch) -> Result<()> {
        Err(Error::Unsupported)
    }

    fn unwatch(&mut self, _: Source) {}

    fn poll(&mut self, _: Timeout, _: &mut Events<'_>) -> Result<()> {
        Ok(())
    }

    fn waker(&self) -> Waker {
        Arc::clone(&self.woken).into()
    }

    fn sockets(&self) -> Option<Shared<dyn Sockets>> {
        Some(Rc::clone(&self.hooks.interface).into())
    }
}
