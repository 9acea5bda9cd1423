//! The epoll instance, and what to do when a watched descriptor is an epoll set itself.
//!
//! Linux limits how deeply sets nest, and by how many paths of nested sets a file can wake anyone:
//! 500 through two sets, and fewer through more. Registering the program's sets in ours counts
//! against those limits, so it can make our call fail, or a later one of the program's. Nesting is
//! still the cheapest way to wait, so it is used until that happens, and a [`PollThread`] from then on.

#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, Weak};

use cokern::Result;
use rustix::event::epoll::{self, CreateFlags, EventFlags};
use rustix::event::{EventfdFlags, eventfd};
use rustix::io::Errno;

use super::key::Key;
use super::poll_thread::PollThread;
use crate::driver::{PrivateFd, os};
use crate::sync::lock;
use crate::sys::PerProcess;

static INSTANCES: PerProcess<Mutex<Vec<Weak<Instance>>>> = PerProcess::new();
/// The calls of [`retry_without_nesting`] that are running or have helped. While there are any, no
/// instance takes in a set.
static NESTING_BANS: AtomicUsize = AtomicUsize::new(0);

/// Where a watch waits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Place {
    #[default]
    Nowhere,
    InterestList,
    PollThread,
}

/// One kernel's epoll instance. Other threads use it only to take sets out.
#[derive(Debug)]
pub(super) struct Instance {
    pub(super) fd: PrivateFd,
    state: Mutex<State>,
}

#[derive(Debug, Default)]
struct State {
    /// By number, whether it has been added for a watch.
    added: Vec<bool>,
    thread: Option<PollThread>,
}

impl Instance {
    pub(super) fn new() -> Result<Arc<Self>> {
        let fd = PrivateFd::open(|| epoll::create(CreateFlags::CLOEXEC).map_err(os))?;
        let instance = Arc::new(Self { fd, state: Mutex::default() });
        let mut all = lock(INSTANCES.get_or_init(Mutex::default));
        all.retain(|other| other.strong_count() > 0);
        all.push(Arc::downgrade(&instance));
        Ok(instance)
    }

    pub(super) fn add(
        &self,
        fd: BorrowedFd<'_>,
        key: Key,
        events: EventFlags,
    ) -> Result<(), Errno> {
        self.fd.with(|set| epoll::add(set, fd, key.into(), events))
    }

    pub(super) fn modify(
        &self,
        fd: BorrowedFd<'_>,
        key: Key,
        events: EventFlags,
    ) -> Result<(), Errno> {
        self.fd.with(|set| epoll::modify(set, fd, key.into(), events))
    }

    /// Removes a registration. There may be none, and `fd` may have been closed.
    pub(super) fn delete(&self, fd: BorrowedFd<'_>) {
        let _ = self.fd.with(|set| epoll::delete(set, fd));
    }

    /// As [`add`](Self::add), for a user's descriptor. If that cannot be nested, the thread gets it.
    pub(super) fn add_watched(
        &self,
        fd: BorrowedFd<'_>,
        key: Key,
        events: EventFlags,
    ) -> Result<Place, Errno> {
        // Held throughout, so that a ban either is seen here or finds the registration.
        let mut state = lock(&self.state);
        let is_banned = NESTING_BANS.load(SeqCst) > 0 && is_epoll_set(fd);
        // `fd` may be a duplicate, but reports go by the user's number.
        let number = if let Key::Watch(number, _) = key { number } else { fd.as_raw_fd() };
        let index = number as usize;
        match if is_banned { Err(Errno::LOOP) } else { self.add(fd, key, events) } {
            Ok(()) => {
                let length = state.added.len().max(index + 1);
                state.added.resize(length, false);
                state.added[index] = number == fd.as_raw_fd();
                Ok(Place::InterestList)
            }
            Err(refusal @ (Errno::LOOP | Errno::INVAL))
                if number != self.fd.as_fd().as_raw_fd() =>
            {
                self.thread(&mut state).ok_or(refusal)?.watch(number, events);
                Ok(Place::PollThread)
            }
            Err(error) => Err(error),
        }
    }

    /// Records that `fd` is no longer a user's descriptor, so that it is never taken out.
    pub(super) fn forget_watched(&self, fd: RawFd) {
        lock(&self.state).added.get_mut(fd as usize).into_iter().for_each(|added| *added = false);
    }

    pub(super) fn unwatch_on_thread(&self, fd: RawFd) {
        lock(&self.state).thread.iter().for_each(|thread| thread.unwatch(fd));
    }

    /// What has made [`Key::PollThread`] ready.
    pub(super) fn take_reports(&self) -> BTreeMap<RawFd, EventFlags> {
        lock(&self.state).thread.as_ref().map(PollThread::take_reports).unwrap_or_default()
    }

    /// The thread, which starts at first use.
    fn thread<'a>(&self, state: &'a mut State) -> Option<&'a PollThread> {
        if state.thread.is_none() {
            let thread = PollThread::start().ok()?;
            let events = EventFlags::IN | EventFlags::ET;
            thread.reported().with(|fd| self.add(fd, Key::PollThread, events)).ok()?;
            state.thread = Some(thread);
        }
        state.thread.as_ref()
    }

    /// Takes the sets out, and reports them so that their tasks watch them again.
    fn remove_sets(&self) {
        let mut state = lock(&self.state);
        for index in 0..state.added.len() {
            // SAFETY: it is not -1, and the calls fail if it is not open.
            let fd = unsafe { BorrowedFd::borrow_raw(index as RawFd) };
            if state.added[index]
                && is_epoll_set(fd)
                && let Some(thread) = self.thread(&mut state)
            {
                self.delete(fd);
                thread.report(fd.as_raw_fd());
                state.added[index] = false;
            }
        }
    }
}

/// Asked to remove a new descriptor, a set says that it does not have it, and other files say `EINVAL`.
fn is_epoll_set(fd: BorrowedFd<'_>) -> bool {
    eventfd(0, EventfdFlags::CLOEXEC).is_ok_and(|new| epoll::delete(fd, new) == Err(Errno::NOENT))
}

/// Repeats an `EPOLL_CTL_ADD` of the program's that may have failed because its sets are nested in
/// ours. They are taken out of every kernel first, and stay out if `add` then returns true.
pub fn retry_without_nesting(add: impl FnOnce() -> bool) {
    NESTING_BANS.fetch_add(1, SeqCst);
    let instances = INSTANCES.get().map(|all| lock(all).clone()).unwrap_or_default();
    instances.iter().filter_map(Weak::upgrade).for_each(|instance| instance.remove_sets());
    if !add() {
        NESTING_BANS.fetch_sub(1, SeqCst);
    }
}
