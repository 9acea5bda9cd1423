//! The rules of the clock, of timeouts and of the waker.

use cokern::poller::Timeout;
use cokern::{Instant, Poller};

use super::probe::Probe;
use super::{Fault, Fixture};

/// Every other rule checks this too, whenever it reads the clock.
pub(super) fn clock<F: Fixture>(probe: &mut Probe<'_, F>) -> Result<(), Fault> {
    (0..1000).try_for_each(|_| probe.now().map(drop))
}

pub(super) fn no_wait<F: Fixture>(probe: &mut Probe<'_, F>) -> Result<(), Fault> {
    // Many times, so that short waits add up.
    let start = probe.now()?;
    for timeout in [Timeout::Immediate, Timeout::At(Instant::ZERO), Timeout::At(start)] {
        for _ in 0..100 {
            if probe.poll_unwatched(timeout)? >= start + probe.patience {
                return Err(Fault::Other("`poll` waited"));
            }
        }
    }
    Ok(())
}

pub(super) fn deadline<F: Fixture>(probe: &mut Probe<'_, F>) -> Result<(), Fault> {
    // Twice, for a timer that cannot be armed again.
    probe.expect_quiet()?;
    probe.expect_quiet()
}

fn expect_woken<F: Fixture>(probe: &mut Probe<'_, F>) -> Result<(), Fault> {
    let deadline = probe.now()? + probe.patience;
    if probe.poll_unwatched(Timeout::At(deadline))? >= deadline {
        return Err(Fault::Other("the wake was lost"));
    }
    Ok(())
}

pub(super) fn wake_before<F: Fixture>(probe: &mut Probe<'_, F>) -> Result<(), Fault> {
    for wakes in [1, 1, 1000] {
        let copy = probe.waker.clone();
        (1..wakes).for_each(|_| copy.wake_by_ref());
        copy.wake();
        expect_woken(probe)?;
        probe.expect_quiet()?;
    }
    Ok(())
}

pub(super) fn flush<F: Fixture>(probe: &mut Probe<'_, F>) -> Result<(), Fault> {
    let later = probe.now()? + probe.patience * 10;
    for next in [Timeout::Immediate, Timeout::At(later), Timeout::Never] {
        let flush = |probe: &mut Probe<'_, F>| {
            let limit = probe.now()? + probe.patience;
            probe.with(|_, poller| poller.flush(next)).map_err(|e| Fault::Failed("flush", e))?;
            if probe.now()? < limit { Ok(()) } else { Err(Fault::Other("`flush` waited")) }
        };
        probe.waker.wake_by_ref();
        flush(probe)?;
        expect_woken(probe)?;
    }
    let watch = probe.watch_new()?;
    probe.make_ready(watch.source(), watch.interest());
    probe.with(|_, poller| poller.flush(Timeout::Never)).map_err(|e| Fault::Failed("flush", e))?;
    probe.expect(watch, watch.interest())
}

pub(super) fn unlimited<F: Fixture>(probe: &mut Probe<'_, F>) -> Result<(), Fault> {
    // The second is the latest deadline there is, which must not overflow.
    let timeouts = [Timeout::Never, Timeout::At(Instant::from_nanos(u64::MAX - 1))];
    for timeout in timeouts {
        probe.waker.wake_by_ref();
        probe.poll_unwatched(timeout)?;
    }
    let source = probe.open()?;
    timeouts.into_iter().try_for_each(|timeout| {
        let watch = probe.watch(source, probe.way())?;
        probe.make_ready(source, watch.interest());
        probe.repeat(|probe| probe.poll_for(timeout, watch)).map(drop)
    })
}

#[cfg(feature = "std")]
pub(super) use super::threads::wake_from_thread;

#[cfg(not(feature = "std"))]
pub(super) fn wake_from_thread<F: Fixture>(_: &mut Probe<'_, F>) -> Result<(), Fault> {
    Err(Fault::Needs("the `std` feature"))
}

pub(super) fn wake_after_drop<F: Fixture>(probe: &mut Probe<'_, F>) -> Result<(), Fault> {
    probe.poller = None;
    // The new poller may well get the old one's memory or descriptors.
    let mut successor = Probe::new(probe.fixture);
    let copy = probe.waker.clone();
    copy.wake_by_ref();
    copy.wake();
    successor.expect_quiet()
}
