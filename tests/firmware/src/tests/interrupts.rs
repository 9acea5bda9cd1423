//! From an interrupt to a task: signals, queues and sources.

use core::cell::Cell;

use cokern::poller::{Interest, Source};
use cokern::{Cx, Error, Signal};
use cokern_bare::{Queue, interrupt};
use portable_atomic::{AtomicU32, Ordering::Relaxed};

use crate::board;
use crate::harness::{MICROSECOND, MILLISECOND, Poller, STACK, run, run_on, tests};

static SIGNAL: Signal = Signal::new();
static QUEUE: Queue<u32, 4> = Queue::new();
static COUNT: AtomicU32 = AtomicU32::new(0);

/// Lands an interrupt on each instruction from the start of a wait until after the sleep. A lost
/// wake would last until the timeout, or SysTick's next wrap.
fn sweep(cx: &Cx, handler: fn(), wait: impl Fn() -> cokern::Result<()>) {
    let instructions = if cfg!(optimised) { 1_500 } else { 20_000 };
    for nanos in (0..instructions * 64).step_by(50) {
        let start = cx.now();
        board::interrupt_after(nanos, handler);
        cx.timeout(100 * MILLISECOND, &wait).unwrap();
        assert!(cx.now() - start < 10 * MILLISECOND, "lost the interrupt after {nanos} ns");
    }
}

fn wait_for(cx: &Cx, number: u16) -> cokern::Result<()> {
    cx.wait(interrupt::source(number), Interest::READABLE).map(drop)
}

tests!(
    fn a_signal_raised_at_any_instruction_wakes_its_task() {
        run(|cx| sweep(cx, || SIGNAL.raise(), || SIGNAL.wait(cx)));
    }

    fn a_source_fired_at_any_instruction_wakes_its_task() {
        run(|cx| sweep(cx, || interrupt::fire(511), || wait_for(cx, 511)));
    }

    fn a_value_pushed_at_any_instruction_reaches_its_task() {
        run(|cx| sweep(cx, || QUEUE.try_push(1).unwrap(), || QUEUE.pop(cx).map(drop)));
    }

    fn an_interrupt_just_before_the_sleep_instruction_wakes_its_task() {
        let poller = Poller::new(board::timer()).idle_with(|_, _| {
            assert_eq!(COUNT.fetch_add(1, Relaxed), 0, "it slept again");
            board::interrupt_after(0, || SIGNAL.raise());
            (0..1000).for_each(|n| _ = core::hint::black_box(n));
            // SAFETY: it only waits.
            unsafe { core::arch::asm!("wfi") };
        });
        run_on::<STACK, 1>(poller, |cx| {
            SIGNAL.wait(cx).unwrap();
            assert!(COUNT.load(Relaxed) == 1 && cx.now().as_nanos() < 100_000_000);
        });
    }

    fn a_source_remembers_one_early_interrupt_and_no_other_number() {
        run(|cx| {
            [40, 40, 41].into_iter().for_each(interrupt::fire);
            cx.sleep(MILLISECOND).unwrap();
            let waits =
                [8, 40, 40].map(|number| cx.timeout(50 * MILLISECOND, || wait_for(cx, number)));
            assert_eq!(waits, [Err(Error::TimedOut), Ok(()), Err(Error::TimedOut)]);
        });
    }

    fn too_many_sources_and_unknown_ones_are_refused() {
        run(|cx| {
            use cokern::kernel::{Wait, Watcher};
            assert_eq!(cx.wait(Source(512), Interest::READABLE), Err(Error::InvalidInput));
            let mut watchers: [_; 9] =
                core::array::from_fn(|n| Watcher::new(Source(n as u64), Interest::READABLE));
            assert_eq!(cx.park_on(&Wait::new("nine"), &mut watchers), Err(Error::Full));
            interrupt::fire(8);
            cx.park_on(&Wait::new("eight"), &mut watchers[1..]).unwrap();
        });
    }

    fn two_readers_get_a_stream_from_an_interrupt_in_order() {
        const TOTAL: u32 = 5_000;
        fn produce() {
            // In bursts, so that the queue is often full.
            while COUNT.load(Relaxed) < TOTAL && QUEUE.try_push(COUNT.load(Relaxed)).is_ok() {
                COUNT.fetch_add(1, Relaxed);
            }
            let pause = if cfg!(optimised) { 100_000 } else { 1_000_000 };
            board::interrupt_after(pause + COUNT.load(Relaxed) % 97 * 1000, produce);
        }
        run(|cx| {
            let next = Cell::new(0);
            let read = |cx: &Cx| {
                for _ in 0..TOTAL / 2 {
                    assert_eq!(QUEUE.pop(cx).unwrap(), next.replace(next.get() + 1));
                }
            };
            produce();
            cx.scope(|scope| [(); 2].map(|()| drop(scope.spawn(read).unwrap())));
            assert_eq!(next.get(), TOTAL);
        });
    }

    fn a_full_queue_hands_the_value_back_and_an_interrupt_makes_room() {
        run(|cx| {
            (0..4).for_each(|value| QUEUE.try_push(value).unwrap());
            let full = QUEUE.try_push(4).unwrap_err();
            let late = cx.timeout(500 * MICROSECOND, || QUEUE.push(cx, 5)).unwrap_err();
            assert_eq!(
                [(full.value, full.error), (late.value, late.error)],
                [(4, Error::WouldBlock), (5, Error::TimedOut)]
            );
            board::interrupt_after(9_000_000, || assert_eq!(QUEUE.try_pop(), Ok(0)));
            QUEUE.push(cx, 6).unwrap();
            assert!(core::iter::from_fn(|| QUEUE.try_pop().ok()).eq([1, 2, 3, 6]));
        });
    }

    fn an_urgent_task_runs_at_the_next_switch_after_its_interrupt() {
        static TURNS: AtomicU32 = AtomicU32::new(0);
        run(|cx| {
            let urgent =
                |cx: &Cx| SIGNAL.wait(cx).map(|()| TURNS.load(Relaxed) - COUNT.load(Relaxed));
            let urgent = cx.task().priority(cokern::kernel::Priority::High).spawn(urgent).unwrap();
            board::interrupt_after(20_000_000, || {
                COUNT.store(TURNS.load(Relaxed), Relaxed);
                SIGNAL.raise();
            });
            while !urgent.is_finished() {
                TURNS.fetch_add(1, Relaxed);
                cx.yield_now().unwrap();
            }
            // One turn may be under way, and lower priorities are owed one now and then.
            assert!(urgent.join(cx).unwrap().unwrap() <= 2);
        });
    }
);
