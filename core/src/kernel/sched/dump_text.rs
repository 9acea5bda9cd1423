//! The text of dumps and deadlock reports.
//!
//! The functions that write a line are kept apart, and copy no name, so that none has a frame that
//! could jump a microcontroller's guard.

#![allow(unsafe_code)]

use core::fmt;
#[cfg(feature = "std")]
use std::string::{String, ToString};

use super::Scheduler;
use super::listing::HeldTask;
use crate::base::{Deadlock, Instant};
use crate::inspect::{State, Suspension, TaskId};
use crate::kernel::block::TaskPtr;

/// In an error or a report.
pub(super) const MOST_TASKS_SHOWN: usize = 100;

impl Scheduler {
    /// A line for each of the oldest `most` tasks, perhaps with its backtrace.
    pub(in crate::kernel) fn dump(&self, most: usize, _backtraces: bool) -> impl fmt::Display {
        fmt::from_fn(move |f| {
            let (mut tasks, now) = (self.listing(), self.read_clock());
            for _ in 0..most {
                let Some(task) = tasks.next_task() else { break };
                // Taken first: writing may block, and the task end meanwhile.
                #[cfg(feature = "std")]
                let backtrace = _backtraces.then(|| self.backtrace(task)).flatten();
                write_task(f, task, now, &|id| self.find_for_name(id))?;
                #[cfg(feature = "std")]
                backtrace.map_or(Ok(()), |text| f.write_str(&text))?;
            }
            write_rest(f, core::iter::from_fn(|| tasks.next_task()).count())
        })
    }

    /// As much of a dump as an error message can take.
    pub(in crate::kernel) fn short_dump(&self) -> impl fmt::Display {
        self.dump(MOST_TASKS_SHOWN, false)
    }

    #[cold]
    pub(super) fn deadlock(&self) -> Deadlock {
        #[cfg(feature = "alloc")]
        let report = alloc::string::ToString::to_string(&self.short_dump());
        // The dump may have stopped before the tasks that matter.
        #[cfg(feature = "std")]
        let report = report + &self.cycles_beyond_dump();
        Deadlock {
            #[cfg(feature = "alloc")]
            report,
        }
    }
}

#[cfg(feature = "std")]
impl Scheduler {
    /// The lines of a short dump for the `chosen` tasks alone, which name each other in full.
    pub(super) fn describe(&self, chosen: &std::collections::BTreeSet<TaskId>) -> String {
        let mut listing = self.listing();
        let tasks = core::iter::from_fn(|| listing.next_task());
        let tasks = std::vec::Vec::from_iter(tasks.filter(|task| chosen.contains(&task.id())));
        let find = |id| tasks.iter().copied().find(|task| task.id() == id).map(HeldTask::new);
        // Writing to a string runs no task, so these all stay live.
        let lines = fmt::from_fn(|f| {
            let mut shown = tasks.iter().take(MOST_TASKS_SHOWN);
            shown.try_for_each(|&task| write_task(f, task, self.now(), &find))?;
            write_rest(f, tasks.len().saturating_sub(MOST_TASKS_SHOWN))
        });
        lines.to_string()
    }

    /// The backtrace of a parked task, which does not have to run for that: it is captured on a
    /// scratch stack, whose bottom frame tells the unwinder that the task has called it.
    fn backtrace(&self, task: TaskPtr) -> Option<String> {
        // Reading debug information takes more stack than a task may have left.
        let scratch = task.is_parked().then(|| self.stacks.take(Some(1 << 20)))?.ok()?;
        let capture = || {
            crate::base::unwind::catch(|| std::backtrace::Backtrace::force_capture().to_string())
        };
        // The loop's frames have nothing to do with the task, so they are cut off.
        let nothing = cokern_asm::Parent::detached();
        // SAFETY: off a task's stack nothing can switch, so the task stays parked.
        let text = unsafe {
            scratch.header().begin(crate::stack::Role::Coroutine, "backtrace").ok()?;
            scratch.call(|flow| {
                self.event_loop
                    .redirect(nothing.context(), || flow.parent.redirect(task.context(), capture))
            })
        };
        Some(without_capturing_frames(text.ok()?.ok()?))
    }
}

/// Cuts off all up to the scratch stack's bottom frame, if symbols show where that is.
#[cfg(feature = "std")]
fn without_capturing_frames(mut text: String) -> String {
    let is_location = |line: &&str| line.trim_start().starts_with("at ");
    let lines = text.split_inclusive('\n').skip_while(|line| !line.trim_end().ends_with("::root"));
    let kept: usize = lines.skip(1).skip_while(is_location).map(str::len).sum();
    if kept > 0 {
        text.drain(..text.len() - kept);
    }
    text
}

/// Finds a task that another waits for.
type Find<'a> = &'a dyn Fn(TaskId) -> Option<HeldTask>;

/// The caller keeps the control block of `task`. Writing may block, and the task end meanwhile, so
/// all but its name is read first.
#[inline(never)]
fn write_task(
    f: &mut fmt::Formatter<'_>,
    task: TaskPtr,
    now: Instant,
    find: Find<'_>,
) -> fmt::Result {
    let (stack, cancelled) = (task.stack_use(), task.is_cancelled());
    write_state(f, task, now, find)?;
    if cancelled {
        f.write_str(", cancelled")?;
    }
    write!(f, " (stack: {} of {} bytes", stack.used, stack.size)?;
    if let Some(mark) = stack.high_water_mark {
        write!(f, ", peak {mark}")?;
    }
    f.write_str(")\n")
}

#[inline(never)]
fn write_state(
    f: &mut fmt::Formatter<'_>,
    task: TaskPtr,
    now: Instant,
    find: Find<'_>,
) -> fmt::Result {
    let state = task.state();
    fmt::Display::fmt(&Label(task.id(), task.header().name()), f)?;
    match &state {
        State::Suspended(suspension) => write_suspension(f, suspension, now, find),
        State::InSyscall(name) => write!(f, ": in system call {name}"),
        State::Running => f.write_str(": running"),
        _ => f.write_str(": ready"),
    }
}

#[inline(never)]
fn write_suspension(
    f: &mut fmt::Formatter<'_>,
    wait: &Suspension,
    now: Instant,
    find: Find<'_>,
) -> fmt::Result {
    let awaited = wait.task.and_then(find);
    write!(f, ": waits in {}", wait.operation)?;
    if let Some(id) = wait.task {
        write!(f, " for {}", Label(id, awaited.as_ref().map_or("", HeldTask::name)))?;
    }
    if let Some(source) = wait.source {
        write!(f, " on source {}", source.0)?;
    }
    if let Some(time) = wait.wake_at {
        write!(f, ", {:?} more", time - now)?;
    }
    wait.location.map_or(Ok(()), |at| write!(f, ", at {}:{}", at.file(), at.line()))
}

fn write_rest(f: &mut fmt::Formatter<'_>, count: usize) -> fmt::Result {
    if count == 0 { Ok(()) } else { writeln!(f, "and {count} more") }
}

/// Displays a task's number and, if it has one, its name.
#[derive(Debug)]
pub struct Label<'a>(pub TaskId, pub &'a str);

impl fmt::Display for Label<'_> {
    #[inline(never)]
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "task {}", self.0)?;
        if self.1.is_empty() {
            return Ok(());
        }
        // By characters, since escaping the whole string takes a large frame.
        f.write_str(" '")?;
        for character in self.1.chars() {
            match character.escape_debug() {
                escape if escape.len() > 1 => fmt::Display::fmt(&escape, f)?,
                _ => fmt::Write::write_char(f, character)?,
            }
        }
        f.write_str("'")
    }
}
