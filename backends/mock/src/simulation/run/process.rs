//! One start of a host: its threads, and all that they ask of the machine.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::{Rc, Weak};
use std::sync;
use std::task::Waker;
use std::time::Duration;

use cokern::kernel::Wait;
use cokern::machine::{self, CoreFunction, Files, LocalSockets, Machine, SignalHandler};
use cokern::{Cx, Error, Instant, JoinHandle, Result};

use super::core_loop::CoreLoop;
use super::guest::Guest;
use super::sources::Sources;
use super::thread::{Purpose, Thread};
use super::threads::Threads;
use crate::simulation::choice::Actor;
use crate::simulation::disk::{HostDevices, OpenFiles};
use crate::simulation::entropy::Entropy;
use crate::simulation::net::{Interface, Network};
use crate::simulation::world::World;

/// As much as `run` gives its function, and `std` a thread. Crashed hosts keep their stacks until the
/// run ends, so where addresses are scarce they get less.
const MAIN_STACK: usize = if usize::BITS < 64 { 1 << 20 } else { 8 << 20 };
const THREAD_STACK: usize = if usize::BITS < 64 { 1 << 20 } else { 2 << 20 };

pub(super) struct Process {
    this: Weak<Self>,
    /// What its tasks' actors have in common.
    pub(super) actor: Actor,
    pub(super) host_name: Rc<str>,
    pub(super) sockets: Rc<Interface>,
    pub(super) files: OpenFiles,
    entropy: Entropy,
    pub(super) sources: RefCell<Sources>,
    handlers: RefCell<Vec<sync::Weak<SignalHandler>>>,
    pub(super) guest: RefCell<Option<Weak<dyn Guest>>>,

    pub(super) threads: Rc<Threads>,
    /// Indices into `threads`.
    pub(super) first_thread: usize,
    pub(super) other_threads: RefCell<BTreeSet<usize>>,
    started_threads: Cell<u32>,
    /// Those of them that are not for a core.
    started_helpers: Cell<u32>,
    /// The tasks that block their threads, by kernel. A task that is taken out gives up.
    blocking: RefCell<BTreeMap<usize, Waker>>,

    pub(super) main_ended: Cell<bool>,
    /// The test has returned, and its tasks are cancelled.
    pub(super) is_closing: Cell<bool>,
    pub(super) is_paused: Cell<bool>,
    is_dead: Cell<bool>,
}

impl Process {
    pub(super) fn start<T: 'static>(
        threads: &Rc<Threads>,
        network: &Rc<RefCell<Network>>,
        devices: &Rc<HostDevices>,
        actor: Actor,
        main: impl FnOnce(&Cx) -> T + 'static,
    ) -> (Rc<Self>, Result<JoinHandle<T>>) {
        let process = Rc::new_cyclic(|this| Self {
            this: this.clone(),
            actor,
            host_name: devices.world.host_name(devices.host),
            sockets: Rc::new(Interface::new(Rc::clone(network), Rc::clone(devices))),
            files: OpenFiles::new(Rc::clone(devices)),
            entropy: Entropy::default(),
            sources: RefCell::default(),
            handlers: RefCell::default(),
            guest: RefCell::default(),
            threads: Rc::clone(threads),
            first_thread: threads.next_index(),
            other_threads: RefCell::default(),
            started_threads: Cell::new(0),
            started_helpers: Cell::new(0),
            blocking: RefCell::default(),
            main_ended: Cell::new(false),
            is_closing: Cell::new(false),
            is_paused: Cell::new(false),
            is_dead: Cell::new(false),
        });
        let thread = threads.add(Rc::clone(&process), 0, Purpose::default());
        let task = thread.cx.task().name("main").stack_size(MAIN_STACK).spawn(main);
        (process, task.map_err(Error::from))
    }

    #[inline]
    pub(super) fn devices(&self) -> &HostDevices {
        &self.files.devices
    }

    #[inline]
    pub(super) fn world(&self) -> &Rc<World> {
        &self.devices().world
    }

    pub(super) fn threads(&self) -> impl Iterator<Item = Rc<Thread>> {
        let mut next = Some(self.first_thread);
        let indices = std::iter::from_fn(move || {
            let index = next?;
            let others = self.other_threads.borrow();
            next = if others.is_empty() { None } else { others.range(index + 1..).next().copied() };
            Some(index)
        });
        indices.filter_map(|index| self.threads.get(index))
    }

    pub(super) fn has_tasks(&self) -> bool {
        self.threads().any(|thread| thread.live_tasks() > 0)
    }

    #[inline]
    pub(super) fn is_dead(&self) -> bool {
        self.is_dead.get()
    }

    /// Keeps its tasks from running, or lets them again.
    pub(super) fn set_stopped(&self, stopped: bool) {
        self.threads().for_each(|thread| {
            self.world().state.borrow_mut().set_stopped(thread.hooks.index, stopped)
        });
    }

    /// Makes all its later calls fail, and its timers never fire.
    pub(super) fn mark_dead(&self) {
        self.is_dead.set(true);
        self.sockets.close_all();
        self.files.close_all();
        self.guest().inspect(|guest| guest.kill());
        self.threads().for_each(|thread| thread.due.set(Instant::NEVER));
    }

    /// Makes the calls that block its threads fail. Returns whether there were any.
    pub(super) fn interrupt_threads(&self) -> bool {
        self.blocking.take().into_values().map(Waker::wake).count() > 0
    }

    pub(super) fn guest(&self) -> Option<Rc<dyn Guest>> {
        self.guest.borrow().as_ref()?.upgrade()
    }

    /// Returns whether it has caught the signal.
    pub(super) fn signal(&self, number: i32) -> bool {
        if let Some(guest) = self.guest() {
            return guest.signal(number);
        }
        self.handlers.borrow_mut().retain(|handler| handler.strong_count() > 0);
        let handlers =
            Vec::from_iter(self.handlers.borrow().iter().filter_map(sync::Weak::upgrade));
        handlers.iter().filter(|handler| handler(number)).count() > 0
    }

    fn add_thread(&self, purpose: Purpose<'_>) -> Result<Rc<Thread>> {
        let this = self.this.upgrade().filter(|_| !self.is_dead()).ok_or(Error::Cancelled)?;
        self.started_threads.update(|count| count + 1);
        let thread = self.threads.add(this, self.started_threads.get(), purpose);
        self.other_threads.borrow_mut().insert(thread.hooks.index);
        Ok(thread)
    }
}

impl Machine for Process {
    fn unix_time(&self) -> Result<Duration> {
        Ok(self.devices().clocks.read_wall(self.world(), self.devices().host))
    }

    fn fill_random(&self, bytes: &mut [u8]) -> Result<()> {
        self.entropy.fill(self.world(), self.actor, bytes);
        Ok(())
    }

    fn files(&self) -> Option<&dyn Files> {
        Some(&self.files)
    }

    fn process(&self) -> Option<&dyn machine::Process> {
        Some(self)
    }
}

impl machine::Process for Process {
    fn start_thread(&self, name: &str, body: Box<dyn FnOnce(&Cx)>) -> Result<()> {
        self.started_helpers.update(|count| count + 1);
        let name = &format!("{name}-{}", self.started_helpers.get());
        let thread =
            self.add_thread(Purpose { name, stack_size: Some(THREAD_STACK), is_internal: false })?;
        thread.cx.task().name("main").spawn(body)?.detach();
        Ok(())
    }

    fn start_core(&self, name: &str, stack_size: Option<usize>, drive: CoreFunction) -> Result<()> {
        let core = self.add_thread(Purpose { name, stack_size, is_internal: false })?;
        let driver =
            self.add_thread(Purpose { name, stack_size: Some(THREAD_STACK), is_internal: true })?;
        let drive =
            move |cx: &Cx| cx.waker().map(|waker| drive(&mut CoreLoop::new(cx, waker, core)));
        driver.cx.task().name("loop").spawn(drive)?.detach();
        Ok(())
    }

    fn switch_threads(&self, cx: &Cx, operation: &'static str) {
        if !self.is_dead() && cx.task_id().is_some() {
            self.world().state.borrow_mut().begin_thread_call();
        }
        // Also once it is dead, or a task that ignores errors could never be stopped.
        cx.give_way(operation);
        self.world().state.borrow_mut().end_thread_call();
    }

    fn block_thread(&self, cx: &Cx, wait: Wait<'_>, done: &mut dyn FnMut() -> bool) -> Result<()> {
        if done() {
            return Ok(());
        } else if self.is_dead() {
            return Err(Error::Cancelled);
        }
        let kernel = cx.kernel_address();
        self.blocking.borrow_mut().insert(kernel, cx.waker()?);
        self.world().state.borrow_mut().begin_thread_call();
        let interruption =
            || (!self.blocking.borrow().contains_key(&kernel)).then_some(Err(Error::Cancelled));
        let outcome =
            cx.park_until(&wait.uncancellable(), || done().then_some(Ok(())).or_else(interruption));
        self.world().state.borrow_mut().end_thread_call();
        self.blocking.borrow_mut().remove(&kernel);
        outcome?
    }

    fn catch_signals(&self, handler: sync::Weak<SignalHandler>) {
        let mut handlers = self.handlers.borrow_mut();
        handlers.retain(|handler| handler.strong_count() > 0);
        handlers.push(handler);
    }

    fn local_sockets(&self) -> &dyn LocalSockets {
        &*self.sockets
    }
}
