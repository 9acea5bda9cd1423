//! What a call remembers from one wait to the next, so that it asks Linux only once.

use core::cell::{Cell, OnceCell};
use core::time::Duration;

use cokern::Instant;

#[derive(Clone, Copy, Debug)]
pub(super) struct Limit {
    pub(super) start: Instant,
    /// `Duration::MAX` for none.
    pub(super) timeout: Duration,
    pub(super) guessed: bool,
}

/// What a call has found out about how long it may wait.
#[derive(Debug, Default)]
pub(super) struct WaitState {
    pub(super) blocks: Cell<Option<bool>>,
    pub(super) limit: Cell<Option<Limit>>,
    /// The device and inode that it waits on, once it has asked the kernel.
    pub(super) file: Cell<Option<(libc::dev_t, libc::ino64_t)>>,
    pub(super) is_unix: OnceCell<bool>,
    /// It has moved some data, which it returns after any signal.
    pub(super) progressed: Cell<bool>,
}
