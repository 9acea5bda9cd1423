//! Trimming: a task that stays parked gives back the pages below its stack pointer.
//!
//! Nothing is recorded when a task parks. Instead a *sweep* marks the parked tasks, a wake clears the
//! mark, and the next sweep trims those that still have it. A sweep visits only tasks that are new or
//! have run since they were trimmed, so idle ones cost nothing.

#![allow(unsafe_code)]

use core::cell::{Cell, RefCell};

use intrusive_collections::{LinkedList, UnsafeRef};

use super::Scheduler;
use crate::kernel::block::{ForSweeps, TaskPtr};
use crate::stack::mapped::Discards;

/// A piece of a sweep, which then takes about a millisecond at most.
const VISITS_PER_PIECE: usize = 1024;

pub(super) struct Trimming {
    /// The newest live task that a sweep has visited. All older ones have been visited too.
    newest_swept: Cell<Option<TaskPtr>>,
    /// Those that have been visited, and are not trimmed.
    untrimmed: RefCell<LinkedList<ForSweeps>>,
    is_sweeping: Cell<bool>,
    /// Where among those the sweep goes on. After the last, it turns to the new tasks.
    next: Cell<Option<TaskPtr>>,
    /// Live tasks that are never trimmed.
    exempt: Cell<usize>,
}

impl Trimming {
    pub(super) const fn new() -> Self {
        let untrimmed = RefCell::new(LinkedList::new(ForSweeps::NEW));
        Self {
            newest_swept: Cell::new(None),
            untrimmed,
            is_sweeping: Cell::new(false),
            next: Cell::new(None),
            exempt: Cell::new(0),
        }
    }

    /// Lists a live task that a sweep has just reached, or has been woken after its trimming.
    pub(super) fn add(&self, task: TaskPtr) {
        task.mark_untrimmed();
        // SAFETY: `remove` is called when the task ends.
        self.untrimmed
            .borrow_mut()
            .push_back(unsafe { UnsafeRef::from_raw(task.as_raw().as_ptr()) });
    }

    pub(super) fn exempt(&self, task: TaskPtr) {
        self.exempt.update(|count| count + usize::from(task.may_trim()));
        task.forbid_trimming();
    }

    /// Forgets a task that has ended, and which came after `older`.
    ///
    /// # Safety
    /// It belongs to this kernel.
    #[cold]
    pub(super) unsafe fn remove(&self, task: TaskPtr, older: Option<TaskPtr>) {
        self.exempt.update(|count| count - usize::from(!task.may_trim()));
        if !task.was_swept() {
            return;
        }
        if self.newest_swept.get() == Some(task) {
            self.newest_swept.set(older);
        }
        let mut untrimmed = self.untrimmed.borrow_mut();
        // SAFETY: it has run since it was last trimmed, so it is in the list.
        let mut place = unsafe { untrimmed.cursor_mut_from_ptr(task.as_raw().as_ptr()) };
        place.remove();
        if self.next.get() == Some(task) {
            self.next.set(place.get().map(TaskPtr::from));
        }
    }
}

impl Scheduler {
    /// Whether a sweep could find anything to do.
    #[inline]
    pub(super) fn has_untrimmed(&self) -> bool {
        self.live.get() > self.trimming.exempt.get()
            && (!self.trimming.untrimmed.borrow().is_empty() || self.first_unswept().is_some())
    }

    fn first_unswept(&self) -> Option<TaskPtr> {
        self.tasks(|tasks| match self.trimming.newest_swept.get() {
            // SAFETY: every live task is in the list.
            Some(swept) => unsafe { tasks.cursor_from_ptr(swept.as_raw().as_ptr()) }
                .peek_next()
                .get()
                .map(TaskPtr::from),
            None => tasks.front().get().map(TaskPtr::from),
        })
    }

    /// Does a piece of a sweep, and returns whether that was the last.
    pub(super) fn sweep(&self) -> bool {
        let Trimming { untrimmed, is_sweeping, next, .. } = &self.trimming;
        if !is_sweeping.replace(true) {
            next.set(untrimmed.borrow().front().get().map(TaskPtr::from));
        }
        let mut discards = Discards::default();
        for _ in 0..VISITS_PER_PIECE {
            let Some(task) = next.get().or_else(|| self.add_first_unswept()) else {
                is_sweeping.set(false);
                return true;
            };
            let mut untrimmed = untrimmed.borrow_mut();
            // SAFETY: both ways give a task in the list. One that is due is parked, and no task runs
            // before `discards` is dropped.
            unsafe {
                let mut place = untrimmed.cursor_mut_from_ptr(task.as_raw().as_ptr());
                next.set(place.peek_next().get().map(TaskPtr::from));
                if task.sweep() {
                    place.remove();
                    trim(task, &mut discards);
                }
            }
        }
        false
    }

    fn add_first_unswept(&self) -> Option<TaskPtr> {
        let task = self.first_unswept()?;
        self.trimming.newest_swept.set(Some(task));
        self.trimming.add(task);
        Some(task)
    }

    #[inline]
    pub(in crate::kernel) fn forbid_trimming(&self) {
        // SAFETY: the task is not kept.
        unsafe { self.task_here() }.inspect(|&task| self.trimming.exempt(task));
    }
}

/// [`trim`], as if the task had been parked for long.
#[cfg(always_trim)]
#[inline(never)]
pub(super) unsafe fn trim_now(task: TaskPtr) {
    // SAFETY: as the caller promises.
    unsafe { trim(task, &mut Discards::default()) };
}

/// Gives back the pages below where `task` has stopped, on the stack or the segment that it is on.
///
/// # Safety
/// It stays stopped until `discards` is dropped.
unsafe fn trim(task: TaskPtr, discards: &mut Discards) {
    // A switch with an overhead is `swapcontext`, whose own frame lies below the saved context.
    if task.may_trim() && task.header().has_stack() && cokern_asm::STACK_OVERHEAD == 0 {
        let pointer = task.context().stack_pointer();
        // SAFETY: as the caller promises.
        unsafe { task.header().innermost().discard_below(pointer, Some(task.context()), discards) };
    }
}
