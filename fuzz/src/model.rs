//! The manual's promises, in plain data. It schedules nothing: it follows the order that the kernel
//! chose, and judges each result, and each task that is left blocked.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::iter;
use std::rc::Rc;

use cokern::Instant;

use crate::program::{CHANNELS, LOCKS, SOURCES};

/// A task, a scope or a timeout: whatever can interrupt the calls inside it.
#[derive(Debug)]
pub struct Region {
    pub cancelled: Cell<bool>,
    deadline: Instant,
    outer: Option<Rc<Region>>,
}

impl Region {
    pub fn new(outer: Option<&Rc<Self>>, deadline: Instant) -> Rc<Self> {
        Rc::new(Self { cancelled: Cell::new(false), deadline, outer: outer.cloned() })
    }

    /// When its calls begin to fail.
    pub fn end(&self) -> Instant {
        let regions = iter::successors(Some(self), |region| region.outer.as_deref());
        let end =
            |region: &Self| if region.cancelled.get() { Instant::ZERO } else { region.deadline };
        regions.map(end).fold(Instant::NEVER, Instant::min)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Call {
    Yield,
    Sleep(Instant),
    Wait(usize),
    Join(usize),
    Send(usize),
    Receive(usize),
    Lock(usize),
}

/// A message is the tick at which its send began.
#[derive(Debug, Default)]
pub struct Channel {
    pub capacity: usize,
    pub closed: bool,
    /// Not yet received, each with the tick at which its send succeeded.
    pub messages: BTreeMap<u64, Option<u64>>,
}

impl Channel {
    /// The number of messages whose send had succeeded before `tick`.
    pub fn held_before(&self, tick: u64) -> usize {
        self.messages.values().flatten().filter(|&&sent| sent < tick).count()
    }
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
    /// Of each task outside scopes, its region and whether it has ended.
    pub tasks: Vec<(Rc<Region>, bool)>,
    pub closed: bool,
}

impl Model {
    pub fn tick(&mut self) -> u64 {
        self.ticks += 1;
        self.ticks
    }

    pub fn pending(&self, wanted: Call) -> usize {
        self.calls.values().filter(|(call, _)| *call == wanted).count()
    }

    /// `message` is `None` if the channel was said to be closed and empty.
    pub fn received(&mut self, index: usize, message: Option<u64>) {
        // Those may have been handed earlier messages, and not yet have returned.
        let (others, channel) = (self.pending(Call::Receive(index)), &mut self.channels[index]);
        match message {
            Some(message) => {
                assert!(channel.messages.remove(&message).is_some(), "not sent, or twice")
            }
            None => assert!(channel.closed, "an open channel was said to be closed"),
        }
        assert!(
            channel.held_before(message.unwrap_or(u64::MAX)) <= others,
            "a message was passed over"
        );
    }

    /// With no task ready, checks that each blocked call has a reason. Returns the next deadline.
    pub fn check_blocked(&self, now: Instant) -> Instant {
        let wake_times = self.calls.values().map(|(call, region)| {
            let must_wait = match *call {
                Call::Yield => false,
                Call::Sleep(until) => now < until,
                Call::Wait(source) => !self.triggered[source].1,
                Call::Join(task) => !self.tasks[task].1,
                Call::Lock(lock) => self.locked[lock],
                Call::Receive(index) => {
                    !self.channels[index].closed && self.channels[index].messages.is_empty()
                }
                Call::Send(index) => {
                    let channel = &self.channels[index];
                    !channel.closed && channel.held_before(u64::MAX) == channel.capacity
                }
            };
            assert!(
                must_wait && now < region.end(),
                "{call:?} is blocked for no reason at {now:?}"
            );
            if let Call::Sleep(until) = *call { until.min(region.end()) } else { region.end() }
        });
        wake_times.fold(Instant::NEVER, Instant::min)
    }
}
