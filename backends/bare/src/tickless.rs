//! The poller.

use core::fmt;
use core::task::Waker;

use cokern::net::Sockets;
use cokern::poller::{Events, Poller, Source, Timeout, Watch};
use cokern::{Error, Instant, Result, Shared};
use portable_atomic::Ordering;

use crate::fired::{self, WOKEN};
use crate::timer::{Ratio, Timer};
use crate::{cpu, interrupt};

const NANOS_PER_SECOND: u32 = 1_000_000_000;
/// About 36 years, whose ticks fit 64 bits at any frequency. A later deadline gets an early,
/// harmless alarm.
const LONGEST_ALARM_NANOS: u64 = 1 << 60;

/// A poller that sleeps until the next deadline or interrupt, with no periodic tick.
///
/// Tasks can wait on up to `WATCHES` different [`interrupt`]s at once; a wait on one more fails
/// with [`Error::Full`]. Signals and queues do not count. A program has one of these.
pub struct Tickless<T, const WATCHES: usize = 8> {
    timer: T,
    nanos_per_tick: Ratio,
    ticks_per_nano: Ratio,
    idle: fn(Instant, Instant),
    watches: [Option<Watch>; WATCHES],
    network: Option<&'static dyn Sockets>,
}

impl<T: Timer, const WATCHES: usize> Tickless<T, WATCHES> {
    /// A poller on `timer`, which idles with `wfi` if the timer
    /// [can end that](Timer::wakes_from_sleep), and otherwise spins.
    ///
    /// # Panics
    /// If the timer's frequency is zero.
    // Inlined, so that a constant frequency needs no division at run time.
    #[inline(always)]
    pub fn new(timer: T) -> Self {
        let frequency = timer.frequency();
        assert!(frequency != 0, "the timer's frequency is zero");
        let idle: fn(_, _) = if timer.wakes_from_sleep() { |_, _| cpu::wait() } else { |_, _| () };
        Self {
            timer,
            nanos_per_tick: Ratio::new(NANOS_PER_SECOND, frequency),
            ticks_per_nano: Ratio::new(frequency, NANOS_PER_SECOND),
            idle,
            watches: [None; WATCHES],
            network: None,
        }
    }

    /// Replaces the idle instruction, for instance to choose a deeper sleep.
    ///
    /// `idle` gets the time and the next deadline, which may be [`Instant::NEVER`]. It runs with
    /// interrupts masked and the alarm set, and must return once an interrupt is pending, as `wfi`
    /// does. It may return sooner.
    #[inline]
    pub fn idle_with(mut self, idle: fn(now: Instant, deadline: Instant)) -> Self {
        self.idle = idle;
        self
    }

    /// Gives the kernel sockets, such as the `smoltcp` feature's `net::Network`.
    #[inline]
    pub fn network(mut self, network: &'static dyn Sockets) -> Self {
        self.network = Some(network);
        self
    }

    /// Interrupts stay masked from the check of `WOKEN` until the sleep ends. One that arrives in
    /// between stays pending, and so ends the sleep at once.
    fn sleep_until(&mut self, deadline: Instant) {
        cpu::masked(|| {
            let ticks = self.timer.ticks();
            let now = self.nanos_per_tick.of(ticks);
            if deadline.as_nanos() <= now {
                return;
            }
            let nanos = (deadline.as_nanos() - now - 1) % LONGEST_ALARM_NANOS;
            self.timer.set_alarm(ticks + self.ticks_per_nano.of(nanos) + 1);
            // Checked last, since setting the alarm may use a waker.
            if !WOKEN.load(Ordering::Relaxed) {
                (self.idle)(Instant::from_nanos(now), deadline);
            }
            self.timer.clear_alarm();
        });
    }
}

impl<T: Timer, const WATCHES: usize> Poller for Tickless<T, WATCHES> {
    fn now(&self) -> Instant {
        Instant::from_nanos(self.nanos_per_tick.of(self.timer.ticks()))
    }

    fn watch(&mut self, watch: Watch) -> Result<()> {
        if watch.source().0 >= interrupt::COUNT.into() {
            return Err(Error::InvalidInput);
        }
        self.unwatch(watch.source());
        // Make the next poll check the flags: the interrupt may have fired already.
        WOKEN.store(true, Ordering::Relaxed);
        *self.watches.iter_mut().find(|place| place.is_none()).ok_or(Error::Full)? = Some(watch);
        Ok(())
    }

    fn unwatch(&mut self, source: Source) {
        for place in &mut self.watches {
            place.take_if(|watch| watch.source() == source);
        }
    }

    fn poll(&mut self, timeout: Timeout, events: &mut Events<'_>) -> Result<()> {
        match timeout {
            Timeout::Immediate => {}
            Timeout::At(deadline) => self.sleep_until(deadline),
            Timeout::Never => self.sleep_until(Instant::NEVER),
        }
        if WATCHES == 0 {
            WOKEN.store(false, Ordering::Relaxed);
        } else if WOKEN.swap(false, Ordering::Acquire) {
            for place in &mut self.watches {
                if let Some(watch) = place.take_if(|watch| fired::take(watch.source())) {
                    events.push(watch, watch.interest());
                }
            }
        }
        Ok(())
    }

    #[inline]
    fn sockets(&self) -> Option<Shared<dyn Sockets>> {
        self.network.map(Shared::from)
    }

    fn waker(&self) -> Waker {
        fired::waker()
    }
}

impl<T, const WATCHES: usize> fmt::Debug for Tickless<T, WATCHES> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tickless").field("watches", &self.watches).finish_non_exhaustive()
    }
}
