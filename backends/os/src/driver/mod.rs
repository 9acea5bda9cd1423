//! What the two Linux pollers are built from. Not for other users: it may change in any release.

mod calls;
mod descriptors;
mod device;
mod engine;
mod epoll;
mod fallback;
mod notifier;
mod number_lock;
mod numbers;
mod private_fd;
mod readiness;
mod slot;
mod sockets;
mod timer;

pub use descriptors::Descriptors;
pub use engine::{Attempt, Completion};
pub(crate) use engine::{accept_now, try_now};
pub use epoll::{EpollSet, Hint, Series, retry_without_nesting};
pub use notifier::Notifier;
pub use number_lock::{NumberLock, wait_briefly};
pub use numbers::{above_standard_streams, avoiding_standard_streams, duplicate_high};
pub use private_fd::PrivateFd;
pub use slot::{Kind, Side, Slot};
pub use timer::Timer;

use crate::file_operation::FileOperation;
use crate::sys::{Origin, os};
