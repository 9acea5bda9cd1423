//! Mutexes and condition variables.

#![allow(unsafe_code)]

use core::cell::{Cell, RefCell};
use core::ffi::c_int;

use cokern::Rejected;
use cokern::sync::{Condvar, Mutex, MutexGuard};

use crate::context::{blocking, inside, with_task};
use crate::handle;
use crate::status::{Errno, Result, code, status};

fn own_serial() -> Result<u64> {
    with_task(|task| Ok(task.serial))
}

/// A lock among the tasks of one thread, which get it in order of arrival.
#[derive(Default)]
pub struct cokern_mutex {
    guard: RefCell<Option<MutexGuard<'static, ()>>>,
    /// The serial number of the task that holds it.
    holder: Cell<Option<u64>>,
    lock: Mutex<()>,
}

impl cokern_mutex {
    fn lock(&self) -> &'static Mutex<()> {
        // SAFETY: a handle does not move, and is not freed while it has a guard or a user.
        unsafe { &*core::ptr::from_ref(&self.lock) }
    }

    fn hold(&self, guard: MutexGuard<'static, ()>, serial: u64) {
        self.holder.set(Some(serial));
        self.guard.replace(Some(guard));
    }

    fn take_guard(&self) -> Result<MutexGuard<'static, ()>> {
        let is_ours = self.holder.get() == Some(own_serial()?);
        let guard = is_ours.then(|| self.guard.take()).flatten().ok_or(Errno(code::EPERM))?;
        self.holder.set(None);
        Ok(guard)
    }
}

/// Makes a mutex.
#[unsafe(no_mangle)]
pub extern "C" fn cokern_mutex_new(mutex: Option<&mut *mut cokern_mutex>) -> c_int {
    handle::create(mutex, || Ok(cokern_mutex::default()))
}

/// Blocks until it has the lock. `-EDEADLK`: the caller has it already.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cokern_mutex_lock(mutex: *mut cokern_mutex) -> c_int {
    status(|| {
        // SAFETY: the header's contract.
        let (mutex, serial) = (unsafe { handle::open(mutex) }?, own_serial()?);
        if mutex.holder.get() == Some(serial) {
            return Err(Errno(code::EDEADLK));
        }
        blocking(|cx| mutex.lock().lock(cx)).map(|guard| mutex.hold(guard, serial))
    })
}

/// `cokern_mutex_lock`, or `-EAGAIN` if the lock is held.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cokern_mutex_try_lock(mutex: *mut cokern_mutex) -> c_int {
    status(|| {
        // SAFETY: the header's contract.
        let (mutex, serial) = (unsafe { handle::open(mutex) }?, own_serial()?);
        mutex.hold(mutex.lock().try_lock()?, serial);
        Ok(())
    })
}

/// Releases the lock. `-EPERM`: the caller does not have it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cokern_mutex_unlock(mutex: *mut cokern_mutex) -> c_int {
    // SAFETY: the header's contract.
    unsafe { handle::with(mutex, |mutex| mutex.take_guard().map(|guard| inside(|| drop(guard)))) }
}

/// Frees the mutex. `-EBUSY`: it is locked.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cokern_mutex_free(mutex: *mut cokern_mutex) -> c_int {
    status(|| {
        // SAFETY: the header's contract.
        let mutex = unsafe { handle::open(mutex) }?;
        if mutex.holder.get().is_some() { Err(Errno(code::EBUSY)) } else { mutex.free().map(drop) }
    })
}

/// Lets tasks wait for a change to what a mutex guards. They never wake spuriously.
pub struct cokern_cond(Condvar);

/// Makes a condition variable.
#[unsafe(no_mangle)]
pub extern "C" fn cokern_cond_new(cond: Option<&mut *mut cokern_cond>) -> c_int {
    handle::create(cond, || Ok(cokern_cond(Condvar::new())))
}

/// Unlocks `mutex`, blocks until signalled, and locks it again, also before it fails with
/// `-ECANCELED` or `-ETIMEDOUT`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cokern_cond_wait(
    cond: *mut cokern_cond,
    mutex: *mut cokern_mutex,
) -> c_int {
    status(|| {
        // SAFETY: the header's contract.
        let (cond, mutex) = unsafe { (handle::open(cond)?, handle::open(mutex)?) };
        let (guard, serial) = (mutex.take_guard()?, own_serial()?);
        blocking(|cx| {
            let (guard, result) = match cond.0.wait(cx, guard) {
                Ok(guard) => (guard, Ok(())),
                Err(Rejected { value, error, .. }) => (value, Err(error)),
            };
            mutex.hold(guard, serial);
            result
        })
    })
}

/// Wakes the task that has waited longest, if there is one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cokern_cond_signal(cond: *mut cokern_cond) -> c_int {
    // SAFETY: the header's contract.
    unsafe { handle::with_inside(cond, |cond| cond.0.notify_one()) }
}

/// Wakes every task that waits.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cokern_cond_broadcast(cond: *mut cokern_cond) -> c_int {
    // SAFETY: the header's contract.
    unsafe { handle::with_inside(cond, |cond| cond.0.notify_all()) }
}

/// Frees the condition variable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cokern_cond_free(cond: *mut cokern_cond) -> c_int {
    // SAFETY: the header's contract.
    unsafe { handle::destroy(cond) }
}
