//! What the two Linux pollers are built from. Not for other users: it may change in any release.

mod clock;
mod descriptors;
mod device;
mod engine;
mod epoll;
mod fallback;
mod file;
mod lending;
mod notifier;
mod numbers;
mod options;
mod private_fd;
mod readiness;
mod slot;
mod sockets;
mod sys;

use std::time::Duration;

pub use clock::{Timer, now};
use cokern::{Cx, Error, Failure, Kernel, Poller, Result};
pub use descriptors::Descriptors;
pub use engine::{Attempt, Completion};
pub(crate) use engine::{SEND_FLAGS, accept_now, try_now};
pub use epoll::{EpollSet, Hint, Series, retry_without_nesting};
pub use file::FileOperation;
pub use notifier::Notifier;
pub use numbers::{above_standard_streams, avoiding_standard_streams, duplicate_high};
pub use private_fd::PrivateFd;
pub use slot::{Kind, Side, Slot};
pub(crate) use sys::SOCKET_FLAGS;
pub use sys::os;

pub use crate::origin::Origin;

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
