//! glibc's mutex, with each task counted as an owner of its own. Nothing here parks.

#![allow(unsafe_code)]

use core::ffi::c_int;
use core::sync::atomic::{AtomicI32, Ordering::Relaxed};

use cokern_ffi::context::Task;
use libc::{EBUSY, PTHREAD_MUTEX_ERRORCHECK, PTHREAD_MUTEX_RECURSIVE};

use super::owners;
use crate::interpose::real;

pub(crate) type Mutex = *mut libc::pthread_mutex_t;

/// The indices of `__owner` and `__kind` among the `int`s of glibc's mutex. They cannot change,
/// since static initialisers and debuggers depend on them.
const OWNER: usize = 2;
const KIND: usize = if usize::BITS == 64 { 4 } else { 3 };

unsafe fn field(mutex: Mutex, index: usize) -> c_int {
    // SAFETY: the caller vouches for the mutex.
    unsafe { AtomicI32::from_ptr(mutex.cast::<c_int>().add(index)) }.load(Relaxed)
}

/// The mutex's type, such as `PTHREAD_MUTEX_RECURSIVE`.
pub(crate) unsafe fn kind(mutex: Mutex) -> c_int {
    // SAFETY: as above.
    unsafe { field(mutex, KIND) & 3 }
}

unsafe fn tracks_owner(mutex: Mutex) -> bool {
    // SAFETY: as above.
    matches!(unsafe { kind(mutex) }, PTHREAD_MUTEX_RECURSIVE | PTHREAD_MUTEX_ERRORCHECK)
}

/// Whether `task` holds a recursive or error-checking mutex. `None` for other types, and if no task
/// of this thread holds it.
pub(crate) unsafe fn is_held_by(task: &Task, mutex: Mutex) -> Option<bool> {
    // SAFETY: as above.
    unsafe {
        tracks_owner(mutex).then_some(())?;
        if field(mutex, OWNER) == 0 {
            // glibc says that it is free, so any record is stale: the memory was reused while
            // locked.
            owners::forget(mutex.addr());
        }
    }
    owners::is_held_by(task, mutex.addr())
}

/// Calls `take` and records `task` as the owner. Returns `EBUSY` instead if another task of this
/// thread holds the mutex: glibc sees one thread, and would take it for a recursive lock.
pub(crate) unsafe fn take_for(task: &Task, mutex: Mutex, take: impl FnOnce() -> c_int) -> c_int {
    // SAFETY: as above.
    unsafe {
        let result = if is_held_by(task, mutex) == Some(false) { EBUSY } else { take() };
        if matches!(result, 0 | libc::EOWNERDEAD) && tracks_owner(mutex) {
            owners::acquired(task, mutex.addr());
        }
        result
    }
}

pub(crate) unsafe fn try_lock(task: &Task, mutex: Mutex) -> c_int {
    // SAFETY: as above.
    unsafe { take_for(task, mutex, || real!(pthread_mutex_trylock(mutex: Mutex) -> c_int)) }
}

/// Calls `then` if it has unlocked the mutex. Fails with `EPERM` if another task of this thread holds
/// it, which glibc would not notice.
#[inline]
pub(crate) unsafe fn unlock(task: Option<&Task>, mutex: Mutex, then: impl FnOnce()) -> c_int {
    // SAFETY: as above.
    let held = task.and_then(|task| unsafe { is_held_by(task, mutex) });
    if held == Some(false) {
        return libc::EPERM;
    }
    // SAFETY: as above. Once it is unlocked it may be freed, so only its address is used.
    let result = unsafe { real!(pthread_mutex_unlock(mutex: Mutex) -> c_int) };
    if result == 0 {
        if held.is_some() {
            owners::released(mutex.addr());
        }
        then();
    }
    result
}
