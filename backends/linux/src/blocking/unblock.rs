//! Parking a task while a helper runs its closure.

#![allow(unsafe_code)]

use std::panic::{self, AssertUnwindSafe};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{mem, thread};

use cokern::kernel::Wait;
use cokern::{Cx, Error, Result};

use super::helpers::{Ticket, Work};
use crate::mask::with_callers_signals;
use crate::sync::lock;

/// Runs `f` on a helper thread, while only the calling task blocks. A panic continues in the task.
///
/// As on a new thread, `f` has the caller's signal mask.
///
/// ```
/// # let mut kernel = cokern::Kernel::new(cokern_mock::Mock::new());
/// # let task = kernel.spawn(|cx| -> std::io::Result<()> {
/// let entries = cokern_linux::unblock(cx, || std::fs::read_dir(".").map(Iterator::count))??;
/// # Ok(()) }).unwrap();
/// # kernel.join(task).unwrap().unwrap();
/// ```
///
/// # Errors
/// [`Error::TooManyThreads`] if there is no helper and none can be started. Otherwise as
/// [any blocking call](Cx#errors-of-blocking-calls), which it returns at once. `f` is then dropped
/// if it has not started. If it has, it runs on, and its result is dropped; see
/// [`unblock_scoped`] to wait for it instead.
#[track_caller]
pub fn unblock<T: Send + 'static>(cx: &Cx, f: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    cx.checkpoint("unblock")?;
    unblock_as(cx, Wait::new("unblock"), with_callers_signals(f))
}

/// As [`unblock`], but `f` may borrow, because once it has started the task waits for its end.
///
/// # Errors
/// As [`unblock`], but only while `f` has not started. A result is never lost.
#[track_caller]
pub fn unblock_scoped<T: Send>(cx: &Cx, f: impl FnOnce() -> T + Send) -> Result<T> {
    unblock_scoped_as(cx, "unblock_scoped", with_callers_signals(f))
}

/// [`unblock`] without its checkpoint, and with signals blocked.
pub(crate) fn unblock_as<T: Send + 'static>(
    cx: &Cx,
    wait: Wait<'_>,
    f: impl FnOnce() -> T + Send + 'static,
) -> Result<T> {
    let (work, outcome) = prepare(f);
    let ticket = Ticket::submit(work, cx.waker()?)?;
    park(cx, wait, &ticket).inspect_err(|_| _ = ticket.withdraw())?;
    outcome()
}

/// [`unblock_scoped`] as the call `operation`, with signals blocked.
#[track_caller]
pub fn unblock_scoped_as<T: Send>(
    cx: &Cx,
    operation: &'static str,
    f: impl FnOnce() -> T + Send,
) -> Result<T> {
    cx.checkpoint(operation)?;
    let ((work, outcome), wait) = (prepare(f), Wait::new(operation));
    // SAFETY: `Lent` keeps this frame from ending until the work has been dropped, and a task's
    // frames, with all that they borrow, are never freed while they are live.
    let work = unsafe { mem::transmute::<Work<'_>, Work<'static>>(work) };
    let mut lent = Lent(Some(Ticket::submit(work, cx.waker()?)?));
    if let Err(error) = lent.park(cx, wait) {
        // Taken first, since the closure's destructor may panic.
        lent.0 = Some(lent.0.take().filter(|ticket| !ticket.withdraw()).ok_or(error)?);
        lent.park(cx, wait.uncancellable())?;
    }
    outcome()
}

/// The work, and the way to its result once it is done.
fn prepare<'a, T: Send + 'a>(
    f: impl FnOnce() -> T + Send + 'a,
) -> (Work<'a>, impl FnOnce() -> Result<T>) {
    let slot = Arc::new(Mutex::new(None));
    let filled = Arc::clone(&slot);
    let work = move || {
        let outcome = panic::catch_unwind(AssertUnwindSafe(f));
        *lock(&filled) = Some(outcome);
    };
    let outcome = move || {
        let outcome = lock(&slot).take().ok_or(Error::WouldBlock)?;
        Ok(outcome.unwrap_or_else(|payload| panic::resume_unwind(payload)))
    };
    (Box::new(work), outcome)
}

fn park(cx: &Cx, wait: Wait<'_>, ticket: &Ticket) -> Result<()> {
    cx.park_until(&wait.external(), || ticket.is_done().then_some(()))
}

/// Work that borrows from its caller. Should the task be unable to park, the thread waits.
struct Lent(Option<Ticket>);

impl Lent {
    fn park(&self, cx: &Cx, wait: Wait<'_>) -> Result<()> {
        self.0.iter().try_for_each(|ticket| park(cx, wait, ticket))
    }
}

impl Drop for Lent {
    fn drop(&mut self) {
        while self.0.as_ref().is_some_and(|ticket| !ticket.is_done() && !ticket.withdraw()) {
            // Not `sleep`, which a libc hook could turn into a park.
            thread::park_timeout(Duration::from_millis(1));
        }
    }
}
