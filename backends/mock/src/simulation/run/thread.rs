//! A simulated thread: a kernel, and the hooks through which the world steers it.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::task::Waker;
use std::time::Duration;

use cokern::inspect::{Listener, State, Subject, TaskId};
use cokern::kernel::{Call, Policy, Priority, ReadyTask, SliceEnd};
use cokern::net::Sockets;
use cokern::poller::{Events, Source, Timeout, Watch};
use cokern::{Budget, Cx, Instant, Kernel, Poller, Result, Shared};

use super::core_loop::Driver;
use super::process::Process;
use crate::simulation::choice::{Actor, Kind};
use crate::simulation::trace::Text;
use crate::simulation::world::{NewTask, TaskName, World};

pub(super) struct Thread {
    kernel: RefCell<Kernel<ThreadPoller>>,
    pub(super) cx: Cx,
    pub(super) hooks: Rc<Hooks>,
    /// When its kernel's next timer is due, by the world's clock.
    pub(super) due: Cell<Instant>,
}

/// What a new thread is for.
#[derive(Clone, Copy, Default)]
pub(super) struct Purpose<'a> {
    /// Empty for a process's first thread.
    pub(super) name: &'a str,
    pub(super) stack_size: Option<usize>,
    /// Its tasks are cokern's own.
    pub(super) is_internal: bool,
}

/// The kernel's listener and policy.
pub(super) struct Hooks {
    world: Rc<World>,
    pub(super) process: Rc<Process>,
    /// Its index in the world, and its number in its process.
    pub(super) index: usize,
    number: u32,
    name: Box<str>,
    is_internal: bool,
    /// Each task's index in the world, by its `TaskId` less one.
    tasks: RefCell<Vec<usize>>,
    /// For a runtime's core, the task that stands in for this kernel's loop.
    pub(super) driver: RefCell<Option<Driver>>,
    /// Once the run is over, this kernel's clock jumps ahead to here, so that its tasks can end.
    ahead: Cell<Instant>,
}

impl Thread {
    pub(super) fn new(
        process: Rc<Process>,
        index: usize,
        number: u32,
        purpose: Purpose<'_>,
    ) -> Self {
        let hooks = Rc::new(Hooks {
            world: Rc::clone(process.world()),
            process: Rc::clone(&process),
            index,
            number,
            name: purpose.name.into(),
            is_internal: purpose.is_internal,
            tasks: RefCell::default(),
            driver: RefCell::default(),
            ahead: Cell::new(Instant::ZERO),
        });
        let builder = Kernel::builder(ThreadPoller(Rc::clone(&hooks))).machine(process);
        let builder = builder.listener(Rc::clone(&hooks)).policy(Rc::clone(&hooks));
        let kernel = match purpose.stack_size {
            Some(bytes) => builder.stack_size(bytes).build(),
            None => builder.build(),
        };
        let cx = kernel.cx().clone();
        Self { kernel: RefCell::new(kernel), cx, hooks, due: Cell::new(Instant::NEVER) }
    }

    /// Its kernel, and its host's name.
    #[inline]
    pub(super) fn identity(&self) -> (Cx, Rc<str>) {
        (self.cx.clone(), Rc::clone(&self.hooks.process.host_name))
    }

    #[inline]
    pub(super) fn live_tasks(&self) -> usize {
        self.cx.counters().live
    }

    /// Adds its newly ready tasks to the world's queue. Returns when its next timer is due.
    #[inline]
    pub(super) fn collect(&self) -> Instant {
        let (hooks, mut kernel) = (&*self.hooks, self.kernel.borrow_mut());
        if hooks.process.sources.borrow().has_due(hooks.index) {
            kernel.poll_sources().expect("the simulated poller cannot fail");
        }
        let next_timer = kernel.lend_ready(|task| hooks.make_ready(task));
        hooks.process.devices().clocks.global(next_timer)
    }

    /// Runs one slice of the world's current task, which is `task`. Returns whether that has ended.
    #[inline]
    pub(super) fn run(&self, task: ReadyTask) -> bool {
        let (world, end) = (&self.hooks.world, self.kernel.borrow_mut().run_lent(task));
        let end = end.expect("a simulation cannot run while its thread is panicking");
        match end {
            SliceEnd::Parked(wait) => world.state.borrow_mut().on_wait(world.now.get(), wait),
            SliceEnd::Finished => world.state.borrow_mut().retire(),
            SliceEnd::Ready => {}
        }
        let has_ended = matches!(end, SliceEnd::Finished);
        if let Some(driver) = &*self.hooks.driver.borrow() {
            if has_ended { driver.wake() } else { driver.note_slice(!self.cx.has_ready()) }
        }
        has_ended
    }

    /// Cancels its tasks, as an orderly shutdown does.
    pub(super) fn close(&self, deadline: Instant) {
        self.kernel.borrow_mut().close_by(deadline);
    }

    /// Once the run is over: has its kernel order its tasks itself again, and cancels them.
    pub(super) fn leave_world(&self) {
        let mut kernel = self.kernel.borrow_mut();
        for task in self.hooks.tasks.take() {
            let lent = self.hooks.world.state.borrow_mut().take_lent(task);
            lent.into_iter().for_each(|lent| kernel.take_back(lent));
        }
        kernel.close();
        self.hooks.driver.take().inspect(Driver::wake);
    }

    /// After `leave_world`: runs a task, and skips to the next timer. Returns whether it is worth
    /// calling again.
    pub(super) fn step_alone(&self) -> bool {
        let switches = self.cx.counters().switches;
        let step = self.kernel.borrow_mut().step(Budget::slices(1));
        let due = step.ok().and_then(|step| step.next_deadline());
        due.inspect(|due| self.hooks.ahead.set(*due)).is_some()
            || self.cx.counters().switches != switches
    }
}

impl Drop for Thread {
    fn drop(&mut self) {
        // Dropping the kernel would wait for ever for tasks that ignore cancellation, so give them
        // no time.
        if self.live_tasks() > 0 {
            _ = self.kernel.get_mut().shutdown(Duration::ZERO);
        }
    }
}

impl Hooks {
    #[inline]
    fn make_ready(&self, task: ReadyTask) {
        let (number, mut tasks) = (task.id().as_u64() as u32, self.tasks.borrow_mut());
        let state = &mut *self.world.state.borrow_mut();
        // Ids count from 1, and tasks first become ready in that order, so this is a new task.
        if tasks.len() < number as usize {
            tasks.push(state.add_task(NewTask {
                actor: Actor { thread: self.number, task: number, ..self.process.actor },
                thread: self.index,
                host: &self.process.host_name,
                name: self.task_name(task.id(), task.name()),
                is_internal: self.is_internal,
            }));
        }
        state.make_ready(tasks[number as usize - 1], task);
    }

    pub(super) fn task_name<'a>(&'a self, id: TaskId, name: &'a str) -> TaskName<'a> {
        TaskName { thread: &self.name, name, number: id.as_u64() as u32 }
    }

    /// A task as a report names it.
    pub(super) fn describe(&self, id: TaskId, name: &str) -> String {
        format!(
            "task '{}' on host '{}'",
            Text(self.task_name(id, name)),
            Text(&self.process.host_name)
        )
    }
}

impl Listener for Hooks {
    fn transition(&self, subject: Subject<'_>, state: State<'_>) {
        let (Some(id), false) = (subject.id, self.process.is_dead()) else { return };
        match state {
            State::Complete => {
                self.process
                    .main_ended
                    .update(|ended| ended || (self.number, id.as_u64()) == (0, 1));
                self.world.state.borrow_mut().on_end(self.world.now.get());
            }
            State::Failed(message) => {
                let hint = "\nThe test had returned, which cancels the tasks that are left. \
                            Join the host, or pass the error on with `?`.";
                let hint = if self.process.is_closing.get() { hint } else { "" };
                self.world.panicked(&self.describe(id, subject.name), message, hint);
            }
            _ => {}
        }
    }
}

impl Policy for Hooks {
    /// Until the run is over, the world holds all ready tasks.
    fn pick(&self, _: &mut dyn Iterator<Item = (TaskId, Priority)>) -> usize {
        0
    }

    fn preempt(&self, call: Call) -> bool {
        if let Some(driver) = &*self.driver.borrow() {
            driver.note_slice(false);
        }
        self.process.is_dead() || self.world.on_call(call)
    }

    fn choose(&self, options: usize) -> usize {
        let most = if self.process.is_dead() { 0 } else { options as u64 - 1 };
        self.world.draw(Kind::Tie, most, |rng| rng.up_to(most)) as usize
    }
}

/// It never blocks, since the run's loop advances the clock.
struct ThreadPoller(Rc<Hooks>);

impl Poller for ThreadPoller {
    fn is_virtual(&self) -> bool {
        true
    }

    fn now(&self) -> Instant {
        let Hooks { world, process, ahead, .. } = &*self.0;
        process.devices().clocks.local(world.now.get()).max(ahead.get())
    }

    fn watch(&mut self, watch: Watch) -> Result<()> {
        self.0.process.sources.borrow_mut().watch(self.0.index, watch);
        Ok(())
    }

    fn unwatch(&mut self, source: Source) {
        self.0.process.sources.borrow_mut().unwatch(self.0.index, source);
    }

    fn poll(&mut self, _: Timeout, events: &mut Events<'_>) -> Result<()> {
        let due = self.0.process.sources.borrow_mut().take_due(self.0.index);
        due.report(events);
        Ok(())
    }

    fn waker(&self) -> Waker {
        self.0.world.wakes.waker(self.0.index)
    }

    fn sockets(&self) -> Option<Shared<dyn Sockets>> {
        Some(Rc::clone(&self.0.process.sockets).into())
    }
}
