//! Ways for tasks to wait for each other, and for the world outside.
//!
//! All serve tasks in order of arrival, and none needs a heap. Only [`Signal`] crosses threads. The
//! others are shared within one thread, by reference in a [scope](crate::Cx::scope) or in an `Rc`,
//! also between kernels.

mod barrier;
mod condvar;
mod interval;
mod mutex;
mod rw_lock;
mod semaphore;
mod signal;
mod wait_group;

pub use barrier::{Barrier, BarrierWaitResult};
pub use condvar::Condvar;
pub use interval::Interval;
pub use mutex::{Mutex, MutexGuard};
pub use rw_lock::{RwLock, RwLockReadGuard, RwLockWriteGuard};
pub use semaphore::{Permit, Semaphore};
pub use signal::Signal;
pub(crate) use signal::Waiter as SignalWaiter;
pub use wait_group::{WaitGroup, WaitGroupGuard};
