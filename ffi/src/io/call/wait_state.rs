//! What a call remembers from one wait to the next, so that it asks Linux only once.

use core::cell::{Cell, OnceCell};

use cokern::Instant;

use crate::io::parked::QueuePlace;
use crate::sys::Facts;

/// When a call began to wait, and under which assumptions.
#[derive(Clone, Copy, Debug)]
pub(super) struct Limit {
    pub(super) start: Instant,
    pub(super) facts: Facts,
    /// `facts` came from the predictor, not from Linux.
    pub(super) guessed: bool,
}

/// Each field is filled in when it is first needed.
#[derive(Debug, Default)]
pub(super) struct WaitState {
    pub(super) blocks: Cell<Option<bool>>,
    pub(super) limit: Cell<Option<Limit>>,
    pub(super) queue_place: QueuePlace,
    pub(super) is_unix: OnceCell<bool>,
    /// Some data has been transferred. A signal then ends the call with that count, even with
    /// `SA_RESTART`.
    pub(super) progressed: Cell<bool>,
    pub(super) insists_on_helper: Cell<bool>,
}
