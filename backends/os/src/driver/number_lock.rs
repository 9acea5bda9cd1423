//! Keeping a `dup2` on one thread from replacing a descriptor that cokern is opening or closing on another.
//!
//! To the program, the numbers of cokern's descriptors are free, so it may `dup2` onto any of them.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::marker::PhantomData;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::process;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicI32, AtomicU32, compiler_fence};
use std::time::{Duration, Instant};

use rustix::io::fcntl_getfd;
use rustix::thread::{Timespec, nanosleep};

use crate::sys::socket_options::lingers;

/// The process whose thread has the lock, or zero. So the child of a `fork` finds it free.
static HOLDER: AtomicU32 = AtomicU32::new(0);

/// Numbers that are being closed without the lock, each at its remainder.
static CLOSING: [AtomicI32; 64] = [const { AtomicI32::new(-1) }; 64];

thread_local! {
    static IS_HELD_HERE: Cell<bool> = const { Cell::new(false) };
}

/// Held while one of cokern's descriptors is open but not listed, and while a `dup2` takes a number that
/// is not the program's. A thread may take it again, as in a signal handler.
#[derive(Debug)]
pub struct NumberLock {
    is_outermost: bool,
    _not_send: PhantomData<*const ()>,
}

impl NumberLock {
    /// Waits for it, as [`wait_briefly`] does.
    #[must_use]
    pub fn take() -> Self {
        let is_outermost = !IS_HELD_HERE.replace(true);
        compiler_fence(SeqCst);
        if is_outermost {
            let process = process::id();
            wait_briefly(|| HOLDER.swap(process, SeqCst) != process);
        }
        Self { is_outermost, _not_send: PhantomData }
    }

    /// Closes `fd` and then releases the lock, or the reverse if the close would block.
    pub fn close(self, fd: OwnedFd) {
        if lingers(fd.as_fd()) {
            let number = fd.as_raw_fd();
            closing(number).store(number, SeqCst);
            drop((self, fd));
            unmark(number);
        } else {
            drop(fd);
        }
    }

    /// Keeps the lock if `number` is free, so that it stays so. No descriptor of cokern's may be listed with it.
    pub fn reserve(self, number: RawFd) -> Option<Self> {
        let is_free = || {
            // SAFETY: it is not negative, and the call fails if it is not open.
            number >= 0 && fcntl_getfd(unsafe { BorrowedFd::borrow_raw(number) }).is_err()
        };
        // Linux frees the number before it lingers.
        wait_briefly(|| number < 0 || closing(number).load(SeqCst) != number || is_free());
        unmark(number);
        is_free().then_some(self)
    }
}

fn closing(number: RawFd) -> &'static AtomicI32 {
    &CLOSING[number as usize % CLOSING.len()]
}

fn unmark(number: RawFd) {
    let _ = closing(number).compare_exchange(number, -1, SeqCst, SeqCst);
}

impl Drop for NumberLock {
    fn drop(&mut self) {
        if self.is_outermost {
            HOLDER.store(0, SeqCst);
            compiler_fence(SeqCst);
            IS_HELD_HERE.set(false);
        }
    }
}

/// Waits for another thread to finish with a descriptor's number. Async-signal-safe.
///
/// That takes microseconds. It gives up after a second, since the caller may be a signal handler that has
/// interrupted what it waits for.
pub fn wait_briefly(mut is_done: impl FnMut() -> bool) {
    let mut start = None;
    while !is_done() && start.get_or_insert_with(Instant::now).elapsed() < Duration::from_secs(1) {
        let _ = nanosleep(&Timespec { tv_sec: 0, tv_nsec: 1000 });
    }
}
