use std::hint::black_box;
use std::{mem, ptr};

use cokern::coroutine::CoroutineBuilder;
use cokern::{Cx, Kernel};
use cokern_mock::Mock;

use crate::support::{Ending, in_child, without_guard_markers};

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

fn fault_elsewhere(_: &Cx) -> u64 {
    // SAFETY: a volatile read may be of any address; this one is to fault.
    unsafe { ptr::without_provenance::<u64>(black_box(16)).read_volatile() }
}

#[track_caller]
pub(crate) fn assert_aborts_with(ending: Ending, message: &str) {
    assert!(ending.stderr.contains(message), "{}", ending.stderr);
    assert_eq!(ending.signal, Some(libc::SIGABRT));
}

#[test]
fn endless_recursion_names_the_task_and_its_stack_size() {
    assert_aborts_with(in_child(|| run_among_others(|_| recurse(0))), RUNAWAY);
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
fn guards_hold_without_markers() {
    let ending = in_child(|| {
        without_guard_markers(libc::EINVAL);
        run_among_others(|_| recurse(0));
    });
    assert_aborts_with(ending, RUNAWAY);
}

#[test]
fn guards_hold_where_markers_only_pretend() {
    let ending = in_child(|| {
        without_guard_markers(0);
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
fn a_coroutine_is_named_on_a_thread_without_a_signal_stack() {
    let ending = in_child(|| {
        // SAFETY: all zeroes is a valid `stack_t`.
        unsafe {
            let none = libc::stack_t { ss_flags: libc::SS_DISABLE, ..mem::zeroed() };
            assert_eq!(libc::sigaltstack(&none, ptr::null_mut()), 0);
        }
        let build = CoroutineBuilder::new().name("two\nlines").stack_size(64 << 10);
        build.build::<_, (), _, _>(|_, ()| recurse(0)).unwrap().resume(()).unwrap();
    });
    assert_aborts_with(ending, r"coroutine 'two\nlines' overflowed its stack of 64 KiB");
}

#[test]
fn a_fault_elsewhere_reaches_the_earlier_handler() {
    extern "C" fn earlier(_: i32) {
        // SAFETY: this is safe in a signal handler.
        unsafe { libc::_exit(42) }
    }
    let ending = in_child(|| {
        // SAFETY: the handler has the right type.
        unsafe { libc::signal(libc::SIGSEGV, earlier as *const () as usize) };
        run_among_others(fault_elsewhere);
    });
    assert_eq!((ending.code, ending.stderr.as_str()), (Some(42), ""));
}

#[test]
fn a_fault_elsewhere_kills_a_process_without_a_handler() {
    let ending = in_child(|| {
        // SAFETY: the default needs nothing.
        unsafe { libc::signal(libc::SIGSEGV, libc::SIG_DFL) };
        run_among_others(fault_elsewhere);
    });
    assert_eq!(ending.signal, Some(libc::SIGSEGV));
    assert!(!ending.stderr.contains("overflow"));
}

#[test]
fn a_threads_own_overflow_is_still_reported_by_std() {
    let ending = in_child(|| {
        run_among_others(|_| 0);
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

#[test]
fn a_signal_that_has_no_room_on_the_stack_is_an_overflow() {
    extern "C" fn ignore(_: i32) {}
    fn recurse_under_signals() -> u64 {
        // SAFETY: the handler has the right type, and does nothing.
        unsafe {
            libc::signal(libc::SIGUSR1, ignore as *const () as usize);
            libc::raise(libc::SIGUSR1);
        }
        if black_box(true) { black_box(recurse_under_signals()) + 1 } else { 0 }
    }
    assert_aborts_with(in_child(|| run_among_others(|_| recurse_under_signals())), RUNAWAY);
}
