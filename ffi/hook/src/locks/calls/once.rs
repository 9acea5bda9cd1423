//! Things that run once: `pthread_once`, and the initialisers of C++ statics.

#![allow(unsafe_code)]

use core::cell::Cell;
use core::ffi::{c_int, c_void};
use core::ptr;
use core::sync::atomic::{AtomicI32, Ordering::AcqRel, Ordering::Acquire};

use cokern_ffi::context::inside;
use cokern_ffi::sys::loader;
use libc::EBUSY;

use crate::interpose::{interpose, is_in_loader, own_task, waiting_task};
use crate::locks::waiting::Lock;
use crate::owned::{exit, mutexes, residents, stop};

/// States of a `pthread_once_t`.
const IN_PROGRESS: c_int = 1;
const DONE: c_int = 2;

/// States of a static's guard. The ABI fixes the first. The others are those of libstdc++, of which a
/// program may have a private copy that works on the same guard.
const GUARD_DONE: c_int = 1;
const GUARD_PENDING: c_int = 1 << 8;
const GUARD_AWAITED: c_int = 1 << 16;

interpose! {
    fn pthread_once, __pthread_once(once: &AtomicI32, routine: *const c_void) -> c_int = |_| await_once(once);
    fn call_once(once: &AtomicI32, routine: *const c_void) -> () = |_| await_once(once);
}

// libstdc++ would take a second task for a recursion, while the process has one thread. And there may
// be no real function to call: its library can come later, by `dlopen`.
#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn __cxa_guard_acquire(guard: &AtomicI32) -> c_int {
    let address = ptr::from_ref(guard).addr();
    loop {
        // SAFETY: the task is used only in this turn.
        let task = unsafe { own_task() };
        task.inspect(|_| mutexes::reserve());
        let Err(state) = guard.compare_exchange(0, GUARD_PENDING, AcqRel, Acquire) else {
            task.inspect(|task| {
                mutexes::forget(address);
                mutexes::acquired(task, address, false);
            });
            return 1;
        };
        if state & GUARD_DONE != 0 {
            return 0;
        }
        let awaited = state | GUARD_AWAITED;
        if guard.compare_exchange(state, awaited, AcqRel, Acquire).is_ok() {
            await_guard(guard, awaited);
            // SAFETY: nothing here has a destructor.
            unsafe { exit::divert_if_due() };
        }
    }
}

#[unsafe(no_mangle)]
extern "C" fn __cxa_guard_release(guard: &AtomicI32) {
    settle_guard(guard, GUARD_DONE);
}

#[unsafe(no_mangle)]
extern "C" fn __cxa_guard_abort(guard: &AtomicI32) {
    settle_guard(guard, 0);
}

extern "C" fn await_guard(guard: &AtomicI32, state: c_int) {
    const CALL: &str = "a static's initialisation";
    let address = ptr::from_ref(guard).addr();
    // SAFETY: the task is used only in this call, and the futex is valid.
    unsafe {
        let (task, holder) = (own_task(), mutexes::holder(address));
        let is_alone = task.is_none() && __libc_single_threaded.load(Acquire);
        if holder.zip(task).is_some_and(|(holder, task)| holder.is(task))
            || holder.is_none() && is_alone
        {
            stop(CALL, "it needs that same static");
        }
        match (task.filter(|_| !is_in_loader()), holder) {
            (None, Some(holder)) => stop(
                CALL,
                format_args!("task {} is in the middle of it, and cannot run now", holder.id),
            ),
            // With its hooks off, it must still let the holder run.
            (Some(task), _) if holder.is_some() || waiting_task().is_some() => {
                let mut attempt = || if guard.load(Acquire) == state { EBUSY } else { 0 };
                Lock::new("__cxa_guard_acquire", address).acquire(task, &mut attempt);
            }
            _ => {
                _ = inside(|| {
                    libc::syscall(libc::SYS_futex, guard, libc::FUTEX_WAIT, state, 0_usize)
                })
            }
        }
    }
}

unsafe extern "C" {
    safe static __libc_single_threaded: core::sync::atomic::AtomicBool;
}

fn settle_guard(guard: &AtomicI32, state: c_int) {
    if residents::count() > 0 {
        mutexes::forget(ptr::from_ref(guard).addr());
    }
    if guard.swap(state, AcqRel) & GUARD_AWAITED != 0 {
        // SAFETY: the futex is valid. Our own `syscall` wakes the tasks too.
        inside(|| unsafe { libc::syscall(libc::SYS_futex, guard, libc::FUTEX_WAKE, c_int::MAX) });
    }
}

/// Parks while another task or thread is running the routine. Then passes through, to a real call
/// that will not block.
#[inline]
unsafe fn await_once<T>(once: &AtomicI32) -> Option<T> {
    #[cold]
    unsafe fn contend(once: &AtomicI32) -> Option<()> {
        let mut attempt = || if once.load(Acquire) & IN_PROGRESS == 0 { 0 } else { EBUSY };
        // SAFETY: the task is used only in this call.
        let task = unsafe { own_task() }?;
        // The real call links a clean-up into the thread's list, and the routine may park.
        task.keep_libc_state();
        // SAFETY: as above.
        let task = (attempt() != 0).then(|| unsafe { waiting_task() })??;
        // libstdc++'s `std::call_once` passes its routine in these thread-local variables. Other
        // tasks may overwrite them while we are parked, so save and restore them.
        let kept = [c"_ZSt11__once_call", c"_ZSt15__once_callable"].map(|name| {
            // SAFETY: where it is defined, each is a pointer that belongs to this thread.
            inside(|| unsafe {
                let place =
                    loader::symbol(libc::RTLD_DEFAULT, name)?.cast::<Cell<*mut c_void>>().as_ref();
                Some((place, place.get()))
            })
        });
        // glibc ends the routine where no hook sees it.
        let lock = Lock::new("pthread_once", ptr::from_ref(once).addr());
        Lock { is_polled: true, ..lock }.acquire(task, &mut attempt);
        kept.into_iter().flatten().for_each(|(place, value)| place.set(value));
        Some(())
    }

    if once.load(Acquire) & DONE == 0 {
        // SAFETY: as the caller promises.
        unsafe { contend(once) };
    }
    None
}
