//! The rules of watches.

use cokern::Poller;
use cokern::poller::{Interest, Timeout, Watch};

use super::harness::Harness;
use super::{Fault, Fixture};

pub(super) fn becomes_ready<F: Fixture>(harness: &mut Harness<'_, F>) -> Result<(), Fault> {
    let source = harness.open()?;
    harness.fixture.ways().iter().try_for_each(|way| {
        let watch = harness.watch(source, way)?;
        harness.fire(watch)
    })
}

pub(super) fn was_ready<F: Fixture>(harness: &mut Harness<'_, F>) -> Result<(), Fault> {
    let source = harness.open()?;
    harness.fixture.ways().iter().try_for_each(|way| {
        harness.make_ready(source, way);
        // Readiness that comes while there is no watch must not be lost.
        harness.expect_quiet()?;
        let watch = harness.watch(source, way)?;
        harness.expect(watch, way)
    })
}

pub(super) fn immediate<F: Fixture>(harness: &mut Harness<'_, F>) -> Result<(), Fault> {
    let (watch, deadline) = (harness.watch_new()?, harness.now()? + harness.patience);
    harness.make_ready(watch.source(), watch.interest());
    // The count ends the loop on a virtual clock, which never reaches the deadline here.
    for _ in 0..1_000_000 {
        if harness.poll_for(Timeout::Immediate, watch)?.is_some() {
            return Ok(());
        }
        if harness.now()? >= deadline {
            break;
        }
    }
    Err(Fault::Missed(watch))
}

pub(super) fn one_shot<F: Fixture>(harness: &mut Harness<'_, F>) -> Result<(), Fault> {
    let (source, way) = (harness.open()?, harness.way());
    (0..3).try_for_each(|_| {
        let watch = harness.watch(source, way)?;
        harness.fire(watch)?;
        harness.make_ready(source, way);
        harness.expect_quiet()
    })
}

pub(super) fn stays_ready<F: Fixture>(harness: &mut Harness<'_, F>) -> Result<(), Fault> {
    if !harness.fixture.stays_ready() {
        return Err(Fault::Needs("`Fixture::stays_ready`"));
    }
    let first = harness.watch_new()?;
    harness.fire(first)?;
    let second = harness.watch(first.source(), first.interest())?;
    harness.expect(second, second.interest())
}

pub(super) fn idle<F: Fixture>(harness: &mut Harness<'_, F>) -> Result<(), Fault> {
    let (source, way) = (harness.open()?, harness.way());
    let watch = harness.watch(source, harness.fixture.ways())?;
    let watch = harness.idle_under(watch)?;
    harness.make_ready(source, way);
    harness.expect(watch, way)
}

pub(super) fn other_way<F: Fixture>(harness: &mut Harness<'_, F>) -> Result<(), Fault> {
    let (first, ways) = (harness.way(), harness.fixture.ways());
    let second = ways.iter().nth(1).ok_or(Fault::Needs("two `Fixture::ways`"))?;
    [(first, second), (second, first)].into_iter().try_for_each(|(asked, other)| {
        let source = harness.open()?;
        let watch = harness.watch(source, asked)?;
        harness.make_ready(source, other);
        let watch = harness.idle_under(watch)?;
        harness.fire(watch)?;
        // The readiness that was not watched for must remain for the next watch.
        let watch = harness.watch(source, other)?;
        harness.expect(watch, other)
    })
}

pub(super) fn replaced<F: Fixture>(harness: &mut Harness<'_, F>) -> Result<(), Fault> {
    let (source, ways) = (harness.open()?, harness.fixture.ways());
    let earlier = harness.watch(source, ways.iter().last().unwrap_or(ways))?;
    harness.idle_under(earlier)?;
    // Also replace a watch that has not been through a poll.
    harness.watch(source, ways)?;
    let latest = harness.watch(source, harness.way())?;
    harness.fire(latest)?;
    ways.iter().for_each(|way| harness.make_ready(source, way));
    harness.expect_quiet()
}

pub(super) fn refused<F: Fixture>(harness: &mut Harness<'_, F>) -> Result<(), Fault> {
    let earlier = harness.watch_new()?;
    if !harness.with(|fixture, poller| fixture.refuse_next_watch(poller, earlier.source())) {
        return Err(Fault::Needs("`Fixture::refuse_next_watch`"));
    }
    let later = Watch::new(earlier.source(), harness.fixture.ways(), !earlier.token());
    if harness.with(|_, poller| poller.watch(later)).is_ok() {
        return Err(Fault::Other("`watch` hid its error"));
    }
    harness.fire(earlier)
}

pub(super) fn unwatched<F: Fixture>(harness: &mut Harness<'_, F>) -> Result<(), Fault> {
    let (source, way) = (harness.open()?, harness.way());
    harness.unwatch(source);
    let ended = harness.watch(source, way)?;
    harness.idle_under(ended)?;
    let kept = harness.watch_new()?;
    harness.unwatch(source);
    harness.unwatch(source);
    harness.make_ready(source, way);
    let kept = harness.idle_under(kept)?;
    harness.fire(kept)?;
    let again = harness.watch(source, way)?;
    harness.expect(again, way)
}

pub(super) fn closed<F: Fixture>(harness: &mut Harness<'_, F>) -> Result<(), Fault> {
    let watch = harness.watch_new()?;
    let source = harness.idle_under(watch)?.source();
    if !harness.with(|fixture, poller| fixture.close(poller, source)) {
        return Err(Fault::Needs("`Fixture::close`"));
    }
    harness.unwatch(source);
    // The new source may reuse the closed one's number.
    let successor = harness.watch_new()?;
    let successor = harness.idle_under(successor)?;
    harness.fire(successor)
}

pub(super) fn hang_up<F: Fixture>(harness: &mut Harness<'_, F>) -> Result<(), Fault> {
    // A hang-up must also wake a watch for `PRIORITY` alone, which nothing else makes ready.
    [Interest::all(), Interest::PRIORITY].into_iter().try_for_each(|interest| {
        let source = harness.open()?;
        let watch = harness.watch(source, interest)?;
        if !harness.with(|fixture, poller| fixture.hang_up(poller, source)) {
            return Err(Fault::Needs("`Fixture::hang_up`"));
        }
        harness.expect(watch, interest)
    })
}

pub(super) fn many<F: Fixture>(harness: &mut Harness<'_, F>) -> Result<(), Fault> {
    // More than a typical event batch or ring holds.
    let mut pending = [false; 300];
    let (first_token, way) = (harness.token + 1, harness.way());
    for (index, pending) in pending.iter_mut().enumerate() {
        let source = match harness.open() {
            Ok(source) => source,
            Err(fault) if index < 2 => return Err(fault),
            Err(_) => break,
        };
        harness.watch(source, way)?;
        harness.make_ready(source, way);
        *pending = true;
    }
    let deadline = harness.now()? + harness.patience;
    harness.repeat(|harness| {
        let now = harness.poll(Timeout::At(deadline), &mut |watch, _| {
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
