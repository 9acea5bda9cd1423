//! The rules of watches.

use cokern::Poller;
use cokern::poller::{Interest, Timeout, Watch};

use super::probe::Probe;
use super::{Fault, Fixture};

pub(super) fn becomes_ready<F: Fixture>(probe: &mut Probe<'_, F>) -> Result<(), Fault> {
    let source = probe.open()?;
    probe.fixture.ways().iter().try_for_each(|way| {
        let watch = probe.watch(source, way)?;
        probe.fire(watch)
    })
}

pub(super) fn was_ready<F: Fixture>(probe: &mut Probe<'_, F>) -> Result<(), Fault> {
    let source = probe.open()?;
    probe.fixture.ways().iter().try_for_each(|way| {
        probe.make_ready(source, way);
        // An edge that comes while nobody watches must not be forgotten.
        probe.expect_quiet()?;
        let watch = probe.watch(source, way)?;
        probe.expect(watch, way)
    })
}

pub(super) fn immediate<F: Fixture>(probe: &mut Probe<'_, F>) -> Result<(), Fault> {
    let (watch, deadline) = (probe.watch_new()?, probe.now()? + probe.patience);
    probe.make_ready(watch.source(), watch.interest());
    // The count is for a virtual clock, which stands still here.
    for _ in 0..1_000_000 {
        if probe.poll_for(Timeout::Immediate, watch)?.is_some() {
            return Ok(());
        }
        if probe.now()? >= deadline {
            break;
        }
    }
    Err(Fault::Missed(watch))
}

pub(super) fn one_shot<F: Fixture>(probe: &mut Probe<'_, F>) -> Result<(), Fault> {
    let (source, way) = (probe.open()?, probe.way());
    (0..3).try_for_each(|_| {
        let watch = probe.watch(source, way)?;
        probe.fire(watch)?;
        probe.make_ready(source, way);
        probe.expect_quiet()
    })
}

pub(super) fn stays_ready<F: Fixture>(probe: &mut Probe<'_, F>) -> Result<(), Fault> {
    if !probe.fixture.stays_ready() {
        return Err(Fault::Needs("`Fixture::stays_ready`"));
    }
    let first = probe.watch_new()?;
    probe.fire(first)?;
    let second = probe.watch(first.source(), first.interest())?;
    probe.expect(second, second.interest())
}

pub(super) fn idle<F: Fixture>(probe: &mut Probe<'_, F>) -> Result<(), Fault> {
    let (source, way) = (probe.open()?, probe.way());
    let watch = probe.watch(source, probe.fixture.ways())?;
    let watch = probe.idle_under(watch)?;
    probe.make_ready(source, way);
    probe.expect(watch, way)
}

pub(super) fn other_way<F: Fixture>(probe: &mut Probe<'_, F>) -> Result<(), Fault> {
    let (first, ways) = (probe.way(), probe.fixture.ways());
    let second = ways.iter().nth(1).ok_or(Fault::Needs("two `Fixture::ways`"))?;
    [(first, second), (second, first)].into_iter().try_for_each(|(asked, other)| {
        let source = probe.open()?;
        let watch = probe.watch(source, asked)?;
        probe.make_ready(source, other);
        let watch = probe.idle_under(watch)?;
        probe.fire(watch)?;
        // The way that nobody asked for is still there for the next watch.
        let watch = probe.watch(source, other)?;
        probe.expect(watch, other)
    })
}

pub(super) fn replaced<F: Fixture>(probe: &mut Probe<'_, F>) -> Result<(), Fault> {
    let (source, ways) = (probe.open()?, probe.fixture.ways());
    let earlier = probe.watch(source, ways.iter().last().unwrap_or(ways))?;
    probe.idle_under(earlier)?;
    // One that no poll has seen is replaced as well.
    probe.watch(source, ways)?;
    let latest = probe.watch(source, probe.way())?;
    probe.fire(latest)?;
    ways.iter().for_each(|way| probe.make_ready(source, way));
    probe.expect_quiet()
}

pub(super) fn refused<F: Fixture>(probe: &mut Probe<'_, F>) -> Result<(), Fault> {
    let earlier = probe.watch_new()?;
    if !probe.with(|fixture, poller| fixture.refuse_next_watch(poller, earlier.source())) {
        return Err(Fault::Needs("`Fixture::refuse_next_watch`"));
    }
    let later = Watch::new(earlier.source(), probe.fixture.ways(), !earlier.token());
    if probe.with(|_, poller| poller.watch(later)).is_ok() {
        return Err(Fault::Other("`watch` hid its error"));
    }
    probe.fire(earlier)
}

pub(super) fn unwatched<F: Fixture>(probe: &mut Probe<'_, F>) -> Result<(), Fault> {
    let (source, way) = (probe.open()?, probe.way());
    probe.unwatch(source);
    let ended = probe.watch(source, way)?;
    probe.idle_under(ended)?;
    let kept = probe.watch_new()?;
    probe.unwatch(source);
    probe.unwatch(source);
    probe.make_ready(source, way);
    let kept = probe.idle_under(kept)?;
    probe.fire(kept)?;
    let again = probe.watch(source, way)?;
    probe.expect(again, way)
}

pub(super) fn closed<F: Fixture>(probe: &mut Probe<'_, F>) -> Result<(), Fault> {
    let watch = probe.watch_new()?;
    let source = probe.idle_under(watch)?.source();
    if !probe.with(|fixture, poller| fixture.close(poller, source)) {
        return Err(Fault::Needs("`Fixture::close`"));
    }
    probe.unwatch(source);
    // It may have the same number.
    let successor = probe.watch_new()?;
    let successor = probe.idle_under(successor)?;
    probe.fire(successor)
}

pub(super) fn hang_up<F: Fixture>(probe: &mut Probe<'_, F>) -> Result<(), Fault> {
    // Also in a way that the source is never ready in by itself.
    [Interest::all(), Interest::PRIORITY].into_iter().try_for_each(|interest| {
        let source = probe.open()?;
        let watch = probe.watch(source, interest)?;
        if !probe.with(|fixture, poller| fixture.hang_up(poller, source)) {
            return Err(Fault::Needs("`Fixture::hang_up`"));
        }
        probe.expect(watch, interest)
    })
}

pub(super) fn many<F: Fixture>(probe: &mut Probe<'_, F>) -> Result<(), Fault> {
    // More than the usual batch or ring holds.
    let mut pending = [false; 300];
    let (first_token, way) = (probe.token + 1, probe.way());
    for (index, pending) in pending.iter_mut().enumerate() {
        let source = match probe.open() {
            Ok(source) => source,
            Err(fault) if index < 2 => return Err(fault),
            Err(_) => break,
        };
        probe.watch(source, way)?;
        probe.make_ready(source, way);
        *pending = true;
    }
    let deadline = probe.now()? + probe.patience;
    probe.repeat(|probe| {
        let now = probe.poll(Timeout::At(deadline), &mut |watch, _| {
            let index = usize::try_from(watch.token().wrapping_sub(first_token)).ok();
            let slot = index.and_then(|index| pending.get_mut(index)).filter(|pending| **pending);
            slot.map(|pending| *pending = false).ok_or(Fault::Unexpected(watch))
        })?;
        if now >= deadline {
            return Err(Fault::Other("some watches were due, and were not reported in time"));
        }
        Ok((!pending.contains(&true)).then_some(()))
    })
}
