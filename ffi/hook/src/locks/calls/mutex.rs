//! Mutexes.

#![allow(unsafe_code)]

use core::ffi::c_int;
use core::time::Duration;
use std::time::SystemTime;

use cokern_ffi::context::inside;
use cokern_ffi::sys::loader::thread_id;
use libc::{CLOCK_REALTIME, EBUSY, ETIMEDOUT, clockid_t};

use super::convert::{FOREVER, Limit, as_c11, deadline, from_c11};
use crate::glibc::{allocator, mutex::Mutex};
use crate::interpose::{forward, interpose, own_task, real};
use crate::locks::waiting::{self, HOLDER_CANNOT_RUN, Lock};
use crate::owned::{Owned, mutexes, residents, stop};
use crate::time::{Deadline, Time, Timespec};

/// How long a thread blocks for a mutex that may be the allocator's. No allocator holds one that long.
const ALLOCATOR_PATIENCE: Duration = Duration::from_secs(1);

interpose! {
    fn pthread_mutex_lock, __pthread_mutex_lock(mutex: Mutex) -> c_int = |real| lock_or_pass(mutex, || Some(FOREVER), real);
    fn pthread_mutex_timedlock(mutex: Mutex, time: *const Timespec) -> c_int, time64 __pthread_mutex_timedlock64 =
        |real| lock_or_pass(mutex, || deadline(CLOCK_REALTIME, time), real);
    fn pthread_mutex_clocklock(mutex: Mutex, clock: clockid_t, time: *const Timespec) -> c_int, time64 __pthread_mutex_clocklock64 =
        |real| lock_or_pass(mutex, || deadline(clock, time), real);
    fn pthread_mutex_trylock, __pthread_mutex_trylock(mutex: Mutex) -> c_int = |_| {
        let Some(task) = own_task() else { return is_held_by_parked_task(mutex).then_some(EBUSY) };
        let result = try_lock(task, mutex);
        Some(if result == EBUSY && !may_be_allocators(mutex) { waiting::yield_if_busy(result) } else { result })
    };
    fn pthread_mutex_unlock, __pthread_mutex_unlock(mutex: Mutex) -> c_int =
        |_| Some(unlock(mutex.heeds_owner().then(|| own_task()).flatten(), mutex));

    fn mtx_timedlock(mutex: Mutex, time: *const Timespec) -> c_int, time64 __mtx_timedlock64 =
        |real| lock_or_pass(mutex, || deadline(CLOCK_REALTIME, time), || from_c11(real())).map(as_c11);
}

forward! {
    fn mtx_lock(mutex: Mutex) -> c_int = |_| as_c11(pthread_mutex_lock(mutex));
    fn mtx_trylock(mutex: Mutex) -> c_int = |_| as_c11(pthread_mutex_trylock(mutex));
    fn mtx_unlock(mutex: Mutex) -> c_int = |_| as_c11(pthread_mutex_unlock(mutex));
}

/// Whether `task` holds a mutex that [heeds its owner](Mutex::heeds_owner). `None` for other kinds,
/// and if no task of this thread holds it.
#[inline]
fn is_held_by(task: &Owned<'_>, mutex: Mutex) -> Option<bool> {
    let holder = mutex.heeds_owner().then(|| mutexes::holder(mutex.address()))??;
    if mutex.owner() == 0 {
        // glibc says that it is free, so the record is stale: the memory was reused while locked.
        mutexes::forget(mutex.address());
        return None;
    }
    Some(holder.is(task))
}

/// Calls `take` and records `task` as the holder. Returns `EBUSY` instead if another task of this
/// thread holds the mutex: glibc sees one thread, and would take it for a recursive lock.
#[inline]
fn take_for(task: &Owned<'_>, mutex: Mutex, take: impl FnOnce() -> c_int) -> c_int {
    if !mutex.heeds_owner() {
        return take();
    }
    mutexes::reserve();
    let result = if is_held_by(task, mutex) == Some(false) { EBUSY } else { take() };
    if matches!(result, 0 | libc::EOWNERDEAD) {
        mutexes::acquired(task, mutex.address(), mutex.is_robust());
        task.uses_robust_mutexes.update(|uses| uses | mutex.is_robust());
    }
    result
}

#[inline]
fn try_lock(task: &Owned<'_>, mutex: Mutex) -> c_int {
    // SAFETY: see `Mutex`.
    let real = || unsafe { real!(pthread_mutex_trylock(mutex: Mutex) -> c_int) };
    match take_for(task, mutex, real) {
        // glibc's answer when its thread holds a robust mutex that checks errors.
        libc::EDEADLK if is_held_by(task, mutex).is_none() => EBUSY,
        result => result,
    }
}

/// Whether a busy mutex may be that of an allocator which we cannot recognise. One that this thread
/// holds is not, since no task parks while it holds such a one.
fn may_be_allocators(mutex: Mutex) -> bool {
    allocator::is_partly_known() && mutex.owner() != thread_id()
}

/// `real` is the call that blocks the thread.
#[inline]
pub(super) fn lock(
    task: &Owned<'_>,
    mutex: Mutex,
    limit: Limit,
    real: impl FnOnce() -> c_int,
) -> c_int {
    if mutex.checks_errors() && is_held_by(task, mutex) == Some(true) {
        return libc::EDEADLK;
    }
    waiting::let_waiter_go_first(mutex.address());
    let deadline = match (try_lock(task, mutex), limit) {
        (EBUSY, Ok(deadline)) => deadline,
        // An invalid deadline is an error only if the call has to wait.
        (EBUSY, Err(result)) | (result, _) => return result,
    };
    // SAFETY: it is `task`.
    if unsafe { waiting::task_to_park("pthread_mutex_lock", mutex.owner() == thread_id()) }
        .is_none()
    {
        return take_for(task, mutex, real);
    }
    if deadline.is_never() && may_be_allocators(mutex) {
        match take_for(task, mutex, || block_briefly(mutex)) {
            ETIMEDOUT | EBUSY => {}
            result => return result,
        }
    }
    let lock = Lock::new("pthread_mutex_lock", mutex.address());
    Lock { deadline, is_polled: mutex.is_shared_or_robust(), ..lock }
        .acquire(task, &mut || try_lock(task, mutex))
}

fn block_briefly(mutex: Mutex) -> c_int {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    // SAFETY: see `Mutex`.
    inside(|| unsafe { pthread_mutex_timedlock(mutex, &Timespec::new(now + ALLOCATOR_PATIENCE)) })
}

/// A caller that is no task passes through, unless it would wait for a task of its own thread, or be
/// taken for it.
#[inline(always)]
fn lock_or_pass(
    mutex: Mutex,
    limit: impl FnOnce() -> Option<Limit>,
    real: impl FnOnce() -> c_int,
) -> Option<c_int> {
    // SAFETY: the task is used only in this call.
    if let Some(task) = unsafe { own_task() } {
        return Some(lock(task, mutex, limit()?, real));
    }
    if is_held_by_parked_task(mutex)
        && (mutex.heeds_owner() || limit()?.is_ok_and(Deadline::is_never))
    {
        stop("pthread_mutex_lock", HOLDER_CANNOT_RUN);
    }
    None
}

/// For a caller that is no task.
#[inline(always)]
fn is_held_by_parked_task(mutex: Mutex) -> bool {
    #[cold]
    fn look(mutex: Mutex) -> bool {
        // SAFETY: the task is not kept.
        let beneath = unsafe { Owned::underlying() };
        // A signal handler or a job may enter the recursive mutex of the task beneath it.
        let is_other = |holder: mutexes::Holder| beneath.is_none_or(|task| !holder.is(task));
        (!mutex.heeds_owner() || mutexes::holder(mutex.address()).is_some_and(is_other))
            && mutex.owner() == thread_id()
    }

    mutex.owner() != 0 && residents::count() > 0 && look(mutex)
}

/// Fails with `EPERM` if another task of this thread holds it, which glibc would not notice.
#[inline]
pub(super) fn unlock(task: Option<&Owned<'_>>, mutex: Mutex) -> c_int {
    let held = task.and_then(|task| is_held_by(task, mutex));
    if held == Some(false) {
        return libc::EPERM;
    }
    // SAFETY: see `Mutex`. Once it is unlocked it may be freed, so only its address is used.
    let result = unsafe { real!(pthread_mutex_unlock(mutex: Mutex) -> c_int) };
    // A robust mutex that was left inconsistent is released with an error.
    if result == 0 || result == libc::ENOTRECOVERABLE {
        if held.is_some() {
            mutexes::released(mutex.address());
        }
        waiting::notify_released(mutex.address());
    }
    result
}

/// Leaves `EOWNERDEAD` in the robust mutexes of `task`, which is ending.
pub(crate) fn abandon_robust_mutexes(task: &Owned<'_>) {
    for address in inside(|| mutexes::take_robust(task)) {
        // SAFETY: as for a thread, a robust mutex must outlive a task that ends with it. The task
        // holds it.
        if !inside(|| unsafe { Mutex::at(address).abandon() }) {
            stop("the task's end", "Linux cannot pass on the robust mutex that it holds");
        }
        waiting::notify_one(address);
    }
}
