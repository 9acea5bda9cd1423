//! Overflows and other faults, as signals.

use std::{mem, ptr};

use cokern::coroutine::CoroutineBuilder;

use crate::overflow::{RUNAWAY, assert_aborts_with, fault_elsewhere, recurse, run_among_others};
use crate::support::in_child;

/// What `std` gives each thread, and a thread of C lacks.
pub(crate) fn remove_signal_stack() {
    // SAFETY: all zeroes is a valid `stack_t`. Apple's systems check the size even here.
    unsafe {
        let none = libc::stack_t { ss_flags: libc::SS_DISABLE, ss_size: 1 << 20, ..mem::zeroed() };
        assert_eq!(libc::sigaltstack(&none, ptr::null_mut()), 0);
    }
}

#[test]
fn a_coroutine_is_named_on_a_thread_without_a_signal_stack() {
    let ending = in_child(|| {
        remove_signal_stack();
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
fn a_sent_signal_kills_a_process_without_a_handler() {
    let ending = in_child(|| {
        // SAFETY: the default needs nothing, and the signal is to end the process.
        unsafe {
            libc::signal(libc::SIGBUS, libc::SIG_DFL);
            run_among_others(|_| libc::raise(libc::SIGBUS) as u64);
        }
    });
    assert_eq!(ending.signal, Some(libc::SIGBUS));
}

#[test]
fn an_overflow_is_reported_before_the_programs_own_handlers_run() {
    extern "C" fn earlier(_: i32) {
        // SAFETY: this is safe in a signal handler.
        unsafe { libc::_exit(42) }
    }
    let ending = in_child(|| {
        for signal in [libc::SIGSEGV, libc::SIGBUS] {
            // SAFETY: the handler has the right type.
            unsafe { libc::signal(signal, earlier as *const () as usize) };
        }
        run_among_others(|_| recurse(0));
    });
    assert_aborts_with(ending, RUNAWAY);
}

#[test]
#[cfg(linux)] // Other systems end the process without calling a handler.
fn a_signal_that_has_no_room_on_the_stack_is_an_overflow() {
    use std::hint::black_box;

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
