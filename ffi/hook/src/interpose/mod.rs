//! Exporting a function under libc's name, and deciding whether a call parks or passes through.

mod caller;
mod export;
mod results;

pub(crate) use caller::{
    LOADER_DEPTH_OF_HOST, hooked, hooked_on, hooked_task, is_hooked, is_in_loader, own_task,
    run_call, waiting_task,
};
pub(crate) use export::{forward, interpose, never_unwinding};
pub(crate) use results::{ReturnValue, errno, on_descriptor, only_if, or_errno, set_errno};

pub(crate) use crate::glibc::real;
