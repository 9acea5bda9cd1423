use std::hint::black_box;
use std::ptr;

use cokern::coroutine::CoroutineBuilder;
use cokern::{Cx, Kernel};
use cokern_mock::Mock;

use crate::support::{Ending, in_child};

pub(crate) const RUNAWAY: &str = "task 'runaway' overflowed its stack of 64 KiB (65536 bytes)";

pub(crate) fn recurse(depth: u64) -> u64 {
    if black_box(true) { black_box(recurse(depth + 1)) + 1 } else { depth }
}

/// Runs `body` between two tasks with neighbouring stacks.
pub(crate) fn run_among_others(body: fn(&Cx) -> u64) {
    let mut kernel = Kernel::builder(Mock::new()).stack_size(64 << 10).build();
    kernel.task().name("below").spawn(Cx::yield_now).unwrap().detach();
    kernel.task().name("runaway").spawn(body).unwrap().detach();
    kernel.task().name("above").spawn(Cx::yield_now).unwrap().detach();
    kernel.run().unwrap();
}

pub(crate) fn fault_elsewhere(_: &Cx) -> u64 {
    // SAFETY: a volatile read may be of any address; this one is to fault.
    unsafe { ptr::without_provenance::<u64>(black_box(16)).read_volatile() }
}

#[track_caller]
pub(crate) fn assert_aborts_with(ending: Ending, message: &str) {
    assert!(ending.stderr.contains(message), "{}", ending.stderr);
    #[cfg(unix)]
    assert_eq!(ending.signal, Some(libc::SIGABRT));
    #[cfg(windows)]
    {
        use windows_sys::Win32::Foundation::{STATUS_STACK_BUFFER_OVERRUN, STATUS_STACK_OVERFLOW};
        // The second is how `std` aborts.
        let is_overflow = message.contains("overflowed");
        let code = if is_overflow { STATUS_STACK_OVERFLOW } else { STATUS_STACK_BUFFER_OVERRUN };
        assert_eq!(ending.code, Some(code));
    }
}

#[test]
fn endless_recursion_names_the_task_and_its_stack_size() {
    assert_aborts_with(in_child(|| run_among_others(|_| recurse(0))), RUNAWAY);
}

#[test]
fn a_recursion_that_blocks_at_each_level_is_an_overflow_and_no_error() {
    fn recurse_yielding(cx: &Cx) -> u64 {
        if cx.yield_now().is_ok() {
            black_box(recurse_yielding(cx)) + 1
        } else {
            std::process::exit(1)
        }
    }
    assert_aborts_with(in_child(|| run_among_others(recurse_yielding)), RUNAWAY);
}

#[test]
fn a_coroutine_on_another_thread_is_named() {
    let ending = in_child(|| {
        run_among_others(|_| 0);
        let run = || {
            let build = CoroutineBuilder::new().name("far").stack_size(64 << 10);
            build.build::<_, (), _, _>(|_, ()| recurse(0)).unwrap().resume(()).unwrap();
        };
        std::thread::spawn(run).join().unwrap();
    });
    assert_aborts_with(ending, "coroutine 'far' overflowed its stack of 64 KiB");
}

#[test]
fn one_frame_of_many_pages_is_caught() {
    // Without stack probes, only a frame that ends inside the guard is caught.
    const BYTES: usize = if cfg!(target_arch = "arm") { 160 << 10 } else { 1 << 20 };
    let huge_frame = |_: &Cx| black_box(&mut [0u64; BYTES / 8])[0];
    assert_aborts_with(in_child(|| run_among_others(huge_frame)), RUNAWAY);
}

#[test]
fn a_reused_stack_is_still_guarded() {
    let ending = in_child(|| {
        // Keeps the slab mapped while the others' pages are handed back.
        let _held = cokern::stack::Stack::new(64 << 10).unwrap();
        let mut kernel = Kernel::builder(Mock::new()).stack_size(64 << 10).build();
        (0..10).for_each(|_| drop(kernel.task().name("earlier").spawn(|_| ()).unwrap()));
        kernel.spawn(|cx| cx.sleep(std::time::Duration::from_secs(1))).unwrap().detach();
        kernel.run().unwrap();
        drop(kernel);
        run_among_others(|_| recurse(0));
    });
    assert_aborts_with(ending, RUNAWAY);
}

#[test]
fn a_segment_bears_its_tasks_name() {
    let grown = |cx: &Cx| cx.maybe_grow(usize::MAX, 128 << 10, || recurse(0)).unwrap();
    assert_aborts_with(
        in_child(|| run_among_others(grown)),
        "'runaway' overflowed its stack segment of 128 KiB",
    );
}

#[test]
fn a_threads_own_overflow_is_still_reported_by_std() {
    let ending = in_child(|| {
        run_among_others(|_| 0);
        #[cfg(windows)]
        crate::windows::exit_after_other_handlers();
        recurse(0);
    });
    assert_aborts_with(ending, "has overflowed its stack");
}

#[test]
fn a_scope_that_cannot_wait_for_its_children_aborts() {
    let ending = in_child(|| {
        run_among_others(|cx| {
            let inner = cx.clone();
            let body = move |yielder: &cokern::Yielder<(), ()>, ()| {
                inner.scope(|scope| (scope.spawn(Cx::park).is_ok(), yielder.suspend(())).1);
            };
            let mut coroutine = CoroutineBuilder::new().stack_size(1 << 20).build(body).unwrap();
            cx.resume(&mut coroutine, ()).map_or(0, |_| 1)
        });
    });
    assert_aborts_with(ending, "a scope cannot wait for its children");
}
