//! What a task calls.

mod cx;
mod drain;
mod region;
#[cfg(feature = "std")]
mod single_waiter;
mod sources;
mod transfer;
#[cfg(feature = "std")]
mod wait_array;
mod wait_queue;

pub use cx::Cx;
pub use drain::Drained;
pub(crate) use region::Region;
#[cfg(feature = "std")]
pub use single_waiter::SingleWaiter;
pub use sources::Watcher;
#[cfg(feature = "std")]
pub use wait_array::WaitArray;
pub use wait_queue::WaitQueue;
pub(crate) use wait_queue::{Slot, SlotQueue};
