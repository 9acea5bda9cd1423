//! A count of changes, each of which wakes everyone who waits for one.
//!
//! Waking a task through its `Waker` takes about ten atomic operations, on memory of another core.
//! So of the tasks that block here, only one in each kernel, the *leader*, leaves a waker. The
//! others wait in a queue on their own thread, and the leader notifies them.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::rc::Rc;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::Waker;
use std::{mem, ptr};

use cokern::kernel::{Wait, WaitQueue};
use cokern::select::Selector;
use cokern::{Error, Result};

use super::{Caller, NOT_ENLISTED, lock};

#[derive(Default)]
pub(super) struct Changes {
    /// Written only under the lock, so a waker that is added there for this count sees the next.
    count: AtomicU64,
    wakers: Mutex<Wakers>,
}

#[derive(Default)]
struct Wakers {
    places: Vec<Option<Waker>>,
    vacant: Vec<usize>,
    /// The key of the first place. It moves past all of them at a change, so no key is used again.
    first_key: u64,
    /// An empty vector that takes over from `places` at a change, which so allocates nothing.
    spare: Vec<Option<Waker>>,
}

/// The tasks of one kernel that wait for one change.
#[derive(Default)]
struct Group {
    followers: WaitQueue,
    /// A follower that is notified before this is set has become the leader.
    dismissed: Cell<bool>,
}

/// The addresses of a `Changes` and of a kernel. The leader borrows both, so neither is reused.
type GroupKey = (usize, usize);

thread_local! {
    /// The groups that have a leader.
    static GROUPS: RefCell<BTreeMap<GroupKey, Rc<Group>>> = const { RefCell::new(BTreeMap::new()) };
}

impl Changes {
    /// Call this after each change.
    pub(super) fn notify(&self) {
        let mut wakers = lock(&self.wakers);
        self.count.store(self.count.load(Ordering::Relaxed) + 1, Ordering::Release);
        if wakers.places.is_empty() {
            return;
        }
        let spare = mem::take(&mut wakers.spare);
        let mut woken = mem::replace(&mut wakers.places, spare);
        wakers.first_key += woken.len() as u64;
        wakers.vacant.clear();
        drop(wakers);
        woken.drain(..).flatten().for_each(Waker::wake);
        lock(&self.wakers).spare = woken;
    }

    /// Blocks until `attempt` gives something other than `WouldBlock`. It is called at once, after
    /// each change, and a last time before the wait fails.
    #[inline]
    #[track_caller]
    pub(super) fn wait_until<T>(
        &self,
        caller: Caller<'_>,
        operation: &'static str,
        mut attempt: impl FnMut() -> Result<T>,
    ) -> Result<T> {
        caller.checkpoint(operation)?;
        let mut waited = Ok(());
        loop {
            let seen = self.count();
            match attempt() {
                Err(Error::WouldBlock) => waited?,
                outcome => return outcome,
            }
            waited = self.wait(caller, Wait::new(operation), seen);
        }
    }

    /// [`Event::enlist`](cokern::select::Event::enlist), for a case that only a change makes ready.
    pub(super) fn enlist(
        &self,
        selector: &Selector<'_>,
        is_ready: impl FnOnce() -> bool,
    ) -> Option<u64> {
        let seen = self.count();
        if is_ready() { None } else { self.add(selector.waker().clone(), seen) }
    }

    /// Takes a waker out, unless a change has done so.
    pub(super) fn withdraw(&self, key: u64) {
        let mut wakers = lock(&self.wakers);
        if key != NOT_ENLISTED && key >= wakers.first_key {
            let index = (key - wakers.first_key) as usize;
            wakers.vacant.push(index);
            let _dropped_after_the_unlock = wakers.places[index].take();
            drop(wakers);
        }
    }

    #[inline]
    fn count(&self) -> u64 {
        self.count.load(Ordering::Acquire)
    }

    /// Returns the waker's key, or `None` if the count has passed `seen`.
    fn add(&self, waker: Waker, seen: u64) -> Option<u64> {
        let mut wakers = lock(&self.wakers);
        if self.count() != seen {
            return None;
        }
        let index = wakers.vacant.pop().unwrap_or_else(|| {
            wakers.places.push(None);
            wakers.places.len() - 1
        });
        wakers.places[index] = Some(waker);
        Some(wakers.first_key + index as u64)
    }

    /// Blocks until the count has passed `seen`. It may return earlier.
    #[inline]
    fn wait(&self, caller: Caller<'_>, wait: Wait<'_>, seen: u64) -> Result<()> {
        let Some(cx) = caller.cx() else { return self.wait_with_waker(caller, wait, seen) };
        let key = (ptr::from_ref(self).addr(), cx.kernel_address());
        let joined = GROUPS.try_with(|groups| match groups.borrow_mut().entry(key) {
            Entry::Occupied(entry) => (Rc::clone(entry.get()), true),
            Entry::Vacant(entry) => (Rc::clone(entry.insert(Rc::default())), false),
        });
        // The thread is ending, and runs its kernel in a destructor.
        let Ok((group, follows)) = joined else { return self.wait_with_waker(caller, wait, seen) };
        if follows {
            group.followers.wait(cx, &wait.external())?;
            if group.dismissed.get() {
                return Ok(());
            }
        }
        let _leader = Leader { changes: self, group, key, seen };
        self.wait_with_waker(caller, wait, seen)
    }

    fn wait_with_waker(&self, caller: Caller<'_>, wait: Wait<'_>, seen: u64) -> Result<()> {
        let Some(key) = self.add(caller.waker()?, seen) else { return Ok(()) };
        (caller.park_until(wait, || (self.count() != seen).then_some(())))
            .inspect_err(|_| self.withdraw(key))
    }
}

/// When dropped, tells the followers of the change. If there was none, the one that has waited
/// longest leads from then on; no other can have seen a lower count.
struct Leader<'a> {
    changes: &'a Changes,
    group: Rc<Group>,
    key: GroupKey,
    seen: u64,
}

impl Drop for Leader<'_> {
    fn drop(&mut self) {
        if self.changes.count() != self.seen || !self.group.followers.notify_one() {
            _ = GROUPS.try_with(|groups| groups.borrow_mut().remove(&self.key));
            self.group.dismissed.set(true);
            self.group.followers.notify_all();
        }
    }
}
