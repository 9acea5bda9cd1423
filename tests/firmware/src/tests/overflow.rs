//! Real overflows, and how much stack tasks use.

use core::hint::black_box;

use cokern::coroutine::CoroutineBuilder;
use cokern::{Cx, Error, TaskStorage, Yielder};

use crate::board;
use crate::harness::{Ending, Poller, SPARE, STACK, expect, forever, run, run_on, tests};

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

    #[cfg(optimised)]
    fn a_frame_that_has_jumped_the_guard_is_reported_at_its_first_blocking_call() {
        #[inline(never)]
        fn jump(cx: &Cx) {
            const BYTES: usize = if cfg!(board = "microbit") { 1120 } else { 1500 };
            let untouched = core::mem::MaybeUninit::<[u8; BYTES]>::uninit();
            black_box(&untouched);
            _ = black_box(cx.checkpoint("jump"));
            black_box(&untouched);
        }
        run(|cx| {
            expect(Ending::Overflow("jumper"));
            cx.task()
                .name("jumper")
                .storage(&SPARE.1)
                .measure_stack()
                .spawn(jump)
                .unwrap()
                .detach();
        });
    }

    fn a_blocking_call_from_a_coroutine_on_a_lower_stack_is_not_taken_for_a_jump() {
        run_on::<{ STACK * 2 }, 1>(Poller::new(board::timer()), |cx| {
            // A task's stack comes from the main stack, which lies above the statics or, on the
            // micro:bit, below them. One of these two is therefore lower than its resumer.
            let storage = TaskStorage::<{ STACK / 2 }>::new();
            // SAFETY: the coroutine ends before the storage.
            let own = unsafe { forever(&storage) }.claim(&board::GUARD).unwrap();
            let resume = |cx: &Cx, stack| {
                let cx = cx.clone();
                let body = move |_: &Yielder<(), ()>, ()| cx.yield_now();
                let mut coroutine = CoroutineBuilder::new().stack(stack).build(body).unwrap();
                let ended = coroutine.resume(());
                assert!(matches!(ended, Ok(cokern::Resumed::Returned(Err(Error::WrongContext)))));
            };
            resume(cx, SPARE.1.claim(&board::GUARD).unwrap());
            cx.task().storage(&SPARE.1).spawn(move |cx| resume(cx, own)).unwrap().join(cx).unwrap();
        });
    }

    #[cfg(not(board = "microbit"))]
    fn a_task_with_another_guard_leaves_the_others_guarded() {
        run(|cx| {
            static OTHER: TaskStorage<STACK> = TaskStorage::new();
            // SAFETY: its task only yields.
            let stack = OTHER.claim(unsafe { cokern::stack::Unguarded::promise() }).unwrap();
            let turns = |cx: &Cx| (0..300).for_each(|_| cx.yield_now().unwrap());
            cx.task().stack(stack).spawn(move |cx| [(); 2].map(|()| turns(cx))).unwrap().detach();
            let task = cx.task().name("runaway").storage(&SPARE.1).spawn(move |cx| {
                turns(cx);
                expect(Ending::Overflow("runaway"));
                runaway();
            });
            task.unwrap().detach();
        });
    }

    #[cfg(not(board = "microbit"))]
    fn the_guard_follows_a_task_that_is_handed_over_to() {
        run(|cx| {
            let other = |cx: &Cx| while cx.yield_now().is_ok() {};
            cx.spawn(other).unwrap().detach();
            let task = cx.task().name("runaway").storage(&SPARE.1).spawn(|cx| {
                // By now strides are long, so this turn does not come from the loop.
                (0..41).for_each(|_| cx.yield_now().unwrap());
                expect(Ending::Overflow("runaway"));
                runaway();
            });
            task.unwrap().detach();
        });
    }

    #[cfg(board = "riscv32-virt")]
    fn an_overflow_is_reported_by_a_processor_that_gives_no_address() {
        board::HIDE_FAULT_ADDRESS.store(true, portable_atomic::Ordering::Relaxed);
        a_coroutine_is_guarded_without_a_kernel();
    }

    #[cfg(board = "riscv32-virt")]
    fn without_an_address_another_fault_is_still_no_overflow() {
        board::HIDE_FAULT_ADDRESS.store(true, portable_atomic::Ordering::Relaxed);
        another_fault_is_not_taken_for_an_overflow();
    }

    #[cfg(board = "riscv32-virt")]
    fn the_entries_do_not_overlap_where_the_processor_has_ranges() {
        use riscv::register::{Range, pmpaddr0, pmpaddr1, pmpaddr2, pmpcfg0};
        run(|_| {
            assert!((0..3).all(|entry| pmpcfg0::read().into_config(entry).range == Range::TOR));
            assert!(pmpaddr0::read() < pmpaddr1::read() && pmpaddr1::read() < pmpaddr2::read());
        });
    }

    #[cfg(board = "riscv32-virt")]
    fn two_entries_are_enough_where_they_may_overlap() {
        // SAFETY: it locks entry 2, which matches nothing.
        unsafe { core::arch::asm!("csrs pmpcfg0, {}", in(reg) 0x80_0000) };
        a_coroutine_is_guarded_without_a_kernel();
    }

    #[cfg(board = "riscv32-virt")]
    fn locked_entries_are_refused() {
        // SAFETY: it locks entry 0, which matches nothing.
        unsafe { core::arch::asm!("csrs pmpcfg0, {}", in(reg) 0x80) };
        expect(Ending::Panic("locked or missing"));
        _ = SPARE.1.claim(&board::GUARD);
    }

    #[cfg(all(board = "mps2-an386", has_fpu))]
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
                        ".fpu vfpv3-d16; vmov s0, {0}; mov sp, {0}; 2: b 2b",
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
                // SAFETY: it never returns. These are two prologues, each of which saves 64 bytes at
                // the top of its frame, and the first does so just above the limit.
                unsafe {
                    core::arch::asm!(
                        "mv sp, {}; .rept 2; addi sp, sp, -192; sw ra, 188(sp); sw ra, 128(sp); .endr; unimp",
                        in(reg) (limit & !255) + 64,
                        options(noreturn),
                    )
                }
            });
            task.unwrap().detach();
        });
    }

    #[cfg(board = "mps2-an505")]
    fn a_canary_reports_the_fault_of_the_stack_limit_as_it_would_on_baseline() {
        let builder = CoroutineBuilder::new().name("limited");
        let builder = builder.stack(SPARE.1.claim(&board::CANARY).unwrap());
        let mut coroutine = builder.build(|_: &Yielder<(), ()>, ()| runaway()).unwrap();
        expect(Ending::Overflow("limited"));
        coroutine.resume(()).unwrap();
    }

    #[cfg(board = "mps2-an505")]
    fn a_canary_takes_no_other_fault_for_an_overflow() {
        // SAFETY: nothing is mapped here, so it faults.
        let fault =
            |_: &Yielder<(), ()>, ()| unsafe { (0xd000_0000_usize as *const u32).read_volatile() };
        let builder = CoroutineBuilder::new().stack(SPARE.1.claim(&board::CANARY).unwrap());
        expect(Ending::Panic("no overflow"));
        builder.build(fault).unwrap().resume(()).unwrap();
    }

    #[cfg(all(optimised, not(board = "mps2-an505")))]
    fn a_canary_notices_the_largest_frame_that_is_not_probed() {
        // SAFETY: the overflow stays inside the pattern.
        static CANARY: cokern_bare::guard::Canary =
            unsafe { cokern_bare::guard::Canary::new(crate::harness::on_overflow) };
        let stack = SPARE.1.claim(&CANARY).unwrap();
        let builder = CoroutineBuilder::new().name("edge").stack(stack);
        let body = |_: &Yielder<(), ()>, ()| {
            let limit = (&raw const SPARE.1).expose_provenance() + 192;
            // SAFETY: this is where a frame of 184 unwritten bytes that begins at the limit would push.
            unsafe { core::ptr::with_exposed_provenance_mut::<u32>(limit - 188).write_volatile(0) };
        };
        expect(Ending::Overflow("edge"));
        builder.build(body).unwrap().resume(()).unwrap();
    }

    #[cfg(all(optimised, not(board = "microbit")))]
    fn a_task_that_only_dumps_needs_at_most_a_kibibyte() {
        run(|cx| {
            let dump = |cx: &Cx| {
                use core::fmt::Write;
                struct Lines(usize);
                impl Write for Lines {
                    fn write_str(&mut self, text: &str) -> core::fmt::Result {
                        self.0 += text.bytes().filter(|byte| *byte == b'\n').count();
                        Ok(())
                    }
                }
                let mut lines = Lines(0);
                write!(lines, "{}", cx.dump()).unwrap();
                assert_eq!(lines.0, 2);
            };
            let task = cx.task().name("dumper").measure_stack().spawn(dump).unwrap();
            cx.timeout(crate::harness::MILLISECOND * 99, || task.wait(cx)).unwrap();
            let used = task.stack_high_water_mark().unwrap();
            assert!(used <= 1024, "{used}");
        });
    }

    #[cfg(optimised)]
    fn a_future_that_does_not_fit_is_stopped_before_its_frame_jumps_the_guard() {
        struct Large;
        impl IntoFuture for Large {
            type Output = ();
            type IntoFuture = Buffered;
            fn into_future(self) -> Buffered {
                Buffered(core::mem::MaybeUninit::uninit())
            }
        }
        struct Buffered(core::mem::MaybeUninit<[u8; 1500]>);
        impl Future for Buffered {
            type Output = ();
            fn poll(
                self: core::pin::Pin<&mut Self>,
                _: &mut core::task::Context<'_>,
            ) -> core::task::Poll<()> {
                black_box(&self.0);
                core::task::Poll::Ready(())
            }
        }
        run(|cx| {
            expect(Ending::Overflow("large"));
            cx.task()
                .name("large")
                .storage(&SPARE.1)
                .spawn(|cx| cx.block_on(Large))
                .unwrap()
                .detach();
        });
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
    fn a_task_that_sleeps_and_waits_fits_in_about_512_bytes() {
        static SIGNAL: cokern::Signal = cokern::Signal::new();
        run(|cx| {
            let body =
                |cx: &Cx| cx.sleep(crate::harness::MILLISECOND).and_then(|()| SIGNAL.wait(cx));
            let task = cx.task().measure_stack().spawn(body).unwrap();
            board::interrupt_after(5_000_000, || SIGNAL.raise());
            task.wait(cx).unwrap();
            let exception_frame = if cfg!(has_fpu) { 108 } else { 36 };
            let used = task.stack_high_water_mark().unwrap();
            // Without LTO, a park has the code that watches a measured stack. The figures hold 512 with it.
            let limit = if cfg!(all(board = "mps2-an386", has_fpu)) { 544 } else { 512 };
            assert!(used + exception_frame <= limit, "{used}");
        });
    }

    fn a_control_block_is_at_most_96_bytes() {
        assert!(size_of::<TaskStorage<512>>() <= 512 + 96, "{}", size_of::<TaskStorage<512>>());
    }
);
