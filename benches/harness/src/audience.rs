//! Counting the receivers of a broadcast.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::Counter;

/// Tells a receiver whether it is the last to get a message. With `CROSS` it works across threads.
#[derive(Debug)]
pub struct Audience<const CROSS: bool> {
    size: u64,
    shared: AtomicU64,
    local: Counter,
}

impl<const CROSS: bool> Audience<CROSS> {
    pub fn leak(size: u64) -> &'static Self {
        Box::leak(Box::new(Self { size, shared: AtomicU64::new(0), local: Counter::default() }))
    }

    /// Counts one receipt of the message `index`, and returns whether all have it now.
    #[inline]
    pub fn completes(&self, index: u64) -> bool {
        let receipts = if CROSS {
            self.shared.fetch_add(1, Relaxed) + 1
        } else {
            self.local.add(1);
            self.local.get()
        };
        receipts == (index + 1) * self.size
    }
}
