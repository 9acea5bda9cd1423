//! The `fork` handlers, which leave the child with just the calling task, as a plain thread.

#![allow(unsafe_code)]

use std::sync::Once;

use super::parked;
use crate::context::{Fork, Task};
use crate::sys;

fn mark(fork: Fork) {
    // SAFETY: the task is not kept.
    unsafe { Task::current_or_forked() }.inspect(|task| task.set_fork(fork));
}

extern "C" fn before() {
    sys::note_fork();
    mark(Fork::UnderWay);
}

extern "C" fn in_parent() {
    mark(Fork::None);
}

/// Installs the handlers, once. It must be called before any task runs C code.
pub fn install_handlers() {
    extern "C" fn in_child() {
        mark(Fork::InChild);
        sys::record_process_id();
        // SAFETY: the child has one thread, which is in `fork`.
        unsafe {
            parked::forget_interruptible_calls();
            parked::forget_held_fds();
        }
    }

    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        // `Origin` installs its handler at first use, which must not be inside another's handler.
        sys::origin();
        sys::record_process_id();
        // SAFETY: the handlers are async-signal-safe.
        let error = unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) };
        assert!(error == 0, "out of memory for a fork handler");
    });
}

/// Runs `fork`, which makes a process without running the handlers. `is_parent` judges its result.
pub fn without_handlers<T>(fork: impl FnOnce() -> T, is_parent: impl FnOnce(&T) -> bool) -> T {
    before();
    let result = fork();
    if is_parent(&result) {
        in_parent();
    }
    result
}
