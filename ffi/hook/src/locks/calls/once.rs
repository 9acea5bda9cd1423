//! Things that run once: `pthread_once`, and the initialisers of C++ statics.

#![allow(unsafe_code)]

use core::cell::Cell;
use core::ffi::{c_int, c_void};
use core::ptr;
use core::sync::atomic::{AtomicI32, Ordering::AcqRel, Ordering::Acquire};

use cokern_ffi::context::inside;
use cokern_ffi::sys::loader;
use libc::EBUSY;

use crate::interpose::{forward, own_task};
use crate::locks::waiting::{self, Lock};
use crate::owned::{exit, mutexes, residents, stop};

/// States of a `pthread_once_t`.
const IN_PROGRESS: c_int = 1;
const DONE: c_int = 2;

/// States of a static's guard. The ABI fixes the first. The others are those of libstdc++, of which a
/// program may have a private copy that works on the same guard.
const GUARD_DONE: c_int = 1;
const GUARD_PENDING: c_int = 1 << 8;
const GUARD_AWAITED: c_int = 1 << 16;

forward! {
    fn pthread_once, __pthread_once(once: &AtomicI32, routine: *const c_void) -> c_int = |real| run_once(once, real);
    fn call_once(once: &AtomicI32, routine: *const c_void) -> () = |real| run_once(once, real);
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
        match waiting::task_to_park(CALL, holder.is_some()) {
            Some(task) => {
                let mut attempt = || if guard.load(Acquire) == state { EBUSY } else { 0 };
                Lock::new("__cxa_guard_acquire", address).acquire(task, &mut attempt);
            }
            None => {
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

/// # Safety
/// The caller is a [`forward`] body, since the routine may unwind.
#[inline]
unsafe fn run_once<T>(once: &AtomicI32, real: impl FnOnce() -> T) -> T {
    if once.load(Acquire) & DONE != 0 || residents::count() == 0 {
        return real();
    }
    let address = ptr::from_ref(once).addr();
    prepare_once(once, address);
    // SAFETY: as the caller promises.
    unsafe { exit::divert_if_due() };
    let result = real();
    mutexes::forget(address);
    waiting::notify_one(address);
    result
}

/// Parks while another task or thread is running the routine, so that the real call will not block.
#[cold]
extern "C" fn prepare_once(once: &AtomicI32, address: usize) {
    let mut attempt = || if once.load(Acquire) & IN_PROGRESS == 0 { 0 } else { EBUSY };
    // SAFETY: the task is used only in this call.
    let to_park =
        || unsafe { waiting::task_to_park("pthread_once", mutexes::holder(address).is_some()) };
    if let Some(task) = (attempt() != 0).then(to_park).flatten() {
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
        // No hook sees the end of a routine that throws, or that a thread without tasks runs.
        Lock { is_polled: true, ..Lock::new("pthread_once", address) }.acquire(task, &mut attempt);
        kept.into_iter().flatten().for_each(|(place, value)| place.set(value));
    }
    // SAFETY: as above.
    if let Some(task) = unsafe { own_task() } {
        // The real call links a clean-up into the thread's list, and the routine may park.
        task.keep_libc_state();
        mutexes::forget(address);
        mutexes::reserve();
        mutexes::acquired(task, address, false);
    }
}
