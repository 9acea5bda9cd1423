//! Every way to switch panics while interrupts are masked.

use cokern::coroutine::CoroutineBuilder;
use cokern::{Coroutine, Yielder};

use crate::board;
use crate::harness::{Ending, KERNEL, MILLISECOND, Poller, SPARE, builder, expect, run, tests};

fn refused<T>(switch: impl FnOnce() -> T) {
    expect(Ending::Panic("critical section"));
    critical_section::with(|_| drop(switch()));
}

fn coroutine(body: fn(&Yielder<(), ()>, ())) -> Coroutine<(), (), ()> {
    // What `Pmp` leaves of the spare stack is too little for a panic.
    static LARGE: cokern::TaskStorage<{ crate::harness::STACK }> = cokern::TaskStorage::new();
    let stack = if cfg!(target_arch = "riscv32") {
        LARGE.claim(&board::GUARD)
    } else {
        SPARE.1.claim(&board::GUARD)
    };
    CoroutineBuilder::new().stack(stack.unwrap()).build(body).unwrap()
}

tests!(
    fn yielding_panics() {
        run(|cx| refused(|| cx.yield_now()));
    }

    fn sleeping_panics() {
        run(|cx| refused(|| cx.sleep(MILLISECOND)));
    }

    fn running_the_kernel_panics() {
        let mut kernel = builder(Poller::new(board::timer())).build_in(&KERNEL).unwrap();
        refused(|| kernel.run());
    }

    fn resuming_a_coroutine_panics() {
        refused(|| coroutine(|_, ()| ()).resume(()));
    }

    fn suspending_a_coroutine_panics() {
        coroutine(|yielder, ()| refused(|| yielder.suspend(()))).resume(()).unwrap();
    }

    fn resuming_a_coroutine_in_an_interrupt_panics() {
        expect(Ending::Panic("critical section"));
        board::interrupt_after(0, || drop(coroutine(|_, ()| ()).resume(())));
        (0..10_000).for_each(|n| _ = core::hint::black_box(n));
    }

    #[cfg(any(board = "mps2-an386", board = "mps2-an505"))]
    fn yielding_under_a_priority_mask_panics() {
        run(|cx| {
            expect(Ending::Panic("critical section"));
            cortex_m::register::basepri_max::write(0x80);
            cx.yield_now().unwrap();
        });
    }
);
