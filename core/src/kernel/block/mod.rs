//! A task's control block, and the plain data that it points to.

mod group;
mod inbox;
mod memory;
mod status;
mod task;
mod wait;
mod waiters;
mod waker;

pub(crate) use group::{Group, Member};
pub(super) use inbox::Inbox;
pub(crate) use memory::Block;
pub(super) use status::Outer;
pub use status::Priority;
pub(crate) use status::{Bounds, WakeUser};
#[cfg(not(microcontroller))]
pub(super) use task::ByDeadline;
pub(crate) use task::TaskPtr;
pub(super) use task::{InSpawnOrder, Task, TaskList};
pub use wait::Wait;
pub(crate) use waiters::{Race, Waiter, WaiterList};
pub(crate) use waker::TaskWaker;
