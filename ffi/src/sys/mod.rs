//! What Linux says about descriptors and the process. Nothing here knows of tasks, or waits.

mod calls;
mod changes;
pub mod loader;
pub mod option;
mod process;
mod semantics;

mod drain_tracker;

mod read_predictor;

pub use calls::{AGAIN, buffer, checked, flags, is_standard_output, kind, readiness};
pub(crate) use calls::{FileId, describe, identify, queued};
pub(crate) use changes::{
    closes, has_listened, ignoring_changes, note_close, some_socket_has_a_low_water_mark,
};
pub use changes::{note_change, note_listen, note_option, some_socket_lingers};
pub use cokern_os::driver::retry_without_nesting;
pub(crate) use drain_tracker::Backlog;
pub use option::{is_unix, lingers};
pub(crate) use process::{has_forked, record_process_id};
pub use process::{is_vfork_child, note_fork, origin};
pub(crate) use read_predictor::{Facts, ReadPredictor};
pub use semantics::Semantics;
