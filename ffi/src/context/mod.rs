//! The current task and coroutine, kept for each thread because C does not pass a `&Cx` around.
//!
//! At any moment a thread runs either the user's code or code *inside* cokern. Three functions lead
//! inwards, each saving more of what the user's code regards as its own:
//!
//! | function | saves | then the code may |
//! |---|---|---|
//! | [`inside`] | the current [`Frame`] and `errno` | call libc, whose hooks now pass through |
//! | [`switching`] | also the floating-point state and C++ exceptions | run a coroutine or a kernel |
//! | [`Task::parking`] | what the [`Hook`] keeps, such as the signal mask | park the task |

// The layers, lowest first: a module imports only from those listed before it.
mod float;

mod preserved;

mod thread;

mod task;

mod frame;

mod yielding;

#[cfg(target_os = "linux")]
pub use frame::is_own_stack;
pub use frame::{Frame, Inherited, run_task};
#[cfg(target_os = "linux")]
pub(crate) use frame::{Job, Local, with_job_caller};
pub(crate) use frame::{Resumption, Role, blocking, with_task};
pub(crate) use preserved::Preserved;
pub use task::Task;
#[cfg(target_os = "linux")]
pub use task::{Diversion, Hook, Hosted, Origin, driving, set_hook};
#[cfg(target_os = "linux")]
pub(crate) use task::{Fork, HOOK, uncancellable};
#[cfg(target_os = "linux")]
pub use thread::set_swapping;
#[cfg(not(target_os = "linux"))]
pub(crate) use thread::switching as driving;
pub use thread::{inside, switching};
pub(crate) use yielding::yield_now;
