//! The traits that driver crates ask for, implemented by parking the task.

#[cfg(any(feature = "embedded-hal-async", feature = "embedded-io-async"))]
mod blocking;
#[cfg(feature = "embedded-hal")]
mod delay;
#[cfg(any(feature = "embedded-hal-async", feature = "embedded-io"))]
mod error;
#[cfg(feature = "embedded-io")]
mod io;

#[cfg(any(feature = "embedded-hal-async", feature = "embedded-io-async"))]
pub use blocking::Blocking;
#[cfg(feature = "embedded-hal")]
pub use delay::Delay;
#[cfg(any(feature = "embedded-hal-async", feature = "embedded-io"))]
pub use error::ParkingError;
#[cfg(feature = "embedded-io")]
pub use io::{Parking, QueueReader};
