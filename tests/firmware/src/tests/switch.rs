//! The switch, under a storm of interrupts.

#[path = "../../../../asm/tests/switch/registers/probe.rs"]
mod probe;

use core::hint::black_box;

use cokern::coroutine::CoroutineBuilder;
use cokern::{Cx, Resumed, TaskStorage, Yielder};
use portable_atomic::{AtomicU32, Ordering::Relaxed};

use crate::board;
use crate::harness::{MICROSECOND, STACK, forever, run, tests};

static STRIKES: AtomicU32 = AtomicU32::new(0);

/// Interrupts at ever-changing intervals, so that they land on every instruction of a switch.
fn storm() {
    let count = STRIKES.fetch_add(1, Relaxed);
    black_box(black_box(count as f32) * 1.5);
    let pause = if cfg!(optimised) { 20_000 } else { 300_000 };
    board::interrupt_after(pause + (count.wrapping_mul(0x9e37_79b9) >> 18), storm);
}

/// Switches in each way until the storm has struck often.
fn keep_registers(cx: &Cx, seed: usize) {
    while STRIKES.load(Relaxed) < 20_000 {
        assert_eq!(probe::changed_by(seed, &|| cx.yield_now().unwrap()), 0);
        assert_eq!(probe::changed_by(seed + 64, &|| cx.sleep(MICROSECOND).unwrap()), 0);
    }
}

tests!(
    fn the_probe_notices_a_changed_register() {
        assert_ne!(probe::changed_by_vandal(1), 0);
    }

    fn tasks_on_lower_and_higher_stacks_keep_their_registers_in_a_storm() {
        run(|cx| {
            storm();
            for seed in [0x1000, 0x2000, 0x3000] {
                cx.spawn(move |cx| keep_registers(cx, seed)).unwrap().detach();
            }
        });
    }

    fn a_coroutine_and_the_main_stack_keep_their_registers_in_a_storm() {
        let storage = TaskStorage::<STACK>::new();
        // SAFETY: the coroutine ends before the storage.
        let stack = unsafe { forever(&storage) }.claim(&board::GUARD).unwrap();
        let body = |yielder: &Yielder<(), ()>, ()| {
            while STRIKES.load(Relaxed) < 20_000 {
                assert_eq!(probe::changed_by(0x4000, &|| yielder.suspend(())), 0);
            }
        };
        let coroutine =
            core::cell::RefCell::new(CoroutineBuilder::new().stack(stack).build(body).unwrap());
        let running = core::cell::Cell::new(true);
        storm();
        while running.get() {
            let resume = || {
                running
                    .set(matches!(coroutine.borrow_mut().resume(()).unwrap(), Resumed::Yielded(())))
            };
            assert_eq!(probe::changed_by(0x5000, &resume), 0);
        }
    }

    #[cfg(board = "mps2-an505")]
    fn no_interrupt_finds_a_switch_without_its_stack_limit() {
        const ENOUGH: u32 = 2_000;
        fn inspect() {
            let count = STRIKES.fetch_add(1, Relaxed);
            if count < ENOUGH {
                let limit: u32;
                // SAFETY: it only reads a register.
                unsafe { core::arch::asm!("mrs {}, psplim", out(reg) limit) };
                assert_ne!(limit, 0, "an exception frame could have overflowed unnoticed");
                board::interrupt_after(20_000 + (count.wrapping_mul(0x9e37_79b9) >> 18), inspect);
            }
        }
        run(|cx| {
            let body = |yielder: &Yielder<(), ()>, ()| {
                while STRIKES.load(Relaxed) < ENOUGH {
                    yielder.suspend(());
                }
            };
            let stack = crate::harness::SPARE.1.claim(&board::GUARD).unwrap();
            let mut coroutine = CoroutineBuilder::new().stack(stack).build(body).unwrap();
            inspect();
            while matches!(cx.resume(&mut coroutine, ()).unwrap(), Resumed::Yielded(())) {}
        });
    }

    fn the_handler_that_interrupts_a_task_has_an_aligned_stack() {
        run(|_| {
            board::interrupt_after(5_000_000, || {
                let local = 0_u64;
                assert!(black_box(&raw const local).is_aligned());
                STRIKES.store(1, Relaxed);
            });
            while STRIKES.load(Relaxed) == 0 {}
        });
    }

    #[cfg(target_arch = "arm")]
    fn an_interrupt_costs_a_task_only_one_exception_frame() {
        crate::harness::run_on::<STACK, 2>(crate::harness::Poller::new(board::timer()), |cx| {
            let greedy = || {
                black_box(&mut [1_u8; 1024]);
                STRIKES.store(1, Relaxed);
            };
            let spin = |_: &Cx| while STRIKES.load(Relaxed) == 0 {};
            let task = cx.task().measure_stack().spawn(spin).unwrap();
            board::interrupt_after(5_000_000, greedy);
            task.wait(cx).unwrap();
            assert!(task.stack_high_water_mark().unwrap() < 1024);
        });
    }
);
