//! What a call remembers from one wait to the next, so that it asks Linux only once.

use core::cell::{Cell, OnceCell};
use core::time::Duration;

use cokern::Instant;

/// When a call times out.
#[derive(Clone, Copy, Debug)]
pub(super) struct Limit {
    pub(super) start: Instant,
    /// `Duration::MAX` for none.
    pub(super) timeout: Duration,
    /// `timeout` came from the predictor, not from Linux.
    pub(super) guessed: bool,
}

/// Each field is filled in when it is first needed.
#[derive(Debug, Default)]
pub(super) struct WaitState {
    pub(super) blocks: Cell<Option<bool>>,
    pub(super) limit: Cell<Option<Limit>>,
    /// The device and inode behind the descriptor, to notice if its number is reused.
    pub(super) file: Cell<Option<(libc::dev_t, libc::ino64_t)>>,
    pub(super) is_unix: OnceCell<bool>,
    /// Some data has been transferred. A signal then ends the call with that count, even with
    /// `SA_RESTART`.
    pub(super) progressed: Cell<bool>,
}
