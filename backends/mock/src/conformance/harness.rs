//! One poller under test, and the steps that rules are made of.

use core::task::Waker;
use core::time::Duration;

use cokern::poller::{Events, Interest, Source, Timeout, Watch};
use cokern::{Instant, Poller};

use super::{Fault, Fixture};

/// How long a rule watches for something that must not happen.
pub(super) const QUIET_TIME: Duration = Duration::from_millis(20);

/// Early returns and spurious reports are harmless, but this many in one wait are a busy loop.
const MOST_POLLS: u32 = 500;

pub(super) struct Harness<'a, F: Fixture> {
    pub(super) fixture: &'a mut F,
    pub(super) poller: Option<F::Poller>,
    pub(super) waker: Waker,
    pub(super) patience: Duration,
    latest: Instant,
    /// The last token used. It has high bits set, to catch a poller that truncates tokens.
    pub(super) token: u64,
}

impl<'a, F: Fixture> Harness<'a, F> {
    pub(super) fn new(fixture: &'a mut F) -> Self {
        let (poller, patience) = (fixture.poller(), fixture.patience());
        let (waker, latest, token) = (poller.waker(), poller.now(), 0xC0DE_C0DE_C0DE_0000);
        Self { fixture, poller: Some(poller), waker, patience, latest, token }
    }

    pub(super) fn with<T>(&mut self, f: impl FnOnce(&mut F, &mut F::Poller) -> T) -> T {
        f(self.fixture, self.poller.as_mut().expect("a rule drops the poller last of all"))
    }

    /// The first way in which a source can be made ready.
    pub(super) fn way(&self) -> Interest {
        self.fixture.ways().iter().next().unwrap_or(Interest::READABLE)
    }

    pub(super) fn now(&mut self) -> Result<Instant, Fault> {
        let (before, now) = (self.latest, self.with(|_, poller| poller.now()));
        self.latest = now;
        if now < before { Err(Fault::WentBack(before, now)) } else { Ok(now) }
    }

    pub(super) fn open(&mut self) -> Result<Source, Fault> {
        self.with(F::open).ok_or(Fault::Needs("more sources from `Fixture::open`"))
    }

    pub(super) fn make_ready(&mut self, source: Source, way: Interest) {
        self.with(|fixture, poller| fixture.make_ready(poller, source, way));
    }

    pub(super) fn watch(&mut self, source: Source, interest: Interest) -> Result<Watch, Fault> {
        self.token += 1;
        let watch = Watch::new(source, interest, self.token);
        self.with(|_, poller| poller.watch(watch))
            .map_err(|error| Fault::Failed("watch", error))?;
        Ok(watch)
    }

    /// Watches a new source in the first way.
    pub(super) fn watch_new(&mut self) -> Result<Watch, Fault> {
        let source = self.open()?;
        self.watch(source, self.way())
    }

    pub(super) fn unwatch(&mut self, source: Source) {
        self.with(|_, poller| poller.unwatch(source));
    }

    /// Polls once, and returns the time afterwards. `judge` gets each report.
    pub(super) fn poll(
        &mut self,
        timeout: Timeout,
        judge: &mut dyn FnMut(Watch, Interest) -> Result<(), Fault>,
    ) -> Result<Instant, Fault> {
        let mut verdict = Ok(());
        let mut sink = |watch, ready| verdict = verdict.and_then(|()| judge(watch, ready));
        self.with(|_, poller| poller.poll(timeout, &mut Events::new(&mut sink)))
            .map_err(|error| Fault::Failed("poll", error))?;
        verdict.and_then(|()| self.now())
    }

    /// Polls once, when no watch is running.
    pub(super) fn poll_unwatched(&mut self, timeout: Timeout) -> Result<Instant, Fault> {
        self.poll(timeout, &mut |watch, _| Err(Fault::Unexpected(watch)))
    }

    /// Polls once, and returns how `watch`, the only one, was reported.
    pub(super) fn poll_for(
        &mut self,
        timeout: Timeout,
        watch: Watch,
    ) -> Result<Option<Interest>, Fault> {
        let mut found = None;
        self.poll(timeout, &mut |reported, ready| {
            let first = reported == watch && found.replace(ready).is_none();
            if first { Ok(()) } else { Err(Fault::Unexpected(reported)) }
        })?;
        Ok(found)
    }

    /// Repeats `step` until it gives a value.
    pub(super) fn repeat<T>(
        &mut self,
        mut step: impl FnMut(&mut Self) -> Result<Option<T>, Fault>,
    ) -> Result<T, Fault> {
        for _ in 0..if self.fixture.spins() { u32::MAX } else { MOST_POLLS } {
            if let Some(value) = step(self)? {
                return Ok(value);
            }
        }
        Err(Fault::Other("`poll` keeps returning at once with nothing due, or the clock stands"))
    }

    /// Demands that `watch`, the only one, is reported as `due` without waiting for the timeout.
    pub(super) fn expect(&mut self, watch: Watch, due: Interest) -> Result<(), Fault> {
        let deadline = self.now()? + self.patience;
        let mut watch = watch;
        self.repeat(|harness| match harness.poll_for(Timeout::At(deadline), watch)? {
            _ if harness.latest >= deadline => Err(Fault::Missed(watch)),
            Some(ready) if ready.contains(due) => Ok(Some(())),
            Some(ready) if !ready.intersects(watch.interest()) || due == Interest::all() => {
                Err(Fault::WrongWay(watch, ready))
            }
            // A spurious report, in another way that the watch asks for.
            Some(_) => {
                watch = harness.watch(watch.source(), watch.interest())?;
                Ok(None)
            }
            None => Ok(None),
        })
    }

    /// Makes the source of `watch` ready, and expects the report.
    pub(super) fn fire(&mut self, watch: Watch) -> Result<(), Fault> {
        self.make_ready(watch.source(), watch.interest());
        self.expect(watch, watch.interest())
    }

    /// Checks that `QUIET_TIME` passes with no report, and without a busy loop.
    pub(super) fn expect_quiet(&mut self) -> Result<(), Fault> {
        let deadline = self.now()? + QUIET_TIME;
        self.repeat(|harness| {
            Ok((harness.poll_unwatched(Timeout::At(deadline))? >= deadline).then_some(()))
        })?;
        if self.latest >= deadline + self.patience {
            return Err(Fault::Other("`poll` returned long after its deadline"));
        }
        Ok(())
    }

    /// Polls for `QUIET_TIME` while `watch` is not ready. A spurious report ends a watch, so it is
    /// started again; the one in force is returned.
    pub(super) fn idle_under(&mut self, mut watch: Watch) -> Result<Watch, Fault> {
        let deadline = self.now()? + QUIET_TIME;
        let mut spurious = 0;
        self.repeat(|harness| {
            if harness.poll_for(Timeout::At(deadline), watch)?.is_none() {
                return Ok((harness.latest >= deadline).then_some(watch));
            }
            spurious += 1;
            if spurious == MOST_POLLS / 2 {
                return Err(Fault::Other("it keeps reporting a watch that is not due"));
            }
            watch = harness.watch(watch.source(), watch.interest())?;
            Ok(None)
        })
    }
}
