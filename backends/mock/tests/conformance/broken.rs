//! `Mock` with one planted bug.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::task::Waker;
use std::time::Duration;

use cokern::poller::{Events, Interest, Source, Timeout, Watch};
use cokern::{Instant, Poller, Result};
use cokern_mock::Mock;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Bug {
    None,
    /// Within the contract.
    Jittery,
    ClockGoesBack,
    AlwaysWaits,
    NeverWaits,
    Oversleeps,
    IgnoresDeadlines,
    DeafWaker,
    TruncatesTokens,
    ReportsNoWay,
    ForgetsEarlyEdges,
    ImmediateSkipsSources,
    KeepsWatching,
    ClaimsToStayReady,
    AlwaysReady,
    IgnoresInterest,
    KeepsFirstWatch,
    RefusalEndsWatch,
    IgnoresUnwatch,
    HangUpIsOnlyReadable,
    DropsLargeBatches,
    FlushEatsEvents,
    NeverIsImmediate,
}

pub(crate) struct Broken {
    pub(crate) mock: Mock,
    bug: Bug,
    calls: Cell<u64>,
    made_ready: BTreeMap<Source, Interest>,
}

impl Broken {
    pub(crate) fn new(bug: Bug) -> Self {
        Self { mock: Mock::new(), bug, calls: Cell::new(0), made_ready: BTreeMap::new() }
    }

    pub(crate) fn trigger(&mut self, source: Source, way: Interest) {
        *self.made_ready.entry(source).or_default() |= way;
        if self.bug != Bug::ForgetsEarlyEdges || !self.mock.watched(source).is_empty() {
            self.mock.trigger(source, way);
        }
    }

    fn count(&self) -> u64 {
        self.calls.replace(self.calls.get() + 1)
    }
}

impl Poller for Broken {
    fn now(&self) -> Instant {
        match self.bug {
            Bug::ClockGoesBack => Instant::from_nanos(self.count() % 256),
            _ => self.mock.now(),
        }
    }

    fn watch(&mut self, watch: Watch) -> Result<()> {
        let (source, interest) = (watch.source(), watch.interest());
        let was_ready = self.made_ready.get(&source).copied().unwrap_or_default();
        match self.bug {
            Bug::KeepsFirstWatch if !self.mock.watched(source).is_empty() => return Ok(()),
            Bug::RefusalEndsWatch => self.mock.unwatch(source),
            Bug::AlwaysReady => self.mock.trigger(source, interest),
            Bug::IgnoresInterest if !was_ready.is_empty() => self.mock.trigger(source, interest),
            Bug::Jittery if self.count().is_multiple_of(3) && interest.bits().is_power_of_two() => {
                self.mock.trigger(source, interest);
            }
            _ => {}
        }
        self.mock.watch(watch)
    }

    fn unwatch(&mut self, source: Source) {
        if self.bug != Bug::IgnoresUnwatch {
            self.mock.unwatch(source);
        }
    }

    fn poll(&mut self, timeout: Timeout, events: &mut Events<'_>) -> Result<()> {
        let (now, minute) = (self.mock.now(), Duration::from_secs(60));
        let timeout = match (self.bug, timeout) {
            (Bug::AlwaysWaits, Timeout::Immediate) => Timeout::At(now + minute / 60),
            (Bug::NeverWaits, _) | (Bug::NeverIsImmediate, Timeout::Never) => Timeout::Immediate,
            (Bug::Oversleeps, Timeout::At(time)) if time > now => Timeout::At(time + minute),
            (Bug::IgnoresDeadlines, Timeout::At(time)) if time > now => Timeout::Never,
            (Bug::ImmediateSkipsSources, Timeout::Immediate) => return Ok(()),
            (Bug::Jittery, Timeout::At(time)) => Timeout::At(time.min(now + minute / 10_000)),
            _ => timeout,
        };
        if self.bug == Bug::IgnoresInterest {
            for &source in self.made_ready.keys() {
                self.mock.trigger(source, self.mock.watched(source));
            }
        }
        let mut due = Vec::new();
        self.mock.poll(timeout, &mut Events::new(&mut |watch, ready| due.push((watch, ready))))?;
        due.truncate(if self.bug == Bug::DropsLargeBatches { 256 } else { usize::MAX });
        for (watch, ready) in due {
            let short = Watch::new(watch.source(), watch.interest(), watch.token() & 0xFFFF_FFFF);
            match self.bug {
                Bug::TruncatesTokens => events.push(short, ready),
                Bug::ReportsNoWay => events.push(watch, Interest::empty()),
                _ => events.push(watch, ready),
            }
            if self.bug == Bug::KeepsWatching {
                self.mock.watch(watch)?;
            }
        }
        Ok(())
    }

    fn waker(&self) -> Waker {
        if self.bug == Bug::DeafWaker { Waker::noop().clone() } else { self.mock.waker() }
    }

    fn flush(&mut self, _: Timeout) -> Result<()> {
        match self.bug {
            Bug::FlushEatsEvents => {
                self.mock.poll(Timeout::Immediate, &mut Events::new(&mut |_, _| {}))
            }
            _ => Ok(()),
        }
    }
}
