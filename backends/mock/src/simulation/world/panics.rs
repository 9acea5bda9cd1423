//! Recording where a simulated task panics, without printing a message for each run of a search.

use std::cell::{Cell, RefCell};
use std::panic;
use std::sync::Once;

use crate::simulation::trace::portable_path;

thread_local! {
    static QUIET: Cell<bool> = const { Cell::new(false) };
    static PLACE: RefCell<Option<(String, u32)>> = const { RefCell::new(None) };
}

/// While it lives, this thread's panics are recorded and, if `quiet`, not printed.
pub(crate) struct Capture {
    was_quiet: bool,
}

impl Capture {
    pub(crate) fn new(quiet: bool) -> Self {
        static HOOK: Once = Once::new();
        HOOK.call_once(|| {
            let earlier = panic::take_hook();
            panic::set_hook(Box::new(move |info| {
                let place = info.location().map(|at| (portable_path(at.file()), at.line()));
                _ = PLACE.try_with(|last| last.replace(place));
                // A panic that aborts the process never reaches a report, so print it.
                let fatal = cfg!(panic = "abort")
                    || info.payload_as_str().is_some_and(|text| text.starts_with("panic in a "));
                if fatal || !QUIET.get() {
                    earlier(info);
                }
            }));
        });
        PLACE.take();
        Self { was_quiet: QUIET.replace(quiet) }
    }
}

impl Drop for Capture {
    fn drop(&mut self) {
        QUIET.set(self.was_quiet);
    }
}

/// Where this thread last panicked.
pub(super) fn place() -> Option<(String, u32)> {
    PLACE.take()
}
