//! Looking inside a kernel.

use core::fmt;

use super::{Cx, Priority, Status, TaskPtr, TaskWaker};
use crate::base::{Instant, usage};
use crate::inspect::{State, Suspension, TaskId};
use crate::stack::MAX_NAME;

/// A dump looks this far for the name of a task that is waited for, so that it stays linear.
const NAME_SEARCH: usize = 1024;

type Name = heapless::String<MAX_NAME>;

/// What a kernel has done. The totals wrap after `usize::MAX`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    /// Tasks that have not ended.
    pub live: usize,
    /// Tasks ever spawned.
    pub spawned: usize,
    /// Tasks that ended by a panic.
    pub failed: usize,
    /// Switches to a task.
    pub switches: usize,
    /// Calls of [`Poller::poll`](crate::Poller::poll).
    pub polls: usize,
}

/// A snapshot of one task that has not ended.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TaskReport {
    /// Its number.
    pub id: TaskId,
    name: Name,
    /// What it is doing.
    pub state: State<'static>,
    /// Its priority.
    pub priority: Priority,
    /// Whether it has been cancelled.
    pub cancelled: bool,
    /// The size of the stack, or the segment, that it is on.
    pub stack_size: usize,
    /// How much of that is in use.
    pub stack_used: usize,
    /// The most of its first stack ever in use, if it was spawned with
    /// [`measure_stack`](crate::task::TaskBuilder::measure_stack).
    pub stack_high_water_mark: Option<usize>,
}

impl TaskReport {
    /// Its name; empty if it has none.
    pub fn name(&self) -> &str {
        &self.name
    }
}

impl TaskPtr {
    /// Only for a task that has not ended.
    pub(crate) fn state(self) -> State<'static> {
        let scheduler = self.scheduler();
        match (self.wait.get(), scheduler.syscall.get()) {
            (Some(wait), _) if self.is(Status::PARKED) => {
                // SAFETY: the wait lives in the frame of the parked task.
                State::Suspended(unsafe { wait.as_ref() }.describe(self))
            }
            _ if scheduler.current.get() != Some(self) => State::Ready,
            (_, Some((id, name))) if id == self.id => State::InSyscall(name),
            _ => State::Running,
        }
    }

    /// How messages name it.
    pub(crate) fn label(&self) -> Label<'_> {
        Label(self.id, self.header.name())
    }

    fn report(self) -> TaskReport {
        let stack = self.header.innermost();
        let here = self.header.is_running();
        let pointer = if here { cokern_asm::stack_pointer() } else { self.context.stack_pointer() };
        TaskReport {
            id: self.id,
            name: self.header.name().try_into().unwrap_or_default(),
            state: self.state(),
            priority: self.priority(),
            cancelled: self.is(Status::CANCELLED),
            stack_size: stack.size(),
            stack_used: stack.size().saturating_sub(stack.room_below(pointer)),
            stack_high_water_mark: self.header.high_water_mark(),
        }
    }
}

impl Cx {
    /// The kernel's counters.
    pub fn counters(&self) -> Counters {
        let scheduler = self.scheduler();
        Counters {
            live: scheduler.live.get(),
            spawned: scheduler.last_id.get(),
            failed: scheduler.failed.get(),
            switches: scheduler.switches.get(),
            polls: scheduler.polls.get(),
        }
    }

    /// The tasks that have not ended, oldest first. It is fine to block between items; tasks that
    /// are spawned meanwhile are left out.
    pub fn tasks(&self) -> Tasks<'_> {
        Tasks { cx: self, last: None, place: None, newest: self.scheduler().last_id.get() }
    }

    /// The calling task, if there is one.
    #[doc(hidden)]
    pub fn own_report(&self) -> Option<TaskReport> {
        self.task_here().map(TaskPtr::report)
    }

    /// The lines that a dump has for the oldest `most` of `chosen`, which name each other in full.
    #[cfg(feature = "std")]
    pub(super) fn describe_tasks(
        &self,
        chosen: &std::collections::BTreeSet<TaskId>,
        most: usize,
    ) -> std::string::String {
        use std::string::ToString;
        let tasks = std::vec::Vec::from_iter(self.tasks().filter(|task| chosen.contains(&task.id)));
        let name_of = |id| tasks.iter().find(|task| task.id == id).map(|task| task.name.clone());
        let lines = fmt::from_fn(|f| {
            tasks
                .iter()
                .take(most)
                .try_for_each(|task| write_task(f, task, self.scheduler().now.get(), &name_of))?;
            write_rest(f, tasks.len().saturating_sub(most))
        });
        lines.to_string()
    }

    /// A report on every task, for people. It is made as it is displayed, and needs no heap.
    ///
    /// ```text
    /// task 1 'left': waits in Mutex::lock for task 2 'right', at src/main.rs:14 (stack: 208 of 266240 bytes)
    /// ```
    pub fn dump(&self) -> Dump<'_> {
        Dump {
            cx: self,
            most_tasks: usize::MAX,
            #[cfg(feature = "std")]
            backtraces: false,
        }
    }
}

/// See [`Cx::tasks`].
pub struct Tasks<'a> {
    cx: &'a Cx,
    last: Option<TaskId>,
    /// The task that it gave last, and a waker that keeps its control block readable.
    place: Option<(TaskPtr, TaskWaker)>,
    newest: usize,
}

impl Tasks<'_> {
    fn next_task(&mut self) -> Option<TaskPtr> {
        let scheduler = self.cx.scheduler();
        // Ages, unlike numbers, keep their order when the numbers wrap.
        let age = |id: TaskId| scheduler.last_id.get().wrapping_sub(id.0.get());
        let task = scheduler.tasks(|tasks| {
            let Some(last) = self.last else { return tasks.front().get().map(TaskPtr::from) };
            // If its own place has ended since, the bookmark has moved on from there, or is near.
            let own =
                self.place.as_ref().map(|place| place.0).filter(|task| !task.is(Status::FINISHED));
            let mut place = match own.or(scheduler.bookmark.get()) {
                // SAFETY: every live task is in the list.
                Some(bookmark) => unsafe { tasks.cursor_from_ptr(bookmark.0.as_ptr()) },
                None => tasks.cursor(),
            };
            while place.peek_prev().get().is_some_and(|task| age(task.id) < age(last)) {
                place.move_prev();
            }
            while place.get().is_some_and(|task| age(task.id) >= age(last)) {
                place.move_next();
            }
            place.get().map(TaskPtr::from)
        });
        let task =
            task.filter(|task| age(task.id) >= scheduler.last_id.get().wrapping_sub(self.newest))?;
        usage::LISTINGS.note();
        scheduler.bookmark.set(Some(task));
        self.last = Some(task.id);
        self.place = Some((task, task.waker()));
        Some(task)
    }
}

impl Iterator for Tasks<'_> {
    type Item = TaskReport;

    fn next(&mut self) -> Option<TaskReport> {
        self.next_task().map(TaskPtr::report)
    }
}

impl fmt::Debug for Tasks<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tasks").finish_non_exhaustive()
    }
}

/// See [`Cx::dump`].
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Dump<'a> {
    cx: &'a Cx,
    most_tasks: usize,
    #[cfg(feature = "std")]
    backtraces: bool,
}

impl Dump<'_> {
    /// Shows only the oldest `tasks`, and the number of the rest.
    pub fn limit(self, tasks: usize) -> Self {
        Self { most_tasks: tasks, ..self }
    }

    /// Adds the backtrace of each parked task, if the kernel can supply a 1 MiB stack to take it on.
    #[cfg(feature = "std")]
    pub fn with_backtraces(self) -> Self {
        Self { backtraces: true, ..self }
    }

    fn name_of(&self, id: TaskId) -> Option<Name> {
        self.cx.scheduler().tasks(|tasks| {
            tasks.iter().take(NAME_SEARCH).find(|task| task.id == id)?.header.name().try_into().ok()
        })
    }
}

fn write_task(
    f: &mut fmt::Formatter<'_>,
    task: &TaskReport,
    now: Instant,
    name_of: &dyn Fn(TaskId) -> Option<Name>,
) -> fmt::Result {
    write!(f, "{}", Label(task.id, task.name()))?;
    match task.state {
        State::Suspended(suspension) => write_suspension(f, suspension, now, name_of),
        State::InSyscall(name) => write!(f, ": in system call {name}"),
        State::Running => f.write_str(": running"),
        _ => f.write_str(": ready"),
    }?;
    if task.cancelled {
        f.write_str(", cancelled")?;
    }
    write!(f, " (stack: {} of {} bytes", task.stack_used, task.stack_size)?;
    if let Some(mark) = task.stack_high_water_mark {
        write!(f, ", at most {mark}")?;
    }
    f.write_str(")\n")
}

fn write_suspension(
    f: &mut fmt::Formatter<'_>,
    wait: Suspension,
    now: Instant,
    name_of: &dyn Fn(TaskId) -> Option<Name>,
) -> fmt::Result {
    write!(f, ": waits in {}", wait.operation)?;
    if let Some(id) = wait.task {
        write!(f, " for {}", Label(id, &name_of(id).unwrap_or_default()))?;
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
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "task {}", self.0)?;
        if self.1.is_empty() { Ok(()) } else { write!(f, " '{}'", self.1.escape_debug()) }
    }
}

impl fmt::Display for Dump<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (mut tasks, now) = (self.cx.tasks(), self.cx.now());
        for _ in 0..self.most_tasks {
            let Some(task) = tasks.next_task() else { break };
            // Taken first: writing may block, and the task end meanwhile.
            #[cfg(feature = "std")]
            let backtrace = self.backtraces.then(|| task.backtrace()).flatten();
            write_task(f, &task.report(), now, &|id| self.name_of(id))?;
            #[cfg(feature = "std")]
            backtrace.map_or(Ok(()), |text| f.write_str(&text))?;
        }
        write_rest(f, core::iter::from_fn(|| tasks.next_task()).count())
    }
}
