//! Whether the process has forked. [`Origin`] tells a child from its parent. The rest is what it
//! cannot tell: that a parent has a child, and that this is the child of a `vfork`.

use std::process;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

use cokern_os::backend::Origin;

static FORKED: AtomicBool = AtomicBool::new(false);
static PROCESS_ID: AtomicU32 = AtomicU32::new(0);

/// This process. Only the first call can fail, for lack of memory, which is fatal as elsewhere.
#[inline]
pub fn origin() -> Origin {
    Origin::here().expect("out of memory for a fork handler")
}

/// Records that another process may get this one's descriptors.
pub fn note_fork() {
    FORKED.store(true, Relaxed);
}

/// Whether [`note_fork`] has been called, here or in the process that this is a copy of.
pub(crate) fn has_forked() -> bool {
    FORKED.load(Relaxed)
}

pub(crate) fn record_process_id() {
    PROCESS_ID.store(process::id(), Relaxed);
}

/// Whether this is a child that ran no `fork` handlers, as after `vfork`. Such a child shares its
/// parent's memory but not its descriptors. Asking costs a system call.
pub fn is_vfork_child() -> bool {
    ![0, process::id()].contains(&PROCESS_ID.load(Relaxed))
}
