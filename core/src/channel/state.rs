//! What the ends of a channel share.

#![allow(unsafe_code)]

use core::cell::Cell;
use core::panic::Location;

use super::ring::Ring;
use crate::base::{Error, Rejected, Result};
use crate::kernel::{Alerts, Cx, SlotQueue, Wait};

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

    #[inline(always)]
    #[track_caller]
    pub(super) fn send(&self, cx: &Cx, value: T) -> Result<(), Rejected<T>> {
        // SAFETY: the task is used only if no user code has run.
        let task = match unsafe { cx.begin("Sender::send") } {
            Ok(task) => task,
            Err(error) => return Err(Rejected { value, error }),
        };
        let slot = match self.try_send(value) {
            Err(Rejected { value, error: Error::WouldBlock }) => Cell::new(Some(value)),
            done => return done,
        };
        // SAFETY: `try_send` has failed, so it ran no user code.
        let waited = unsafe { self.sending.wait_begun(cx, task, Wait::new("Sender::send"), &slot) };
        let Some(value) = slot.into_inner() else { return Ok(()) };
        Err(Rejected { value, error: waited.err().unwrap_or(Error::Closed) })
    }

    #[inline(always)]
    #[track_caller]
    pub(super) fn recv(&self, cx: &Cx, location: &'static Location<'static>) -> Result<T> {
        // SAFETY: as in `send`.
        let task = unsafe { cx.begin("Receiver::recv") }?;
        if self.buffer.len() > 0 || !self.sending.is_empty() || self.closed.get() {
            match self.try_recv() {
                // The sender was in a select, which another thread has just decided.
                Err(Error::WouldBlock) => core::hint::cold_path(),
                done => return done,
            }
        }
        let (wait, slot) = (Wait::new("Receiver::recv").at(location), Cell::new(None));
        // SAFETY: no user code has run since `begin`.
        unsafe { self.receiving.wait_begun(cx, task, wait, &slot) }?;
        slot.into_inner().ok_or(Error::Closed)
    }

    /// Runs no user code if it fails.
    #[inline(always)]
    pub(crate) fn try_send(&self, value: T) -> Result<(), Rejected<T>> {
        if self.closed.get() {
            core::hint::cold_path();
            return Err(Rejected { value, error: Error::Closed });
        }
        let mut alerts = Alerts::default();
        let given = self.receiving.give(value, &mut alerts);
        alerts.send();
        // Not `or_else`, whose closure is not always inlined.
        match given {
            Ok(()) => Ok(()),
            Err(value) => self.buffer.push(value),
        }
    }

    /// Runs no user code if it fails.
    #[inline(always)]
    pub(crate) fn try_recv(&self) -> Result<T> {
        let message = if self.sending.is_empty() {
            self.buffer.pop()
        } else {
            self.recv_and_unblock_sender()
        };
        message.ok_or_else(|| if self.closed.get() { Error::Closed } else { Error::WouldBlock })
    }

    /// Takes the oldest message, and in its place that of the first waiting sender.
    fn recv_and_unblock_sender(&self) -> Option<T> {
        Alerts::after(|alerts| match self.sending.take(alerts) {
            Some(next) => Some(self.buffer.shift(next)),
            // It was in a select, which another thread has just decided.
            None => self.buffer.pop(),
        })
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
