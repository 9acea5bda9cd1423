//! The hosts of a run, and the loop that steps them.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use cokern::{Cx, Instant, JoinHandle};

use super::host::Boot;
use super::stuck;
use crate::simulation::net::{HostCommand, Network};
use crate::simulation::settings::Settings;
use crate::simulation::world::{Cause, World};

/// Time normally passes only when no task is ready, so a task that polls would stop the clock. It
/// moves anyway after this many steps in which every ready task has run, and none was spawned or
/// ended.
const BUSY_STEPS: u64 = 1_000;
const BUSY_TIME: Duration = Duration::from_millis(1);
/// How long tasks get to end once the test has returned: by themselves, and again once cancelled.
const GRACE_TIME: Duration = Duration::from_secs(60);
const GRACE_STEPS: u64 = 10_000;

/// Says that the run has failed; the details are in the world's verdict. It is also the panic
/// payload that unwinds the test.
pub(super) struct Failed;

pub(super) type Server = Rc<dyn Fn(&Cx)>;

pub(super) struct Cluster {
    pub(super) world: Rc<World>,
    pub(super) network: Rc<RefCell<Network>>,
    /// The hosts that are up. It is borrowed while a task runs, which `Sim::control` relies on.
    pub(super) boots: RefCell<Vec<Boot>>,
    pub(super) servers: RefCell<Vec<(usize, Server)>>,
    booted: Cell<u32>,
    step_limit: u64,
    busy: Cell<Busy>,
}

/// The state for `BUSY_STEPS`, as of the last time that the clock could move.
#[derive(Clone, Copy)]
struct Busy {
    since_step: u64,
    waits_then: u64,
    /// How far the clock jumps if no task has waited since. It doubles each time.
    jump: Duration,
}

/// Why [`Cluster::advance`] stopped.
#[derive(PartialEq, Eq)]
pub(super) enum Stop {
    Done,
    TimeUp,
    /// Nothing can happen any more.
    Idle,
}

impl Cluster {
    pub(super) fn new(world: &Rc<World>, settings: Settings) -> Self {
        Self {
            world: Rc::clone(world),
            step_limit: settings.step_limit,
            network: Rc::new(RefCell::new(Network::new(Rc::clone(world), settings))),
            boots: RefCell::new(Vec::with_capacity(8)),
            servers: RefCell::default(),
            booted: Cell::new(0),
            busy: Cell::new(Busy { since_step: 0, waits_then: 0, jump: BUSY_TIME }),
        }
    }

    fn steps(&self) -> u64 {
        self.world.state.borrow().steps
    }

    pub(super) fn fail<'a>(
        &self,
        cause: Cause,
        text: &str,
        boots: impl IntoIterator<Item = &'a Boot>,
    ) -> Failed {
        self.world.fail(cause, text.to_owned() + &stuck::list(boots));
        Failed
    }

    pub(super) fn boot<T: 'static>(
        &self,
        node: usize,
        main: impl FnOnce(&Cx) -> T + 'static,
    ) -> JoinHandle<T> {
        self.booted.update(|count| count + 1);
        let boot = Boot::new(&self.world, &self.network, node, self.booted.get());
        let task = boot.cx().task().name("main").spawn(main);
        self.boots.borrow_mut().push(boot);
        task.unwrap_or_else(|refused| panic!("cannot start a host: {refused}"))
    }

    /// Starts a server that is down, and returns whether `node` is a server.
    pub(super) fn restart(&self, node: usize) -> bool {
        let server = self.servers.borrow().iter().find(|server| server.0 == node).cloned();
        let Some((_, server)) = server else { return false };
        if !self.boots.borrow().iter().any(|boot| boot.hooks.node() == node) {
            self.host_event("restart", node);
            self.boot(node, move |cx| server(cx)).detach();
        }
        true
    }

    pub(super) fn crash(&self, node: usize) -> Result<(), Failed> {
        // Keep it borrowed while the host's tasks run to their end: see the field.
        let mut boots = self.boots.borrow_mut();
        let Some(index) = boots.iter().position(|boot| boot.hooks.node() == node) else {
            return Ok(());
        };
        self.host_event("crash", node);
        let mut boot = boots.remove(index);
        match boot.crash() {
            true => Ok(()),
            false => Err(self.fail(
                Cause::Leak,
                "tasks did not end when a crash cancelled them:",
                [&boot],
            )),
        }
    }

    fn host_event(&self, what: &'static str, node: usize) {
        self.world.event(what, None, || self.network.borrow().nodes[node].name.clone());
    }

    /// Runs the hosts until `done`, the time `end` or the step `last_step`. `done` is called
    /// whenever a task has waited or ended, and is told whether any task is ready.
    pub(super) fn advance(
        &self,
        end: Instant,
        last_step: u64,
        done: impl Fn(&[Boot], bool) -> bool,
    ) -> Result<Stop, Failed> {
        let stop = self.run_until(end, last_step, done);
        self.world.state.borrow_mut().return_to_test();
        stop
    }

    fn run_until(
        &self,
        end: Instant,
        last_step: u64,
        done: impl Fn(&[Boot], bool) -> bool,
    ) -> Result<Stop, Failed> {
        loop {
            if self.world.state.borrow().verdict.is_some() {
                return Err(Failed);
            }
            if !self.network.borrow().commands.is_empty() {
                self.run_commands()?;
            }
            let (boots, now) = (&mut *self.boots.borrow_mut(), self.world.now.get());
            let only_host = self.collect_ready(boots, now);
            let has_ready = only_host.is_some() || self.world.state.borrow().has_ready();
            if done(boots, has_ready) || self.steps() >= last_step {
                return Ok(Stop::Done);
            }
            if self.steps() >= self.step_limit {
                let text =
                    format!("the run did not end within its limit of {} steps:", self.step_limit);
                return Err(self.fail(Cause::StepLimit, &text, &*boots));
            }
            let Some(busy_until) = self.time_that_passes(has_ready, now) else {
                let next_check = self.busy_since() + BUSY_STEPS;
                self.world.state.borrow_mut().unchecked_until =
                    next_check.min(last_step).min(self.step_limit);
                self.run_tasks(boots, only_host, now);
                continue;
            };
            let timers = boots.iter().map(|boot| boot.due).filter(|due| *due > now);
            let mut network = self.network.borrow_mut();
            match timers.fold(busy_until.min(network.next_event()), Instant::min) {
                Instant::NEVER if end == Instant::NEVER => return Ok(Stop::Idle),
                next if next > end => {
                    self.world.now.set(end);
                    return Ok(Stop::TimeUp);
                }
                next => self.world.now.set(next),
            }
            network.deliver();
        }
    }

    /// Adds each host's newly ready tasks to the world's queue. If only one host may have any and
    /// the queue is empty, it returns that host instead: running it adds them too, which saves a
    /// `Kernel::step`.
    fn collect_ready(&self, boots: &mut [Boot], now: Instant) -> Option<usize> {
        self.world.woken.store(false, Ordering::Relaxed);
        let first = boots.iter().position(|boot| boot.may_have_ready(now))?;
        let more = boots[first + 1..].iter().any(|boot| boot.may_have_ready(now));
        if !more && !self.world.state.borrow().has_ready() {
            return Some(first);
        }
        boots[first..]
            .iter_mut()
            .filter(|boot| boot.may_have_ready(now))
            .for_each(Boot::queue_ready);
        None
    }

    /// Runs one task, and then each task that [`World::on_call`] picks to follow it.
    fn run_tasks(&self, boots: &mut [Boot], only_host: Option<usize>, now: Instant) {
        let state = || self.world.state.borrow_mut();
        let mut next = match only_host {
            Some(index) => {
                boots[index].run(None);
                state().decided.take()
            }
            None => state().pick(now),
        };
        while let Some(task) = next
            && let Some(boot) = boots.iter_mut().find(|boot| boot.hooks.number == task.boot)
        {
            boot.run(Some(task));
            next = state().decided.take();
        }
    }

    fn busy_since(&self) -> u64 {
        self.busy.get().since_step.max(self.world.state.borrow().last_spawn_or_end)
    }

    /// How far the clock may move now, or `None` if a task should run instead.
    fn time_that_passes(&self, has_ready: bool, now: Instant) -> Option<Instant> {
        let (state, busy) = (self.world.state.borrow(), self.busy.get());
        let (until, jump) = if !has_ready {
            (Instant::NEVER, BUSY_TIME)
        } else if state.steps - self.busy_since() < BUSY_STEPS
            || !state.all_ran_since(self.busy_since())
        {
            return None;
        } else if state.waits == busy.waits_then {
            // Tasks only spin, perhaps until a distant timer, so take ever larger jumps.
            (now + busy.jump, (busy.jump * 2).min(GRACE_TIME))
        } else {
            (now + BUSY_TIME, busy.jump)
        };
        self.busy.set(Busy { since_step: state.steps, waits_then: state.waits, jump });
        Some(until)
    }

    fn run_commands(&self) -> Result<(), Failed> {
        let commands = std::mem::take(&mut self.network.borrow_mut().commands);
        for command in commands {
            match command {
                HostCommand::Crash(node) => self.crash(node)?,
                HostCommand::Restart(node) => _ = self.restart(node),
            }
        }
        Ok(())
    }

    /// Runs the hosts until no task is ready and none is `lingering`. Fails with `complaint` if one
    /// still lingers after `GRACE_TIME` or `GRACE_STEPS`.
    fn settle(&self, lingering: fn(&Boot) -> bool, complaint: &str) -> Result<(), Failed> {
        let live: usize = self.boots.borrow().iter().map(Boot::live_tasks).sum();
        let last_step = self.steps() + GRACE_STEPS + 10 * live as u64;
        self.advance(self.world.now.get() + GRACE_TIME, last_step, |boots, has_ready| {
            !has_ready && !boots.iter().any(lingering)
        })?;
        let boots = self.boots.borrow();
        if let Some(boot) =
            boots.iter().find(|boot| boot.live_tasks() > 1 && stuck::has_wait_cycle(boot))
        {
            return Err(self.fail(Cause::Deadlock, "deadlock: tasks wait for each other:", [boot]));
        }
        match boots.iter().any(lingering) {
            true => {
                Err(self.fail(Cause::Leak, complaint, boots.iter().filter(|boot| lingering(boot))))
            }
            false => Ok(()),
        }
    }

    /// After the test has returned: checks for leaked tasks, and shuts the hosts down.
    pub(super) fn finish(&self) -> Result<(), Failed> {
        self.servers.take();
        self.network.borrow_mut().stop_faults();
        let has_orphans = |boot: &Boot| boot.hooks.main_ended.get() && boot.live_tasks() > 0;
        self.settle(has_orphans, "leaked tasks outlive their host's function:")?;
        self.boots
            .borrow_mut()
            .iter_mut()
            .filter(|boot| boot.live_tasks() > 0)
            .for_each(Boot::close);
        self.settle(
            |boot| boot.live_tasks() > 0,
            "leaked tasks did not end when they were cancelled:",
        )
    }

    /// Ends the remaining tasks. They may hold clones of the `Sim`, which would leak as `Rc`
    /// cycles.
    pub(super) fn clear(&self) {
        self.servers.take();
        for mut boot in self.boots.borrow_mut().drain(..).filter(|boot| boot.live_tasks() > 0) {
            boot.crash();
        }
    }
}
