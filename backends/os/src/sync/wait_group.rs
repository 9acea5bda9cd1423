//! Waiting for a count to reach zero.

use std::fmt;
use std::sync::Arc;

use cokern::Result;
use cokern::select::arms::{Ends, JoinArm};
use cokern::select::{Case, Event, Selector};

use super::{Caller, Monitor, WaitList};

/// Counts unfinished work on any core or thread, and lets callers wait until there is none. It can
/// be used again.
///
/// ```
/// use std::sync::Arc;
/// use cokern_os::sync::{Caller, WaitGroup};
///
/// let group = Arc::new(WaitGroup::new());
/// for _ in 0..3 {
///     let work = group.add_owned();
///     std::thread::spawn(move || drop(work));
/// }
/// group.wait(Caller::thread())?;
/// # Ok::<(), cokern::Error>(())
/// ```
pub struct WaitGroup(Monitor<State>);

struct State {
    count: usize,
    waiters: WaitList<()>,
}

impl WaitGroup {
    /// A group with a count of zero.
    pub const fn new() -> Self {
        Self(Monitor::new(State { count: 0, waiters: WaitList::new() }))
    }

    /// Adds to the count.
    ///
    /// # Panics
    /// If it would pass `usize::MAX`.
    #[track_caller]
    pub fn add(&self, count: usize) {
        let mut state = self.0.lock();
        state.count = state.count.checked_add(count).expect("a WaitGroup's count overflowed");
    }

    /// Adds one to the count until the result is dropped. Move that into a job, and it counts as done
    /// even if it never starts.
    pub fn add_owned(self: &Arc<Self>) -> OwnedWaitGroupGuard {
        self.add(1);
        OwnedWaitGroupGuard(Arc::clone(self))
    }

    /// Takes one from the count. At zero every waiting caller goes on, even if it rises again first.
    ///
    /// # Panics
    /// If it is zero already.
    #[track_caller]
    pub fn done(&self) {
        let mut state = self.0.lock();
        state.count = state.count.checked_sub(1).expect("WaitGroup::done without an add");
        if state.count == 0 {
            let waiters = state.waiters.serve_all();
            self.0.publish(state, waiters);
        }
    }

    /// Calls [`done`](Self::done) when the result is dropped, so that neither a cancellation's `?` nor
    /// a panic can skip it.
    pub fn done_on_drop(&self) -> WaitGroupGuard<'_> {
        WaitGroupGuard(self)
    }

    /// The count.
    pub fn count(&self) -> usize {
        self.0.lock().count
    }

    /// Blocks until the count is zero.
    ///
    /// # Errors
    /// As [any blocking call](Caller#errors-of-blocking-calls). The count stays as it is.
    #[track_caller]
    pub fn wait<'c>(&self, caller: impl Into<Caller<'c>>) -> Result<()> {
        let caller = caller.into();
        caller.checkpoint("WaitGroup::wait")?;
        let state = self.0.lock();
        if state.count > 0 {
            self.0.wait(state, caller, "WaitGroup::wait", |state| &mut state.waiters, ())?;
        }
        Ok(())
    }
}

impl Event for WaitGroup {
    type Slot = ();

    fn is_ready(&self, (): &()) -> bool {
        self.count() == 0
    }

    fn enlist(&self, (): &mut (), selector: &Selector<'_>) -> Result<Option<u64>> {
        let mut state = self.0.lock();
        Ok((state.count > 0).then(|| state.waiters.enlist(selector, ())))
    }

    fn withdraw(&self, (): &mut (), key: u64) {
        self.0.lock().waiters.withdraw(key);
    }
}

impl Ends<JoinArm> for WaitGroup {
    type Value = ();

    fn case(&self) -> Case<'_> {
        Case::event_without_slot(self)
    }
}

impl Default for WaitGroup {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for WaitGroup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WaitGroup").field("count", &self.count()).finish_non_exhaustive()
    }
}

/// See [`WaitGroup::done_on_drop`].
#[derive(Debug)]
#[must_use = "dropping it counts the work as done"]
pub struct WaitGroupGuard<'a>(&'a WaitGroup);

/// See [`WaitGroup::add_owned`].
#[derive(Debug)]
#[must_use = "dropping it counts the work as done"]
pub struct OwnedWaitGroupGuard(Arc<WaitGroup>);

impl Drop for WaitGroupGuard<'_> {
    fn drop(&mut self) {
        self.0.done();
    }
}

impl Drop for OwnedWaitGroupGuard {
    fn drop(&mut self) {
        self.0.done();
    }
}
