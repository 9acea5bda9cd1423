//! What a task calls.

mod cx;
mod region;
#[cfg(feature = "std")]
mod single_waiter;
mod sources;
mod transfer;
mod wait_queue;

pub use cx::Cx;
pub(crate) use region::Region;
#[cfg(feature = "std")]
pub use single_waiter::SingleWaiter;
pub use sources::Watcher;
pub use wait_queue::WaitQueue;
pub(crate) use wait_queue::{Slot, SlotQueue};
