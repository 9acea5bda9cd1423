//! What cokern's own backends share on every system. Not for other users: it may change in any release.

use std::time::Duration;

use cokern::{Cx, Error, Failure, Kernel, Poller};

pub use crate::file_operation::FileOperation;
pub use crate::sockets::WatchedSockets;
pub use crate::sys::{Origin, now, os};

/// As much as a process's main thread usually has. Only what is used is committed.
const MAIN_STACK_BYTES: usize = 8 << 20;

/// Runs `main` as a task of a new kernel, and then shuts that down.
pub fn run<T: 'static>(
    poller: impl Poller + 'static,
    main: impl FnOnce(&Cx) -> T + 'static,
) -> Result<T, Failure> {
    let mut kernel = Kernel::new(poller);
    let task = kernel.task().name("main").stack_size(MAIN_STACK_BYTES).spawn(main)?;
    let value = kernel.join(task)?;
    match kernel.shutdown(Duration::MAX) {
        // In the child of a `fork`, the other tasks are left to the parent.
        Ok(()) | Err(Failure::Error(Error::Forked)) => Ok(value),
        Err(failure) => Err(failure),
    }
}
