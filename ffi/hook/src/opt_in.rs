//! Turning the hooks on in a Rust task.

#![allow(unsafe_code)]

use cokern::{Cx, Error};
use cokern_ffi::context::{Inherited, Origin, run_task, switching};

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
/// `f` is like a new thread: it has keys and a signal mask of its own, which end with it.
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
/// libc and the C API: never through a [`Cx`], or a socket or channel of `cokern`. Nor may it suspend a
/// [`Coroutine`](cokern::Coroutine) in the middle of a call into `cokern-ffi`.
pub unsafe fn with_hooks<T>(cx: &Cx, f: impl FnOnce() -> T) -> cokern::Result<T> {
    // `std` sets a key for this, whose destructor is for the end of the thread.
    drop(std::thread::current());
    let (inherited, mut f, mut value) =
        (Inherited::here().with_origin(Origin::Rust), Some(f), None);
    // SAFETY: as the caller promises.
    switching(|| unsafe { run_task(cx, &inherited, || value = f.take().map(|f| f())) });
    value.ok_or(Error::WrongContext)
}
