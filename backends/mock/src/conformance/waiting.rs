//! The rules of the clock, of timeouts and of the waker.

use cokern::poller::Timeout;
use cokern::{Instant, Poller};

use super::harness::Harness;
use super::{Fault, Fixture};

/// Every other rule checks this too, whenever it reads the clock.
pub(super) fn clock<F: Fixture>(harness: &mut Harness<'_, F>) -> Result<(), Fault> {
    (0..1000).try_for_each(|_| harness.now().map(drop))
}

pub(super) fn no_wait<F: Fixture>(harness: &mut Harness<'_, F>) -> Result<(), Fault> {
    // Many times, so that short waits add up.
    let start = harness.now()?;
    for timeout in [Timeout::Immediate, Timeout::At(Instant::ZERO), Timeout::At(start)] {
        for _ in 0..100 {
            if harness.poll_unwatched(timeout)? >= start + harness.patience {
                return Err(Fault::Other("`poll` waited"));
            }
        }
    }
    Ok(())
}

pub(super) fn deadline<F: Fixture>(harness: &mut Harness<'_, F>) -> Result<(), Fault> {
    // Twice, to catch a timer that cannot be armed again.
    harness.expect_quiet()?;
    harness.expect_quiet()
}

fn expect_woken<F: Fixture>(harness: &mut Harness<'_, F>) -> Result<(), Fault> {
    let deadline = harness.now()? + harness.patience;
    if harness.poll_unwatched(Timeout::At(deadline))? >= deadline {
        return Err(Fault::Other("the wake was lost"));
    }
    Ok(())
}

pub(super) fn wake_before<F: Fixture>(harness: &mut Harness<'_, F>) -> Result<(), Fault> {
    for wakes in [1, 1, 1000] {
        let copy = harness.waker.clone();
        (1..wakes).for_each(|_| copy.wake_by_ref());
        copy.wake();
        expect_woken(harness)?;
        harness.expect_quiet()?;
    }
    Ok(())
}

pub(super) fn flush<F: Fixture>(harness: &mut Harness<'_, F>) -> Result<(), Fault> {
    let later = harness.now()? + harness.patience * 10;
    for next in [Timeout::Immediate, Timeout::At(later), Timeout::Never] {
        let flush = |harness: &mut Harness<'_, F>| {
            let limit = harness.now()? + harness.patience;
            harness.with(|_, poller| poller.flush(next)).map_err(|e| Fault::Failed("flush", e))?;
            if harness.now()? < limit { Ok(()) } else { Err(Fault::Other("`flush` waited")) }
        };
        harness.waker.wake_by_ref();
        flush(harness)?;
        expect_woken(harness)?;
    }
    let watch = harness.watch_new()?;
    harness.make_ready(watch.source(), watch.interest());
    harness
        .with(|_, poller| poller.flush(Timeout::Never))
        .map_err(|e| Fault::Failed("flush", e))?;
    harness.expect(watch, watch.interest())
}

pub(super) fn unlimited<F: Fixture>(harness: &mut Harness<'_, F>) -> Result<(), Fault> {
    // The second is the latest deadline there is, which must not overflow.
    let timeouts = [Timeout::Never, Timeout::At(Instant::from_nanos(u64::MAX - 1))];
    for timeout in timeouts {
        harness.waker.wake_by_ref();
        harness.poll_unwatched(timeout)?;
    }
    let source = harness.open()?;
    timeouts.into_iter().try_for_each(|timeout| {
        let watch = harness.watch(source, harness.way())?;
        harness.make_ready(source, watch.interest());
        harness.repeat(|harness| harness.poll_for(timeout, watch)).map(drop)
    })
}

#[cfg(feature = "std")]
pub(super) use super::threads::wake_from_thread;

#[cfg(not(feature = "std"))]
pub(super) fn wake_from_thread<F: Fixture>(_: &mut Harness<'_, F>) -> Result<(), Fault> {
    Err(Fault::Needs("the `std` feature"))
}

pub(super) fn wake_after_drop<F: Fixture>(harness: &mut Harness<'_, F>) -> Result<(), Fault> {
    harness.poller = None;
    // The new poller may well get the old one's memory or descriptors.
    let mut successor = Harness::new(harness.fixture);
    let copy = harness.waker.clone();
    copy.wake_by_ref();
    copy.wake();
    successor.expect_quiet()
}
