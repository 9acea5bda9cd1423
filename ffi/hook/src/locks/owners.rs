//! Which task holds a lock, for the kinds that care. To libc all tasks of a thread are one owner.

use core::cell::RefCell;
use core::mem::ManuallyDrop;
use std::collections::BTreeMap;

use cokern_ffi::context::Task;

struct Hold {
    serial: u64,
    depth: usize,
}

thread_local! {
    // With no destructor, exit handlers can use it. It holds no memory while it is empty.
    static HOLDS: ManuallyDrop<RefCell<BTreeMap<usize, Hold>>> = const { ManuallyDrop::new(RefCell::new(BTreeMap::new())) };
}

/// Whether the task that holds the lock at `address` is `task`; `None` if none of this thread does.
pub(super) fn is_held_by(task: &Task, address: usize) -> Option<bool> {
    HOLDS.with(|holds| holds.borrow().get(&address).map(|hold| hold.serial == task.serial))
}

pub(super) fn acquired(task: &Task, address: usize) {
    HOLDS.with(|holds| {
        holds.borrow_mut().entry(address).or_insert(Hold { serial: task.serial, depth: 0 }).depth +=
            1
    });
}

pub(super) fn released(address: usize) {
    let last = HOLDS.with(|holds| {
        holds.borrow_mut().get_mut(&address).is_some_and(|hold| {
            hold.depth -= 1;
            hold.depth == 0
        })
    });
    if last {
        forget(address);
    }
}

pub(super) fn forget(address: usize) {
    HOLDS.with(|holds| {
        let mut holds = holds.borrow_mut();
        if holds.remove(&address).is_some() && holds.is_empty() {
            *holds = BTreeMap::new();
        }
    });
}
