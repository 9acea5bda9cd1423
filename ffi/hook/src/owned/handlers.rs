//! The signal handler that is running on this thread, and the task for which it runs.

#![allow(unsafe_code)]

use core::cell::Cell;
use core::ffi::c_int;

use cokern_ffi::io;

use super::record::{Owned, stack_position};
use super::residents;
use crate::glibc::jump::Buffer;

#[derive(Clone, Copy)]
pub(crate) struct Running {
    pub(crate) signal: c_int,
    /// Its frames lie below this.
    pub(crate) position: usize,
    /// A jump to this ends it as if it had returned.
    pub(crate) end: Buffer,
}

thread_local! {
    /// Set only while the thread has tasks.
    pub(crate) static INNERMOST: Cell<Option<Running>> = const { Cell::new(None) };
}

impl Running {
    /// The one that has called. One that was left by an exception lies below the caller.
    #[inline]
    pub(crate) fn caller() -> Option<Self> {
        INNERMOST.get().filter(|handler| stack_position() < handler.position)
    }

    /// For a handler that has interrupted cokern: a task whose thread could have got its signal.
    ///
    /// # Safety
    /// The result is not used after the handler has ended.
    #[cold]
    pub(crate) unsafe fn addressee<'a>(self) -> Option<&'a Owned<'a>> {
        let admits = |task: &Owned<'_>| task.signal_mask.get() >> (self.signal - 1) & 1 == 0;
        let is_running = |task: &Owned<'_>| task.cx.task_id() == Some(task.id);
        // SAFETY: as the caller promises. No task runs, and so none ends, until then.
        unsafe {
            residents::find(|task| is_running(task) && (admits(task) || !io::is_interrupting()))
                .or_else(|| residents::find(|task| admits(task) && task.call_position.get() != 0))
                .or_else(|| residents::find(admits))
        }
    }
}
