//! A count of changes, each of which wakes everyone who waits for one.
//!
//! Waking a task through its `Waker` takes about ten atomic operations, on memory of another core.
//! So of the tasks that block here, only one in each kernel, the *leader*, leaves a waker. The
//! others wait on their own thread, and the leader notifies them.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::Waker;
use std::{mem, ptr};

use cokern::kernel::{Wait, WaitArray};
use cokern::select::Selector;
use cokern::{Cx, Error, Result};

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

/// The tasks of one kernel that wait for one `Changes`.
struct Group {
    key: GroupKey,
    /// The count that the leader waits to see passed, if there is a leader. No follower has seen a
    /// lower one.
    awaited: Cell<Option<u64>>,
    followers: WaitArray,
    /// The address of the follower that has been notified in order to lead.
    successor: Cell<Option<usize>>,
}

/// The addresses of a `Changes` and of a kernel. Each member borrows both, so neither is reused.
type GroupKey = (usize, usize);

thread_local! {
    /// The groups that have a member.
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
    #[inline(always)]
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
                Err(Error::WouldBlock) => waited.inspect_err(|&error| {
                    caller.cx().inspect(|cx| cx.note_failure(error));
                })?,
                outcome => return outcome,
            }
            waited = self.wait(caller, operation, seen);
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
    ///
    /// A follower's path is inline and the others are not, because each line of stack that it
    /// touches is a cache miss when a thousand tasks take turns.
    #[inline(always)]
    #[track_caller]
    fn wait(&self, caller: Caller<'_>, operation: &'static str, seen: u64) -> Result<()> {
        let Some(cx) = caller.cx() else { return self.wait_with_waker(caller, operation, seen) };
        let Some(Member(group)) = &Member::join((ptr::from_ref(self).addr(), cx.kernel_address()))
        else {
            return self.wait_with_waker(caller, operation, seen);
        };
        if group.awaited.get().is_some() {
            group.followers.wait(cx, &Wait::new(operation).external().with_last_try())?;
            if group.successor.get().is_none_or(|task| Some(task) != cx.task_address()) {
                return Ok(());
            }
        }
        self.lead(cx, operation, group, seen)
    }

    #[cold]
    #[inline(never)]
    #[track_caller]
    fn lead(&self, cx: &Cx, operation: &'static str, group: &Group, seen: u64) -> Result<()> {
        let awaited = group.awaited.get().unwrap_or(seen);
        group.awaited.set(Some(awaited));
        group.successor.set(None);
        let _leader = Leader { changes: self, group };
        self.wait_with_waker(cx.into(), operation, awaited)
    }

    #[cold]
    #[inline(never)]
    #[track_caller]
    fn wait_with_waker(
        &self,
        caller: Caller<'_>,
        operation: &'static str,
        seen: u64,
    ) -> Result<()> {
        let Some(key) = self.add(caller.waker()?, seen) else { return Ok(()) };
        (caller.park_until(Wait::new(operation), || (self.count() != seen).then_some(())))
            .inspect_err(|_| self.withdraw(key))
    }
}

/// A task's part in a group. The last to be dropped takes the group out of `GROUPS`.
struct Member(Rc<Group>);

impl Member {
    /// Fails if the thread is ending, and runs its kernel in a destructor.
    #[inline(always)]
    fn join(key: GroupKey) -> Option<Self> {
        let existing = GROUPS.try_with(|groups| groups.borrow().get(&key).cloned()).ok()?;
        Some(Self(existing.unwrap_or_else(|| Group::add(key))))
    }
}

impl Drop for Member {
    #[inline(always)]
    fn drop(&mut self) {
        if Rc::strong_count(&self.0) == 2 {
            self.0.remove();
        }
    }
}

impl Group {
    #[cold]
    #[inline(never)]
    fn add(key: GroupKey) -> Rc<Self> {
        let (awaited, followers, successor) = Default::default();
        let group = Rc::new(Self { key, awaited, followers, successor });
        GROUPS.with_borrow_mut(|groups| groups.insert(key, Rc::clone(&group)));
        group
    }

    #[cold]
    #[inline(never)]
    fn remove(&self) {
        _ = GROUPS.try_with(|groups| groups.borrow_mut().remove(&self.key));
    }
}

/// When dropped, tells the followers of the change. If there was none, one of them leads instead.
struct Leader<'a> {
    changes: &'a Changes,
    group: &'a Group,
}

impl Drop for Leader<'_> {
    fn drop(&mut self) {
        let Group { awaited, followers, successor, .. } = self.group;
        if awaited.get() != Some(self.changes.count()) || !followers.notify_one(successor) {
            awaited.set(None);
            followers.notify_all();
        }
    }
}
