//! The descriptors that cokern opens for itself, and that the program does not know of.
//!
//! They are listed, so that the libc hook can spare them in a `closefrom`, and renumber one that is
//! in the way of a `dup2`. Any thread or signal handler may do that, so the list takes no lock.

#![allow(unsafe_code)]

use std::ops::RangeInclusive;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, IntoRawFd, OwnedFd, RawFd};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicPtr, AtomicU32};
use std::{iter, process, ptr};

use cokern::Result;
use rustix::thread::{Timespec, nanosleep};

use super::numbers::{above_standard_streams, duplicate_high};

/// An entry of the list. It is never freed, only reused.
#[derive(Debug, Default)]
struct Entry {
    is_taken: AtomicBool,
    /// Zero while the entry is not in use.
    number: AtomicI32,
    /// The process that opened it. To the child of a `fork` or `vfork` it is like any other.
    process: AtomicU32,
    /// How many threads are in [`PrivateFd::with`].
    users: AtomicU32,
    /// The program has been told its number.
    is_exposed: AtomicBool,
    next: AtomicPtr<Entry>,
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

/// An owned descriptor that is in the list. Its number can change, so do not store that.
#[derive(Debug)]
pub struct PrivateFd(&'static Entry);

impl PrivateFd {
    /// Takes over `fd`, which must be close-on-exec, and moves it out of the program's way.
    pub fn new(fd: OwnedFd) -> Result<Self> {
        let high = PREFERS_HIGH_NUMBERS.load(SeqCst).then(|| duplicate_high(fd.as_fd()).ok());
        let fd = high.flatten().map_or_else(|| above_standard_streams(fd), Ok)?;
        let entry = take_entry();
        entry.process.store(process::id(), SeqCst);
        entry.is_exposed.store(false, SeqCst);
        entry.number.store(fd.into_raw_fd(), SeqCst);
        Ok(Self(entry))
    }

    /// Makes a call that does not block. The number stays this file's until it returns.
    #[inline]
    pub fn with<T>(&self, call: impl FnOnce(BorrowedFd<'_>) -> T) -> T {
        self.0.users.fetch_add(1, SeqCst);
        let value = call(self.as_fd());
        self.0.users.fetch_sub(1, SeqCst);
        value
    }

    /// Records that the program has been given the number, to wait on.
    pub fn expose(&self) {
        self.0.is_exposed.store(true, SeqCst);
    }

    /// From now on, new ones get high numbers. C programs expect to be given the low ones.
    pub fn prefer_high_numbers() {
        PREFERS_HIGH_NUMBERS.store(true, SeqCst);
    }

    /// The lowest number in `range` that one has.
    pub fn first_in(range: RangeInclusive<RawFd>) -> Option<RawFd> {
        entries_in(range).map(|(number, _)| number).min()
    }

    /// Whether one has `number`, and has been [exposed](Self::expose).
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
    pub unsafe fn vacate(number: RawFd) -> Result<()> {
        let Some((_, entry)) = entries_in(number..=number).next() else { return Ok(()) };
        // SAFETY: it was open just now. If its owner has closed it since, the exchange below fails
        // and the duplicate is discarded.
        let new = duplicate_high(unsafe { BorrowedFd::borrow_raw(number) })?;
        if entry.number.compare_exchange(number, new.as_raw_fd(), SeqCst, SeqCst).is_err() {
            return Ok(());
        }
        let _ = new.into_raw_fd();
        // The wait has a limit because the caller may be a signal handler that interrupted a user.
        for _ in (0..1000).take_while(|_| entry.users.load(SeqCst) > 0) {
            let _ = nanosleep(&Timespec { tv_sec: 0, tv_nsec: 100_000 });
        }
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
        // SAFETY: the entry owned the descriptor, and gives it up.
        drop(unsafe { OwnedFd::from_raw_fd(self.0.number.swap(0, SeqCst)) });
        self.0.is_taken.store(false, SeqCst);
    }
}
