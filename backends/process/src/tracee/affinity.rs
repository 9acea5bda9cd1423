//! Keeping a simulating thread and its programs on one processor. They only ever run by turns, and
//! handing over to another processor takes ten times as long.

use std::cell::RefCell;
use std::rc::{Rc, Weak};
use std::sync::{Mutex, MutexGuard, PoisonError};

use rustix::thread::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};

/// The processor of each thread that is pinned.
static TAKEN: Mutex<Vec<usize>> = Mutex::new(Vec::new());

thread_local!(static OWN: RefCell<Weak<Pin>> = const { RefCell::new(Weak::new()) });

/// While it lives, this thread stays on one processor, and so do the processes that it starts.
pub(super) struct Pin {
    processor: usize,
    before: CpuSet,
}

fn taken() -> MutexGuard<'static, Vec<usize>> {
    TAKEN.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Pin {
    /// `None` if the system refuses, which only costs time.
    pub(super) fn share() -> Option<Rc<Self>> {
        OWN.with_borrow(Weak::upgrade).or_else(|| {
            let pin = Rc::new(Self::new()?);
            OWN.set(Rc::downgrade(&pin));
            Some(pin)
        })
    }

    /// Stays where the system has put this thread, unless another processor has fewer simulations.
    fn new() -> Option<Self> {
        let (before, current, mut taken) = (sched_getaffinity(None).ok()?, sched_getcpu(), taken());
        let allowed = (0..CpuSet::MAX_CPU).filter(|processor| before.is_set(*processor));
        let processor = allowed.min_by_key(|processor| {
            (taken.iter().filter(|other| *other == processor).count(), *processor != current)
        })?;
        let mut only = CpuSet::new();
        only.set(processor);
        sched_setaffinity(None, &only).ok()?;
        taken.push(processor);
        Some(Self { processor, before })
    }
}

impl Drop for Pin {
    fn drop(&mut self) {
        _ = sched_setaffinity(None, &self.before);
        let mut taken = taken();
        if let Some(index) = taken.iter().position(|other| *other == self.processor) {
            taken.swap_remove(index);
        }
    }
}
