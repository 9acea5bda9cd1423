//! What the ends of a channel share.

use core::cell::Cell;

use super::ring::Ring;
use crate::base::{Error, Rejected, Result};
use crate::kernel::{Alerts, SlotQueue};

/// Senders wait only while the buffer is full, and receivers only while it is empty. A waiter that
/// is notified with its slot unchanged has been dismissed by a close.
pub(crate) struct Channel<T> {
    pub(super) buffer: Ring<T>,
    pub(crate) sending: SlotQueue<T>,
    pub(crate) receiving: SlotQueue<T>,
    pub(super) closed: Cell<bool>,
    pub(super) senders: Cell<usize>,
    pub(super) receivers: Cell<usize>,
}

impl<T> Channel<T> {
    /// A channel with one end of each kind.
    pub(super) fn new(buffer: Ring<T>) -> Self {
        Self {
            buffer,
            sending: SlotQueue::new(),
            receiving: SlotQueue::new(),
            closed: Cell::new(false),
            senders: Cell::new(1),
            receivers: Cell::new(1),
        }
    }

    /// Runs no user code if it fails.
    #[inline(always)]
    pub(crate) fn try_send(&self, value: T) -> Result<(), Rejected<T>> {
        if self.closed.get() {
            core::hint::cold_path();
            return Err(Rejected { value, error: Error::Closed });
        }
        Alerts::after(|alerts| self.receiving.give(value, alerts))
            .or_else(|value| self.buffer.push(value))
    }

    /// Runs no user code if it fails.
    #[inline(always)]
    pub(crate) fn try_recv(&self) -> Result<T> {
        let message =
            if self.sending.is_empty() { self.buffer.pop() } else { self.relieve_sender() };
        message.ok_or_else(|| if self.closed.get() { Error::Closed } else { Error::WouldBlock })
    }

    /// Takes the oldest message, and in its place that of the first waiting sender.
    fn relieve_sender(&self) -> Option<T> {
        Alerts::after(|alerts| self.sending.take(alerts).map(|next| self.buffer.shift(next)))
    }

    pub(super) fn close(&self) {
        self.closed.set(true);
        Alerts::after(|alerts| {
            self.sending.dismiss(alerts);
            self.receiving.dismiss(alerts);
        });
    }

    /// Closes, and drops the messages: nobody can receive them, and they may own what others wait for.
    pub(super) fn abandon(&self) {
        self.close();
        self.buffer.clear();
    }
}
