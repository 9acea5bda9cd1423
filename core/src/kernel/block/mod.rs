//! A task's control block, and the plain data that it points to.

mod group;
mod inbox;
mod race;
mod status;
mod task;
mod wait;
mod waiters;
mod waker;

pub(crate) use group::{Group, Member};
pub(super) use inbox::Inbox;
#[cfg(feature = "std")]
pub use race::Claim;
pub(crate) use race::Race;
pub(super) use status::Outer;
pub use status::Priority;
pub(crate) use status::{Bounds, WakeUser};
#[cfg(not(microcontroller))]
pub(super) use task::ByDeadline;
#[cfg(feature = "libc")]
pub(super) use task::ForSweeps;
pub(crate) use task::TaskPtr;
pub(super) use task::{InSpawnOrder, Joiners, Task, TaskList};
pub use wait::Wait;
pub(crate) use waiters::{Waiter, WaiterList};
pub(crate) use waker::TaskWaker;
