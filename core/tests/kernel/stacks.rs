#![allow(unsafe_code)]

use std::cell::{Cell, RefCell};
use std::hint::black_box;
use std::mem::MaybeUninit;
use std::ops::Range;
use std::rc::Rc;

use cokern::coroutine::CoroutineBuilder;
use cokern::inspect::{State, Subject};
use cokern::stack::{Guard, Guarded, MAX_NAME, Stack, Unguarded};
use cokern::{Cx, Error, Failure, Kernel, KernelStorage, Resumed, TaskStorage};
use cokern_mock::Mock;

use crate::support::{Log, ms, on_drop, run};

/// Enough for unoptimised code with a sanitizer.
const ROOMY: usize = 128 << 10;

// SAFETY: the tests stay far within their stacks.
const UNGUARDED: &Unguarded = unsafe { Unguarded::promise() };

fn memory(offset: usize, length: usize) -> &'static mut [MaybeUninit<u8>] {
    &mut Box::leak(Box::new_uninit_slice(offset + length))[offset..]
}

#[test]
fn lent_memory_may_have_any_alignment() {
    for offset in 0..16 {
        let stack = Stack::from_memory(memory(offset, ROOMY), UNGUARDED).unwrap();
        let probe = |_: &_, ()| {
            #[repr(align(16))]
            struct Aligned(#[allow(dead_code)] u8);
            let local = Aligned(0);
            (black_box(&raw const local).addr() % 16, format!("{:.1}", black_box(1.5f64)))
        };
        let mut coroutine =
            CoroutineBuilder::new().stack(stack).build::<_, (), _, _>(probe).unwrap();
        assert_eq!(coroutine.resume(()).unwrap(), Resumed::Returned((0, "1.5".into())));
    }
}

#[test]
fn too_little_memory_is_an_error_and_one_kibibyte_is_enough() {
    for length in 0..300 {
        let refused = Stack::from_memory(memory(length % 16, length), UNGUARDED);
        assert_eq!(refused.unwrap_err(), Error::StackTooSmall);
    }
    let stack = Stack::from_memory(memory(3, 1024), UNGUARDED).unwrap();
    assert!((700..1024).contains(&stack.size()));
}

#[test]
fn mapped_stacks_have_the_size_asked_for() {
    for size in [0, 1 << 10, 4097, 64 << 20] {
        assert!(Stack::new(size).unwrap().size() >= size);
    }
    for size in [usize::MAX, usize::MAX / 2, usize::MAX - 4096] {
        assert_eq!(Stack::new(size).unwrap_err(), Error::OutOfMemory);
    }
}

#[test]
fn a_large_stack_can_be_used_in_full() {
    let mut kernel = Kernel::new(Mock::new());
    let task = kernel.task().stack_size(16 << 20).spawn(|_| {
        let mut block = [1u8; 12 << 20];
        black_box(&mut block)[5]
    });
    assert_eq!(kernel.join(task.unwrap()).unwrap(), 1);
}

#[test]
fn all_that_remains_of_a_stack_can_be_used() {
    #[inline(never)]
    fn descend(floor: usize) {
        if cokern_asm::stack_pointer() > floor {
            descend(black_box(floor));
            black_box(floor);
        }
    }
    // The margin is for the last frames, also with a sanitizer.
    run(|cx| descend(cokern_asm::stack_pointer() - cx.remaining_stack().unwrap() + 2048));
}

#[test]
#[cfg_attr(target_env = "msvc", ignore = "Wine finds too few names in a PDB file")]
fn a_lent_stack_has_panics_unwinding_and_backtraces() {
    // Resolving a backtrace's symbols takes the most.
    static STORAGE: TaskStorage<{ 1 << 20 }> = TaskStorage::new();
    #[inline(never)]
    fn resumer_of_lent(coroutine: &mut cokern::Coroutine<(), String, ()>) -> String {
        black_box(coroutine.next().unwrap())
    }
    let log = Log::new();
    let held = log.on_drop("unwound");
    let body = move |yielder: &cokern::Yielder<(), String>, ()| {
        let _held = held;
        std::panic::catch_unwind(|| std::panic::resume_unwind(Box::new(()))).unwrap_err();
        yielder.suspend(std::backtrace::Backtrace::force_capture().to_string());
    };
    let stack = STORAGE.claim(UNGUARDED).unwrap();
    let mut coroutine = CoroutineBuilder::new().stack(stack).build(body).unwrap();
    let trace = resumer_of_lent(&mut coroutine);
    // The backtraces of `ucontext` end at a stack's root.
    assert_eq!(trace.contains("resumer_of_lent"), cokern_asm::STACK_OVERHEAD == 0, "{trace}");
    drop(coroutine);
    assert_eq!(log.take(), ["unwound"]);
}

#[test]
fn a_refused_spawn_hands_the_closure_back() {
    let refusals = |cx: &cokern::Cx| {
        let large = [7u8; 50_000];
        let refused = cx.task().stack_size(4096).spawn(move |_| large[9]).unwrap_err();
        assert_eq!((refused.error, (refused.value)(cx)), (Error::StackTooSmall, 7));
        let result = cx.task().stack_size(4096).spawn(|_| [0u8; 50_000]);
        assert_eq!(result.unwrap_err().error, Error::StackTooSmall);

        let name = "é".repeat(MAX_NAME / 2);
        assert_eq!(cx.task().name(&name).spawn(|_| ()).unwrap().name(), name);
        assert_eq!(
            cx.task().name(&(name + "x")).spawn(|_| ()).unwrap_err().error,
            Error::NameTooLong
        );
    };
    // Unoptimised code makes more copies of the closure than a 32-bit target's default stack holds.
    run(move |cx| cx.maybe_grow(usize::MAX, 1 << 20, || refusals(cx)).unwrap());
}

#[test]
fn the_high_water_mark_outlasts_the_frames() {
    #[inline(never)]
    fn dig() {
        black_box(&mut [0u8; 40_000]);
    }
    run(|cx| {
        let task = cx.task().measure_stack().spawn(|_| dig()).unwrap();
        assert!(task.stack_high_water_mark().unwrap() < 1000);
        task.wait(cx).unwrap();
        assert!((40_000..50_000).contains(&task.stack_high_water_mark().unwrap()));
        assert_eq!(cx.spawn(|_| ()).unwrap().stack_high_water_mark(), None);
    });
}

#[test]
fn static_storage_is_reused_once_nothing_refers_to_it() {
    static KERNEL: KernelStorage<Mock> = KernelStorage::new();
    static TASK: TaskStorage<ROOMY> = TaskStorage::new();
    let build = || Kernel::builder(Mock::new()).guard(UNGUARDED).build_in(&KERNEL);
    let mut kernel = build().unwrap();
    let spawn = |kernel: &Kernel<Mock>| {
        kernel.task().storage(&TASK).spawn(|cx| cx.waker().unwrap()).map_err(Error::from)
    };

    let task = spawn(&kernel).unwrap();
    assert_eq!(spawn(&kernel).unwrap_err(), Error::NoStorage);
    let waker = kernel.join(task).unwrap();
    assert_eq!(spawn(&kernel).unwrap_err(), Error::NoStorage);
    drop(kernel);
    assert_eq!(build().unwrap_err().error, Error::NoStorage);

    drop(waker);
    assert!(spawn(&build().unwrap()).is_ok());
}

#[test]
fn a_static_pool_serves_spawn_and_needs_a_guard() {
    static POOL: [TaskStorage<ROOMY>; 2] = [const { TaskStorage::new() }; 2];
    let unguarded = Kernel::builder(Mock::new()).stacks(&POOL).build();
    assert_eq!(unguarded.spawn(|_| ()).unwrap_err().error, Error::Unguarded);

    let mut kernel = Kernel::builder(Mock::new()).stacks(&POOL).guard(UNGUARDED).build();
    assert_eq!(
        kernel.task().stack_size(ROOMY + 1).spawn(|_| ()).unwrap_err().error,
        Error::NoStorage
    );
    let task = kernel.spawn(|cx| {
        for round in 0..5 {
            let child = cx.spawn(move |_| round).unwrap();
            assert_eq!(cx.spawn(|_| ()).unwrap_err().error, Error::NoStorage);
            assert_eq!(child.join(cx).unwrap(), round);
        }
    });
    kernel.join(task.unwrap()).unwrap();
}

/// Knows which stack it protects, and nothing more.
struct Spy;

thread_local! {
    static PROTECTED: Cell<Option<Guarded>> = const { Cell::new(None) };
    static SEEN: RefCell<Vec<String>> = const { RefCell::new(Vec::new()) };
}

// SAFETY: the tests stay far within their stacks.
unsafe impl Guard for Spy {
    unsafe fn prepare(&self, _: Range<*mut u8>) -> usize {
        32
    }

    unsafe fn protect(&self, stack: Option<Guarded>) -> Option<Guarded> {
        PROTECTED.replace(stack)
    }
}

/// Checks that the caller's stack is the protected one, and notes its name.
fn look() {
    let stack = PROTECTED.get().unwrap();
    // SAFETY: it is the current one.
    let (limit, size, name) = unsafe { (stack.limit().addr(), stack.size(), stack.name()) };
    assert!((limit..limit + size).contains(&cokern_asm::stack_pointer()), "{name}");
    SEEN.with_borrow_mut(|seen| seen.push(name.to_owned()));
}

#[test]
fn a_guard_follows_tasks_into_their_coroutines_and_segments() {
    static POOL: [TaskStorage<ROOMY>; 3] = [const { TaskStorage::new() }; 3];
    static NESTED: TaskStorage<ROOMY> = TaskStorage::new();
    let mut kernel = Kernel::builder(Mock::new()).stacks(&POOL).guard(&Spy).build();
    let first = kernel.task().name("a").spawn(|cx| {
        let inner = cx.clone();
        let build = CoroutineBuilder::new().name("nested").stack(NESTED.claim(&Spy).unwrap());
        let mut nested =
            build.build::<_, (), _, _>(move |_, ()| inner.sleep(ms(2)).map(|()| look())).unwrap();
        cx.resume(&mut nested, ()).unwrap();
        look();

        let mut mapped = cokern::Coroutine::<(), (), ()>::new(|_, ()| ()).unwrap();
        assert!(matches!(cx.resume(&mut mapped, ()), Err(Failure::Error(Error::Unguarded))));
    });
    let second = kernel.task().name("b").spawn(|cx| {
        cx.maybe_grow(usize::MAX, 1024, || cx.sleep(ms(1)).map(|()| look())).unwrap().unwrap();
        look();
    });
    kernel.join(first.unwrap()).unwrap();
    kernel.join(second.unwrap()).unwrap();
    assert_eq!(SEEN.take(), ["b", "b", "nested", "a"]);
    assert!(PROTECTED.get().is_none());
}

#[test]
fn a_guard_stays_on_the_task_while_a_listener_or_an_unused_input_blocks_there() {
    static STACKS: [TaskStorage<ROOMY>; 2] = [const { TaskStorage::new() }; 2];
    let mut kernel = Kernel::builder(Mock::new()).guard(&Spy).build();
    let task = kernel.task().name("task").storage(&STACKS[0]).spawn(|cx| {
        let own = cx.clone();
        let block = Rc::new(move || own.sleep(ms(1)).map(|()| look()).unwrap());
        let heard = Rc::clone(&block);
        let listener = Rc::new(move |_: Subject<'_>, _: State<'_>| heard());
        let build = CoroutineBuilder::new().listener(listener).stack(STACKS[1].claim(&Spy)?);
        let mut nested = build.build::<_, (), _, _>(|_, _| ())?;
        cx.resume(&mut nested, None)?;
        cx.resume(&mut nested, Some(on_drop(move || block())))
    });
    assert!(matches!(kernel.join(task.unwrap()).unwrap(), Err(Failure::Error(Error::Finished))));
    assert_eq!(SEEN.take(), ["task"; 4]);
}

#[test]
fn names_closures_and_results_of_every_size_survive_beside_each_other() {
    #[derive(Clone, Copy, PartialEq, Debug)]
    #[repr(align(64))]
    struct Wide<const BYTES: usize>([u8; BYTES]);

    fn check<T: Copy + PartialEq + std::fmt::Debug + 'static>(cx: &Cx, value: T) {
        let names = [0, 1, 7, 8, 23, 64, 128].map(|length| "n".repeat(length));
        let body = move |cx: &Cx| cx.yield_now().map(|()| value).unwrap();
        cx.scope(|scope| {
            let both = |name| {
                let task = || cx.task().name(name);
                (task().spawn(body).unwrap(), task().spawn_scoped(scope, body).unwrap())
            };
            let tasks = Vec::from_iter(names.iter().map(String::as_str).map(both));
            for ((plain, scoped), name) in tasks.into_iter().zip(&names) {
                scoped.wait(cx).unwrap();
                assert_eq!([plain.name(), scoped.name()], [name; 2]);
                assert_eq!([plain.join(cx).unwrap(), scoped.join(cx).unwrap()], [value; 2]);
            }
        });
    }
    macro_rules! check_sizes {
        ($cx:ident: $($bytes:literal)*) => {$(
            check($cx, [0xA5_u8; $bytes]);
            check($cx, Wide([0x5A; $bytes]));
        )*};
    }
    let mut kernel = Kernel::builder(Mock::new()).stack_size(1 << 20).build();
    let task = kernel.spawn(|cx| {
        check_sizes!(cx: 0 1 31 32 33 39 40 41 103 104 105 231 232 233 743 745 1767 1769 3751 3753 5000);
    });
    kernel.join(task.unwrap()).unwrap();
}

#[test]
fn the_schedule_is_the_same_whether_stacks_are_bound_early_or_late() {
    let schedule = |locals| {
        run(move |cx| {
            let log = Log::new();
            let start = |index| {
                let log = log.clone();
                let body = move |cx: &Cx| cx.sleep(ms(1)).map(|()| log.push(index));
                // With locals it has its stack at once. Without, it finds none warm.
                cx.task().locals(locals).spawn(body).unwrap()
            };
            let tasks = Vec::from_iter((0..1_000).map(start));
            tasks.into_iter().for_each(|task| task.join(cx).unwrap().unwrap());
            (log.take(), cx.counters().polls, cx.counters().switches)
        })
    };
    assert_eq!(schedule(0), schedule(8));
}

#[test]
fn tasks_start_in_order_whether_or_not_a_stack_is_warm() {
    run(|cx| {
        let log = Log::new();
        for wave in [3, 40, 5, 200] {
            let start = |index: usize| {
                let log = log.clone();
                let task = cx.task().stack_size((64 + index % 6 * 16) << 10);
                task.spawn(move |cx| {
                    (log.push(index), index.is_multiple_of(3) || cx.yield_now().is_ok())
                })
                .unwrap()
            };
            let tasks = Vec::from_iter((0..wave).map(start));
            assert!(
                cx.tasks()
                    .skip(1)
                    .all(|task| task.stack_size >= 64 << 10 && task.stack_used < 16 << 10)
            );
            assert!(tasks.into_iter().all(|task| task.join(cx).unwrap().1));
            assert_eq!(log.take(), Vec::from_iter(0..wave));
        }
    });
}
