//! `EmbassyTimer`, on a time driver that is built as those of the HALs are.

use core::cell::RefCell;
use core::task::Waker;
use core::time::Duration;

use cokern::{Cx, Error, Kernel, KernelStorage, TaskStorage};
use cokern_bare::Tickless;
use cokern_bare::timer::{EmbassyTimer, Timer};
use critical_section::Mutex;
use embassy_time_driver::{Driver, TICK_HZ, time_driver_impl};
use embassy_time_queue_utils::Queue;

use crate::board;
use crate::harness::{MICROSECOND, MILLISECOND, STACK, tests};

/// It counts with the board's timer, and has the board's alarm as its interrupt.
struct Clock(Mutex<RefCell<(Option<Counter>, Queue)>>);

struct Counter(board::Timer);

// SAFETY: there is one core.
unsafe impl Send for Counter {}

time_driver_impl!(static CLOCK: Clock = Clock(Mutex::new(RefCell::new((None, Queue::new())))));

impl Driver for Clock {
    fn now(&self) -> u64 {
        let ticks =
            critical_section::with(|cs| self.0.borrow_ref(cs).0.as_ref().unwrap().0.ticks());
        ticks / (u64::from(board::FREQUENCY) / TICK_HZ)
    }

    fn schedule_wake(&self, at: u64, waker: &Waker) {
        if critical_section::with(|cs| self.0.borrow_ref_mut(cs).1.schedule_wake(at, waker)) {
            wake_and_rearm();
        }
    }
}

/// What is due is woken here and now, with no interrupt.
fn wake_and_rearm() {
    critical_section::with(|cs| {
        let now = CLOCK.now();
        let next = CLOCK.0.borrow_ref_mut(cs).1.next_expiration(now);
        if next != u64::MAX {
            board::interrupt_after((next - now).min(TICK_HZ) as u32 * 1000, wake_and_rearm);
        }
    });
}

pub fn run(main: fn(&Cx)) {
    static KERNEL: KernelStorage<Tickless<EmbassyTimer>> = KernelStorage::new();
    static STACKS: [TaskStorage<STACK>; 3] = [const { TaskStorage::new() }; _];
    critical_section::with(|cs| CLOCK.0.borrow_ref_mut(cs).0 = Some(Counter(board::timer())));
    let builder = Kernel::builder(Tickless::new(EmbassyTimer)).guard(&board::GUARD).stacks(&STACKS);
    let mut kernel = builder.build_in(&KERNEL).unwrap();
    let main = kernel.spawn(main).unwrap();
    kernel.join(main).unwrap();
}

tests!(
    fn a_sleep_ends_on_time_even_if_its_alarm_is_due_as_it_is_set() {
        run(|cx| {
            for micros in (0..400).chain([1_000, 100_000]) {
                let (start, length) = (cx.now(), micros * MICROSECOND);
                cx.sleep(length).unwrap();
                let taken = cx.now() - start;
                assert!(
                    (length..length + MILLISECOND).contains(&taken),
                    "{taken:?} for {length:?}"
                );
            }
        });
    }

    fn a_long_sleep_takes_few_polls() {
        run(|cx| {
            let before = cx.counters().polls;
            cx.sleep(500 * MILLISECOND).unwrap();
            assert!(cx.counters().polls - before <= 3);
        });
    }

    fn the_futures_of_embassy_time_share_the_driver_with_the_kernel() {
        run(|cx| {
            let (start, wait) = (cx.now(), |millis| embassy_time::Timer::after_millis(millis));
            let other = cx.spawn(move |cx| cx.block_on(wait(30)).map(|()| cx.now())).unwrap();
            assert_eq!(
                cx.timeout(10 * MILLISECOND, || cx.block_on(wait(20))),
                Err(Error::TimedOut)
            );
            assert_eq!((cx.now() - start).as_millis(), 10);
            assert_eq!((other.join(cx).unwrap().unwrap() - start).as_millis(), 30);
            let skew = Duration::from_micros(embassy_time::Instant::now().as_micros());
            assert!(skew.abs_diff(cx.now() - cokern::Instant::ZERO) < MILLISECOND);
        });
    }
);
