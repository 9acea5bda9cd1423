//! Whether the caller may park. All that forbids it is here.

#![allow(unsafe_code)]

use core::cell::Cell;
use core::ffi::c_int;

use cokern_ffi::context::Task;
use cokern_ffi::io::Call;
use cokern_ffi::status::{Errno, Result};
use cokern_ffi::sys::{Semantics, loader};

use crate::glibc::allocator;
use crate::owned::exit::{CANCEL_ENABLE, HOST_CANCEL_STATE};
use crate::owned::{Owned, stack_position};

thread_local! {
    /// How often the kernel's caller holds the loader's locks. A constructor may run a kernel.
    pub(crate) static LOADER_DEPTH_OF_HOST: Cell<u32> = const { Cell::new(0) };
}

/// The calling task. A signal handler has none, since it may have interrupted the task anywhere. Nor
/// has the child of a `fork`.
///
/// # Safety
/// Here and below, as for [`Task::current`].
#[inline]
pub(crate) unsafe fn own_task<'a>() -> Option<&'a Owned<'a>> {
    // SAFETY: as the caller promises.
    let task = unsafe { Task::current() }.filter(|task| task.cx.task_id() == Some(task.id))?;
    let owned = Owned::of(task)?;
    // A stack above the mark shows that the handler has ended. One that was left by an exception had
    // no chance to clear the mark itself.
    (stack_position() > owned.handler_position.get()).then(|| {
        owned.handler_position.set(0);
        owned
    })
}

/// Whether the caller is a constructor, or anything else that the loader has called. Its locks belong
/// to the thread, so another task would walk in on it.
#[inline]
pub(crate) fn is_in_loader() -> bool {
    let depth = loader::lock_depth();
    depth > 0 && depth > LOADER_DEPTH_OF_HOST.get()
}

/// The calling task, if its calls are to park.
#[inline]
pub(crate) unsafe fn hooked_task<'a>() -> Option<&'a Owned<'a>> {
    // SAFETY: as the caller promises.
    unsafe { own_task() }
        .filter(|task| !task.hooks_off.get() && !std::thread::panicking() && !is_in_loader())
}

/// [`hooked_task`] for the calls that an allocator waits in: locks, futexes, sleeps and yields. Ask
/// only once the call has to wait.
#[inline]
pub(crate) unsafe fn waiting_task<'a>() -> Option<&'a Owned<'a>> {
    // SAFETY: as the caller promises.
    unsafe { hooked_task() }.filter(|_| !allocator::is_calling())
}

/// Whether the caller's calls are to park.
#[inline]
pub(crate) fn is_hooked() -> bool {
    // SAFETY: the task is not kept.
    unsafe { hooked_task() }.is_some()
}

/// Runs `f` as the hooked call `name` of `task`, on `fd` unless that is negative.
#[inline]
pub(crate) fn run_call<T>(
    task: &Owned<'_>,
    name: &'static str,
    fd: c_int,
    is_cancellation_point: bool,
    f: impl FnOnce(&Call<'_>) -> Result<T>,
) -> Result<T> {
    let diversion = &task.diversion;
    diversion.at_cancellation_point.set(
        is_cancellation_point && task.is_cancellable() && HOST_CANCEL_STATE.get() == CANCEL_ENABLE,
    );
    task.call_position.set(stack_position());
    let result = match diversion.is_due() {
        true => Err(Errno(libc::EINTR)),
        false => Call::run(task, name, Semantics::Hooked, fd, f),
    };
    task.call_position.set(0);
    if matches!(result, Err(Errno(libc::EINTR))) && diversion.is_due() && task.jump.get().is_none()
    {
        task.divert_to_exit();
    }
    result
}

/// Runs `f` as the hooked call `name`, a cancellation point. Returns `None` if the call must pass
/// through instead.
#[inline]
pub(crate) fn hooked<T>(
    name: &'static str,
    f: impl FnOnce(&Call<'_>) -> Result<T>,
) -> Option<Result<T>> {
    hooked_on(name, -1, f)
}

/// [`hooked`] for a call on `fd`, which keeps its file if `fd` is closed while it is parked.
#[inline]
pub(crate) fn hooked_on<T>(
    name: &'static str,
    fd: c_int,
    f: impl FnOnce(&Call<'_>) -> Result<T>,
) -> Option<Result<T>> {
    // SAFETY: the task is used only in this call.
    Some(run_call(unsafe { hooked_task() }?, name, fd, true, f))
}
