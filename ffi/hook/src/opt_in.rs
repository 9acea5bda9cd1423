//! Turning the hooks on in a Rust task.

#![allow(unsafe_code)]

use cokern::{Cx, Error};
use cokern_ffi::context::{self, Task};

/// Runs `f`, in which hooked calls park the calling task, and the C API works.
///
/// ```
/// # let mut kernel = cokern::Kernel::new(cokern_epoll::Epoll::new()?);
/// let task = kernel.spawn(|cx| {
///     // SAFETY: `usleep` borrows nothing of this thread's, and does not use `cx`.
///     unsafe { cokern_hook::with_hooks(cx, || libc::usleep(1000)) }
/// })?;
/// assert_eq!(kernel.join(task)??, 0);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// If the task is cancelled or a timeout expires, a hooked call that would wait fails with
/// `ECANCELED`. A panic in `f` stops the program.
///
/// # Errors
/// [`Error::WrongContext`] outside a task of `cx`; `f` has then not run.
///
/// # Safety
/// Any libc call in `f`, including those of `std`, may run other tasks. So `f` must make none inside
/// a thread-local borrow, or under a lock or guard that is not hooked. It must block only through
/// libc and the C API: never through a [`Cx`], or a socket or channel of `cokern`.
pub unsafe fn with_hooks<T>(cx: &Cx, f: impl FnOnce() -> T) -> cokern::Result<T> {
    let mut task = Task::new(cx).ok_or(Error::WrongContext)?;
    task.is_rust = true;
    cokern_ffi::io::fork::install_handlers();
    // SAFETY: as the caller promises.
    Ok(unsafe { context::run_as(&task, f) })
}
