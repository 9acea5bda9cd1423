//! Stopping the program, where a task cannot do as a thread does.

#![allow(unsafe_code)]

use core::fmt::Display;
use std::io::Write;

use cokern::kernel::Label;
use cokern_ffi::context::{Task, inside};

/// Names `call` and the calling task, gives the reason, and aborts. It allocates nothing and takes no
/// lock, since the caller may be an allocator or a signal handler.
#[cold]
pub(crate) fn stop(call: &str, reason: impl Display) -> ! {
    // SAFETY: the task is used only in this call.
    let task = unsafe { Task::current() };
    inside(|| {
        let mut line = std::io::Cursor::new([0; 1024]);
        let _ = match task.and_then(|task| task.cx.own_report()) {
            Some(task) => write!(line, "cokern: {call} in {}", Label(task.id, task.name())),
            None => write!(line, "cokern: {call} outside any task"),
        };
        let _ = writeln!(line, ": {reason}");
        // SAFETY: that many bytes have been written.
        unsafe {
            libc::write(
                libc::STDERR_FILENO,
                line.get_ref().as_ptr().cast(),
                line.position() as usize,
            )
        };
        std::process::abort()
    })
}
