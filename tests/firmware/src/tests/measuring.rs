//! The high-water mark after a frame that jumps the guard, and writes nothing near it.

use core::hint::black_box;
use core::mem::MaybeUninit;

use cokern::coroutine::CoroutineBuilder;
use cokern::stack::Stack;
use cokern::{Cx, Signal, TaskStorage, Yielder};

use crate::board;
use crate::harness::{Ending, KERNEL, MILLISECOND, Poller, STACK, builder, expect, forever, tests};

/// A measured stack, directly above another.
#[repr(C)]
#[cfg_attr(not(board = "microbit"), repr(align(256)))]
struct Neighbours<const BYTES: usize = 1024> {
    /// With its control block, it ends where the guard of `above` has no bytes to spare.
    below: TaskStorage<{ 2048 - 96 - if cfg!(target_arch = "riscv32") { 64 } else { 0 } }>,
    above: TaskStorage<BYTES>,
}

static RAISED: Signal = Signal::new();

/// Stacks for a test that needs more room on the upper one.
type Roomy = Neighbours<2048>;

fn with_neighbours<const BYTES: usize>(
    test: impl FnOnce(&Cx, &'static Neighbours<BYTES>) + 'static,
) {
    let stacks = (
        Neighbours { below: TaskStorage::new(), above: TaskStorage::new() },
        TaskStorage::<STACK>::new(),
    );
    // SAFETY: the kernel ends before this frame does.
    let (neighbours, main) = unsafe { forever(&stacks) };
    let mut kernel = builder(Poller::new(board::timer())).build_in(&KERNEL).unwrap();
    kernel.task().storage(main).spawn(move |cx| test(cx, neighbours)).unwrap().detach();
    kernel.run().unwrap();
}

/// Has a frame of `BYTES`, of which it writes the lowest byte, and calls `inside`.
#[inline(never)]
fn jump<const BYTES: usize>(inside: impl FnOnce()) {
    let mut frame = MaybeUninit::<[u8; BYTES]>::uninit();
    // SAFETY: the byte is the frame's.
    unsafe { black_box(&mut frame).as_mut_ptr().cast::<u8>().write_volatile(0x5a) };
    inside();
    black_box(&frame);
}

fn claim<const BYTES: usize>(storage: &'static TaskStorage<BYTES>) -> (usize, Stack) {
    // The stack-limit register lets no frame jump.
    if cfg!(board = "mps2-an505") {
        expect(Ending::Overflow("jumper"));
    }
    let stack = storage.claim(&board::GUARD).unwrap();
    (stack.size(), stack)
}

fn assert_full(cx: &Cx, stacks: &'static Neighbours, body: fn(&Cx, &'static Neighbours)) {
    let (size, stack) = claim(&stacks.above);
    let task = cx.task().name("jumper").stack(stack).measure_stack();
    let task = task.spawn(move |cx| body(cx, stacks)).unwrap();
    task.wait(cx).unwrap();
    assert_eq!(task.stack_high_water_mark(), Some(size));
}

fn spawn_neighbour<const BYTES: usize>(cx: &Cx, stacks: &'static Neighbours<BYTES>) {
    cx.task().storage(&stacks.below).spawn(|cx| cx.sleep(MILLISECOND * 99)).unwrap().detach();
}

#[inline(never)]
fn own_mark(cx: &Cx) -> Option<usize> {
    cx.tasks().find(|task| Some(task.id) == cx.task_id())?.stack_high_water_mark
}

tests!(
    fn a_write_to_a_parked_neighbour_fills_the_mark() {
        with_neighbours(|cx, stacks| {
            spawn_neighbour(cx, stacks);
            assert_full(cx, stacks, |_, _| jump::<1500>(|| ()));
        });
    }

    fn so_does_one_in_a_later_turn_to_a_neighbour_that_has_just_been_spawned() {
        with_neighbours(|cx, stacks| {
            assert_full(cx, stacks, |cx, stacks| {
                cx.yield_now().unwrap();
                spawn_neighbour(cx, stacks);
                jump::<1500>(|| ());
                cx.yield_now().unwrap();
            });
        });
    }

    fn a_task_sees_its_own_overflow_in_the_same_turn() {
        with_neighbours(|cx, stacks: &Roomy| {
            spawn_neighbour(cx, stacks);
            let (size, stack) = claim(&stacks.above);
            let task = cx.task().name("jumper").stack(stack).measure_stack().spawn(|cx| {
                jump::<2600>(|| ());
                own_mark(cx)
            });
            assert_eq!(task.unwrap().join(cx).unwrap(), Some(size));
        });
    }

    fn reading_the_clock_from_a_frame_that_has_jumped_fills_the_mark() {
        with_neighbours(|cx, stacks| {
            assert_full(cx, stacks, |cx, _| jump::<1500>(|| _ = black_box(cx.now())));
        });
    }

    fn an_interrupt_during_a_frame_that_has_jumped_fills_the_mark() {
        use portable_atomic::{AtomicBool, Ordering::Relaxed};
        static HANDLED: AtomicBool = AtomicBool::new(false);
        with_neighbours(|cx, stacks| {
            assert_full(cx, stacks, |_, _| {
                board::interrupt_after(100_000, || {
                    RAISED.raise();
                    HANDLED.store(true, Relaxed);
                });
                jump::<1500>(|| while !HANDLED.load(Relaxed) {});
            });
        });
    }

    #[cfg(board = "riscv32-virt")]
    fn a_write_below_the_region_fills_the_mark_of_a_coroutine() {
        with_neighbours(|_, stacks: &Neighbours| {
            let (size, stack) = claim(&stacks.above);
            let builder = CoroutineBuilder::new().stack(stack).measure_stack();
            let mut coroutine =
                builder.build(|_: &Yielder<(), ()>, ()| jump::<850>(|| ())).unwrap();
            coroutine.resume(()).unwrap();
            assert_eq!(coroutine.stack_high_water_mark(), Some(size));
        });
    }

    #[cfg(not(board = "mps2-an505"))]
    fn what_is_probed_counts_as_used() {
        with_neighbours(|cx, stacks: &Roomy| {
            let task = cx.task().storage(&stacks.above).measure_stack();
            let task = task.spawn(|_| cokern::probe_stack(1000)).unwrap();
            task.wait(cx).unwrap();
            assert!((1000..1200).contains(&task.stack_high_water_mark().unwrap()));
        });
    }

    fn work_on_a_lower_stack_is_not_taken_for_an_overflow() {
        fn interrupt_often() {
            RAISED.raise();
            board::interrupt_after(41_000, interrupt_often);
        }
        with_neighbours(|cx, stacks: &Roomy| {
            let body = move |cx: &Cx| {
                for _ in 0..20 {
                    let stack = stacks.below.claim(&board::GUARD).unwrap();
                    let dig = |yielder: &Yielder<(), ()>, ()| jump::<600>(|| yielder.suspend(()));
                    let mut coroutine = CoroutineBuilder::new().stack(stack).build(dig).unwrap();
                    (0..2).for_each(|_| _ = coroutine.resume(()).unwrap());
                    drop(coroutine);
                    let dig = |cx: &Cx| jump::<600>(|| cx.yield_now().unwrap());
                    cx.task().storage(&stacks.below).spawn(dig).unwrap().join(cx).unwrap();
                }
            };
            let (size, stack) = claim(&stacks.above);
            expect(Ending::Return);
            let task = cx.task().stack(stack).measure_stack().spawn(body).unwrap();
            interrupt_often();
            task.wait(cx).unwrap();
            assert!(task.stack_high_water_mark().unwrap() < size);
        });
    }
);
