//! What the owner of a kernel calls.

mod builder;
mod dump;
mod kernel;
mod shutdown;

pub use builder::{KernelBuilder, KernelStorage};
pub use dump::{Dump, Tasks};
pub use kernel::Kernel;
