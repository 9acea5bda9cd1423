//! What takes the place of `spans.rs` without `std`, where `tracing` has no current span.

use super::Scheduler;
use crate::inspect::TaskId;

pub(super) struct Round;

impl Round {
    pub(super) fn begin(_: &Scheduler) -> Self {
        Self
    }

    pub(super) fn moves_spans(&self) -> bool {
        false
    }

    pub(super) fn enter_spans(&self, _: &Scheduler, _: TaskId) {}

    pub(super) fn leave_spans(&self, _: &Scheduler, _: TaskId, _: bool) {}
}
