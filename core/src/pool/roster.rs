//! Which tasks are a pool's workers.

#![allow(unsafe_code)]

use core::cell::{Cell, RefCell};

use intrusive_collections::{KeyAdapter, RBTree, RBTreeLink, UnsafeRef, intrusive_adapter};

use crate::base::unwind::Defer;
use crate::inspect::TaskId;
use crate::kernel::TaskPtr;

/// Lives in its worker's frame.
struct Entry {
    link: RBTreeLink,
    task: TaskPtr,
    busy: Cell<bool>,
}

intrusive_adapter!(ById = UnsafeRef<Entry>: Entry { link => RBTreeLink });

impl KeyAdapter<'_> for ById {
    type Key = TaskId;

    fn get_key(&self, entry: &Entry) -> TaskId {
        entry.task.id
    }
}

#[derive(Default)]
pub(super) struct Roster(RefCell<RBTree<ById>>);

impl Roster {
    /// Lists `task`, which is the caller, during `work`. That says when it is busy with a job.
    pub(super) fn with<T>(&self, task: TaskPtr, work: impl FnOnce(&Cell<bool>) -> T) -> T {
        let entry = Entry { link: RBTreeLink::new(), task, busy: Cell::new(false) };
        // SAFETY: the entry leaves the tree before its frame ends; a frame that never ends is never
        // freed.
        unsafe {
            self.0.borrow_mut().insert(UnsafeRef::from_raw(&entry));
            let _leave = Defer(|| _ = self.0.borrow_mut().cursor_mut_from_ptr(&entry).remove());
            work(&entry.busy)
        }
    }

    pub(super) fn contains(&self, task: TaskId) -> bool {
        !self.0.borrow().find(&task).is_null()
    }

    /// Cancels the workers that have a job. The caller must alert the host.
    pub(super) fn cancel_busy(&self) {
        let workers = self.0.borrow();
        workers.iter().filter(|one| one.busy.get()).for_each(|one| one.task.cancel_quietly());
    }
}
