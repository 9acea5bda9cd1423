//! Parking a task while a helper runs its closure.

#![allow(unsafe_code)]

use std::panic::{self, AssertUnwindSafe, Location};
use std::sync::{Arc, Mutex};
use std::task::Waker;
use std::thread;
use std::time::Duration;

use cokern::inspect::in_current_span;
use cokern::kernel::{Label, Wait};
use cokern::{Cx, Error, Instant, JoinHandle, Result, report};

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
/// If it was a shutdown that cancelled the task, the process may be about to exit. So the shutdown
/// waits for `f`, as for a task with the caller's name and timeout. If it has no time limit, it waits
/// for three seconds, and then says on standard error that `f` still runs.
#[track_caller]
pub fn unblock<T: Send + 'static>(cx: &Cx, f: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    cx.checkpoint("unblock")?;
    let ((work, outcome), wait) = (prepare(as_caller(f)), Wait::new("unblock"));
    let ticket = Ticket::submit(Purpose::Closures, work, cx.waker()?)?;
    match park(cx, wait, &ticket) {
        Ok(()) => outcome(),
        Err(error) => {
            if !ticket.withdraw() && !ticket.awaits_tasks() {
                keep_shutdown_waiting(cx, wait, ticket);
            }
            Err(error)
        }
    }
}

/// In a shutdown, leaves a task that waits for the work. The caller cannot do that itself, since the
/// work may be waiting for what the caller does next.
#[track_caller]
fn keep_shutdown_waiting(cx: &Cx, wait: Wait<'static>, ticket: Ticket) {
    let (Some(end), Some(task)) = (cx.closes_by(), cx.own_report()) else { return };
    let (timeout, at, builder) = (cx.deadline(), Location::caller(), cx.task().name(task.name()));
    // With a limit, the shutdown itself names the task.
    let patience = if end == Instant::NEVER { cx.now() + SHUTDOWN_WAIT } else { Instant::NEVER };
    let (id, name) = (task.id, task.name().to_owned());
    let stand_by = move |cx: &Cx| {
        let wait = wait.until(patience.min(timeout));
        let waited = cx.waker().and_then(|waker| {
            ticket.set_waker(waker);
            cx.shield(|| park(cx, wait, &ticket))
        });
        if waited == Err(Error::TimedOut) && patience < timeout {
            let task = Label(id, &name);
            report(format_args!("{task} has shut down, but its `unblock` at {at} still runs"));
        }
    };
    builder.spawn_accepted(stand_by).map_or_else(|refused| (refused.value)(cx), JoinHandle::detach);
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
    let mut lent = Lent(Some(unsafe { Ticket::submit_borrowed(purpose, work, cx.waker()?) }?));
    if let Err(error) = lent.park(cx, wait) {
        // Taken first, since the closure's destructor may panic.
        lent.0 = Some(lent.0.take().filter(|ticket| !ticket.withdraw()).ok_or(error)?);
        lent.park(cx, wait.uncancellable().until(Instant::NEVER))?;
    }
    outcome()
}

/// Runs a call on a file whatever happens to the task. In a panic or outside a task it cannot park,
/// so it blocks the thread, as `std` would.
pub(crate) fn run_to_end<T: Send>(
    cx: &Cx,
    wait: &Wait<'_>,
    f: impl FnOnce() -> T + Send,
) -> Result<T> {
    if !may_park(cx) {
        return Ok(f());
    }
    run_scoped(cx, Purpose::Files, wait.uncancellable().until(Instant::NEVER), f)
}

pub(crate) fn may_park(cx: &Cx) -> bool {
    !thread::panicking() && cx.task_id().is_some()
}

/// Starts work that may wait for a peer, and for which no task waits.
pub(crate) fn start_detached(work: impl FnOnce() + Send + 'static) -> Result<()> {
    Ticket::submit(Purpose::Peers, Box::new(work), Waker::noop().clone()).map(drop)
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
