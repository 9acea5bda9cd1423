//! [`Call`]: what every blocking call needs in order to park, time out and be interrupted.

mod backoff;
mod wait_state;

mod lifecycle;

mod offload;
mod wait;

pub use backoff::Backoff;
pub use lifecycle::{Call, KeptFds};
pub use wait::Direction;
