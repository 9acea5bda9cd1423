//! Real overflows, and how much stack tasks use.

use core::hint::black_box;

use cokern::coroutine::CoroutineBuilder;
use cokern::{Cx, Error, TaskStorage, Yielder};

use crate::board;
use crate::harness::{Ending, SPARE, STACK, expect, forever, run, tests};

/// Recurses for ever where hardware stops it, and otherwise well past the end of the stack.
fn runaway() {
    #[inline(never)]
    fn recurse(floor: usize) {
        let frame = black_box([floor; 8]);
        if cokern_asm::stack_pointer() > floor {
            recurse(floor);
        }
        black_box(&frame);
    }
    recurse(if cfg!(board = "microbit") { (&raw const SPARE.1).addr() - 100 } else { 0 });
}

tests!(
    fn the_handler_gets_the_name_of_the_task() {
        run(|cx| {
            let turns = |cx: &Cx| (0..3).for_each(|_| cx.yield_now().unwrap());
            cx.task()
                .name("bystander")
                .spawn(move |cx| [(); 2].map(|()| turns(cx)))
                .unwrap()
                .detach();
            let task = cx.task().name("runaway").storage(&SPARE.1).spawn(move |cx| {
                turns(cx);
                expect(Ending::Overflow("runaway"));
                runaway();
            });
            task.unwrap().detach();
        });
    }

    fn the_handler_gets_the_name_of_a_nested_coroutine() {
        run(|_| {
            let builder =
                CoroutineBuilder::new().name("nested").stack(SPARE.1.claim(&board::GUARD).unwrap());
            let mut coroutine = builder.build(|_: &Yielder<(), ()>, ()| runaway()).unwrap();
            expect(Ending::Overflow("nested"));
            coroutine.resume(()).unwrap();
        });
    }

    fn a_coroutine_is_guarded_without_a_kernel() {
        let stack = SPARE.1.claim(&board::GUARD).unwrap();
        let builder = CoroutineBuilder::new().name("alone").stack(stack);
        let mut coroutine = builder.build(|_: &Yielder<(), ()>, ()| runaway()).unwrap();
        expect(Ending::Overflow("alone"));
        coroutine.resume(()).unwrap();
    }

    fn a_task_is_guarded_again_after_it_has_resumed_a_coroutine() {
        run(|cx| {
            let storage = TaskStorage::<{ STACK / 2 }>::new();
            // SAFETY: the program stops before this frame ends.
            let stack = unsafe { forever(&storage) }.claim(&board::GUARD).unwrap();
            let mut coroutine =
                CoroutineBuilder::new().stack(stack).build(|_: &Yielder<(), ()>, ()| ()).unwrap();
            let task = cx.task().name("resumer").storage(&SPARE.1).spawn(move |_| {
                coroutine.resume(()).unwrap();
                expect(Ending::Overflow("resumer"));
                runaway();
            });
            task.unwrap().wait(cx).unwrap();
        });
    }

    #[cfg(board = "mps2-an505")]
    fn a_frame_larger_than_the_stack_cannot_jump_the_limit() {
        run(|cx| {
            expect(Ending::Overflow("jumper"));
            let jump = |_: &Cx| _ = black_box(&core::mem::MaybeUninit::<[u8; 64 * 1024]>::uninit());
            cx.task().name("jumper").storage(&SPARE.1).spawn(jump).unwrap().detach();
        });
    }

    #[cfg(board = "mps2-an386")]
    fn an_exception_frame_below_the_largest_allowed_frame_cannot_jump_the_region() {
        run(|cx| {
            let task = cx.task().name("deep").storage(&SPARE.1).spawn(|cx| {
                let limit = cokern_asm::stack_pointer() - cx.remaining_stack().unwrap();
                expect(Ending::Overflow("deep"));
                board::interrupt_after(100_000, || panic!("the frame was stacked"));
                // SAFETY: it never returns. A floating-point instruction makes the exception frame
                // large, and the processor writes only the lowest words of that.
                unsafe {
                    core::arch::asm!(
                        "vmov s0, {0}; mov sp, {0}; 2: b 2b",
                        in(reg) (limit & !255) - 120,
                        options(noreturn),
                    )
                }
            });
            task.unwrap().detach();
        });
    }

    #[cfg(board = "riscv32-virt")]
    fn a_trap_below_the_largest_allowed_frames_stays_inside_the_storage() {
        run(|cx| {
            let task = cx.task().name("deep").storage(&SPARE.1).spawn(|cx| {
                let limit = cokern_asm::stack_pointer() - cx.remaining_stack().unwrap();
                expect(Ending::Overflow("deep"));
                // SAFETY: it never returns. These are two prologues, each of which writes only the
                // top of its frame, and the first does so just above the limit.
                unsafe {
                    core::arch::asm!(
                        "mv sp, {}; .rept 2; addi sp, sp, -128; sw ra, 124(sp); .endr; unimp",
                        in(reg) (limit & !255) + 16,
                        options(noreturn),
                    )
                }
            });
            task.unwrap().detach();
        });
    }

    #[cfg(board = "mps2-an505")]
    fn the_stack_limit_faults_before_a_canary_is_touched() {
        use cokern_bare::guard::Canary;
        // SAFETY: the processor stops the overflow.
        static CANARY: Canary = unsafe { Canary::new(crate::harness::on_overflow) };
        let builder = CoroutineBuilder::new().stack(SPARE.1.claim(&CANARY).unwrap());
        let mut coroutine = builder.build(|_: &Yielder<(), ()>, ()| runaway()).unwrap();
        expect(Ending::Panic("no overflow"));
        coroutine.resume(()).unwrap();
    }

    fn another_fault_is_not_taken_for_an_overflow() {
        run(|_| {
            expect(Ending::Panic("no overflow"));
            // SAFETY: nothing is mapped here, so it faults.
            unsafe { (0xd000_0000_usize as *const u32).read_volatile() };
        });
    }

    fn storage_that_the_guard_would_fill_is_refused() {
        static TINY: TaskStorage<16> = TaskStorage::new();
        assert_eq!(TINY.claim(&board::GUARD).unwrap_err(), Error::StackTooSmall);
    }

    fn the_high_water_mark_follows_the_deepest_frame() {
        #[inline(never)]
        fn occupy<const BYTES: usize>(_: &Cx) {
            black_box(&mut [0_u8; BYTES]);
        }
        run(|cx| {
            let [shallow, deep] = [occupy::<400>, occupy::<1000>].map(|body| {
                let task = cx.task().measure_stack().spawn(body).unwrap();
                task.wait(cx).unwrap();
                task.stack_high_water_mark().unwrap()
            });
            assert!(shallow >= 400 && (584..=616).contains(&(deep - shallow)), "{shallow}, {deep}");
        });
    }

    #[cfg(all(optimised, target_arch = "arm"))]
    fn a_task_that_sleeps_and_waits_fits_in_512_bytes() {
        static SIGNAL: cokern::Signal = cokern::Signal::new();
        run(|cx| {
            let body =
                |cx: &Cx| cx.sleep(crate::harness::MILLISECOND).and_then(|()| SIGNAL.wait(cx));
            let task = cx.task().measure_stack().spawn(body).unwrap();
            board::interrupt_after(5_000_000, || SIGNAL.raise());
            task.wait(cx).unwrap();
            let exception_frame = if cfg!(target_abi = "eabihf") { 108 } else { 36 };
            let used = task.stack_high_water_mark().unwrap();
            assert!(used + exception_frame <= 512, "{used}");
        });
    }

    fn a_control_block_is_at_most_96_bytes() {
        assert!(size_of::<TaskStorage<512>>() <= 512 + 96, "{}", size_of::<TaskStorage<512>>());
    }
);
