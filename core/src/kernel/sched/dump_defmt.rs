//! A dump for `defmt`, with the lines of `dump_text.rs`. The logger holds a critical section
//! throughout, so no task changes meanwhile.

use defmt::{Formatter, write};

use super::Scheduler;
use crate::base::Instant;
use crate::inspect::{State, Suspension, TaskId};
use crate::kernel::block::TaskPtr;

impl Scheduler {
    pub(in crate::kernel) fn log_dump(&self, f: Formatter<'_>, most: usize) {
        let (mut tasks, now) = (self.listing(), self.read_clock());
        for _ in 0..most {
            let Some(task) = tasks.next_task() else { break };
            log_task(f, task, now);
        }
        let rest = core::iter::from_fn(|| tasks.next_task()).count();
        if rest > 0 {
            write!(f, "and {=usize} more\n", rest);
        }
    }
}

#[inline(never)]
fn log_task(f: Formatter<'_>, task: TaskPtr, now: Instant) {
    let stack = task.stack_use();
    log_label(f, task.id(), task.header().name());
    match task.state() {
        State::Suspended(wait) => log_suspension(f, task.scheduler(), &wait, now),
        State::InSyscall(name) => write!(f, ": in system call {=str}", name),
        State::Running => write!(f, ": running"),
        _ => write!(f, ": ready"),
    }
    if task.is_cancelled() {
        write!(f, ", cancelled");
    }
    write!(f, " (stack: {=usize} of {=usize} bytes", stack.used, stack.size);
    if let Some(mark) = stack.high_water_mark {
        write!(f, ", peak {=usize}", mark);
    }
    write!(f, ")\n");
}

#[inline(never)]
fn log_suspension(f: Formatter<'_>, scheduler: &Scheduler, wait: &Suspension, now: Instant) {
    write!(f, ": waits in {=str}", wait.operation);
    if let Some(id) = wait.task {
        write!(f, " for ");
        log_label(f, id, scheduler.find_for_name(id).as_ref().map_or("", |task| task.name()));
    }
    if let Some(source) = wait.source {
        write!(f, " on source {=u64}", source.0);
    }
    if let Some(time) = wait.wake_at {
        write!(f, ", {=u64:us}s more", time.as_nanos().saturating_sub(now.as_nanos()) / 1000);
    }
    if let Some(at) = wait.location {
        write!(f, ", at {=str}:{=u32}", at.file(), at.line());
    }
}

fn log_label(f: Formatter<'_>, id: TaskId, name: &str) {
    write!(f, "task {=usize}", id.0.get());
    if !name.is_empty() {
        write!(f, " '{=str}'", name);
    }
}
