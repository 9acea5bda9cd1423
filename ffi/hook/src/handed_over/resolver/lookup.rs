//! Running a lookup on a helper, as if the caller had made it.

#![allow(unsafe_code)]

use core::ffi::{c_int, c_ulong};

use cokern_ffi::io::Call;
use cokern_ffi::status::{Errno, Result};

use crate::interpose::{errno, hooked_task, run_call, set_errno};
use crate::owned::libc_state::__h_errno_location;

/// The `h_errno` that says to look at `errno`.
pub(super) const NETDB_INTERNAL: c_int = -1;

/// The first fields of a thread's `_res`, which are the settings that programs change.
#[derive(Clone, Copy)]
#[repr(C)]
struct Settings {
    retransmit_seconds: c_int,
    retries: c_int,
    options: c_ulong,
    server_count: c_int,
    servers: [libc::sockaddr_in; 3],
}

const RES_INIT: c_ulong = 1;

unsafe extern "C" {
    safe fn __res_state() -> *mut Settings;
    safe fn __res_init() -> c_int;
}

/// A result, with `errno` and `h_errno`.
type Outcome<T> = (T, c_int, c_int);

/// Wraps `lookup` to run with the caller's resolver settings and errors.
pub(super) fn as_caller<T>(lookup: impl FnOnce() -> T) -> impl FnOnce() -> Outcome<T> {
    // SAFETY: each thread uses its own `_res` and `h_errno`.
    unsafe {
        let (code, why) = (errno(), *__h_errno_location());
        let settings = Some(*__res_state()).filter(|own| own.options & RES_INIT != 0);
        move || {
            if let Some(settings) = settings {
                __res_init();
                *__res_state() = settings;
            }
            set_errno(code);
            *__h_errno_location() = why;
            (lookup(), errno(), *__h_errno_location())
        }
    }
}

/// Makes the call `name`, and sets `errno` and `h_errno`. The inner `None` means that the lookup has
/// been given up, or could not start.
pub(super) fn run<T>(
    name: &'static str,
    offload: impl FnOnce(&Call<'_>) -> Result<Outcome<T>>,
) -> Option<Option<T>> {
    // SAFETY: the task is used only in this call.
    let task = unsafe { hooked_task() }?;
    let (value, code, why) = match run_call(task, name, -1, true, offload) {
        Ok((value, code, why)) => (Some(value), code, why),
        Err(Errno(code)) => (None, code, NETDB_INTERNAL),
    };
    task.keep_libc_state();
    set_errno(code);
    // SAFETY: it is this thread's.
    unsafe { *__h_errno_location() = why };
    Some(value)
}

/// # Safety
/// `lookup` is safe on any thread, and points to nothing that it does not own.
pub(super) unsafe fn resolve<T: 'static>(
    name: &'static str,
    lookup: impl FnOnce() -> T + 'static,
) -> Option<Option<T>> {
    let lookup = as_caller(lookup);
    // SAFETY: as the caller promises.
    run(name, |call| unsafe { call.offload_detachable(lookup) })
}
