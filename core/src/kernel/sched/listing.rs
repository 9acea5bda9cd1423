//! Snapshots of a kernel and its tasks.

#![allow(unsafe_code)]

use core::fmt;
use core::task::Waker;

use super::Scheduler;
use crate::base::unwind::Defer;
use crate::base::{probe_stack, usage};
use crate::inspect::{State, TaskId};
use crate::kernel::block::{Priority, TaskList, TaskPtr};
use crate::stack::MAX_NAME;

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
        // SAFETY: the wait is only copied from.
        match (unsafe { self.wait() }, scheduler.syscall.get()) {
            (Some(wait), _) => State::Suspended(wait.describe(self)),
            _ if scheduler.current.get() != Some(self) => State::Ready,
            (_, Some((id, name))) if id == self.id() => State::InSyscall(name),
            _ => State::Running,
        }
    }

    /// Only for a task that has not ended.
    #[inline(never)]
    pub(super) fn stack_use(self) -> StackUse {
        let (header, stack) = (self.header(), self.header().innermost());
        let here = header.is_running();
        let pointer =
            if here { cokern_asm::stack_pointer() } else { self.context().stack_pointer() };
        let free = if stack.has_stack() { stack.room_below(pointer) } else { stack.size() };
        StackUse {
            size: stack.size(),
            used: stack.size().saturating_sub(free),
            high_water_mark: self.high_water_mark(),
        }
    }

    #[cfg_attr(microcontroller, inline(never))]
    pub(super) fn report(self) -> TaskReport {
        let stack = self.stack_use();
        let mut report = TaskReport {
            id: self.id(),
            name: Name::new(),
            state: self.state(),
            priority: self.priority(),
            cancelled: self.is_cancelled(),
            stack_size: stack.size,
            stack_used: stack.used,
            stack_high_water_mark: stack.high_water_mark,
        };
        // Every name fits. Filling it in place saves a copy on the stack.
        _ = report.name.push_str(self.header().name());
        report
    }
}

/// The fields of a [`TaskReport`] that concern its stack.
pub(super) struct StackUse {
    pub(super) size: usize,
    pub(super) used: usize,
    pub(super) high_water_mark: Option<usize>,
}

/// Keeps a task's control block readable, even if the task ends.
pub(super) struct HeldTask {
    task: TaskPtr,
    /// It counts among the task's wakers, so a parked task has to hear if it is the last to go.
    _reference: Waker,
}

impl HeldTask {
    pub(super) fn new(task: TaskPtr) -> Self {
        Self { task, _reference: task.waker().into() }
    }

    pub(super) fn name(&self) -> &str {
        self.task.header().name()
    }
}

impl Scheduler {
    pub(in crate::kernel) fn counters(&self) -> Counters {
        Counters {
            live: self.live.get(),
            spawned: self.last_id.get(),
            failed: self.failed.get(),
            switches: self.switches.get(),
            polls: self.polls.get(),
        }
    }

    pub(in crate::kernel) fn own_report(&self) -> Option<TaskReport> {
        // SAFETY: the task is not kept.
        unsafe { self.task_here() }.map(TaskPtr::report)
    }

    pub(in crate::kernel) fn listing(&self) -> Tasks<'_> {
        Tasks { scheduler: self, last: None, newest: self.last_id.get() }
    }

    /// The task with `id`, if it is among the oldest. The limit keeps a dump linear.
    pub(super) fn find_for_name(&self, id: TaskId) -> Option<HeldTask> {
        let find = |tasks: &mut TaskList| {
            tasks.iter().take(1024).find(|task| task.id() == id).map(TaskPtr::from)
        };
        self.tasks(find).map(HeldTask::new)
    }

    /// Shows the calling task as being in the system call `name`, until the result is dropped.
    #[inline]
    pub(crate) fn enter_syscall(&self, name: &'static str) -> impl Drop {
        let show = move |call: Option<&'static str>| {
            // SAFETY: the task is looked up each time, and the listener cannot suspend.
            let Some(task) = (unsafe { self.task_here() }) else { return };
            self.syscall.set(call.map(|name| (task.id(), name)));
            let state = || call.map_or(State::Running, State::InSyscall);
            task.header().without_suspending(|| self.announce(task, state));
        };
        // SAFETY: the task is not kept.
        let caller = unsafe { self.task_here() }.map(|task| task.id());
        let outer = self.syscall.get().filter(|(id, _)| Some(*id) == caller);
        let leave = Defer(move || show(outer.map(|(_, name)| name)));
        show(Some(name));
        leave
    }
}

/// See [`Cx::tasks`](crate::Cx::tasks).
pub struct Tasks<'a> {
    scheduler: &'a Scheduler,
    /// The task that it gave last.
    last: Option<HeldTask>,
    newest: usize,
}

impl Tasks<'_> {
    pub(super) fn next_task(&mut self) -> Option<TaskPtr> {
        let scheduler = self.scheduler;
        // Ages, unlike numbers, keep their order when the numbers wrap.
        let age = |number: usize| scheduler.last_id.get().wrapping_sub(number);
        let age_of = |id: TaskId| age(id.0.get());
        let task = scheduler.tasks(|tasks| {
            let Some(HeldTask { task: last, .. }) = self.last else {
                return tasks.front().get().map(TaskPtr::from);
            };
            // If that task has ended, it has left the list. The bookmark is then near its place.
            let start = Some(last).filter(|task| !task.is_finished()).or(scheduler.bookmark.get());
            let mut place = match start {
                // SAFETY: every live task is in the list.
                Some(task) => unsafe { tasks.cursor_from_ptr(task.as_raw().as_ptr()) },
                None => tasks.cursor(),
            };
            while place.peek_prev().get().is_some_and(|task| age_of(task.id()) < age_of(last.id()))
            {
                place.move_prev();
            }
            while place.get().is_some_and(|task| age_of(task.id()) >= age_of(last.id())) {
                place.move_next();
            }
            place.get().map(TaskPtr::from)
        });
        let task = task.filter(|task| age_of(task.id()) >= age(self.newest))?;
        usage::LISTINGS.note();
        scheduler.bookmark.set(Some(task));
        self.last = Some(HeldTask::new(task));
        Some(task)
    }
}

impl Iterator for Tasks<'_> {
    type Item = TaskReport;

    fn next(&mut self) -> Option<TaskReport> {
        probe_stack(size_of::<TaskReport>() + 64);
        self.next_task().map(TaskPtr::report)
    }
}

impl fmt::Debug for Tasks<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tasks").finish_non_exhaustive()
    }
}
