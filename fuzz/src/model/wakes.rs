//! The wakers that exist, and what their use obliges the kernel to do.

use std::collections::{BTreeMap, BTreeSet};

use cokern::inspect::TaskId;

use crate::program::EVENTS;

/// Where a waker came from.
#[derive(Clone, Copy, Debug)]
pub struct Origin {
    pub task: TaskId,
    /// The tick of the `block_on` that lent it, unless it is from `Cx::waker`.
    pub future: Option<u64>,
}

#[derive(Debug, Default)]
pub struct Wakes {
    /// How often each event has been raised.
    pub raises: [u64; EVENTS],
    /// The tasks that were woken since their last `park` returned.
    pub unparked: BTreeSet<TaskId>,
    /// The futures that were woken since their last poll began.
    pub to_poll: BTreeSet<u64>,
    wakers: BTreeMap<TaskId, usize>,
}

impl Wakes {
    pub fn made(&mut self, origin: Origin) {
        *self.wakers.entry(origin.task).or_default() += 1;
    }

    pub fn used(&mut self, origin: Origin) {
        match origin.future {
            Some(future) => self.to_poll.insert(future),
            None => self.unparked.insert(origin.task),
        };
    }

    pub fn dropped(&mut self, origin: Origin) {
        *self.wakers.entry(origin.task).or_default() -= 1;
    }

    pub fn has_waker(&self, task: TaskId) -> bool {
        self.wakers.get(&task).is_some_and(|&count| count > 0)
    }
}
