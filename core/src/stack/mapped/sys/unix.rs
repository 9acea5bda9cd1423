//! Apple's systems, the BSDs and any other Unix: one mapping, with `mprotect` for each guard.

#![allow(unsafe_code)]

use core::ffi::c_int;
use core::ptr::{self, NonNull};

use super::posix::{abort, errno, plain_guard, write_to_stderr};
use crate::base::{Error, Result};

pub(crate) const LEAST_GUARD_BYTES: usize = 0;
/// A guard would not survive, so each place takes its own call.
pub(crate) const DISCARDS_RUNS: bool = false;

const ACCESS: c_int = libc::PROT_READ | libc::PROT_WRITE;
const FLAGS: c_int = core::cfg_select! {
    // It kills a process whose stack pointer is in any other memory. To FreeBSD the flag means one
    // stack that grows down, which a slab is not.
    target_os = "openbsd" => { libc::MAP_PRIVATE | libc::MAP_ANON | libc::MAP_STACK }
    _ => { libc::MAP_PRIVATE | libc::MAP_ANON }
};

/// Maps zeroed memory, which takes pages only as it is touched.
pub(crate) fn reserve(length: usize) -> Result<NonNull<u8>> {
    // SAFETY: a new anonymous mapping overlaps nothing.
    match unsafe { libc::mmap(ptr::null_mut(), length, ACCESS, FLAGS, -1, 0) } {
        // `EAGAIN` is the limit on locked memory.
        libc::MAP_FAILED if errno() == libc::EAGAIN => Err(Error::OutOfMemory),
        libc::MAP_FAILED => Err(Error::from_errno(errno())),
        start => NonNull::new(start.cast()).ok_or(Error::OutOfMemory),
    }
}

/// # Safety
/// Here and below, the range is mapped, and its contents are not needed.
pub(crate) unsafe fn prepare(_start: *mut u8, _length: usize, _has_stacks: bool) -> bool {
    false
}

pub(crate) unsafe fn commit(start: *mut u8, guard: usize, _stride: usize) -> Result<()> {
    // SAFETY: as the caller promises.
    unsafe { plain_guard(start, guard) }
}

pub(crate) unsafe fn commit_all(
    mut starts: impl Iterator<Item = *mut u8>,
    guard: usize,
    stride: usize,
) -> Result<()> {
    // SAFETY: as the caller promises.
    starts.try_for_each(|start| unsafe { commit(start, guard, stride) })
}

pub(crate) fn populate(_pages: impl Iterator<Item = *mut u8>) {}

pub(crate) unsafe fn discard_places(
    start: *mut u8,
    length: usize,
    guard: usize,
    _commits_late: bool,
) -> bool {
    // SAFETY: as the caller promises. The range is one place.
    unsafe { discard(start.add(guard), length - guard) };
    false
}

/// Maps fresh pages over the range. On Apple's systems and the BSDs, `MADV_DONTNEED` frees nothing, and
/// `MADV_FREE` leaves the pages in the process's account until memory runs short.
unsafe fn discard(start: *mut u8, length: usize) {
    // SAFETY: as the caller promises. `msync` only finds out whether the range is mapped.
    unsafe {
        // Apple's kernel keeps the old pages while any part of the same object is mapped. This lets it
        // drop them, where it would otherwise compress them and swap them out.
        #[cfg(target_vendor = "apple")]
        libc::madvise(start.cast(), length, libc::MADV_FREE_REUSABLE);
        let mapped = libc::mmap(start.cast(), length, ACCESS, FLAGS | libc::MAP_FIXED, -1, 0);
        // POSIX lets a failure take the old pages away too. Another mapping could then land there.
        if mapped == libc::MAP_FAILED && libc::msync(start.cast(), length, libc::MS_ASYNC) != 0 {
            write_to_stderr("\ncokern: out of memory: the system has unmapped part of a stack\n");
            abort();
        }
    }
}

/// Discards parts of stacks. No call takes several ranges, so there is nothing to collect.
#[derive(Default)]
pub(crate) struct Discards(());

impl Discards {
    pub(in crate::stack) unsafe fn add(&mut self, start: *mut u8, length: usize) {
        // SAFETY: as the caller promises.
        unsafe { discard(start, length) }
    }
}
