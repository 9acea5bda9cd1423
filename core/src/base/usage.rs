//! Lets firmware pay flash only for the parts of the kernel that it uses.
//!
//! The optimiser cannot tell that a kernel never has, say, a listener. It can tell that a static
//! flag is never set, because the one function that sets it is not linked; then it drops all code
//! behind the flag. On hosted targets every flag is simply true, except in `.ci/checks/usage`.
//!
//! Each flag says what `benches/firmware` would grow by without it. One that saves nothing should go.

use portable_atomic::{AtomicBool, Ordering};

macro_rules! flags {
    ($($(#[$doc:meta])* $name:ident,)*) => {$(
        $(#[$doc])*
        pub(crate) static $name: Usage = Usage(AtomicBool::new(false));
    )*};
}

flags! {
    /// A listener or a policy: 1,136 bytes.
    HOOKS,
    /// A task with a priority: 336.
    PRIORITIES,
    /// A wait on a source: 44.
    SOURCES,
    /// A timeout: 136.
    TIMEOUTS,
    /// An embedder that steps a kernel: 168.
    STEPS,
    /// A wait for a waker, in `park` or `block_on`: 208.
    PARKS,
    /// A wait for a task to end: 92.
    JOINS,
    /// A stack that counts as part of another: 156.
    NESTING,
    /// A listing of tasks: 24.
    LISTINGS,
    /// A guard other than `Unguarded`: 180.
    GUARDS,
    /// A guard that hears of every switch: 60.
    SWITCHING_GUARDS,
    /// One that does not. This flag saves no flash: it tells that some stacks are unknown to the first kind.
    OTHER_GUARDS,
    /// A measured stack: 728.
    MEASURING,
    /// A coroutine-local: 48.
    LOCALS,
    /// A kernel that is closed, as each is before it is dropped: 104.
    CLOSING,
    /// A drain: 216.
    DRAINS,
    /// The end of a kernel: 1,576.
    TEAR_DOWN,
}

pub(crate) struct Usage(AtomicBool);

/// Whether a flag is false until it is noted.
pub(crate) const TRACKED: bool = cfg!(any(bare_metal, cokern_usage));

impl Usage {
    /// Call it before anything that [`Usage::possible`] guards has work to do.
    #[inline(always)]
    pub(crate) fn note(&self) {
        if TRACKED {
            self.0.store(true, Ordering::Relaxed);
        }
    }

    #[inline(always)]
    pub(crate) fn possible(&self) -> bool {
        !TRACKED || self.0.load(Ordering::Relaxed)
    }
}
