//! Channels and locks that span cores and plain threads.
//!
//! They mirror those of `cokern`, which are cheaper but stay on one thread. Each blocking call
//! takes a [`Caller`]: a task passes its `cx` and parks alone, and a plain thread passes
//! [`Caller::thread`]. Callers that have parked are served in order of arrival.
//!
//! All but the mutex can be cases of a [`select!`](cokern::select!), and all work in a simulation.
//!
//! ```
//! use cokern_os::sync::{Caller, bounded};
//!
//! let (sender, receiver) = bounded(1);
//! std::thread::spawn(move || sender.send(Caller::thread(), "from a thread"));
//!
//! let mut kernel = cokern::Kernel::new(cokern_mock::Mock::new());
//! let task = kernel.spawn(move |cx| receiver.recv(cx))?;
//! assert_eq!(kernel.join(task)??, "from a thread");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

pub mod broadcast;
mod caller;
mod changes;
mod channel;
mod deadlock;
mod monitor;
mod mutex;
mod permits;
mod queue;
mod semaphore;
mod spin;
mod wait_group;
pub mod watch;

use std::sync::{self, PoisonError};

pub use caller::Caller;
pub use channel::{Receiver, Sender, bounded, unbounded};
pub(crate) use monitor::{Monitor, WaitList};
pub use mutex::{Mutex, MutexGuard};
pub(crate) use permits::PermitCounter;
pub use semaphore::{Permit, Semaphore};
pub use wait_group::{OwnedWaitGroupGuard, WaitGroup, WaitGroupGuard};

/// The key of a select's case that its slot disables. No waiter has it.
const NOT_ENLISTED: u64 = u64::MAX;

/// Takes a lock that is held only briefly: never across a park, nor while user code runs.
pub(crate) fn lock<T>(mutex: &sync::Mutex<T>) -> sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
