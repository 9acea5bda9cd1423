//! The manual's promises, in plain data. It schedules nothing: it follows the order that the kernel
//! chose, and judges each result, and each task that is left blocked.

mod channel;
mod pool;
mod region;
mod turns;
mod wakes;

use std::collections::BTreeMap;
use std::rc::Rc;
use std::slice;

use cokern::Instant;
use cokern::inspect::TaskId;
use cokern::kernel::Priority;

use crate::program::{CHANNELS, LOCKS, SOURCES};
use channel::{Channel, Message};
use pool::Pool;
pub use region::{Region, Runner};
use turns::{Arrivals, Turns};
pub use wakes::Origin;
use wakes::Wakes;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Call {
    Yield,
    Sleep(Instant),
    Wait(usize),
    Join(usize),
    Send(usize),
    Receive(usize),
    Lock(usize),
    /// A timeout among its cases is a `Sleep`, and a default is a `Yield`.
    Select(Rc<[Call]>),
    Submit(Instant),
    JoinJob(u64),
    WaitForPool,
    ShutDownPool(Instant),
    Park(TaskId),
    BlockOn(TaskId),
}

impl Call {
    /// The things of which any one ends it.
    fn cases(&self) -> &[Self] {
        if let Self::Select(cases) = self { cases } else { slice::from_ref(self) }
    }

    fn deadline(&self) -> Instant {
        match *self {
            Self::Sleep(time) | Self::Submit(time) | Self::ShutDownPool(time) => time,
            _ => Instant::NEVER,
        }
    }
}

/// How a task or a job ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Returned(u64),
    Panicked,
    NeverStarted,
}

#[derive(Debug, Default)]
pub struct Model {
    ticks: u64,
    /// The calls that have begun and not returned, by the tick at which they began.
    pub calls: BTreeMap<u64, (Call, Rc<Region>)>,
    pub channels: [Channel; CHANNELS],
    pub locked: [bool; LOCKS],
    /// Triggered at all, and since a wait on it last succeeded.
    pub triggered: [(bool, bool); SOURCES],
    /// Of each task outside scopes, its region and how it has ended.
    pub tasks: Vec<(Rc<Region>, Option<Ending>)>,
    pub pool: Pool,
    pub wakes: Wakes,
    /// The tasks that are ready because they are new or have yielded, by the tick of that.
    pub arrivals: Arrivals,
    /// All ready tasks by their number, if a listener reports them.
    pub turns: Turns,
    /// By the task's number. One that is missing is `Normal`.
    pub priorities: BTreeMap<u64, Priority>,
    pub closed: bool,
}

impl Model {
    pub fn tick(&mut self) -> u64 {
        self.ticks += 1;
        self.ticks
    }

    pub fn pending(&self, wanted: &Call) -> usize {
        self.calls.values().filter(|(call, _)| call.cases().contains(wanted)).count()
    }

    /// Returns a new message, which the call of that tick offers to the channel.
    pub fn offer(&mut self, index: usize, call: u64) -> u64 {
        let message = self.tick();
        self.channels[index].messages.insert(message, Message { call, sent: None });
        message
    }

    pub fn sent(&mut self, index: usize, message: u64) {
        let now = self.tick();
        self.channels[index].messages.entry(message).and_modify(|offer| offer.sent = Some(now));
    }

    /// `message` is `None` if the channel was said to be closed and empty.
    pub fn received(&mut self, index: usize, message: Option<u64>) {
        let others = self.pending(&Call::Receive(index));
        self.channels[index].received(message, others);
    }

    /// Whether this case of a select is ready, however far the other calls have got.
    pub fn is_surely_ready(&self, case: &Call, now: Instant) -> bool {
        match *case {
            Call::Send(index) => {
                let channel = &self.channels[index];
                channel.closed || channel.messages.len() < channel.capacity
            }
            Call::Receive(index) => {
                self.channels[index].closed || self.channels[index].held() > self.pending(case)
            }
            Call::Join(task) => self.tasks[task].1.is_some(),
            Call::JoinJob(job) => self.pool.ending(job).is_some(),
            _ => case.deadline() <= now,
        }
    }

    /// With no task ready, checks that each blocked call has a reason. Returns the next deadline.
    pub fn check_blocked(&self, now: Instant) -> Instant {
        let wake_times = self.calls.iter().map(|(&tick, (call, region))| {
            let wake_at = call.cases().iter().map(Call::deadline).fold(region.end(), Instant::min);
            assert!(
                self.must_wait(tick, call, region.runner) && now < wake_at,
                "{call:?} is blocked for no reason at {now:?}"
            );
            wake_at
        });
        wake_times.fold(Instant::NEVER, Instant::min)
    }

    fn must_wait(&self, tick: u64, call: &Call, runner: Runner) -> bool {
        let pool = &self.pool;
        match *call {
            Call::Yield => false,
            Call::Sleep(_) => true,
            Call::Wait(source) => !self.triggered[source].1,
            Call::Join(task) => self.tasks[task].1.is_none(),
            Call::Lock(lock) => self.locked[lock],
            Call::Receive(index) => {
                !self.channels[index].closed && self.channels[index].not_from(tick) == 0
            }
            Call::Send(index) => {
                let channel = &self.channels[index];
                !channel.closed && channel.held() == channel.capacity
            }
            Call::Select(ref cases) => cases.iter().all(|case| self.must_wait(tick, case, runner)),
            Call::Submit(_) => !runner.in_job && !pool.closed && pool.unfinished >= pool.capacity,
            Call::JoinJob(job) => pool.ending(job).is_none(),
            Call::WaitForPool => !runner.in_job && pool.unfinished > 0,
            Call::ShutDownPool(_) => !runner.in_job && pool.closed && pool.unfinished > 0,
            Call::Park(task) => !self.wakes.unparked.contains(&task),
            Call::BlockOn(_) => !self.wakes.to_poll.contains(&tick),
        }
    }

    /// Whether a source or a waker could end one of the blocked calls.
    pub fn waits_for_outside(&self) -> bool {
        self.calls.values().any(|(call, _)| match *call {
            Call::Wait(_) => true,
            Call::Park(task) | Call::BlockOn(task) => self.wakes.has_waker(task),
            _ => false,
        })
    }
}
