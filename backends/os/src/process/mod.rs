//! Child processes, after [`std::process`]. Their pipes and the waits for them park only the task.
//!
//! ```no_run
//! # fn main_task(cx: &cokern::Cx) -> cokern::Result<()> {
//! use std::time::Duration;
//! use cokern_os::process::Command;
//!
//! let output = cx.timeout(Duration::from_secs(5), || Command::new("uname").arg("-r").output(cx))?;
//! println!("{}: {}", output.status, String::from_utf8_lossy(&output.stdout));
//! # Ok(()) }
//! ```

mod child;
mod command;
mod orphans;
mod signals;

#[doc(no_inline)]
pub use std::process::{ExitStatus, Output, Stdio};

pub use child::{Child, ChildStderr, ChildStdin, ChildStdout};
pub use command::Command;
