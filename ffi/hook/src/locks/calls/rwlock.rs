//! Read-write locks. Readers wait, and are counted, at the lock's address, and writers at the next.

#![allow(unsafe_code)]

use core::ffi::c_int;
use core::time::Duration;

use cokern_ffi::context::inside;
use libc::{CLOCK_REALTIME, EBUSY, clockid_t};

use super::convert::{FOREVER, Limit, deadline};
use crate::glibc::attribute::{SHARED_RWLOCK, WRITER_RWLOCK};
use crate::interpose::{interpose, only_if, own_task, real};
use crate::locks::table;
use crate::locks::waiting::{self, Lock};
use crate::owned::{Owned, mutexes, residents};
use crate::time::{Deadline, Timespec};

type RwLock = *mut libc::pthread_rwlock_t;

/// How often a thread that would read looks whether a task still waits to write.
const READER_PAUSE: Duration = Duration::from_micros(100);

interpose! {
    fn pthread_rwlock_rdlock, __pthread_rwlock_rdlock(lock: RwLock) -> c_int = |_| read(lock, FOREVER);
    fn pthread_rwlock_timedrdlock(lock: RwLock, time: *const Timespec) -> c_int, time64 __pthread_rwlock_timedrdlock64 =
        |_| read(lock, deadline(CLOCK_REALTIME, time)?);
    fn pthread_rwlock_clockrdlock(lock: RwLock, clock: clockid_t, time: *const Timespec) -> c_int, time64 __pthread_rwlock_clockrdlock64 =
        |_| read(lock, deadline(clock, time)?);
    fn pthread_rwlock_tryrdlock, __pthread_rwlock_tryrdlock(lock: RwLock) -> c_int = |_| Some(waiting::yield_if_busy(try_read(own_task(), lock)));

    fn pthread_rwlock_wrlock, __pthread_rwlock_wrlock(lock: RwLock) -> c_int = |_| write(lock, FOREVER);
    fn pthread_rwlock_timedwrlock(lock: RwLock, time: *const Timespec) -> c_int, time64 __pthread_rwlock_timedwrlock64 =
        |real| write(lock, deadline(CLOCK_REALTIME, time)?).or_else(|| Some(readers_next(lock, real())));
    fn pthread_rwlock_clockwrlock(lock: RwLock, clock: clockid_t, time: *const Timespec) -> c_int, time64 __pthread_rwlock_clockwrlock64 =
        |real| write(lock, deadline(clock, time)?).or_else(|| Some(readers_next(lock, real())));
    fn pthread_rwlock_trywrlock, __pthread_rwlock_trywrlock(lock: RwLock) -> c_int = |_| Some(waiting::yield_if_busy(try_write(Some(own_task()?), lock)));

    fn pthread_rwlock_unlock, __pthread_rwlock_unlock(lock: RwLock) -> c_int = |real| {
        let result = real();
        if residents::count() > 0 {
            // Readers and a writer never hold it together.
            mutexes::released(lock.addr());
            mutexes::released(writers(lock));
        }
        waiting::notify_released(lock.addr());
        waiting::notify_released(writers(lock));
        Some(result)
    };
}

fn writers(lock: RwLock) -> usize {
    lock.addr() + 1
}

/// Where the tasks that want to write are counted.
fn announcements(lock: RwLock) -> usize {
    lock.addr() + 2
}

/// Whether readers must let a task write first. glibc does not know that it waits.
unsafe fn favours_a_task(lock: RwLock) -> bool {
    table::most_waiters(announcements(lock)) > 0
        // SAFETY: the caller vouches for the lock.
        && unsafe { WRITER_RWLOCK.is_in(lock) }
        && table::has_waiter(announcements(lock))
}

/// Calls `take`, and counts `task` among the holders at `address`.
#[inline]
fn take_for(task: Option<&Owned<'_>>, address: usize, take: impl FnOnce() -> c_int) -> c_int {
    task.inspect(|_| mutexes::reserve());
    let result = take();
    task.filter(|_| result == 0).inspect(|task| mutexes::acquired(task, address, false));
    result
}

unsafe fn try_read(task: Option<&Owned<'_>>, lock: RwLock) -> c_int {
    // SAFETY: as above.
    take_for(task, lock.addr(), || unsafe {
        if favours_a_task(lock) {
            EBUSY
        } else {
            real!(pthread_rwlock_tryrdlock(lock: RwLock) -> c_int)
        }
    })
}

unsafe fn try_write(task: Option<&Owned<'_>>, lock: RwLock) -> c_int {
    take_for(task, writers(lock), || {
        // SAFETY: as above.
        let result = unsafe { real!(pthread_rwlock_trywrlock(lock: RwLock) -> c_int) };
        // It was free, so any record is stale: the memory was reused while locked.
        if result == 0 && task.is_some() {
            mutexes::forget(lock.addr());
            mutexes::forget(writers(lock));
        }
        result
    })
}

/// Returns a writer's `result`. If it has given up, the readers that it held back may go on.
fn readers_next(lock: RwLock, result: c_int) -> c_int {
    if result != 0 {
        waiting::notify_one(lock.addr());
    }
    result
}

#[inline]
unsafe fn read(lock: RwLock, limit: Limit) -> Option<c_int> {
    let wait = Lock { admits_many: true, ..Lock::new("pthread_rwlock_rdlock", lock.addr()) };
    // SAFETY: as above.
    unsafe {
        // glibc refuses an invalid deadline even if the lock is free.
        let deadline = limit.ok()?;
        take(lock, wait, deadline, try_read).or_else(|| {
            // The writer may be a task of this very thread, which could not run.
            while favours_a_task(lock) && residents::count() == 0 && !deadline.has_passed() {
                // Not `sleep`, which is a cancellation point.
                inside(|| std::thread::park_timeout(READER_PAUSE));
            }
            None
        })
    }
}

#[inline]
unsafe fn write(lock: RwLock, limit: Limit) -> Option<c_int> {
    let wait = Lock::new("pthread_rwlock_wrlock", writers(lock));
    // SAFETY: as above.
    unsafe { take(lock, wait, limit.ok()?, try_write) }.map(|result| readers_next(lock, result))
}

#[inline]
unsafe fn take(
    lock: RwLock,
    wait: Lock,
    deadline: Deadline,
    attempt: unsafe fn(Option<&Owned<'_>>, RwLock) -> c_int,
) -> Option<c_int> {
    only_if(residents::count() > 0)?;
    waiting::let_waiter_go_first(lock.addr());
    waiting::let_waiter_go_first(writers(lock));
    // SAFETY: as above, and the task is used only in this call.
    let task = unsafe { own_task() };
    // SAFETY: as above.
    let mut attempt = || unsafe { attempt(task, lock) };
    let writer = match attempt() {
        EBUSY => mutexes::holder(writers(lock)),
        result => return Some(result),
    };
    if writer.zip(task).is_some_and(|(writer, task)| writer.is(task)) {
        return Some(libc::EDEADLK);
    }
    let writes = wait.address == writers(lock);
    let is_held_here = writer.is_some() || writes && mutexes::holder(lock.addr()).is_some();
    // SAFETY: as above.
    let (task, is_polled) =
        unsafe { (waiting::task_to_park(wait.call, is_held_here)?, SHARED_RWLOCK.is_in(lock)) };
    let counted_at = writes.then(|| announcements(lock));
    Some(Lock { deadline, is_polled, counted_at, ..wait }.acquire(task, &mut attempt))
}
