//! The descriptors that cokern opens for itself, and that the program does not know of.
//!
//! They are listed, so that the libc hook can spare them in a `closefrom`, and renumber one that is
//! in the way of a `dup2`. Any thread or signal handler may do that, so reading the list takes no lock.

#![allow(unsafe_code)]

use std::ops::RangeInclusive;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, IntoRawFd, OwnedFd, RawFd};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicPtr, AtomicU32};
use std::{iter, process, ptr};

use cokern::Result;
use rustix::event::{EventfdFlags, eventfd};

use super::number_lock::{NumberLock, wait_briefly};
use super::numbers::{above_standard_streams, duplicate_high};
use super::os;

/// An entry of the list. It is never freed, only reused.
#[derive(Debug, Default)]
struct Entry {
    is_taken: AtomicBool,
    /// Zero while the entry is not in use.
    number: AtomicI32,
    /// The process that opened it. To the child of a `fork` or `vfork` it is like any other.
    process: AtomicU32,
    /// How many threads are in [`PrivateFd::with`]. New ones join the count that `generation` selects,
    /// so that the other can reach zero.
    users: [AtomicU32; 2],
    generation: AtomicBool,
    /// The program has been told its number.
    is_exposed: AtomicBool,
    /// It is in a kernel's epoll set.
    is_registered: AtomicBool,
    is_eventfd: AtomicBool,
    next: AtomicPtr<Entry>,
}

impl Entry {
    /// Waits for those who may have read an earlier number.
    fn await_users(&self) {
        for _ in &self.users {
            let earlier = &self.users[usize::from(self.generation.fetch_not(SeqCst))];
            wait_briefly(|| {
                let is_used = earlier.load(SeqCst) > 0;
                if is_used {
                    end_blocking_calls();
                }
                !is_used
            });
        }
    }
}

static FIRST: AtomicPtr<Entry> = AtomicPtr::new(ptr::null_mut());
static PREFERS_HIGH_NUMBERS: AtomicBool = AtomicBool::new(false);

fn entries() -> impl Iterator<Item = &'static Entry> {
    // SAFETY: a link is null or points to an entry, which is never freed.
    let follow = |link: &AtomicPtr<Entry>| unsafe { link.load(SeqCst).as_ref() };
    iter::successors(follow(&FIRST), move |entry| follow(&entry.next))
}

fn take_entry() -> &'static Entry {
    entries().find(|entry| !entry.is_taken.swap(true, SeqCst)).unwrap_or_else(|| {
        let entry: &Entry =
            Box::leak(Box::new(Entry { is_taken: true.into(), ..Entry::default() }));
        let _ = FIRST.fetch_update(SeqCst, SeqCst, |first| {
            entry.next.store(first, SeqCst);
            Some(ptr::from_ref(entry).cast_mut())
        });
        entry
    })
}

/// This process's entries with a number in `range`, each with its number.
fn entries_in(range: RangeInclusive<RawFd>) -> impl Iterator<Item = (RawFd, &'static Entry)> {
    entries().map(|entry| (entry.number.load(SeqCst), entry)).filter(move |(number, entry)| {
        *number != 0 && range.contains(number) && entry.process.load(SeqCst) == process::id()
    })
}

/// Signals every eventfd. The caller has the [`NumberLock`].
fn end_blocking_calls() {
    for (number, _) in entries_in(0..=RawFd::MAX).filter(|(_, entry)| entry.is_eventfd.load(SeqCst))
    {
        // SAFETY: under the lock, a listed descriptor stays open.
        signal(unsafe { BorrowedFd::borrow_raw(number) });
    }
}

fn signal(eventfd: BorrowedFd<'_>) {
    // It can fail only once the counter is full, after 2^64 calls.
    let _ = rustix::io::write(eventfd, &1u64.to_ne_bytes());
}

/// An owned descriptor that is in the list. Its number can change, so do not store that.
#[derive(Debug)]
pub struct PrivateFd(&'static Entry);

impl PrivateFd {
    /// Takes over what `open` returns, which must be close-on-exec, and moves it out of the program's way.
    pub fn open(open: impl FnOnce() -> Result<OwnedFd>) -> Result<Self> {
        let _lock = NumberLock::take();
        let fd = open()?;
        let high = PREFERS_HIGH_NUMBERS.load(SeqCst).then(|| duplicate_high(fd.as_fd()).ok());
        let fd = high.flatten().map_or_else(|| above_standard_streams(fd), Ok)?;
        let entry = take_entry();
        entry.process.store(process::id(), SeqCst);
        for flag in [&entry.is_exposed, &entry.is_registered, &entry.is_eventfd] {
            flag.store(false, SeqCst);
        }
        entry.number.store(fd.into_raw_fd(), SeqCst);
        Ok(Self(entry))
    }

    /// An eventfd that ends some blocking call. It may be signalled spuriously.
    pub(super) fn eventfd() -> Result<Self> {
        let fd =
            Self::open(|| eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK).map_err(os))?;
        fd.0.is_eventfd.store(true, SeqCst);
        Ok(fd)
    }

    /// Signals an [eventfd](Self::eventfd).
    #[inline]
    pub(super) fn signal(&self) {
        self.with(signal);
    }

    /// Makes a call, during which the number stays this file's. If it blocks, an
    /// [eventfd](Self::eventfd) must be able to end it.
    #[inline]
    pub(super) fn with<T>(&self, call: impl FnOnce(BorrowedFd<'_>) -> T) -> T {
        let users = &self.0.users[usize::from(self.0.generation.load(SeqCst))];
        users.fetch_add(1, SeqCst);
        let value = call(self.as_fd());
        users.fetch_sub(1, SeqCst);
        value
    }

    /// The number, for the program to wait on.
    pub(super) fn expose(&self) -> BorrowedFd<'_> {
        self.0.is_exposed.store(true, SeqCst);
        self.as_fd()
    }

    /// The number, to register it under. It stays this file's while the lock is held.
    pub(super) fn for_registration(&self, _: &NumberLock) -> BorrowedFd<'_> {
        self.0.is_registered.store(true, SeqCst);
        self.as_fd()
    }

    /// Whether one has `number`, and has been [registered](Self::for_registration).
    pub(super) fn is_registered(number: RawFd) -> bool {
        entries_in(number..=number).any(|(_, entry)| entry.is_registered.load(SeqCst))
    }

    /// From now on, new ones get high numbers. C programs expect to be given the low ones.
    pub fn prefer_high_numbers() {
        PREFERS_HIGH_NUMBERS.store(true, SeqCst);
    }

    /// The lowest number in `range` that one has.
    pub fn first_in(range: RangeInclusive<RawFd>) -> Option<RawFd> {
        entries_in(range).map(|(number, _)| number).min()
    }

    /// Whether one has `number`, and the program has been told that.
    pub fn is_exposed(number: RawFd) -> bool {
        entries_in(number..=number).any(|(_, entry)| entry.is_exposed.load(SeqCst))
    }

    /// If one has `number`, gives it another and closes that.
    ///
    /// # Errors
    /// No other number is free.
    ///
    /// # Safety
    /// The caller is about to replace `number`, as `dup2` does. A borrow of it then names another file.
    pub unsafe fn vacate(number: RawFd, _: &NumberLock) -> Result<()> {
        let Some((_, entry)) = entries_in(number..=number).next() else { return Ok(()) };
        // SAFETY: under the lock, a listed descriptor stays open.
        let new = duplicate_high(unsafe { BorrowedFd::borrow_raw(number) })?;
        // It fails if a signal handler has interrupted us, and has renumbered it first.
        if entry.number.compare_exchange(number, new.as_raw_fd(), SeqCst, SeqCst).is_err() {
            return Ok(());
        }
        let _ = new.into_raw_fd();
        entry.await_users();
        // SAFETY: the exchange took the number from its owner. Unlike libc's `close`, this one is
        // not a cancellation point.
        unsafe { rustix::io::close(number) };
        Ok(())
    }
}

impl AsFd for PrivateFd {
    #[inline]
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: it is open until `drop` or a `dup2` onto it, which would break an `OwnedFd` too.
        unsafe { BorrowedFd::borrow_raw(self.0.number.load(SeqCst)) }
    }
}

impl Drop for PrivateFd {
    fn drop(&mut self) {
        let lock = NumberLock::take();
        // SAFETY: the entry owned the descriptor, and gives it up.
        lock.close(unsafe { OwnedFd::from_raw_fd(self.0.number.swap(0, SeqCst)) });
        self.0.is_taken.store(false, SeqCst);
    }
}
