//! Lets firmware pay flash only for the parts of the kernel that it uses.
//!
//! The optimiser cannot tell that a kernel never has, say, a listener. It can tell that a static
//! flag is never set, because the one function that sets it is not linked; then it drops all code
//! behind the flag. On hosted targets every flag is simply true.

use portable_atomic::{AtomicBool, Ordering};

/// A listener or a policy.
pub(crate) static HOOKS: Usage = Usage::new();
/// A task with a priority.
pub(crate) static PRIORITIES: Usage = Usage::new();
/// A wait on a source.
pub(crate) static SOURCES: Usage = Usage::new();
/// A timeout.
pub(crate) static TIMEOUTS: Usage = Usage::new();
/// A host that steps a kernel.
pub(crate) static STEPS: Usage = Usage::new();
/// A wait for a task to end.
pub(crate) static JOINS: Usage = Usage::new();
/// A stack that counts as part of another.
pub(crate) static NESTING: Usage = Usage::new();
/// A listing of tasks.
pub(crate) static LISTINGS: Usage = Usage::new();
/// A guard that hears of every switch.
pub(crate) static FOLLOWERS: Usage = Usage::new();
/// A coroutine-local.
pub(crate) static LOCALS: Usage = Usage::new();
/// A kernel that is closed, as each is before it is dropped.
pub(crate) static CLOSING: Usage = Usage::new();
/// The end of a kernel.
pub(crate) static TEAR_DOWN: Usage = Usage::new();

pub(crate) struct Usage(AtomicBool);

impl Usage {
    const fn new() -> Self {
        Self(AtomicBool::new(false))
    }

    /// Call it before anything that [`Usage::possible`] guards has work to do.
    #[inline(always)]
    pub(crate) fn note(&self) {
        if cfg!(bare_metal) {
            self.0.store(true, Ordering::Relaxed);
        }
    }

    #[inline(always)]
    pub(crate) fn possible(&self) -> bool {
        !cfg!(bare_metal) || self.0.load(Ordering::Relaxed)
    }
}
