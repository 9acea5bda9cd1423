//! The tables in which a `close`, a signal or another call finds the parked calls that it must wake.

mod registration;

mod held_fd;
mod interruption;

mod closes;
mod queue;

pub use closes::{closing, first_private_in, is_hidden, is_private, replacing};
pub(super) use held_fd::{HeldFd, forget_held_fds};
pub(super) use interruption::{Interruptible, forget_interruptible_calls};
pub use interruption::{interrupt, is_interrupting, resume_interrupting, without_interrupting};
pub(super) use queue::{QueuePlace, Subject};
