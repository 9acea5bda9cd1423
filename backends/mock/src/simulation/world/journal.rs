//! Recording a run's trace. Most runs skip this: only those that are shown or compared need one.

use std::fmt::{Display, Write};
use std::hash::Hasher;
use std::panic::Location;

use cokern::{Error, Instant};
use fnv::FnvHasher;

use crate::simulation::os_errors::portable_debug;
use crate::simulation::trace::{Role, Step, Trace, portable_path};

/// How many bytes of a message are shown.
const PREVIEW: usize = 24;

/// The name of a call, and where it is.
pub(super) type Site = (&'static str, Option<&'static Location<'static>>);

#[derive(Default)]
pub(crate) struct Journal {
    pub(crate) trace: Trace,
    turn: u64,
    tasks: Vec<Task>,
    /// The task that the next steps belong to.
    current: usize,
    /// The step of the call that the running task is in.
    call: Option<usize>,
}

struct Task {
    host: String,
    name: String,
    /// Its steps are cokern's own, and reports leave them out.
    is_internal: bool,
    /// Its calls are those of a real program, whose source is not known.
    omits_locations: bool,
    /// Its last call had its effect before it waited.
    has_acted: bool,
    /// The step of its last call, if that has failed.
    failed_call: Option<usize>,
}

pub(crate) fn place(location: Option<&Location<'_>>) -> Option<(String, u32)> {
    location.map(|at| (portable_path(at.file()), at.line()))
}

fn mix(hash: &mut u64, bytes: &[u8]) {
    let mut hasher = FnvHasher::with_key(!*hash);
    hasher.write(bytes);
    *hash = hasher.finish();
}

impl Step {
    /// Appends to its detail, and returns the new part.
    fn append(&mut self, detail: impl Display) -> std::ops::RangeFrom<usize> {
        let (start, space) = (self.detail.len(), if self.detail.is_empty() { "" } else { " " });
        _ = write!(self.detail, "{space}{detail}");
        start..
    }

    /// Adds what the simulator has to say of it, which is the same in every replay.
    pub(crate) fn describe(&mut self, detail: impl Display) {
        let added = self.append(detail);
        mix(&mut self.shape, self.detail[added].as_bytes());
    }

    /// Adds the program's own text or data, which may be random.
    pub(crate) fn quote(&mut self, text: impl Display) {
        self.append(text);
    }
}

impl Journal {
    pub(super) fn add_task(&mut self, host: String, name: String, is_internal: bool) {
        self.tasks.push(Task {
            host,
            name,
            is_internal,
            omits_locations: false,
            has_acted: false,
            failed_call: None,
        });
    }

    pub(crate) fn omit_locations(&mut self) {
        self.tasks[self.current].omits_locations = true;
    }

    /// Adds a step of the current task.
    pub(super) fn add(
        &mut self,
        time: Instant,
        role: Role,
        operation: &'static str,
        location: Option<(String, u32)>,
    ) -> &mut Step {
        let task = &self.tasks[self.current];
        self.trace.steps.push_mut(Step {
            time,
            host: task.host.clone(),
            task: task.name.clone(),
            operation,
            detail: String::new(),
            location: location.filter(|_| !task.omits_locations),
            waits: false,
            role,
            reordered: false,
            turn: self.turn,
            digest: 0,
            shape: 0,
        })
    }

    fn add_call(&mut self, time: Instant, (operation, at): Site) -> &mut Step {
        let task = &mut self.tasks[self.current];
        let says_nothing = std::mem::take(&mut task.has_acted) || task.is_internal;
        task.failed_call.take_if(|_| !says_nothing);
        self.call = Some(self.trace.steps.len());
        self.add(time, if says_nothing { Role::Quiet } else { Role::Call }, operation, place(at))
    }

    #[cold]
    pub(super) fn switch_to(&mut self, task: usize, new_turn: bool) {
        self.turn += u64::from(new_turn);
        (self.current, self.call) = (task, None);
    }

    /// Records that a task runs: it continues `call`, or starts if there is none.
    #[cold]
    pub(super) fn resume(&mut self, time: Instant, call: Option<Site>, reordered: bool) {
        let step = match call {
            Some(call) => self.add_call(time, call),
            None => self.add(time, Role::Edge, "start", None),
        };
        step.reordered = reordered;
    }

    /// Records that the task waits: in the call that it last made, or else in `other`.
    #[cold]
    pub(super) fn wait(&mut self, time: Instant, other: Option<Site>) {
        if let Some(other) = other {
            self.add_call(time, other);
        }
        self.change_call(|call| call.waits = true);
    }

    /// Records that the task ends. If its last call has failed, that is probably why.
    #[cold]
    pub(super) fn end(&mut self, time: Instant) {
        if let Some(call) = self.tasks[self.current].failed_call {
            self.trace.steps[call].role = Role::Notable;
        }
        self.add(time, Role::Edge, "end", None);
    }

    fn change_call(&mut self, change: impl FnOnce(&mut Step)) {
        if let Some(call) = self.call {
            change(&mut self.trace.steps[call]);
        }
    }

    /// Appends to the detail of the running task's call.
    pub(crate) fn describe(&mut self, detail: impl Display) {
        self.change_call(|call| call.describe(detail));
    }

    /// As `describe`, for a name that the program has chosen.
    pub(crate) fn quote(&mut self, text: impl Display) {
        self.change_call(|call| call.quote(text));
    }

    /// As `describe`, for a fault. It also marks the step as notable, so that a report keeps it.
    pub(crate) fn remark(&mut self, detail: impl Display) {
        self.describe(format_args!("({detail})"));
        self.change_call(|call| call.role = Role::Notable);
    }

    /// Notes that the running task's call has failed.
    pub(crate) fn failed(&mut self, error: Error) {
        self.describe(format_args!("fails: {}", portable_debug(&error)));
        self.tasks[self.current].failed_call = self.call.filter(|_| error != Error::Cancelled);
    }

    /// Keeps the running task's call from standing for its turn in a report.
    pub(crate) fn mark_minor(&mut self) {
        self.change_call(|call| {
            call.role = if call.role == Role::Call { Role::Edge } else { call.role }
        });
    }

    /// As `failed`, unless that has been noted already.
    pub(crate) fn failed_once(&mut self, error: Error) {
        if self.tasks[self.current].failed_call != self.call {
            self.failed(error);
        }
    }

    /// Notes that the running task's call has had its effect, and will now wait.
    pub(crate) fn acted(&mut self) {
        self.tasks[self.current].has_acted = true;
        self.change_call(|call| {
            call.role = if call.role == Role::Notable { call.role } else { Role::Effect }
        });
    }

    /// Notes the bytes that the running task's call has moved.
    pub(crate) fn moved(&mut self, bytes: &[u8]) {
        self.change_call(|call| {
            let start = bytes[..bytes.len().min(PREVIEW)].escape_ascii();
            match bytes.len() {
                ..=PREVIEW => call.quote(format_args!("\"{start}\"")),
                length => call.quote(format_args!("\"{start}\"… {length} bytes")),
            }
            mix(&mut call.digest, bytes);
        });
    }
}
