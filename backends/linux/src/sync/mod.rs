//! Channels and locks that span cores and plain threads.
//!
//! They mirror those of `cokern`, which are cheaper but stay on one thread. Each blocking call
//! takes a [`Caller`]: a task passes its `cx` and parks alone, and a plain thread passes
//! [`Caller::thread`]. Callers that have parked are served in order of arrival.
//!
//! ```
//! use cokern_linux::sync::{Caller, bounded};
//!
//! let (sender, receiver) = bounded(1);
//! std::thread::spawn(move || sender.send(Caller::thread(), "from a thread"));
//!
//! let mut kernel = cokern::Kernel::new(cokern_mock::Mock::new());
//! let task = kernel.spawn(move |cx| receiver.recv(cx))?;
//! assert_eq!(kernel.join(task)??, "from a thread");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod caller;
mod channel;
mod deadlock;
mod monitor;
mod mutex;
mod queue;
mod semaphore;
mod spin;

use std::sync::{self, PoisonError};

pub use caller::Caller;
pub use channel::{Receiver, Sender, bounded, unbounded};
pub(crate) use monitor::{Monitor, WaitList};
pub use mutex::{Mutex, MutexGuard};
pub(crate) use semaphore::Semaphore;

/// Takes a lock that is held only briefly: never across a park, nor while user code runs.
pub(crate) fn lock<T>(mutex: &sync::Mutex<T>) -> sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
