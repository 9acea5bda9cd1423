//! A listener for the `tracing` crate.

use super::{Listener, State, Subject};

/// Reports each transition as a `tracing` event with the target `cokern` and the fields `id`,
/// `name` and `state`: a panic at the error level, the rest at the trace level.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tracing;

impl Listener for Tracing {
    fn transition(&self, subject: Subject<'_>, state: State<'_>) {
        let (id, name) = (subject.id.map(super::TaskId::as_u64), subject.name);
        macro_rules! event {
            ($level:ident, $($fields:tt)*) => {
                tracing::$level!(target: "cokern", id, name, $($fields)*)
            };
        }
        match state {
            State::Ready => event!(trace, state = "ready"),
            State::Running => event!(trace, state = "running"),
            State::Suspended(wait) => event!(
                trace,
                state = "suspended",
                operation = wait.operation,
                location = wait.location.map(tracing::field::display),
                wake_at_ns = wait.wake_at.map(crate::Instant::as_nanos),
            ),
            State::InSyscall(call) => event!(trace, state = "in syscall", call),
            State::Complete => event!(trace, state = "complete"),
            State::Failed(panic) => event!(error, state = "failed", panic),
        }
    }
}
