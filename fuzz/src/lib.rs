//! Random programs, and a reference model that says what each of their calls may do.

mod decode;
mod machine;
mod model;
mod program;

pub use machine::Machine;
pub use program::{Program, SOURCES};
