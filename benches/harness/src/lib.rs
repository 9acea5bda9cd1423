//! What every implementation shares: the definition of each workload, the parts of it that can be
//! written once, and the command line through which the driver runs it.

mod audience;
mod fixtures;
#[cfg(unix)]
pub mod http;
mod laps;
mod measure;
mod program;
pub mod workload;

pub use audience::Audience;
pub use fixtures::{Counter, Naps, Subtree, Timeouts, crunch, three_frames_down, touch_stack};
pub use laps::{Laps, Runner};
#[cfg(unix)]
pub use measure::ProcessorTime;
pub use measure::{Resident, Sample, Stopwatch};
pub use program::{Entry, main};
pub use workload::{Params, Routine};
