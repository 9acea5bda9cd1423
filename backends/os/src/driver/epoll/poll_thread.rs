//! A thread that waits in `poll` for the descriptors that must stay out of the epoll instance.

#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::mem;
use std::os::fd::{BorrowedFd, RawFd};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread::JoinHandle;

use cokern::Result;
use rustix::event::epoll::EventFlags;
use rustix::event::{PollFd, PollFlags, poll};

use crate::driver::{Origin, PrivateFd};
use crate::sync::lock;
use crate::sys::with_signals_blocked;
use crate::threads;

#[derive(Debug, Default)]
struct State {
    waiting: BTreeMap<RawFd, EventFlags>,
    ready: BTreeMap<RawFd, EventFlags>,
    is_ending: bool,
}

#[derive(Debug)]
struct Shared {
    state: Mutex<State>,
    /// The thread waits for a change on this while it has no descriptors, and otherwise on `changed`.
    has_work: Condvar,
    changed: PrivateFd,
    /// Written when `ready` gains an entry. It is never read, so it must be watched edge-triggered.
    reported: PrivateFd,
}

#[derive(Debug)]
pub(super) struct PollThread {
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
    origin: Origin,
}

impl PollThread {
    pub(super) fn start() -> Result<Self> {
        let (changed, reported) = (PrivateFd::eventfd()?, PrivateFd::eventfd()?);
        let origin = Origin::here()?;
        let shared = Arc::new(Shared {
            state: Mutex::default(),
            has_work: Condvar::new(),
            changed,
            reported,
        });
        let own = Arc::clone(&shared);
        let thread = with_signals_blocked(|| threads::spawn("poll", move || own.run()))?;
        Ok(Self { shared, thread: Some(thread), origin })
    }

    /// Reports `fd` once, when it has one of `events`.
    pub(super) fn watch(&self, fd: RawFd, events: EventFlags) {
        self.change(|state| _ = state.waiting.insert(fd, events));
    }

    pub(super) fn unwatch(&self, fd: RawFd) {
        if lock(&self.shared.state).waiting.contains_key(&fd) {
            self.change(|state| _ = state.waiting.remove(&fd));
        }
    }

    /// Reports `fd` whether or not it is ready.
    pub(super) fn report(&self, fd: RawFd) {
        lock(&self.shared.state).ready.insert(fd, EventFlags::ERR);
        self.shared.reported.signal();
    }

    /// It gets an edge whenever there are reports.
    pub(super) fn reported(&self) -> &PrivateFd {
        &self.shared.reported
    }

    pub(super) fn take_reports(&self) -> BTreeMap<RawFd, EventFlags> {
        mem::take(&mut lock(&self.shared.state).ready)
    }

    fn change(&self, f: impl FnOnce(&mut State)) {
        f(&mut lock(&self.shared.state));
        self.shared.has_work.notify_one();
        self.shared.changed.signal();
    }
}

impl Shared {
    fn run(&self) {
        while let Some(waiting) = self.next_list() {
            // The low bits of the two kinds of flags are the same.
            let entry = |(&fd, events): (&RawFd, &EventFlags)| {
                // SAFETY: it is not -1, and `poll` only reports a number that is not open.
                let fd = unsafe { BorrowedFd::borrow_raw(fd) };
                PollFd::from_borrowed_fd(fd, PollFlags::from_bits_truncate(events.bits() as _))
            };
            let polled = self.changed.with(|changed| {
                let changed = PollFd::from_borrowed_fd(changed, PollFlags::IN);
                let mut entries: Vec<_> = waiting.iter().map(entry).collect();
                entries.push(changed);
                let has_failed = poll(&mut entries, None).is_err();
                let events = |entry: &PollFd<'_>| match entry.revents() {
                    events if has_failed || events.contains(PollFlags::NVAL) => EventFlags::ERR,
                    events => EventFlags::from_bits_truncate(events.bits() as _),
                };
                entries.iter().map(events).collect::<Vec<_>>()
            });
            let _ = self.changed.with(|fd| rustix::io::read(fd, &mut [0; 8]));

            let mut state = lock(&self.state);
            for (&fd, events) in waiting.keys().zip(polled) {
                if !events.is_empty() && state.waiting.remove(&fd).is_some() {
                    state.ready.insert(fd, events);
                }
            }
            if !state.ready.is_empty() {
                self.reported.signal();
            }
        }
    }

    /// Blocks until there are descriptors to wait for. `None` means that the thread must end.
    fn next_list(&self) -> Option<BTreeMap<RawFd, EventFlags>> {
        let is_idle = |state: &mut State| state.waiting.is_empty() && !state.is_ending;
        let state = self.has_work.wait_while(lock(&self.state), is_idle);
        let state = state.unwrap_or_else(PoisonError::into_inner);
        (!state.is_ending).then(|| state.waiting.clone())
    }
}

impl Drop for PollThread {
    fn drop(&mut self) {
        let thread = self.thread.take();
        if self.origin.check().is_err() {
            // The child of a `fork` does not have the thread.
            return mem::forget(thread);
        }
        self.change(|state| state.is_ending = true);
        let _ = thread.map(JoinHandle::join);
    }
}
