//! Mutexes.

use core::ffi::c_int;
use core::sync::atomic::{AtomicI32, Ordering::Relaxed};

use cokern_ffi::context::Task;
use libc::{CLOCK_REALTIME, EBUSY, PTHREAD_MUTEX_ERRORCHECK, PTHREAD_MUTEX_RECURSIVE, clockid_t};

use super::{FOREVER, as_c11, deadline, owners, table};
use crate::interpose::{hooked_task, interpose, own_task, real};
use crate::time::{Deadline, Timespec};

pub(super) type Mutex = *mut libc::pthread_mutex_t;

interpose! {
    fn pthread_mutex_lock, __pthread_mutex_lock(mutex: Mutex) -> c_int = |real| lock_as_set(mutex, FOREVER, real);
    fn pthread_mutex_timedlock(mutex: Mutex, time: *const Timespec) -> c_int, time64 __pthread_mutex_timedlock64 =
        |real| lock_as_set(mutex, deadline(CLOCK_REALTIME, time)?, real);
    fn pthread_mutex_clocklock(mutex: Mutex, clock: clockid_t, time: *const Timespec) -> c_int, time64 __pthread_mutex_clocklock64 =
        |real| lock_as_set(mutex, deadline(clock, time)?, real);
    fn pthread_mutex_trylock, __pthread_mutex_trylock(mutex: Mutex) -> c_int = |_| Some(table::tried(try_lock(own_task()?, mutex)));
    fn pthread_mutex_unlock, __pthread_mutex_unlock(mutex: Mutex) -> c_int = |_| Some(unlock(own_task(), mutex));

    fn mtx_lock(mutex: Mutex) -> c_int = |_| Some(as_c11(pthread_mutex_lock(mutex)));
    fn mtx_trylock(mutex: Mutex) -> c_int = |_| Some(as_c11(pthread_mutex_trylock(mutex)));
    fn mtx_unlock(mutex: Mutex) -> c_int = |_| Some(as_c11(pthread_mutex_unlock(mutex)));
    fn mtx_timedlock(mutex: Mutex, time: *const Timespec) -> c_int, time64 __mtx_timedlock64 =
        |_| Some(as_c11(lock(hooked_task()?, mutex, deadline(CLOCK_REALTIME, time)?)));
}

/// Where glibc keeps two of a mutex's `int`s. Static initialisers and debuggers fix both for good.
const OWNER: usize = 2;
const KIND: usize = if usize::BITS == 64 { 4 } else { 3 };

unsafe fn field(mutex: Mutex, index: usize) -> c_int {
    // SAFETY: the caller vouches for the mutex.
    unsafe { AtomicI32::from_ptr(mutex.cast::<c_int>().add(index)) }.load(Relaxed)
}

/// The type that it was made with.
unsafe fn kind(mutex: Mutex) -> c_int {
    // SAFETY: as above.
    unsafe { field(mutex, KIND) & 3 }
}

unsafe fn minds_its_owner(mutex: Mutex) -> bool {
    // SAFETY: as above.
    matches!(unsafe { kind(mutex) }, PTHREAD_MUTEX_RECURSIVE | PTHREAD_MUTEX_ERRORCHECK)
}

/// Whether `task` holds a mutex that minds its owner; `None` if no task of this thread does.
unsafe fn is_held_by(task: &Task, mutex: Mutex) -> Option<bool> {
    // SAFETY: as above.
    unsafe {
        minds_its_owner(mutex).then_some(())?;
        if field(mutex, OWNER) == 0 {
            // Its memory may have been used anew while it was locked.
            owners::forget(mutex.addr());
        }
    }
    owners::is_held_by(task, mutex.addr())
}

/// Takes the mutex for `task` with `take`, unless libc would mistake it for another task.
unsafe fn take_for(task: &Task, mutex: Mutex, take: impl FnOnce() -> c_int) -> c_int {
    // SAFETY: as above.
    unsafe {
        let result = if is_held_by(task, mutex) == Some(false) { EBUSY } else { take() };
        if matches!(result, 0 | libc::EOWNERDEAD) && minds_its_owner(mutex) {
            owners::acquired(task, mutex.addr());
        }
        result
    }
}

unsafe fn try_lock(task: &Task, mutex: Mutex) -> c_int {
    // SAFETY: as above.
    unsafe { take_for(task, mutex, || real!(pthread_mutex_trylock(mutex: Mutex) -> c_int)) }
}

pub(super) unsafe fn lock(task: &Task, mutex: Mutex, deadline: Result<Deadline, c_int>) -> c_int {
    // SAFETY: as above.
    unsafe {
        if kind(mutex) == PTHREAD_MUTEX_ERRORCHECK && is_held_by(task, mutex) == Some(true) {
            return libc::EDEADLK;
        }
        table::let_waiter_go_first(task, mutex.addr());
        table::acquire(task, "pthread_mutex_lock", mutex.addr(), deadline, || try_lock(task, mutex))
    }
}

/// With its hooks off a task blocks the thread, but still parks for a mutex that another task is
/// known to hold, since nothing else could release it.
unsafe fn lock_as_set(
    mutex: Mutex,
    deadline: Result<Deadline, c_int>,
    real: impl FnOnce() -> c_int,
) -> Option<c_int> {
    let task = own_task()?;
    // SAFETY: as above.
    Some(unsafe {
        match hooked_task().is_some() || is_held_by(task, mutex) == Some(false) {
            true => lock(task, mutex, deadline),
            false => take_for(task, mutex, real),
        }
    })
}

pub(super) unsafe fn unlock(task: Option<&Task>, mutex: Mutex) -> c_int {
    // SAFETY: as above. Once it is unlocked it may be freed, so only its address is used.
    let (held, result) = unsafe {
        let held = task.and_then(|task| is_held_by(task, mutex));
        (
            held,
            if held == Some(false) {
                libc::EPERM
            } else {
                real!(pthread_mutex_unlock(mutex: Mutex) -> c_int)
            },
        )
    };
    if result == 0 {
        if held.is_some() {
            owners::released(mutex.addr());
        }
        table::pass_on(mutex.addr());
    }
    result
}
