//! Which task holds each recursive or error-checking mutex, and each write lock. glibc records only
//! the thread, so to it all of a thread's tasks are one owner.

use core::cell::RefCell;
use core::mem::ManuallyDrop;
use std::collections::BTreeMap;

use cokern_ffi::context::Task;

struct Ownership {
    serial: u64,
    depth: usize,
}

thread_local! {
    // It has no destructor, so that exit handlers can use it, and frees its memory whenever it is
    // empty.
    static OWNERS: ManuallyDrop<RefCell<BTreeMap<usize, Ownership>>> = const { ManuallyDrop::new(RefCell::new(BTreeMap::new())) };
}

/// Whether the task that holds the lock at `address` is `task`; `None` if none of this thread does.
pub(crate) fn is_held_by(task: &Task, address: usize) -> Option<bool> {
    OWNERS.with(|owners| owners.borrow().get(&address).map(|owner| owner.serial == task.serial))
}

pub(crate) fn acquired(task: &Task, address: usize) {
    OWNERS.with(|owners| {
        owners
            .borrow_mut()
            .entry(address)
            .or_insert(Ownership { serial: task.serial, depth: 0 })
            .depth += 1
    });
}

pub(crate) fn released(address: usize) {
    let last = OWNERS.with(|owners| {
        owners.borrow_mut().get_mut(&address).is_some_and(|owner| {
            owner.depth -= 1;
            owner.depth == 0
        })
    });
    if last {
        forget(address);
    }
}

pub(crate) fn forget(address: usize) {
    OWNERS.with(|owners| {
        let mut owners = owners.borrow_mut();
        if owners.remove(&address).is_some() && owners.is_empty() {
            *owners = BTreeMap::new();
        }
    });
}
