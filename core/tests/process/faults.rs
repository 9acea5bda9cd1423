//! The program's own `SIGSEGV` handlers, behind ours.

use std::ffi::{c_int, c_void};
use std::hint::black_box;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Mutex, MutexGuard};
use std::{mem, ptr};

use cokern::stack::{exchange_fault_action, use_c_stacks};
use libc::{SA_NODEFER, SA_ONSTACK, SA_RESETHAND, SIGSEGV, SIGUSR1, SIGUSR2, sigaction, siginfo_t};

use crate::overflow::{RUNAWAY, assert_aborts_with, recurse, run_among_others};
use crate::support::{in_child, passes_in_child};

type Handler = extern "C" fn(c_int, *mut siginfo_t, *mut c_void);

/// What `unprotect` has seen: how often it ran, the address of a local, and which signals were blocked.
static CALLS: AtomicUsize = AtomicUsize::new(0);
static POSITION: AtomicUsize = AtomicUsize::new(0);
static BLOCKED: Mutex<[bool; 3]> = Mutex::new([false; 3]);

fn action(handler: Handler, flags: c_int) -> sigaction {
    // SAFETY: all zeroes is a valid `sigaction`.
    let none: sigaction = unsafe { mem::zeroed() };
    sigaction { sa_sigaction: handler as usize, sa_flags: flags | libc::SA_SIGINFO, ..none }
}

fn install(new: sigaction) -> sigaction {
    let mut old = new;
    // SAFETY: the actions here have the right types.
    assert_eq!(unsafe { libc::sigaction(SIGSEGV, &new, &mut old) }, 0);
    old
}

fn exchange(new: Option<&sigaction>) -> Option<sigaction> {
    // SAFETY: the actions here have the right types.
    unsafe { exchange_fault_action(new) }
}

fn make_a_kernel() {
    run_among_others(|_| 0);
}

fn blocked() -> [bool; 3] {
    // SAFETY: the pointers are to a local.
    unsafe {
        let mut set = mem::zeroed();
        libc::pthread_sigmask(libc::SIG_BLOCK, ptr::null(), &mut set);
        [SIGSEGV, SIGUSR1, SIGUSR2].map(|signal| libc::sigismember(&set, signal) == 1)
    }
}

/// Writes to a page that only a handler can make writable.
#[inline(never)]
fn fault() {
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
    // SAFETY: the page is new, and the write is to fault.
    unsafe { libc::mmap(ptr::null_mut(), 1, 0, flags, -1, 0).cast::<u8>().write_volatile(1) };
}

extern "C" fn unprotect(_: c_int, info: *mut siginfo_t, _: *mut c_void) {
    CALLS.fetch_add(1, SeqCst);
    POSITION.store((&raw const info).addr(), SeqCst);
    *BLOCKED.lock().unwrap() = blocked();
    // SAFETY: the page is that of `fault`.
    unsafe { libc::mprotect((*info).si_addr(), 1, libc::PROT_READ | libc::PROT_WRITE) };
}

/// Faults, and returns whether `unprotect` ran just below the caller.
fn is_handled_on_this_stack() -> bool {
    let here = 0_u8;
    fault();
    (&raw const here).addr().wrapping_sub(POSITION.load(SeqCst)) < 48 << 10
}

#[test]
fn a_handler_runs_on_the_stack_that_it_asked_for() {
    passes_in_child(|| {
        install(action(unprotect, 0));
        run_among_others(|_| if is_handled_on_this_stack() { 0 } else { std::process::abort() });
        assert!(is_handled_on_this_stack());
        // `std` has given this thread a signal stack.
        exchange(Some(&action(unprotect, SA_ONSTACK))).unwrap();
        assert!(!is_handled_on_this_stack());
    });
}

#[test]
fn a_handler_that_wants_a_signal_stack_gets_ours_too() {
    passes_in_child(|| {
        // SAFETY: all zeroes is a valid `stack_t`, and no handler is running.
        unsafe {
            let none = libc::stack_t { ss_flags: libc::SS_DISABLE, ..mem::zeroed() };
            assert_eq!(libc::sigaltstack(&none, ptr::null_mut()), 0);
        }
        install(action(unprotect, SA_ONSTACK));
        make_a_kernel();
        // Go's runtime relies on any that it finds, and its own stacks have no room for a handler.
        assert!(!is_handled_on_this_stack());
    });
}

#[test]
fn a_fault_that_does_not_repeat_is_still_fatal() {
    let ending = in_child(|| {
        // SAFETY: all zeroes is the default action, and a valid `siginfo_t`.
        unsafe {
            install(mem::zeroed());
            make_a_kernel();
            // What Linux sends when another signal's frame does not fit.
            let mut info: siginfo_t = mem::zeroed();
            (info.si_signo, info.si_code) = (SIGSEGV, libc::SI_KERNEL);
            libc::syscall(
                libc::SYS_rt_tgsigqueueinfo,
                libc::getpid(),
                libc::gettid(),
                SIGSEGV,
                &info,
            );
        }
    });
    assert_eq!(ending.signal, Some(SIGSEGV), "{}", ending.stderr);
}

#[test]
fn registers_outlast_a_handler_that_faults_again() {
    extern "C" fn fault_again(signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
        static DEPTH: AtomicUsize = AtomicUsize::new(0);
        let depth = DEPTH.fetch_add(1, SeqCst);
        if depth < 3 {
            assert_eq!(sum_across_a_fault(depth as f64), depth as f64 * 6.0);
        }
        unprotect(signal, info, context);
    }
    /// The terms stay in floating-point registers, since nothing is called in between.
    #[inline(never)]
    fn sum_across_a_fault(value: f64) -> f64 {
        let (flags, terms) =
            (libc::MAP_PRIVATE | libc::MAP_ANONYMOUS, [value, value * 2.0, value * 3.0]);
        // SAFETY: the page is new, the write is to fault, and the reads are of a local.
        unsafe {
            let page = libc::mmap(ptr::null_mut(), 1, 0, flags, -1, 0).cast::<u8>();
            let [a, b, c] = [&terms[0], &terms[1], &terms[2]];
            let (a, b, c) = (ptr::read_volatile(a), ptr::read_volatile(b), ptr::read_volatile(c));
            page.write_volatile(1);
            a + b + c
        }
    }
    passes_in_child(|| {
        install(action(fault_again, SA_NODEFER));
        make_a_kernel();
        assert_eq!((sum_across_a_fault(black_box(7.0)), CALLS.load(SeqCst)), (42.0, 4));
    });
}

#[test]
fn an_exchanged_action_has_its_mask_and_flags() {
    let ending = in_child(|| {
        assert!(exchange(None).is_none());
        make_a_kernel();
        let mut masking = action(unprotect, 0);
        // SAFETY: the pointer is to a local.
        unsafe { libc::sigaddset(&mut masking.sa_mask, SIGUSR1) };
        exchange(Some(&masking)).unwrap();
        fault();
        assert_eq!((*BLOCKED.lock().unwrap(), blocked()), ([true, true, false], [false; 3]));

        let old = exchange(Some(&action(unprotect, SA_NODEFER | SA_RESETHAND))).unwrap();
        assert_eq!((old.sa_sigaction, old.sa_flags), (masking.sa_sigaction, masking.sa_flags));
        // SAFETY: the pointer is to a local.
        assert_eq!(unsafe { libc::sigismember(&old.sa_mask, SIGUSR1) }, 1);
        fault();
        assert_eq!(*BLOCKED.lock().unwrap(), [false; 3]);
        assert_eq!(exchange(None).unwrap().sa_sigaction, libc::SIG_DFL);
        run_among_others(|_| recurse(0));
    });
    assert_aborts_with(ending, RUNAWAY);
}

#[test]
fn the_child_of_a_fork_can_exchange_its_action() {
    passes_in_child(|| {
        make_a_kernel();
        let mut status = -1;
        // SAFETY: the child makes only calls that are safe in a signal handler.
        unsafe {
            match libc::fork() {
                0 => libc::_exit(exchange(None).is_none().into()),
                child => libc::waitpid(child, &mut status, 0),
            }
        };
        assert_eq!(status, 0);
    });
}

#[test]
#[cfg(any(target_arch = "x86_64", target_arch = "x86"))] // Emulators make a `fork` of a `vfork`.
fn the_child_of_a_vfork_leaves_its_parents_action_alone() {
    extern "C" fn child(_: *mut c_void) -> c_int {
        exchange(Some(&action(unprotect, 0)));
        0
    }
    passes_in_child(|| {
        make_a_kernel();
        let (before, mut stack) = (exchange(None).unwrap(), vec![0_u128; 4096]);
        let (top, flags) = (stack.as_mut_ptr_range().end, libc::CLONE_VM | libc::CLONE_VFORK);
        // SAFETY: the child has a stack of its own, and has ended when the call returns.
        assert!(unsafe { libc::clone(child, top.cast(), flags, ptr::null_mut()) } > 0);
        assert_eq!(exchange(None).unwrap().sa_sigaction, before.sa_sigaction);
    });
}

static DISPLACED: Mutex<Option<sigaction>> = Mutex::new(None);

fn displaced() -> MutexGuard<'static, Option<sigaction>> {
    DISPLACED.lock().unwrap()
}

extern "C" fn pass_on(signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
    let handler = displaced().unwrap().sa_sigaction;
    // SAFETY: it is cokern's handler, which takes these arguments.
    let handler = unsafe { mem::transmute::<usize, Handler>(handler) };
    handler(signal, info, context);
    CALLS.fetch_add(10, SeqCst);
}

#[test]
fn a_kernel_for_c_gets_in_front_of_a_handler_that_passes_faults_on() {
    let ending = in_child(|| {
        use_c_stacks();
        install(action(unprotect, 0));
        make_a_kernel();
        let calls_for_a_fault = || (fault(), CALLS.swap(0, SeqCst)).1;
        for _ in 0..20 {
            *displaced() = Some(install(action(pass_on, 0)));
            assert!(exchange(None).is_none());
            assert_eq!(calls_for_a_fault(), 11);
            make_a_kernel();
            assert!(exchange(None).is_some());
            assert_eq!(calls_for_a_fault(), 11);
            install(displaced().unwrap());
            assert_eq!(calls_for_a_fault(), 1);
        }
        // A handler that keeps installing itself comes to pass faults on to its own layer.
        for _ in 0..3 {
            *displaced() = Some(install(action(pass_on, 0)));
            assert_eq!(calls_for_a_fault() % 10, 1);
            make_a_kernel();
            assert_eq!(calls_for_a_fault(), 11);
        }
        run_among_others(|_| recurse(0));
    });
    assert_aborts_with(ending, RUNAWAY);
}
