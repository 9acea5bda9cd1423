//! Handing a call over to a helper thread, where there is no event to wait for.
//!
//! Other tasks may close the call's descriptor before the helper starts, so its closure must ask
//! [`Call::fd`] itself. Each function here fails with `ENOMEM` if no thread can be started.

#![allow(unsafe_code)]

use core::ffi::c_int;
use std::sync::{Arc, Mutex, PoisonError};

use cokern::Instant;
use cokern::kernel::Wait;

use super::backoff::Backoff;
use super::lifecycle::Call;
use crate::io::helper::Helper;
use crate::status::{Errno, Result};

/// A helper, and the place for what its closure returns.
struct Work<T>(Helper, Arc<Mutex<Option<T>>>);

impl<T> Work<T> {
    fn into_result(self) -> T {
        let result = self.1.lock().unwrap_or_else(PoisonError::into_inner).take();
        result.expect("a call on a helper thread has panicked")
    }
}

impl Call<'_> {
    /// # Safety
    /// As for [`Helper::start`], and it is sound to send the result back.
    unsafe fn start_work<T>(&self, f: impl FnOnce() -> T) -> Result<Work<T>> {
        let result = Arc::new(Mutex::new(None));
        let place = Arc::clone(&result);
        let work = move || {
            let value = f();
            *place.lock().unwrap_or_else(PoisonError::into_inner) = Some(value);
        };
        self.hold_file()?;
        // SAFETY: as the caller promises.
        Ok(Work(unsafe { Helper::start(work, self.cx().waker()?) }?, result))
    }

    /// Parks until `helper` is done or it is `until`, whatever else happens.
    fn await_helper(&self, helper: &Helper, until: Instant) {
        let wait = Wait::new(self.name).until(until).external().uncancellable();
        let done = || helper.is_done().then_some(());
        let _ = self.parking(|| self.cx().park_until(&wait, done));
    }

    /// Runs `f` on a helper thread, to its end.
    ///
    /// # Safety
    /// It is sound to run `f` on another thread, and to send its result back.
    pub unsafe fn offload<T>(&self, f: impl FnOnce() -> T) -> Result<T> {
        // SAFETY: as the caller promises, and we wait for it.
        let work = unsafe { self.start_work(f) }?;
        while !work.0.is_done() {
            self.await_helper(&work.0, Instant::NEVER);
        }
        Ok(work.into_result())
    }

    /// Runs `f`, which makes a blocking system call, on a helper thread. A signal or a cancellation
    /// interrupts that call. If it had an effect by then, its result stands.
    ///
    /// # Safety
    /// As for [`Call::offload`].
    pub unsafe fn offload_call<T>(&self, f: impl FnOnce() -> Result<T>) -> Result<T> {
        self.heed_signals()?;
        // SAFETY: as the caller promises.
        unsafe { self.offload_ending(f, |_| ()) }
    }

    /// [`Call::offload_call`] that ignores signals unless the call already heeds them. To end `f`, it
    /// also calls `end` with the helper's thread number.
    ///
    /// # Safety
    /// As for [`Call::offload`].
    pub unsafe fn offload_ending<T>(
        &self,
        f: impl FnOnce() -> Result<T>,
        end: impl Fn(c_int),
    ) -> Result<T> {
        // SAFETY: as the caller promises, and we wait for it.
        let work = unsafe { self.start_work(f) }?;
        let Err(reason) = self.park_until(Instant::NEVER, true, || work.0.is_done()) else {
            return work.into_result();
        };
        let mut backoff = Backoff::default();
        work.0.interrupt(|| {
            end(work.0.thread_id());
            self.await_helper(&work.0, backoff.next(self.cx()));
        });
        work.into_result().map_err(|error| if error == Errno(libc::EINTR) { reason } else { error })
    }

    /// Runs `f`, which has no effect but its result, on a helper thread. A cancelled task leaves it
    /// to finish alone.
    ///
    /// # Safety
    /// As for [`Call::offload`]. Also, `f` points to nothing that it does not own.
    pub unsafe fn offload_detachable<T: 'static>(
        &self,
        f: impl FnOnce() -> T + 'static,
    ) -> Result<T> {
        // SAFETY: as the caller promises.
        let work = unsafe { self.start_work(f) }?;
        self.park_until(Instant::NEVER, true, || work.0.is_done())?;
        Ok(work.into_result())
    }
}
