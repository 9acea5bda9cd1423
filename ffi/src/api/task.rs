//! Tasks, time and cancellation.

#![allow(unsafe_code)]

use core::ffi::{c_int, c_uint, c_void};
use core::ptr;
use core::time::Duration;

use cokern::poller::Source;
use cokern::{Instant, JoinHandle};

use super::kernel::{cokern_kernel, kernel_or_own};
use super::options::{Settings, cokern_entry, cokern_options, configured, task_body};
use crate::context::{Frame, Task, blocking, inside, with_task, yield_now};
use crate::handle::{self, Memory};
use crate::status::{Errno, Result, code, report, required, status};

/// The right to join or cancel a task.
pub struct cokern_task {
    cx: cokern::Cx,
    handle: JoinHandle<()>,
}

/// Starts a task on the caller's kernel, after those that are ready. With `task` NULL it is
/// detached; otherwise it keeps its memory until `cokern_join` or `cokern_detach`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cokern_spawn(
    task: *mut *mut cokern_task,
    entry: cokern_entry,
    arg: *mut c_void,
) -> c_int {
    // SAFETY: the header's contract.
    unsafe { cokern_spawn_with(task, entry, arg, None, ptr::null_mut()) }
}

/// `cokern_spawn` with `options`, on `kernel`. Either may be NULL. Given a kernel, the caller need
/// not be a task.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cokern_spawn_with(
    task: *mut *mut cokern_task,
    entry: cokern_entry,
    arg: *mut c_void,
    options: Option<&cokern_options>,
    kernel: *mut cokern_kernel,
) -> c_int {
    status(|| {
        // SAFETY: the header's contract.
        let (body, cx, (settings, memory), place) = unsafe {
            (
                task_body(entry, arg)?,
                kernel_or_own(kernel)?,
                Settings::read(options)?,
                task.as_mut(),
            )
        };
        let spawn = |memory: Memory| -> Result<_> {
            let builder = configured!(cx.task(), settings, memory).priority(settings.priority);
            Ok(cokern_task { handle: builder.spawn(body)?, cx: cx.clone() })
        };
        inside(|| match place {
            Some(place) => memory.handle(spawn).map(|handle| *place = handle),
            None => spawn(memory).map(drop),
        })
    })
}

/// Waits until `task` has ended, and releases the handle. After an error the handle is still valid.
///
/// `-EDEADLK`: it is the caller. `-EBUSY`: another task is joining it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cokern_join(task: *mut cokern_task) -> c_int {
    status(|| {
        // SAFETY: the header's contract.
        let task = unsafe { handle::open(task) }?;
        blocking(|cx| {
            if task.cx.task_id() == Some(task.handle.id()) {
                return Err(Errno(code::EDEADLK));
            }
            task.check_alone()?;
            task.handle.wait(cx)?;
            task.free().map(drop)
        })
    })
}

/// Releases the handle, and lets the task go on. The caller need not be a task.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cokern_detach(task: *mut cokern_task) -> c_int {
    // SAFETY: the header's contract.
    unsafe { handle::destroy(task) }
}

/// Makes the present and later blocking calls of `task` fail with `-ECANCELED`. It is not stopped,
/// and must still be joined or detached. The caller need not be a task.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cokern_cancel(task: *mut cokern_task) -> c_int {
    // SAFETY: the header's contract.
    unsafe { handle::with_inside(task, |task| task.handle.cancel()) }
}

/// Lets the other ready tasks run first, even if it then fails.
#[unsafe(no_mangle)]
pub extern "C" fn cokern_yield() -> c_int {
    status(yield_now)
}

/// Blocks for at least `nanoseconds`.
#[unsafe(no_mangle)]
pub extern "C" fn cokern_sleep(nanoseconds: u64) -> c_int {
    status(|| blocking(|cx| cx.sleep(Duration::from_nanos(nanoseconds))))
}

/// The time on the clock of the caller's kernel.
#[unsafe(no_mangle)]
pub extern "C" fn cokern_now(nanoseconds: Option<&mut u64>) -> c_int {
    status(|| {
        let place = required(nanoseconds)?;
        *place = with_task(|task| Ok(inside(|| task.cx.now())))?.as_nanos();
        Ok(())
    })
}

/// Makes the caller's blocking calls fail with `-ETIMEDOUT` from `deadline` on, by `cokern_now`'s
/// clock. `COKERN_NEVER` lifts it. The one that it replaces goes to `previous`, which may be NULL.
#[unsafe(no_mangle)]
pub extern "C" fn cokern_set_deadline(deadline: u64, previous: Option<&mut u64>) -> c_int {
    status(|| {
        let replaced = with_task(|task| Ok(task.replace_deadline(Instant::from_nanos(deadline))))?;
        report(previous, replaced.as_nanos());
        Ok(())
    })
}

/// Calls `entry` with the caller's cancellation and deadline held back, so that it can clean up.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cokern_shield(entry: cokern_entry, arg: *mut c_void) -> c_int {
    status(|| {
        let entry = required(entry)?;
        let (cx, deadline) =
            with_task(|task| Ok((task.cx.clone(), task.replace_deadline(Instant::NEVER))))?;
        // SAFETY: the frame is used only in this call.
        let frame = required(unsafe { Frame::current() })?;
        let outer = frame.outer_deadline.get();
        frame.outer_deadline.set(outer.or(Some(deadline)));
        // SAFETY: the header's contract.
        cx.shield(|| unsafe { entry(arg) });
        // A coroutine that suspended meanwhile may now run for another task.
        let deadline = if outer.is_some() { Some(deadline) } else { frame.outer_deadline.take() };
        // SAFETY: the task is not kept.
        if let (Some(deadline), Some(task)) = (deadline, unsafe { Task::current() }) {
            task.replace_deadline(deadline);
        }
        Ok(())
    })
}

/// Blocks until `source` is ready in one of the ways of `interest`, which go to `ready` unless that
/// is NULL. The report may be spurious. Over epoll, a source is any descriptor.
#[unsafe(no_mangle)]
pub extern "C" fn cokern_wait(source: u64, interest: c_uint, ready: Option<&mut c_uint>) -> c_int {
    status(|| {
        let interest = super::poller::interest(interest)?;
        report(ready, blocking(|cx| cx.wait(Source(source), interest))?.bits().into());
        Ok(())
    })
}

/// Whether the caller's libc calls park, given `libcokern_hook`. They do at first. The earlier
/// setting goes to `previous`, which may be NULL.
#[cfg(target_os = "linux")]
#[unsafe(no_mangle)]
pub extern "C" fn cokern_set_hooks(on: bool, previous: Option<&mut bool>) -> c_int {
    status(|| with_task(|task| Ok(!task.hooks_off.replace(!on))).map(|was| report(previous, was)))
}
