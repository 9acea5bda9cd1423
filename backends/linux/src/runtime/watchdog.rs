//! Noticing a task that keeps its core.

use std::fmt;
use std::rc::Rc;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use cokern::Kernel;
use cokern::inspect::{State, Subject, TaskId};
use cokern::stack::MAX_NAME;

use super::Handle;
use crate::sync::lock;

/// A task's present turn on its core.
#[derive(Clone, Debug)]
pub(super) struct Slice {
    pub(super) task: TaskId,
    pub(super) name: heapless::String<MAX_NAME>,
    since: Instant,
    reported: bool,
}

/// A task that has kept its core for longer than the [watchdog](super::RuntimeBuilder::watchdog)
/// allows.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Stall {
    /// The core.
    pub core: usize,
    /// The task's number there.
    pub task: TaskId,
    /// The task's name; empty if it has none.
    pub name: String,
    /// How long it has run so far without blocking or yielding.
    pub held: Duration,
}

impl fmt::Display for Stall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { core, task, name, held } = self;
        write!(f, "task {task} '{}' has held core {core} for {held:.0?}", name.escape_debug())
    }
}

/// Keeps the [`Slice`] of `core` up to date from now on. The kernel's own listener still hears all.
pub(super) fn follow<P>(kernel: &mut Kernel<P>, runtime: Handle, core: usize) {
    let earlier = kernel.replace_listener(None);
    let listener = move |subject: Subject<'_>, state: State<'_>| {
        if let Some(task) = subject.id {
            let mut slice = lock(&runtime.0.activity[core].slice);
            match (state, slice.as_ref().is_some_and(|slice| slice.task == task)) {
                (State::Running, false) => {
                    let name = subject.name.try_into().unwrap_or_default();
                    *slice = Some(Slice { task, name, since: Instant::now(), reported: false });
                }
                (State::Running | State::InSyscall(_), _) | (_, false) => {}
                (_, true) => *slice = None,
            }
        }
        earlier.iter().for_each(|earlier| earlier.transition(subject, state));
    };
    kernel.replace_listener(Some(Rc::new(listener).into()));
}

/// Reports each slice that passes `limit`, once, until the sender of `running` is dropped.
pub(super) fn patrol(
    runtime: &Handle,
    limit: Duration,
    mut report: impl FnMut(&Stall),
    running: &Receiver<()>,
) {
    let mut rest = limit;
    while running.recv_timeout(rest.max(Duration::from_millis(1))) == Err(RecvTimeoutError::Timeout)
    {
        rest = limit;
        for (core, activity) in runtime.0.activity.iter().enumerate() {
            let mut guard = lock(&activity.slice);
            let Some(slice) = guard.as_mut().filter(|slice| !slice.reported) else { continue };
            let held = slice.since.elapsed();
            if held < limit {
                rest = rest.min(limit - held);
                continue;
            }
            slice.reported = true;
            let stall = Stall { core, task: slice.task, name: slice.name.as_str().into(), held };
            drop(guard);
            report(&stall);
        }
    }
}
