//! The traits that driver crates ask for, implemented by parking the task.

#[cfg(feature = "embedded-hal")]
mod delay;
#[cfg(feature = "embedded-io")]
mod io;

#[cfg(feature = "embedded-hal")]
pub use delay::Delay;
#[cfg(feature = "embedded-io")]
pub use io::{Parking, ParkingError, QueueReader};
