//! Which tasks are a pool's workers.

#![allow(unsafe_code)]

use core::cell::{Cell, RefCell};
use core::ops::ControlFlow;

use intrusive_collections::{KeyAdapter, RBTree, RBTreeLink, UnsafeRef, intrusive_adapter};

use crate::base::Result;
use crate::base::unwind::Defer;
use crate::inspect::TaskId;
use crate::kernel::{Cx, Priority, TaskPtr};

/// Lives in the frame of its task, which therefore outlasts it.
pub(super) struct Worker {
    link: RBTreeLink,
    task: TaskPtr,
    /// It has a job.
    pub(super) busy: Cell<bool>,
}

impl Worker {
    pub(super) fn id(&self) -> TaskId {
        self.task.id()
    }

    pub(super) fn is_cancelled(&self) -> bool {
        self.task.is_cancelled()
    }

    pub(super) fn set_priority(&self, priority: Priority) {
        self.task.set_priority(priority);
    }
}

intrusive_adapter!(ById = UnsafeRef<Worker>: Worker { link => RBTreeLink });

impl KeyAdapter<'_> for ById {
    type Key = TaskId;

    fn get_key(&self, worker: &Worker) -> TaskId {
        worker.id()
    }
}

#[derive(Default)]
pub(super) struct WorkerSet(RefCell<RBTree<ById>>);

impl WorkerSet {
    /// Lists the calling task, and calls `step` until that breaks. Other tasks get to run in between.
    pub(super) fn work<T>(
        &self,
        cx: &Cx,
        mut step: impl FnMut(&Worker) -> ControlFlow<T>,
    ) -> Result<T> {
        // SAFETY: `step` cannot take this frame off the task. The worker leaves the tree before the
        // frame ends, and a frame that never ends is never freed.
        unsafe {
            let worker =
                Worker { link: RBTreeLink::new(), task: cx.own_task()?, busy: Cell::new(false) };
            self.0.borrow_mut().insert(UnsafeRef::from_raw(&worker));
            let _leave = Defer(|| _ = self.0.borrow_mut().cursor_mut_from_ptr(&worker).remove());
            Ok(worker.task.header().without_suspending(|| {
                loop {
                    // No checkpoint: only a closing kernel cancels a worker here, and its jobs still run.
                    cx.count_call(worker.task, "Pool::next_job");
                    if let ControlFlow::Break(value) = step(&worker) {
                        break value;
                    }
                }
            }))
        }
    }

    /// Whether the caller is a worker, or descends from one through scopes.
    pub(super) fn has_caller(&self, cx: &Cx) -> Result<bool> {
        // SAFETY: the task is not kept.
        Ok(!self.0.borrow().find(&unsafe { cx.own_task() }?.root()).is_null())
    }

    /// The caller has to alert the embedder.
    pub(super) fn cancel(&self, worker: TaskId) {
        self.0.borrow().find(&worker).get().inspect(|worker| worker.task.cancel_quietly());
    }

    /// Cancels the workers that have a job. The caller must alert the embedder.
    pub(super) fn cancel_busy(&self) {
        let workers = self.0.borrow();
        workers.iter().filter(|one| one.busy.get()).for_each(|one| one.task.cancel_quietly());
    }
}
