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

use super::helpers::{Purpose, Work, WorkHandle};
use crate::sync::lock;
use crate::sys::with_callers_signals;

/// Long enough for most work, and short enough for a read of standard input not to hang an exit.
const SHUTDOWN_WAIT: Duration = Duration::from_secs(3);
/// An interruption is lost if it comes just before the work blocks.
const INTERRUPT_EVERY: Duration = Duration::from_millis(10);

/// Runs `f` on a helper thread, while only the calling task blocks. A panic continues in the task.
///
/// As on a new thread, `f` has the caller's signal mask. It runs in the caller's `tracing` span.
///
/// In a simulation `f` runs on a simulated thread and takes no time. What it does itself is real, so a
/// wait on a `std` lock or channel stops the whole simulation: use [`sync`](crate::sync) there.
///
/// ```
/// # let mut kernel = cokern::Kernel::new(cokern_mock::Mock::new());
/// # let task = kernel.spawn(|cx| -> std::io::Result<()> {
/// let entries = cokern_os::unblock(cx, || std::fs::read_dir(".").map(Iterator::count))??;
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
    let handle = WorkHandle::submit(cx, Purpose::Closures, work)?;
    match park(cx, wait, &handle) {
        Ok(()) => outcome(),
        Err(error) => {
            if !handle.withdraw() && !handle.awaits_tasks() {
                keep_shutdown_waiting(cx, wait, handle);
            }
            Err(error)
        }
    }
}

/// If the kernel is shutting down, spawns a task that waits for the abandoned work. The caller
/// cannot wait itself, since the work may be blocked on what the caller does next.
#[track_caller]
fn keep_shutdown_waiting(cx: &Cx, wait: Wait<'static>, handle: WorkHandle) {
    let (Some(end), Some(task)) = (cx.closes_by(), cx.own_report()) else { return };
    let (timeout, at, builder) = (cx.deadline(), Location::caller(), cx.task().name(task.name()));
    // A shutdown with a time limit reports the waiting task itself, so no second limit is needed.
    let give_up_at = if end == Instant::NEVER { cx.now() + SHUTDOWN_WAIT } else { Instant::NEVER };
    let (id, name) = (task.id, task.name().to_owned());
    let wait_for_work = move |cx: &Cx| {
        let wait = wait.until(give_up_at.min(timeout));
        let waited = cx.waker().and_then(|waker| {
            handle.set_waker(waker);
            cx.shield(|| park(cx, wait, &handle))
        });
        if waited == Err(Error::TimedOut) && give_up_at < timeout {
            let task = Label(id, &name);
            report(format_args!("{task} has shut down, but its `unblock` at {at} still runs"));
        }
    };
    builder
        .spawn_accepted(wait_for_work)
        .map_or_else(|refused| (refused.value)(cx), JoinHandle::detach);
}

/// As [`unblock`], but `f` may borrow, because once it has started the task waits for its end.
///
/// # Errors
/// As [`unblock`], but only while `f` has not started. A result is never lost.
#[track_caller]
pub fn unblock_scoped<T: Send>(cx: &Cx, f: impl FnOnce() -> T + Send) -> Result<T> {
    cx.checkpoint("unblock_scoped")?;
    run_scoped(cx, Purpose::Closures, Wait::new("unblock_scoped"), as_caller(f))
}

/// Wraps `f` to run with the caller's signal mask and `tracing` span.
fn as_caller<T>(f: impl FnOnce() -> T) -> impl FnOnce() -> T {
    with_callers_signals(in_current_span(f))
}

/// Runs work that has no side effects, so that a cancelled task can return while it still runs.
pub(crate) fn run_detachable<T: Send + 'static>(
    cx: &Cx,
    purpose: Purpose,
    wait: Wait<'_>,
    f: impl FnOnce() -> T + Send + 'static,
) -> Result<T> {
    let (work, outcome) = prepare(f);
    let handle = WorkHandle::submit(cx, purpose, work)?;
    park(cx, wait, &handle).inspect_err(|_| _ = handle.withdraw())?;
    outcome()
}

/// Runs work that may borrow. Once it has started, the task waits for it even if cancelled.
pub(crate) fn run_scoped<T: Send>(
    cx: &Cx,
    purpose: Purpose,
    wait: Wait<'_>,
    f: impl FnOnce() -> T + Send,
) -> Result<T> {
    run_borrowing(cx, purpose, wait, f, |borrowed, _| {
        borrowed.park(cx, wait.uncancellable().until(Instant::NEVER))
    })
}

/// [`run_scoped`] for work that may wait for a peer for ever. If the task gives up, `interrupt` is
/// called, again and again, until that has ended the work. Returns the work's result, and why the task
/// gave up if it did.
pub(crate) fn run_interruptible<T: Send>(
    cx: &Cx,
    wait: Wait<'_>,
    f: impl FnOnce() -> T + Send,
    interrupt: impl Fn(),
) -> Result<(T, Result<()>)> {
    let mut waited = Ok(());
    let value = run_borrowing(cx, Purpose::Peers, wait, f, |borrowed, error| {
        waited = Err(error);
        while borrowed.is_running() {
            interrupt();
            if let Err(error) =
                borrowed.park(cx, wait.uncancellable().until(cx.now() + INTERRUPT_EVERY))
                && error != Error::TimedOut
            {
                // The task cannot park, and the work may still need another interruption.
                thread::park_timeout(INTERRUPT_EVERY);
            }
        }
        Ok(())
    })?;
    Ok((value, waited))
}

/// If the task gives up on work that has started, `finish` gets the reason, and waits for the work.
fn run_borrowing<T: Send>(
    cx: &Cx,
    purpose: Purpose,
    wait: Wait<'_>,
    f: impl FnOnce() -> T + Send,
    finish: impl FnOnce(&BorrowedWork, Error) -> Result<()>,
) -> Result<T> {
    let (work, outcome) = prepare(f);
    // SAFETY: `BorrowedWork` keeps this frame alive until the work has been dropped, and a task's
    // stack is never freed while it has live frames.
    let mut borrowed =
        BorrowedWork(Some(unsafe { WorkHandle::submit_borrowed(cx, purpose, work) }?));
    if let Err(error) = borrowed.park(cx, wait) {
        // Take the handle out first. Withdrawing drops the closure; if that panics,
        // `BorrowedWork::drop` must not wait for work that will never run.
        borrowed.0 = Some(borrowed.0.take().filter(|handle| !handle.withdraw()).ok_or(error)?);
        finish(&borrowed, error)?;
    }
    outcome()
}

/// Runs a call on a file to its end, ignoring cancellation and timeouts. During a panic or outside
/// a task, parking is impossible, so it blocks the thread as `std` would.
pub(crate) fn run_to_end<T: Send>(
    cx: &Cx,
    wait: &Wait<'_>,
    f: impl FnOnce() -> T + Send,
) -> Result<T> {
    if !may_park(cx) {
        return if cx.process().is_some() { Err(Error::Unsupported) } else { Ok(f()) };
    }
    run_scoped(cx, Purpose::Files, wait.uncancellable().until(Instant::NEVER), f)
}

pub(crate) fn may_park(cx: &Cx) -> bool {
    !thread::panicking() && cx.task_id().is_some()
}

/// Starts work that may wait for a peer, and for which no task waits.
pub(crate) fn start_detached(work: impl FnOnce() + Send + 'static) -> Result<()> {
    WorkHandle::submit_to_pool(Purpose::Peers, Box::new(work), Waker::noop().clone()).map(drop)
}

/// Returns the work to submit, and a closure that takes its result once it is done.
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

fn park(cx: &Cx, wait: Wait<'_>, handle: &WorkHandle) -> Result<()> {
    cx.park_until(&wait.external(), || handle.is_done().then_some(()))
}

/// Work that borrows from its caller. If the task could not park until it ended, dropping this
/// blocks the thread until it has.
struct BorrowedWork(Option<WorkHandle>);

impl BorrowedWork {
    fn is_running(&self) -> bool {
        self.0.as_ref().is_some_and(|handle| !handle.is_done())
    }

    fn park(&self, cx: &Cx, wait: Wait<'_>) -> Result<()> {
        self.0.iter().try_for_each(|handle| park(cx, wait, handle))
    }
}

impl Drop for BorrowedWork {
    fn drop(&mut self) {
        while self.0.as_ref().is_some_and(|handle| !handle.is_done() && !handle.withdraw()) {
            // Not `sleep`, which a libc hook could turn into a park.
            thread::park_timeout(Duration::from_millis(1));
        }
    }
}
