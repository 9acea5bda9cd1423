//! Parking a task while a helper runs its closure.

#![allow(unsafe_code)]

use std::panic::{self, AssertUnwindSafe, Location};
use std::sync::{Arc, Mutex};
use std::task::Waker;
use std::time::Duration;
use std::{mem, thread};

use cokern::inspect::in_current_span;
use cokern::kernel::{Label, Wait};
use cokern::{Cx, Error, Instant, Result, report};

use super::helpers::{Purpose, Ticket, Work};
use crate::mask::with_callers_signals;
use crate::sync::lock;

/// Long enough for most work, and short enough for a read of standard input not to hang an exit.
const SHUTDOWN_WAIT: Duration = Duration::from_secs(3);

/// Runs `f` on a helper thread, while only the calling task blocks. A panic continues in the task.
///
/// As on a new thread, `f` has the caller's signal mask. It runs in the caller's `tracing` span.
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
///
/// A shutdown is different, since the process may be about to exit. The task then waits for `f` until
/// the shutdown's time limit. If that has none, it waits for three seconds, and then says on standard
/// error that `f` still runs.
#[track_caller]
pub fn unblock<T: Send + 'static>(cx: &Cx, f: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    cx.checkpoint("unblock")?;
    let ((work, outcome), wait) = (prepare(as_caller(f)), Wait::new("unblock"));
    let ticket = Ticket::submit(Purpose::Closures, work, cx.waker()?)?;
    if let Err(error) = park(cx, wait, &ticket)
        && (ticket.withdraw() || !ends_within_shutdown(cx, wait, &ticket))
    {
        return Err(error);
    }
    outcome()
}

/// If it is a shutdown that has cancelled the task, waits for its work. Returns whether that is done.
#[track_caller]
fn ends_within_shutdown(cx: &Cx, wait: Wait<'_>, ticket: &Ticket) -> bool {
    let Some(deadline) = cx.closes_by().filter(|_| cx.deadline() > cx.now()) else { return false };
    // With a deadline, the shutdown itself names the task.
    let limit = if deadline == Instant::NEVER { cx.now() + SHUTDOWN_WAIT } else { Instant::NEVER };
    let waited = cx.shield(|| park(cx, wait.until(limit), ticket));
    if let Some(task) = cx.own_report().filter(|_| waited == Err(Error::TimedOut)) {
        let (task, at) = (Label(task.id, task.name()), Location::caller());
        report(format_args!("{task} has shut down, but its `unblock` at {at} still runs"));
    }
    waited.is_ok()
}

/// As [`unblock`], but `f` may borrow, because once it has started the task waits for its end.
///
/// # Errors
/// As [`unblock`], but only while `f` has not started. A result is never lost.
#[track_caller]
pub fn unblock_scoped<T: Send>(cx: &Cx, f: impl FnOnce() -> T + Send) -> Result<T> {
    unblock_scoped_as(cx, "unblock_scoped", as_caller(f))
}

/// [`unblock_scoped`] as the call `operation`, with signals blocked.
#[track_caller]
pub fn unblock_scoped_as<T: Send>(
    cx: &Cx,
    operation: &'static str,
    f: impl FnOnce() -> T + Send,
) -> Result<T> {
    cx.checkpoint(operation)?;
    run_scoped(cx, Purpose::Closures, Wait::new(operation), f)
}

/// Makes `f` take along what a new thread would not lose, or what follows a task.
fn as_caller<T>(f: impl FnOnce() -> T) -> impl FnOnce() -> T {
    with_callers_signals(in_current_span(f))
}

/// Runs work that changes nothing, and so can be left to itself when the task gives up.
pub(crate) fn run_detachable<T: Send + 'static>(
    cx: &Cx,
    purpose: Purpose,
    wait: Wait<'_>,
    f: impl FnOnce() -> T + Send + 'static,
) -> Result<T> {
    let (work, outcome) = prepare(f);
    let ticket = Ticket::submit(purpose, work, cx.waker()?)?;
    park(cx, wait, &ticket).inspect_err(|_| _ = ticket.withdraw())?;
    outcome()
}

/// Runs work that the task can give up only until it has started.
pub(crate) fn run_scoped<T: Send>(
    cx: &Cx,
    purpose: Purpose,
    wait: Wait<'_>,
    f: impl FnOnce() -> T + Send,
) -> Result<T> {
    let (work, outcome) = prepare(f);
    // SAFETY: `Lent` keeps this frame from ending until the work has been dropped, and a task's
    // frames, with all that they borrow, are never freed while they are live.
    let work = unsafe { mem::transmute::<Work<'_>, Work<'static>>(work) };
    let mut lent = Lent(Some(Ticket::submit(purpose, work, cx.waker()?)?));
    if let Err(error) = lent.park(cx, wait) {
        // Taken first, since the closure's destructor may panic.
        lent.0 = Some(lent.0.take().filter(|ticket| !ticket.withdraw()).ok_or(error)?);
        lent.park(cx, wait.uncancellable().until(Instant::NEVER))?;
    }
    outcome()
}

/// Runs a call on a file whatever happens to the task. One that panics cannot park, so it blocks the
/// thread, as `std` would.
pub(crate) fn run_to_end<T: Send>(
    cx: &Cx,
    wait: &Wait<'_>,
    f: impl FnOnce() -> T + Send,
) -> Result<T> {
    if thread::panicking() {
        return Ok(f());
    }
    run_scoped(cx, Purpose::Files, wait.uncancellable().until(Instant::NEVER), f)
}

/// Drops a value whose destructor waits for a peer: here, if there is no helper to do it.
pub(crate) fn drop_on_helper(value: impl Send + 'static) {
    let _ = Ticket::submit(Purpose::Peers, Box::new(move || drop(value)), Waker::noop().clone());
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
