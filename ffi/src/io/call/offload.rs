//! Handing a call over to a helper thread, where there is no event to wait for.
//!
//! Other tasks may close the call's descriptor before the helper starts, so its closure must ask
//! [`Call::fd`] itself. If no thread can be started, as at a limit or in a sandbox, the closure
//! runs in place, and that is reported once.

#![allow(unsafe_code)]

use core::ffi::c_int;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};

use cokern::Instant;
use cokern::kernel::Wait;

use super::backoff::Backoff;
use super::lifecycle::Call;
use crate::io::helper::Helper;
use crate::status::{Errno, Result};

/// A closure, and then what it has returned.
enum Stage<F, T> {
    Waiting(F),
    Running,
    Done(T),
}

/// A closure that has been handed over. It has no helper if it has run in place.
struct Work<F, T> {
    helper: Option<Helper>,
    stage: Arc<Mutex<Stage<F, T>>>,
}

fn replace<F, T>(stage: &Mutex<Stage<F, T>>, new: Stage<F, T>) -> Stage<F, T> {
    core::mem::replace(&mut *stage.lock().unwrap_or_else(PoisonError::into_inner), new)
}

fn run<F: FnOnce() -> T, T>(stage: &Mutex<Stage<F, T>>) {
    if let Stage::Waiting(f) = replace(stage, Stage::Running) {
        replace(stage, Stage::Done(f()));
    }
}

impl<F, T> Work<F, T> {
    fn is_done(&self) -> bool {
        self.helper.as_ref().is_none_or(Helper::is_done)
    }

    fn into_result(self) -> T {
        let Stage::Done(result) = replace(&self.stage, Stage::Running) else {
            unreachable!("it is done")
        };
        result
    }
}

impl Call<'_> {
    /// Makes the functions here fail with `ENOMEM` if no thread can be started.
    pub fn insist_on_helper(&self) {
        self.wait_state.insists_on_helper.set(true);
    }

    /// # Safety
    /// As for [`Helper::start`], and it is sound to send the result back.
    unsafe fn start_work<F: FnOnce() -> T, T>(&self, f: F) -> Result<Work<F, T>> {
        static HAS_REPORTED: AtomicBool = AtomicBool::new(false);

        let stage = Arc::new(Mutex::new(Stage::Waiting(f)));
        let shared = Arc::clone(&stage);
        self.hold_file()?;
        // SAFETY: as the caller promises.
        let helper = match unsafe { Helper::start(move || run(&shared), self.cx().waker()?) } {
            Err(error) if self.wait_state.insists_on_helper.get() => return Err(error),
            helper => helper.ok(),
        };
        if helper.is_none() {
            if !HAS_REPORTED.swap(true, Relaxed) {
                cokern::report(format_args!(
                    "no helper thread can be started, so `{}` blocks the other tasks",
                    self.name
                ));
            }
            run(&stage);
        }
        Ok(Work { helper, stage })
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
        while let Some(helper) = work.helper.as_ref().filter(|helper| !helper.is_done()) {
            self.await_helper(helper, Instant::NEVER);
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
        let parked = self.park_until(Instant::NEVER, true, || work.is_done());
        let (Err(reason), Some(helper)) = (parked, &work.helper) else {
            return work.into_result();
        };
        let mut backoff = Backoff::default();
        helper.interrupt(|| {
            end(helper.thread_id());
            self.await_helper(helper, backoff.next(self.cx()));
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
        self.park_until(Instant::NEVER, true, || work.is_done())?;
        Ok(work.into_result())
    }
}
