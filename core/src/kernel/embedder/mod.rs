//! What the owner of a kernel calls.

mod builder;
mod dump;
mod kernel;
#[cfg(feature = "std")]
mod lending;
#[cfg(feature = "std")]
mod probe;
mod shutdown;

pub use builder::{KernelBuilder, KernelStorage};
pub use dump::Dump;
pub use kernel::Kernel;
#[cfg(feature = "std")]
pub use probe::{Probe, Sample};
