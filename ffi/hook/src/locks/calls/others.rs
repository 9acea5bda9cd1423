//! Read-write locks, semaphores, `pthread_once`, spin locks, barriers and joins.

#![allow(unsafe_code)]

use core::cell::Cell;
use core::ffi::{c_int, c_void};
use core::sync::atomic::{AtomicI32, Ordering::Acquire};

use cokern_ffi::context::{Task, inside};
use cokern_ffi::status::Errno;
use cokern_ffi::sys::{AGAIN, checked};
use libc::{CLOCK_REALTIME, EBUSY, clockid_t, pthread_t, sem_t};

use super::convert::{FOREVER, as_c11, deadline};
use crate::interpose::{hooked, hooked_task, interpose, or_errno, own_task, real};
use crate::locks::{state::owners, waiting};
use crate::time::{Deadline, Timespec};

type Lock = *mut libc::pthread_rwlock_t;
type Limit = Result<Deadline, c_int>;

interpose! {
    fn pthread_rwlock_rdlock, __pthread_rwlock_rdlock(lock: Lock) -> c_int = |_| take(lock, FOREVER, try_read);
    fn pthread_rwlock_wrlock, __pthread_rwlock_wrlock(lock: Lock) -> c_int = |_| take(lock, FOREVER, try_write);
    fn pthread_rwlock_timedrdlock(lock: Lock, time: *const Timespec) -> c_int, time64 __pthread_rwlock_timedrdlock64 =
        |_| take(lock, deadline(CLOCK_REALTIME, time)?, try_read);
    fn pthread_rwlock_timedwrlock(lock: Lock, time: *const Timespec) -> c_int, time64 __pthread_rwlock_timedwrlock64 =
        |_| take(lock, deadline(CLOCK_REALTIME, time)?, try_write);
    fn pthread_rwlock_clockrdlock(lock: Lock, clock: clockid_t, time: *const Timespec) -> c_int, time64 __pthread_rwlock_clockrdlock64 =
        |_| take(lock, deadline(clock, time)?, try_read);
    fn pthread_rwlock_clockwrlock(lock: Lock, clock: clockid_t, time: *const Timespec) -> c_int, time64 __pthread_rwlock_clockwrlock64 =
        |_| take(lock, deadline(clock, time)?, try_write);
    fn pthread_rwlock_trywrlock, __pthread_rwlock_trywrlock(lock: Lock) -> c_int = |_| Some(waiting::yield_if_busy(try_write(own_task()?, lock)));
    fn pthread_rwlock_tryrdlock, __pthread_rwlock_tryrdlock(lock: Lock) -> c_int = |real| Some(waiting::yield_if_busy(real()));
    fn pthread_rwlock_unlock, __pthread_rwlock_unlock(lock: Lock) -> c_int = |real| {
        let result = real();
        owners::forget(lock.addr());
        waiting::notify_all_released(lock.addr());
        Some(result)
    };

    fn sem_wait(semaphore: *mut sem_t) -> c_int = |_| decrement(semaphore, None);
    fn sem_timedwait(semaphore: *mut sem_t, time: *const Timespec) -> c_int, time64 __sem_timedwait64 =
        |_| decrement(semaphore, Some(deadline(CLOCK_REALTIME, time)?.ok()?));
    fn sem_clockwait(semaphore: *mut sem_t, clock: clockid_t, time: *const Timespec) -> c_int, time64 __sem_clockwait64 =
        |_| decrement(semaphore, Some(deadline(clock, time)?.ok()?));
    fn sem_trywait(semaphore: *mut sem_t) -> c_int = |real| {
        let result = real();
        waiting::yield_if_busy(if result == 0 { 0 } else { EBUSY });
        Some(result)
    };
    fn sem_post(semaphore: *mut sem_t) -> c_int = |real| {
        let result = real();
        waiting::try_notify_released(semaphore.addr());
        Some(result)
    };

    fn pthread_once, __pthread_once(once: *mut c_int, routine: *const c_void) -> c_int = |_| await_once(once);
    fn call_once(once: *mut c_int, routine: *const c_void) -> () = |_| await_once(once);

    fn pthread_spin_lock(lock: *mut libc::pthread_spinlock_t) -> c_int =
        |_| Some(waiting::acquire(hooked_task()?, "pthread_spin_lock", lock.addr(), FOREVER, || libc::pthread_spin_trylock(lock)));
    fn pthread_spin_trylock(lock: *mut libc::pthread_spinlock_t) -> c_int = |real| Some(waiting::yield_if_busy(real()));
    // A barrier has no non-blocking call, so a helper thread waits in it.
    fn pthread_barrier_wait(barrier: *mut libc::pthread_barrier_t) -> c_int =
        |real| hooked("pthread_barrier_wait", |call| call.cx().shield(|| call.offload(real)))?.ok();

    fn pthread_join(thread: pthread_t, value: *mut *mut c_void) -> c_int = |_| join(thread, value, FOREVER);
    fn pthread_tryjoin_np(thread: pthread_t, value: *mut *mut c_void) -> c_int = |real| Some(waiting::yield_if_busy(real()));
    fn pthread_timedjoin_np(thread: pthread_t, value: *mut *mut c_void, time: *const Timespec) -> c_int, time64 __pthread_timedjoin_np64 =
        |_| join(thread, value, if time.is_null() { FOREVER } else { deadline(CLOCK_REALTIME, time)? });
    fn pthread_clockjoin_np(thread: pthread_t, value: *mut *mut c_void, clock: clockid_t, time: *const Timespec) -> c_int, time64 __pthread_clockjoin_np64 =
        |_| join(thread, value, if time.is_null() { FOREVER } else { deadline(clock, time)? });
    fn thrd_join(thread: pthread_t, number: *mut c_int) -> c_int = |_| {
        let mut value = core::ptr::null_mut();
        let result = join(thread, &mut value, FOREVER)?;
        if result == 0 && !number.is_null() {
            *number = value.addr() as c_int;
        }
        Some(as_c11(result))
    };
}

// `pthread_cleanup_push` adds to one linked list for the thread, which interleaved tasks would
// corrupt. So on a task these do nothing: the list is only for `pthread_exit` and `pthread_cancel`,
// which a task cannot use. 32-bit x86 passes the argument in `eax`, which Rust cannot declare.
#[cfg(not(target_arch = "x86"))]
interpose! {
    fn __pthread_register_cancel(link: *mut c_void) -> () = |_| on_task();
    fn __pthread_register_cancel_defer(link: *mut c_void) -> () = |_| on_task();
    fn __pthread_unregister_cancel(link: *mut c_void) -> () = |_| on_task();
    fn __pthread_unregister_cancel_restore(link: *mut c_void) -> () = |_| on_task();
}

/// A push and its pop must get the same answer. That of [`own_task`] changes in the child of a
/// `fork`, and this one does not.
#[cfg(not(target_arch = "x86"))]
fn on_task() -> Option<()> {
    cokern_ffi::context::is_own_stack().then_some(())
}

unsafe fn join(thread: pthread_t, value: *mut *mut c_void, limit: Limit) -> Option<c_int> {
    // SAFETY: the contract of `pthread_join`.
    unsafe {
        let task = hooked_task().filter(|_| thread != libc::pthread_self())?;
        let attempt = || libc::pthread_tryjoin_np(thread, value);
        Some(waiting::acquire(task, "pthread_join", thread as usize, limit, attempt))
    }
}

unsafe fn try_read(_: &Task, lock: Lock) -> c_int {
    // SAFETY: the caller vouches for the lock.
    unsafe { real!(pthread_rwlock_tryrdlock(lock: Lock) -> c_int) }
}

unsafe fn try_write(task: &Task, lock: Lock) -> c_int {
    // SAFETY: as above.
    let result = unsafe { real!(pthread_rwlock_trywrlock(lock: Lock) -> c_int) };
    if result == 0 {
        owners::forget(lock.addr());
        owners::acquired(task, lock.addr());
    }
    result
}

/// Takes a read-write lock. An invalid deadline passes through, since glibc refuses it even if the
/// lock is free.
unsafe fn take(
    lock: Lock,
    limit: Limit,
    attempt: unsafe fn(&Task, Lock) -> c_int,
) -> Option<c_int> {
    // SAFETY: the task is used only in this call.
    let task = unsafe { hooked_task() }.filter(|_| limit.is_ok())?;
    // SAFETY: as above.
    let attempt = || match unsafe { attempt(task, lock) } {
        EBUSY if owners::is_held_by(task, lock.addr()) == Some(true) => libc::EDEADLK,
        result => result,
    };
    waiting::let_waiter_go_first(task, lock.addr());
    Some(waiting::acquire(task, "pthread_rwlock", lock.addr(), limit, attempt))
}

unsafe fn decrement(semaphore: *mut sem_t, deadline: Option<Deadline>) -> Option<c_int> {
    // SAFETY: the task is used only in this call.
    let (task, limit) = (unsafe { hooked_task() }?, deadline.map_or(FOREVER, Ok));
    waiting::let_waiter_go_first(task, semaphore.addr());
    let decremented = hooked("sem_wait", |call| {
        call.set_restarts(deadline.is_none());
        // SAFETY: the caller vouches for the semaphore.
        let attempt = || match checked(unsafe { libc::sem_trywait(semaphore) }) {
            Ok(_) => 0,
            Err(AGAIN) if call.is_interrupted() => libc::EINTR,
            Err(AGAIN) => EBUSY,
            Err(Errno(code)) => code,
        };
        match waiting::acquire(task, "sem_wait", semaphore.addr(), limit, attempt) {
            0 => Ok(0),
            code => Err(Errno(code)),
        }
    });
    decremented.map(or_errno)
}

/// Parks while another task or thread is running the routine. Then passes through, to a real call
/// that will not block.
unsafe fn await_once<T>(once: *mut c_int) -> Option<T> {
    const IN_PROGRESS: c_int = 1;
    // SAFETY: the caller vouches for the flag, which glibc also uses atomically.
    let state = unsafe { AtomicI32::from_ptr(once) };
    let attempt = || if state.load(Acquire) & IN_PROGRESS == 0 { 0 } else { EBUSY };
    if attempt() != 0 {
        // SAFETY: the task is used only in this call.
        let task = unsafe { hooked_task() }?;
        // libstdc++'s `std::call_once` passes its routine in these thread-local variables. Other
        // tasks may overwrite them while we are parked, so save and restore them.
        let kept = [c"_ZSt11__once_call", c"_ZSt15__once_callable"].map(|name| {
            // SAFETY: where it is defined, each is a pointer that belongs to this thread.
            inside(|| unsafe {
                let place =
                    libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()).cast::<Cell<*mut c_void>>();
                libc::dlerror();
                place.as_ref().map(|place| (place, place.get()))
            })
        });
        waiting::acquire(task, "pthread_once", once.addr(), FOREVER, attempt);
        kept.into_iter().flatten().for_each(|(place, value)| place.set(value));
    }
    None
}
