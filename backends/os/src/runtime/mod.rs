//! One kernel on each core, and jobs that can start on any of them.
//!
//! A *core* is a thread with a kernel. A *job* is a `Send` closure that becomes a task on one of
//! them. Until it starts, an idle core may steal it; once started, it never moves.
//!
//! ```
//! use std::time::Duration;
//! use cokern_os::runtime::Runtime;
//! use cokern_os::sync::Caller;
//! # let poller = || cokern::Result::<_>::Ok(cokern_mock::Mock::new());
//!
//! let runtime = Runtime::builder().cores(2).start(poller)?;
//! let job = runtime.spawn(|cx| cx.sleep(Duration::from_millis(1)).map(|()| 6 * 7))?;
//! assert_eq!(job.join(Caller::thread())??, 42);
//! runtime.shutdown(Duration::from_secs(5))?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod builder;
mod drain;
mod handle;
mod job;
mod pool;
mod queues;
mod report;
mod shutdown;
mod watchdog;
mod worker;

pub use builder::RuntimeBuilder;
pub use handle::{Handle, JobBuilder};
pub use job::JobHandle;
pub use pool::Pool;
pub use report::{ShutdownError, Straggler};
pub use shutdown::Runtime;
pub use watchdog::Stall;
