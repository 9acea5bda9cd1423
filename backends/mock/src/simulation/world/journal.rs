//! Recording a run's trace. Most runs skip this: only those that are shown or compared need one.

use std::fmt::Write;
use std::hash::Hasher;
use std::panic::Location;

use cokern::Instant;
use cokern::inspect::Suspension;
use fnv::FnvHasher;

use crate::simulation::trace::{Role, Step, Trace, portable_path};

/// How many bytes of a message are shown.
const PREVIEW: usize = 24;

/// The name of a call, and where it is.
pub(super) type Site = (&'static str, Option<&'static Location<'static>>);

#[derive(Default)]
pub(crate) struct Journal {
    pub(crate) trace: Trace,
    turn: u64,
    /// The host and the task that the next steps belong to.
    who: (String, String),

    /// The step of the call that the running task is in.
    call: Option<usize>,
}

pub(crate) fn place(location: Option<&Location<'_>>) -> Option<(String, u32)> {
    location.map(|at| (portable_path(at.file()), at.line()))
}

impl Journal {
    pub(crate) fn add(
        &mut self,
        time: Instant,
        role: Role,
        operation: &'static str,
        location: Option<(String, u32)>,
    ) -> &mut Step {
        if role == Role::Call {
            self.call = Some(self.trace.steps.len());
        }
        let ((host, task), turn) = (self.who.clone(), self.turn);
        self.trace.steps.push_mut(Step {
            time,
            host,
            task,
            operation,
            detail: String::new(),
            location,
            waits: false,
            role,
            reordered: false,
            turn,
            digest: 0,
        })
    }

    #[cold]
    pub(super) fn switch_to(&mut self, who: &(String, String), new_turn: bool) {
        self.turn += u64::from(new_turn);
        self.who.clone_from(who);
        self.call = None;
    }

    /// Records that a task runs: it continues `call`, or starts if there is none.
    #[cold]
    pub(super) fn resume(&mut self, time: Instant, call: Option<Site>, reordered: bool) {
        let step = match call {
            Some((operation, at)) => self.add(time, Role::Call, operation, place(at)),
            None => self.add(time, Role::Edge, "start", None),
        };
        step.reordered = reordered;
    }

    #[cold]
    pub(super) fn wait(&mut self, time: Instant, wait: Suspension) {
        match self.current_call().filter(|call| call.operation == wait.operation) {
            Some(call) => call.waits = true,
            None => self.add(time, Role::Call, wait.operation, place(wait.location)).waits = true,
        }
    }

    fn current_call(&mut self) -> Option<&mut Step> {
        self.trace.steps.get_mut(self.call?)
    }

    /// Appends to the detail of the running task's call.
    pub(crate) fn describe(&mut self, detail: impl std::fmt::Display) {
        if let Some(step) = self.current_call() {
            let space = if step.detail.is_empty() { "" } else { " " };
            _ = write!(step.detail, "{space}{detail}");
        }
    }

    /// As `describe`, for a fault. It also marks the step as notable, so that a report keeps it.
    pub(crate) fn remark(&mut self, detail: impl std::fmt::Display) {
        self.describe(format_args!("({detail})"));
        if let Some(step) = self.current_call() {
            step.role = Role::Notable;
        }
    }

    /// Notes the bytes that the running task's call has moved.
    pub(crate) fn moved(&mut self, bytes: &[u8]) {
        match bytes.split_at_checked(PREVIEW).filter(|(_, rest)| !rest.is_empty()) {
            Some((start, _)) => {
                self.describe(format_args!("\"{}\"… {} bytes", start.escape_ascii(), bytes.len()));
            }
            None => self.describe(format_args!("\"{}\"", bytes.escape_ascii())),
        }
        if let Some(step) = self.current_call() {
            let mut hasher = FnvHasher::with_key(!step.digest);
            hasher.write(bytes);
            step.digest = hasher.finish();
        }
    }
}
