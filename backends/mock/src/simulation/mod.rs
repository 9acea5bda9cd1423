//! The simulator, in layers. Each imports only from those listed before it.
//!
//! | layer | holds |
//! |---|---|
//! | `settings` | What the user configures: schedule, faults and limits. |
//! | `choice` | The numbers that decide a run, taken from a seed or from a replay. |
//! | `trace` | The steps of a run, and their text and JSON forms. |
//! | `world` | What all hosts share: the clock, the ready tasks and the verdict. |
//! | `net` | TCP and UDP between hosts, with their faults. |
//! | `run` | One run of a test: a kernel for each host, and the loop that steps them. |
//! | `search` | Many runs: finding one that fails, shrinking it and reporting it. |

mod choice;
mod net;
mod run;
mod search;
mod settings;
mod trace;
mod world;

pub use run::{Host, Sim};
pub use search::{Replay, ReplayError, Report, Simulation, Summary};
pub use settings::{Faults, Schedule};
pub use trace::{Step, Trace};
pub use world::Cause;
