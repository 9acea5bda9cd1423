//! Detecting a cycle of tasks and threads that wait for each other's mutexes.

#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::fmt::Write;
use std::panic::Location;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::thread::{self, Thread};
use std::{iter, ptr};

use cokern::Cx;
use cokern::kernel::{Label, TaskReport};

use super::{Caller, lock};

/// Bounds the walk along the holders that each caller makes before it parks.
const LONGEST_CYCLE: usize = 1024;

/// The callers that are parked on a mutex with no time limit, by [identity](Caller::identity).
static WAITING: Mutex<BTreeMap<usize, Waiting>> = Mutex::new(BTreeMap::new());

struct Waiting {
    /// The holder of the mutex that it waits for. Valid while it is listed: see
    /// [`Holder::wait_for`].
    holder: *const Holder,
    task: Option<TaskReport>,
    thread: Thread,
    location: &'static Location<'static>,
}

// SAFETY: a `Holder` is `Sync`.
unsafe impl Send for Waiting {}

/// Who has locked a mutex.
pub(super) struct Holder {
    /// Zero if the mutex is unlocked, or was locked by `try_lock`, which has no `Caller`.
    identity: AtomicUsize,
    /// Each mutex is reported once, since a guard that is passed to another thread can look like a
    /// cycle again and again.
    reported: AtomicBool,
}

impl Holder {
    pub(super) const fn new() -> Self {
        Self { identity: AtomicUsize::new(0), reported: AtomicBool::new(false) }
    }

    pub(super) fn set(&self, caller: Option<Caller<'_>>) {
        self.identity.store(caller.map_or(0, Caller::identity), Relaxed);
    }

    /// Lists `caller` as waiting for this mutex until the result is dropped, and reports any cycle
    /// that it completes.
    ///
    /// Relaxed loads suffice: each caller in a cycle set its holder before it took the lock of
    /// `WAITING`.
    ///
    /// # Safety
    /// The result is dropped, not leaked, before `self` moves or is dropped.
    pub(super) unsafe fn wait_for(
        &self,
        caller: Caller<'_>,
        location: &'static Location<'static>,
    ) -> Option<impl Drop> {
        if caller.has_deadline() {
            return None;
        }
        let (own, task) = (caller.identity(), caller.cx().and_then(Cx::own_report));
        let mut waiting = lock(&WAITING);
        waiting.insert(
            own,
            Waiting { holder: ptr::from_ref(self), task, thread: thread::current(), location },
        );
        let listed = Listed(own);
        // SAFETY: the entry is listed, so its mutex is alive, as the caller that listed it
        // promised.
        let holder = |one: &Waiting| unsafe { &*one.holder }.identity.load(Relaxed);
        let chain = || {
            iter::successors(waiting.get(&own), |one| waiting.get(&holder(one))).take(LONGEST_CYCLE)
        };
        let last = chain()
            .position(|one| holder(one) == own)
            .filter(|_| !self.reported.swap(true, Relaxed));
        let text = last.map(|last| describe(chain().take(last + 1)));
        drop(waiting);
        text.inspect(|text| {
            cokern::report(format_args!(
                "deadlock: each holds the mutex that the one before wants{text}"
            ))
        });
        Some(listed)
    }
}

fn describe<'a>(cycle: impl Iterator<Item = &'a Waiting>) -> String {
    let mut text = String::new();
    for Waiting { task, thread, location, .. } in cycle {
        let task = task.as_ref().map(|task| format!("{} on ", Label(task.id, task.name())));
        let thread = thread.name().unwrap_or("<unnamed>").escape_debug();
        let _ = write!(
            text,
            "\n{}thread '{thread}': waits in Mutex::lock, at {location}",
            task.unwrap_or_default()
        );
    }
    text
}

struct Listed(usize);

impl Drop for Listed {
    fn drop(&mut self) {
        lock(&WAITING).remove(&self.0);
    }
}
