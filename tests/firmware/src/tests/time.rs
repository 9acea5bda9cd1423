//! The clock, and sleeping.

use core::cell::Cell;
use core::time::Duration;

use cokern::{Error, Instant, Poller as _, Signal};
use cokern_bare::Tickless;
use cokern_bare::timer::Timer;
use portable_atomic::{AtomicU32, Ordering::Relaxed};

use crate::board;
use crate::harness::{MICROSECOND, MILLISECOND, Poller, STACK, run, run_on, tests};

/// Far more than waking takes, in emulated time.
const LATENCY: Duration = Duration::from_micros(if cfg!(optimised) { 300 } else { 5000 });

static IDLES: AtomicU32 = AtomicU32::new(0);

fn counting_idles() -> Poller {
    Poller::new(board::timer()).idle_with(|now, deadline| {
        assert!(now < deadline && cokern_asm::in_critical_section());
        IDLES.fetch_add(1, Relaxed);
        // SAFETY: it only waits.
        unsafe { core::arch::asm!("wfi") };
    })
}

/// The ticks in which the hardware counter, or its lower word, wraps.
const WRAP: u64 = if cfg!(target_arch = "arm") { 1 << 24 } else { 1 << 32 };

/// Sleeps until shortly before the counter wraps, and returns when it will.
fn approach_wrap(cx: &cokern::Cx) -> Instant {
    let period = Duration::from_nanos(WRAP * 1_000_000_000 / u64::from(board::FREQUENCY));
    // An alarm restarts SysTick, so it wraps one period after this sleep.
    cx.sleep(20 * MILLISECOND).unwrap();
    let wrap = if cfg!(target_arch = "arm") { cx.now() } else { Instant::ZERO } + period;
    static NEAR: Signal = Signal::new();
    while wrap - cx.now() > 30 * MILLISECOND {
        let wait = (wrap - cx.now() - 20 * MILLISECOND).min(Duration::from_secs(4));
        board::interrupt_after(wait.as_nanos() as u32, || NEAR.raise());
        NEAR.wait(cx).unwrap();
    }
    wrap
}

tests!(
    fn a_sleep_is_never_early_nor_rounded_to_a_tick() {
        run(|cx| {
            for micros in (0..400).chain([1_000, 100_000, 700_000, 1_100_000, 5_000_000]) {
                let (start, length) = (cx.now(), micros * MICROSECOND);
                cx.sleep(length).unwrap();
                let taken = cx.now() - start;
                assert!((length..length + LATENCY).contains(&taken), "{taken:?} for {length:?}");
            }
        });
    }

    fn the_clock_agrees_with_another_after_a_thousand_alarms() {
        static DONE: Signal = Signal::new();
        // It never sleeps: when QEMU skips a sleep, its timers drift apart.
        run_on::<STACK, 1>(Poller::new(board::timer()).idle_with(|_, _| ()), |cx| {
            let start = cx.now();
            board::interrupt_after(900_000_000, || DONE.raise());
            while cx.now() - start < 800 * MILLISECOND {
                cx.sleep(750 * MICROSECOND).unwrap();
            }
            DONE.wait(cx).unwrap();
            let error = (cx.now() - start).abs_diff(900 * MILLISECOND);
            assert!(error < LATENCY * 2, "{error:?}");
        });
    }

    fn half_a_second_of_sleep_idles_once() {
        run_on::<STACK, 1>(counting_idles(), |cx| {
            cx.sleep(500 * MILLISECOND).unwrap();
            assert_eq!(IDLES.load(Relaxed), 1);
        });
    }

    #[cfg(target_arch = "arm")]
    fn plain_systick_does_not_rely_on_waking_the_core() {
        // SAFETY: it is the test's only timer.
        run_on::<STACK, 1>(Poller::new(unsafe { board::Timer::new(board::FREQUENCY) }), |cx| {
            // As on an nRF52, SysTick now cannot end a `wfi`. This other interrupt does, too late.
            // SAFETY: it only turns off SysTick's interrupt.
            unsafe { (*cortex_m::peripheral::SYST::PTR).csr.write(0b101) };
            static SLEPT: AtomicU32 = AtomicU32::new(0);
            board::interrupt_after(50_000_000, || assert_eq!(SLEPT.load(Relaxed), 1, "it hung"));
            cx.sleep(20 * MILLISECOND).unwrap();
            SLEPT.store(1, Relaxed);
        });
    }

    #[cfg(target_arch = "riscv32")]
    fn with_a_clic_the_alarm_is_enabled_there_and_only_while_idle() {
        // QEMU has no CLIC, so a byte stands in for its register, and the kernel spins.
        static ENABLE: portable_atomic::AtomicU8 = portable_atomic::AtomicU8::new(0);
        // SAFETY: the byte is static.
        let timer = unsafe { board::timer().with_clic(ENABLE.as_ptr()) };
        assert!(timer.wakes_from_sleep());
        let poller = Poller::new(timer).idle_with(|_, _| {
            assert!(ENABLE.load(Relaxed) == 1 && !riscv::register::mie::read().mtimer());
            IDLES.fetch_add(1, Relaxed);
        });
        run_on::<STACK, 1>(poller, |cx| {
            cx.sleep(MILLISECOND).unwrap();
            assert!(IDLES.load(Relaxed) > 0 && ENABLE.load(Relaxed) == 0);
        });
    }

    fn the_longest_sleep_can_be_cancelled() {
        run(|cx| {
            let sleeper = cx.spawn(|cx| cx.sleep(Duration::MAX)).unwrap();
            cx.sleep(Duration::from_secs(3)).unwrap();
            sleeper.cancel();
            assert_eq!(sleeper.join(cx).unwrap(), Err(Error::Cancelled));
        });
    }

    fn time_goes_on_when_the_counter_wraps_with_its_interrupt_pending() {
        run(|cx| {
            let wrap = approach_wrap(cx);
            let wakes = Cell::new(0);
            let sleeper = |cx: &cokern::Cx| {
                cx.sleep_until(wrap + 10 * MILLISECOND).unwrap();
                wakes.set(wakes.get() + 1);
            };
            cx.scope(|scope| {
                scope.spawn(sleeper).unwrap().detach();
                scope.spawn(sleeper).unwrap().detach();
                cx.yield_now().unwrap();
                critical_section::with(|_| {
                    let mut last = cx.now();
                    assert!(last < wrap - 2 * LATENCY);
                    while last < wrap + 5 * MILLISECOND {
                        let now = cx.now();
                        assert!(now >= last && now - last < LATENCY, "{last:?}, then {now:?}");
                        last = now;
                    }
                    #[cfg(target_arch = "arm")]
                    assert!(cortex_m::peripheral::SCB::is_pendst_pending());
                });
                // The handler has now run, and has not counted the wrap again.
                assert!(cx.now() < wrap + 10 * MILLISECOND);
                assert_eq!(wakes.get(), 0);
            });
            assert_eq!(wakes.get(), 2);
            assert!(cx.now() < wrap + 10 * MILLISECOND + 4 * LATENCY);
        });
    }

    fn ticks_convert_to_within_a_part_per_billion_for_a_century() {
        struct Fixed(u32, u64);
        impl Timer for Fixed {
            fn frequency(&self) -> u32 {
                self.0
            }
            fn ticks(&self) -> u64 {
                self.1
            }
            fn set_alarm(&mut self, _: u64) {}
        }
        for hertz in [1, 32_768, 1_000_000, 168_000_000, 999_999_937, u32::MAX] {
            for seconds in [0, 1, 3_600, 100 * 365 * 86_400] {
                let poller: Tickless<_> = Tickless::new(Fixed(hertz, seconds * u64::from(hertz)));
                let behind = seconds * 1_000_000_000 - poller.now().as_nanos();
                assert!(behind <= seconds + 1, "{behind} ns after {seconds} s at {hertz} Hz");
            }
        }
    }

    fn sleepers_wake_by_deadline_and_then_in_arrival_order() {
        run(|cx| {
            let (order, start) = (Cell::new(0), cx.now());
            cx.scope(|scope| {
                let sleepers = [(1, 60), (2, 50), (3, 60), (4, 60)].map(|(id, millis)| {
                    let order = &order;
                    let wake = move |()| order.update(|order| order * 10 + id);
                    scope
                        .spawn(move |cx| cx.sleep_until(start + millis * MILLISECOND).map(wake))
                        .unwrap()
                });
                cx.yield_now().unwrap();
                sleepers[2].cancel();
            });
            assert_eq!(order.get(), 214);
        });
    }
);
