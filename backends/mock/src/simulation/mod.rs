//! The simulator, in layers. Each imports only from those listed before it.
//!
//! | layer | holds |
//! |---|---|
//! | `settings` | What the user configures: schedule, faults and limits. |
//! | `os_errors` | The errors that have a code of the system. |
//! | `choice` | The numbers that decide a run, taken from a seed or from a replay. |
//! | `trace` | The steps of a run, and their text and JSON forms. |
//! | `world` | What all hosts share: the time, the ready tasks and the verdict. |
//! | `clock`, `entropy`, `disk` | What each host has of its own, with their faults. |
//! | `net` | TCP and UDP between hosts, with their faults; pipes and Unix sockets within one. |
//! | `run` | One run of a test: the hosts' processes and threads, and the loop that runs their tasks. |
//! | `search` | Many runs: finding one that fails, shrinking it and reporting it. |

mod choice;
mod clock;
mod disk;
mod entropy;
mod net;
mod os_errors;
mod run;
mod search;
mod settings;
mod trace;
mod world;

pub use net::{SocketObserver, SocketState};
pub use run::{Guest, HostAccess};
pub use run::{Host, Sim, fill_random};
pub use search::{Replay, ReplayError, Report, Simulation, Summary};
pub use settings::{Faults, Schedule};
pub use trace::{Step, Trace};
pub use world::Cause;
