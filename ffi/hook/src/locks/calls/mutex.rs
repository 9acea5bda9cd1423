//! Mutexes.

#![allow(unsafe_code)]

use core::ffi::c_int;

use cokern_ffi::context::Task;
use libc::{CLOCK_REALTIME, PTHREAD_MUTEX_ERRORCHECK, clockid_t};

use super::convert::{FOREVER, as_c11, deadline};
use crate::interpose::{hooked_task, interpose, is_hooked, own_task};
use crate::locks::state::raw_mutex::{self, Mutex, is_held_by, kind, take_for, try_lock};
use crate::locks::waiting;
use crate::time::{Deadline, Timespec};

interpose! {
    fn pthread_mutex_lock, __pthread_mutex_lock(mutex: Mutex) -> c_int = |real| lock_or_block(mutex, FOREVER, real);
    fn pthread_mutex_timedlock(mutex: Mutex, time: *const Timespec) -> c_int, time64 __pthread_mutex_timedlock64 =
        |real| lock_or_block(mutex, deadline(CLOCK_REALTIME, time)?, real);
    fn pthread_mutex_clocklock(mutex: Mutex, clock: clockid_t, time: *const Timespec) -> c_int, time64 __pthread_mutex_clocklock64 =
        |real| lock_or_block(mutex, deadline(clock, time)?, real);
    fn pthread_mutex_trylock, __pthread_mutex_trylock(mutex: Mutex) -> c_int = |_| Some(waiting::yield_if_busy(try_lock(own_task()?, mutex)));
    fn pthread_mutex_unlock, __pthread_mutex_unlock(mutex: Mutex) -> c_int = |_| Some(unlock(own_task(), mutex));

    fn mtx_lock(mutex: Mutex) -> c_int = |_| Some(as_c11(pthread_mutex_lock(mutex)));
    fn mtx_trylock(mutex: Mutex) -> c_int = |_| Some(as_c11(pthread_mutex_trylock(mutex)));
    fn mtx_unlock(mutex: Mutex) -> c_int = |_| Some(as_c11(pthread_mutex_unlock(mutex)));
    fn mtx_timedlock(mutex: Mutex, time: *const Timespec) -> c_int, time64 __mtx_timedlock64 =
        |_| Some(as_c11(lock(hooked_task()?, mutex, deadline(CLOCK_REALTIME, time)?)));
}

pub(super) unsafe fn lock(task: &Task, mutex: Mutex, deadline: Result<Deadline, c_int>) -> c_int {
    // SAFETY: the caller vouches for the mutex.
    unsafe {
        if kind(mutex) == PTHREAD_MUTEX_ERRORCHECK && is_held_by(task, mutex) == Some(true) {
            return libc::EDEADLK;
        }
        waiting::let_waiter_go_first(task, mutex.addr());
        waiting::acquire(task, "pthread_mutex_lock", mutex.addr(), deadline, || {
            try_lock(task, mutex)
        })
    }
}

/// Parks for the mutex or, if the task's hooks are off, blocks the thread in `real`. Even then it
/// parks if another task of this thread is known to hold the mutex, since blocking would deadlock.
unsafe fn lock_or_block(
    mutex: Mutex,
    deadline: Result<Deadline, c_int>,
    real: impl FnOnce() -> c_int,
) -> Option<c_int> {
    // SAFETY: as above, and the task is used only in this call.
    Some(unsafe {
        let task = own_task()?;
        match is_hooked() || is_held_by(task, mutex) == Some(false) {
            true => lock(task, mutex, deadline),
            false => take_for(task, mutex, real),
        }
    })
}

pub(super) unsafe fn unlock(task: Option<&Task>, mutex: Mutex) -> c_int {
    // SAFETY: as above. Once it is unlocked it may be freed, so only its address is used.
    unsafe { raw_mutex::unlock(task, mutex, || waiting::notify_released(mutex.addr())) }
}
