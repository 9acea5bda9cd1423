//! Condition variables. Threads wait in the real one, and tasks in the table of waiters. A signal
//! wakes a task if there is one, and otherwise a thread.

#![allow(unsafe_code)]

use core::ffi::c_int;
use core::mem::MaybeUninit;
use core::sync::atomic::{AtomicU32, Ordering::Relaxed};
use core::time::Duration;
use std::sync::LazyLock;

use cokern_ffi::context::inside;
use libc::{clockid_t, pthread_cond_t, pthread_condattr_t};

use super::convert::{FOREVER, as_c11, deadline};
use super::mutex;
use crate::interpose::{hooked_task, interpose};
use crate::locks::state::{raw_mutex::Mutex, table::Waiter};
use crate::locks::waiting;
use crate::time::{Deadline, Timespec};

type Condition = *mut pthread_cond_t;

/// We cannot see another process signal a condition, so a wait on a process-shared one returns this
/// often, as a spurious wakeup.
const SHARED_PERIOD: Duration = Duration::from_millis(5);

interpose! {
    fn pthread_cond_wait(condition: Condition, mutex: Mutex) -> c_int = |_| wait(condition, mutex, FOREVER);
    fn pthread_cond_timedwait(condition: Condition, mutex: Mutex, time: *const Timespec) -> c_int, time64 __pthread_cond_timedwait64 =
        |_| wait(condition, mutex, deadline(clock_of(condition), time)?);
    fn pthread_cond_clockwait(condition: Condition, mutex: Mutex, clock: clockid_t, time: *const Timespec) -> c_int, time64 __pthread_cond_clockwait64 =
        |_| wait(condition, mutex, deadline(clock, time)?);
    fn pthread_cond_signal(condition: Condition) -> c_int = |_| waiting::notify_one(condition.addr()).then_some(0);
    // Call the real one first: once a task is woken, it may free the condition.
    fn pthread_cond_broadcast(condition: Condition) -> c_int = |real| {
        let result = real();
        waiting::notify_all(condition.addr());
        Some(result)
    };

    fn cnd_wait(condition: Condition, mutex: Mutex) -> c_int = |_| wait(condition, mutex, FOREVER).map(as_c11);
    fn cnd_timedwait(condition: Condition, mutex: Mutex, time: *const Timespec) -> c_int, time64 __cnd_timedwait64 =
        |_| wait(condition, mutex, deadline(libc::CLOCK_REALTIME, time)?).map(as_c11);
    fn cnd_signal(condition: Condition) -> c_int = |_| Some(as_c11(pthread_cond_signal(condition)));
    fn cnd_broadcast(condition: Condition) -> c_int = |_| Some(as_c11(pthread_cond_broadcast(condition)));
}

/// The bits in a `pthread_cond_t` that record one attribute. glibc has no getter for them and has
/// moved them between releases. So we make a condition with that attribute, and see which bits are
/// set.
struct Attribute {
    word: usize,
    bits: u32,
}

impl Attribute {
    fn find(
        set: unsafe extern "C" fn(*mut pthread_condattr_t, c_int) -> c_int,
        value: c_int,
    ) -> Self {
        let (mut attributes, mut condition) =
            (MaybeUninit::zeroed(), MaybeUninit::<pthread_cond_t>::zeroed());
        // SAFETY: both are initialised before use, and own nothing. A condition is whole words.
        let words: [u32; size_of::<pthread_cond_t>() / 4] = unsafe {
            libc::pthread_condattr_init(attributes.as_mut_ptr());
            set(attributes.as_mut_ptr(), value);
            libc::pthread_cond_init(condition.as_mut_ptr(), attributes.as_ptr());
            core::mem::transmute(condition)
        };
        let word = words.iter().position(|&bits| bits != 0).unwrap_or(0);
        Self { word, bits: words[word] }
    }

    unsafe fn is_in(&self, condition: Condition) -> bool {
        // SAFETY: the caller vouches for the condition.
        unsafe { AtomicU32::from_ptr(condition.cast::<u32>().add(self.word)) }.load(Relaxed)
            & self.bits
            != 0
    }
}

static MONOTONIC: LazyLock<Attribute> =
    LazyLock::new(|| Attribute::find(libc::pthread_condattr_setclock, libc::CLOCK_MONOTONIC));
static SHARED: LazyLock<Attribute> = LazyLock::new(|| {
    Attribute::find(libc::pthread_condattr_setpshared, libc::PTHREAD_PROCESS_SHARED)
});

unsafe fn clock_of(condition: Condition) -> clockid_t {
    // SAFETY: as above.
    if unsafe { MONOTONIC.is_in(condition) } { libc::CLOCK_MONOTONIC } else { libc::CLOCK_REALTIME }
}

unsafe fn wait(
    condition: Condition,
    mutex: Mutex,
    deadline: Result<Deadline, c_int>,
) -> Option<c_int> {
    // SAFETY: the task is used only in this call.
    let Some(task) = (unsafe { hooked_task() }) else {
        // The real wait releases the mutex inside glibc, where no hook sees it. Wake a task that
        // waits for the mutex, so that it starts retrying at short intervals again.
        waiting::notify_one(mutex.addr());
        return None;
    };
    let (deadline, cx) = (deadline.ok()?, &task.cx);
    // SAFETY: the contract of `pthread_cond_wait`.
    let release_and_park = |waiter: &Waiter| unsafe {
        let longest = if SHARED.is_in(condition) { SHARED_PERIOD } else { Duration::MAX };
        match mutex::unlock(Some(task), mutex) {
            0 => {}
            refused => return Err(refused),
        }
        let latest = cx.now() + longest;
        // Park at least once, so that a loop of expired waits still lets other tasks run.
        waiter.park(
            cx,
            "pthread_cond_wait",
            deadline.pending(cx).unwrap_or_else(|| cx.now() + Duration::from_nanos(1)).min(latest),
        );
        while let Some(end) = deadline.pending(cx) {
            if cx.now() >= latest || waiter.park(cx, "pthread_cond_wait", end.min(latest)) {
                return Ok(0);
            }
        }
        Ok(libc::ETIMEDOUT)
    };
    Some(match inside(|| Waiter::while_queued(cx, condition.addr(), release_and_park)) {
        (Err(refused), _) => refused,
        // SAFETY: as above.
        (Ok(result), notified) => match unsafe { mutex::lock(task, mutex, FOREVER) } {
            0 if !notified => result,
            relocked => relocked,
        },
    })
}
