//! What every implementation shares: the definition of each workload, the parts of it that can be
//! written once, and the command line through which the driver runs it.

pub mod http;
mod laps;
mod measure;
mod program;
pub mod workload;

pub use laps::{Laps, Runner};
pub use measure::{Counter, Resident, Sample, Stopwatch, Timeouts, crunch, three_frames_down};
pub use program::{Entry, main};
pub use workload::{Params, Routine};
