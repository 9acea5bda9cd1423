//! The loop that runs the tasks of all hosts, and moves the clock.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use cokern::Instant;

use super::hosts::HostRecord;
use super::process::Process;
use super::stuck;
use super::threads::Threads;
use crate::simulation::entropy::Entropy;
use crate::simulation::net::Network;
use crate::simulation::settings::Settings;
use crate::simulation::world::{Cause, Stop, World};

/// Time normally passes only when no task is ready, so a task that polls would stop the clock. It
/// moves anyway after this many steps in which every ready task has run, and none was spawned or
/// ended.
const BUSY_STEPS: u64 = 1_000;
const BUSY_TIME: Duration = Duration::from_millis(1);
const LONGEST_JUMP: Duration = Duration::from_secs(60);

/// Says that the run has failed; the details are in the world's verdict. It is also the panic
/// payload that unwinds the test.
pub(super) struct Failed;

pub(super) struct Cluster {
    pub(super) world: Rc<World>,
    pub(super) network: Rc<RefCell<Network>>,
    pub(super) threads: Rc<Threads>,
    pub(super) hosts: RefCell<Vec<HostRecord>>,
    /// The processes that have been killed.
    pub(super) dead: RefCell<Vec<Rc<Process>>>,
    /// When each random outage of a host ends.
    pub(super) recoveries: RefCell<BTreeMap<Instant, Vec<(usize, Stop)>>>,
    pub(super) booted: Cell<u32>,
    /// The test's own.
    pub(super) entropy: Entropy,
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
pub(super) enum Halt {
    Done,
    TimeUp,
    /// Nothing can happen any more.
    Idle,
}

impl Cluster {
    pub(super) fn new(world: &Rc<World>, settings: &Settings) -> Self {
        Self {
            world: Rc::clone(world),
            network: Rc::new(RefCell::new(Network::new(Rc::clone(world), settings))),
            threads: Rc::new(Threads::new(Rc::clone(world))),
            hosts: RefCell::new(Vec::with_capacity(8)),
            dead: RefCell::default(),
            recoveries: RefCell::default(),
            booted: Cell::new(0),
            entropy: Entropy::default(),
            step_limit: settings.step_limit,
            busy: Cell::new(Busy { since_step: 0, waits_then: 0, jump: BUSY_TIME }),
        }
    }

    #[inline]
    pub(super) fn steps(&self) -> u64 {
        self.world.state.borrow().steps
    }

    /// Fails the run with `text`, and a list of the tasks of `processes`.
    pub(super) fn fail(&self, cause: Cause, text: &str, processes: &[Rc<Process>]) -> Failed {
        self.world.fail(cause, text.to_owned() + &stuck::list(processes));
        Failed
    }

    /// Runs the hosts until `done`, the time `end` or the step `last_step`. `done` is called
    /// whenever a task has waited or ended, and is told whether any task is ready.
    pub(super) fn advance(
        &self,
        end: Instant,
        last_step: u64,
        done: &mut dyn FnMut(bool) -> bool,
    ) -> Result<Halt, Failed> {
        let halt = self.run_until(end, last_step, done);
        self.world.state.borrow_mut().return_to_test();
        halt
    }

    fn run_until(
        &self,
        end: Instant,
        last_step: u64,
        done: &mut dyn FnMut(bool) -> bool,
    ) -> Result<Halt, Failed> {
        loop {
            if self.world.state.borrow().verdict.is_some() {
                return Err(Failed);
            }
            if let Some(outage) = self.world.outage.take() {
                self.begin_outage(outage);
            }
            self.threads.collect();
            let (has_ready, now) =
                (!self.world.state.borrow().ready.is_empty(), self.world.now.get());
            if done(has_ready) || self.steps() >= last_step {
                return Ok(Halt::Done);
            }
            if self.steps() >= self.step_limit {
                let text =
                    format!("the run did not end within its limit of {} steps:", self.step_limit);
                return Err(self.fail(Cause::StepLimit, &text, &self.processes()));
            }
            let Some(busy_until) = self.time_that_passes(has_ready, now) else {
                let next_check = self.busy_since() + BUSY_STEPS;
                self.world.state.borrow_mut().unchecked_until =
                    next_check.min(last_step).min(self.step_limit);
                self.threads.run_tasks();
                continue;
            };
            match busy_until.min(self.next_event()) {
                Instant::NEVER if end == Instant::NEVER => return Ok(Halt::Idle),
                next if next > end => {
                    self.world.now.set(end);
                    return Ok(Halt::TimeUp);
                }
                next => self.move_clock(next),
            }
        }
    }

    #[inline]
    fn next_event(&self) -> Instant {
        let recovery =
            self.recoveries.borrow().first_key_value().map_or(Instant::NEVER, |first| *first.0);
        self.threads.next_timer().min(self.network.borrow().next_event()).min(recovery)
    }

    /// `now` is no later than the next event.
    #[inline]
    fn move_clock(&self, now: Instant) {
        self.world.now.set(now);
        self.network.borrow_mut().deliver();
        self.threads.wake_sleepers(now);
        self.recover(now);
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
            || !state.ready.all_ran_since(self.busy_since())
        {
            return None;
        } else if state.waits == busy.waits_then {
            // Tasks only spin, perhaps until a distant timer, so take ever larger jumps.
            (now + busy.jump, (busy.jump * 2).min(LONGEST_JUMP))
        } else {
            (now + BUSY_TIME, busy.jump)
        };
        self.busy.set(Busy { since_step: state.steps, waits_then: state.waits, jump });
        Some(until)
    }
}
