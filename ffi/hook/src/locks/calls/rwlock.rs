//! Read-write locks. Readers wait at the lock's address, and writers at the next.

#![allow(unsafe_code)]

use core::ffi::c_int;
use core::time::Duration;

use cokern_ffi::context::{Task, inside};
use cokern_ffi::io::Call;
use cokern_ffi::status::Errno;
use libc::{CLOCK_REALTIME, EBUSY, clockid_t};

use super::convert::{FOREVER, Limit, deadline};
use crate::glibc::attribute::{SHARED_RWLOCK, WRITER_RWLOCK};
use crate::interpose::{hooked_task, interpose, own_task, real, run_call, waiting_task};
use crate::locks::table::{self, ALL_BITS, Place, Waiter};
use crate::locks::waiting::{self, Lock};
use crate::owned::{mutexes, residents};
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
    fn pthread_rwlock_tryrdlock, __pthread_rwlock_tryrdlock(lock: RwLock) -> c_int = |_| Some(waiting::yield_if_busy(try_read(lock)));

    fn pthread_rwlock_wrlock, __pthread_rwlock_wrlock(lock: RwLock) -> c_int = |_| write(lock, FOREVER);
    fn pthread_rwlock_timedwrlock(lock: RwLock, time: *const Timespec) -> c_int, time64 __pthread_rwlock_timedwrlock64 =
        |real| write(lock, deadline(CLOCK_REALTIME, time)?).or_else(|| Some(readers_next(lock, real())));
    fn pthread_rwlock_clockwrlock(lock: RwLock, clock: clockid_t, time: *const Timespec) -> c_int, time64 __pthread_rwlock_clockwrlock64 =
        |real| write(lock, deadline(clock, time)?).or_else(|| Some(readers_next(lock, real())));
    fn pthread_rwlock_trywrlock, __pthread_rwlock_trywrlock(lock: RwLock) -> c_int = |_| Some(waiting::yield_if_busy(try_write(own_task()?, lock)));

    fn pthread_rwlock_unlock, __pthread_rwlock_unlock(lock: RwLock) -> c_int = |real| {
        let result = real();
        if own_task().is_some() {
            mutexes::forget(lock.addr());
        }
        waiting::notify_released(lock.addr());
        waiting::notify_released(writers(lock));
        Some(result)
    };
}

fn writers(lock: RwLock) -> usize {
    lock.addr() + 1
}

/// Where tasks stay queued for as long as they want to write, even while they are being woken.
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

unsafe fn try_read(lock: RwLock) -> c_int {
    // SAFETY: as above.
    unsafe {
        if favours_a_task(lock) {
            EBUSY
        } else {
            real!(pthread_rwlock_tryrdlock(lock: RwLock) -> c_int)
        }
    }
}

unsafe fn try_write(task: &Task, lock: RwLock) -> c_int {
    mutexes::reserve();
    // SAFETY: as above.
    let result = unsafe { real!(pthread_rwlock_trywrlock(lock: RwLock) -> c_int) };
    if result == 0 {
        mutexes::forget(lock.addr());
        mutexes::acquired(task, lock.addr(), false);
    }
    result
}

/// Returns a writer's `result`. If it has given up, the readers that it held back may go on.
fn readers_next(lock: RwLock, result: c_int) -> c_int {
    if result != 0 {
        waiting::notify_one(lock.addr());
    }
    result
}

unsafe fn read(lock: RwLock, limit: Limit) -> Option<c_int> {
    let wait = Lock { admits_many: true, ..Lock::new("pthread_rwlock_rdlock", lock.addr()) };
    // SAFETY: as above.
    unsafe {
        // glibc refuses an invalid deadline even if the lock is free.
        let deadline = limit.ok()?;
        take(lock, wait, deadline, |_| try_read(lock)).or_else(|| {
            // The writer may be a task of this very thread, which could not run.
            while favours_a_task(lock) && residents::count() == 0 && !deadline.has_passed() {
                // Not `sleep`, which is a cancellation point.
                inside(|| std::thread::park_timeout(READER_PAUSE));
            }
            None
        })
    }
}

unsafe fn write(lock: RwLock, limit: Limit) -> Option<c_int> {
    let wait = Lock::new("pthread_rwlock_wrlock", writers(lock));
    // SAFETY: as above.
    unsafe { take(lock, wait, limit.ok()?, |task| try_write(task, lock)) }
        .map(|result| readers_next(lock, result))
}

#[inline]
unsafe fn take(
    lock: RwLock,
    wait: Lock,
    deadline: Deadline,
    attempt: impl Fn(&Task) -> c_int,
) -> Option<c_int> {
    // SAFETY: as above, and the task is used only in this call.
    unsafe {
        let task = hooked_task()?;
        waiting::let_waiter_go_first(lock.addr());
        waiting::let_waiter_go_first(writers(lock));
        Some(match attempt(task) {
            EBUSY if mutexes::holder(lock.addr()).is_some_and(|holder| holder.is(task)) => {
                libc::EDEADLK
            }
            EBUSY => {
                let wait = Lock { deadline, is_polled: SHARED_RWLOCK.is_in(lock), ..wait };
                let acquire = |call: &Call<'_>| {
                    let acquire = || wait.acquire_in(call, &mut || attempt(task));
                    let key = (announcements(lock), ALL_BITS);
                    match wait.address == writers(lock) {
                        true => Waiter::while_queued(call, key, Place::Last, |_| acquire()).0,
                        false => acquire(),
                    }
                };
                run_call(waiting_task()?, wait.call, -1, false, acquire)
                    .unwrap_or_else(|Errno(code)| code)
            }
            result => result,
        })
    }
}
