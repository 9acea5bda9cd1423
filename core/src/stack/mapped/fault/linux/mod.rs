//! Linux's `SIGSEGV` handler. It reports overflows, and passes every other fault on to the program's
//! own action, as if that were still installed.
//!
//! Each file uses only those above it.
//!
//! ```text
//! action        one of the program's actions, in a cell that needs no lock
//! frame         Linux's signal frame, and moving it to the interrupted stack
//! system        the calls that must bypass a libc hook
//! handler       what happens at a fault
//! entry         the machine code that Linux calls
//! install       putting that in front of the program's action
//! ```

mod action;
mod entry;
mod frame;
mod handler;
mod install;
mod system;

pub use install::exchange_fault_action;
pub(in crate::stack::mapped) use install::{install, install_once};
