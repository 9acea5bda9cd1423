//! Linux: guard markers, which leave a mapping whole, and calls on many ranges at once.

#![allow(unsafe_code)]

use core::ptr::{self, NonNull};
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use spin::Once;

use super::posix::{errno, page_size, plain_guard, release};
use super::{BATCH, PLAIN_GUARDS, executable};
use crate::base::{Error, Result};

pub(crate) const LEAST_GUARD_BYTES: usize = 0;
/// Guards survive a discard, so one call serves a run of places.
pub(crate) const DISCARDS_RUNS: bool = true;

// From `<linux/mman.h>`, since Linux 6.13.
const MADV_GUARD_INSTALL: i32 = 102;
const MADV_GUARD_REMOVE: i32 = 103;
/// From `<linux/fcntl.h>`, since Linux 6.15.
const PIDFD_SELF_THREAD: libc::c_long = -10_000;

static MADE_PLAIN_GUARD: AtomicBool = AtomicBool::new(false);

/// Maps zeroed memory that is committed only as it is touched.
pub(crate) fn reserve(length: usize) -> Result<NonNull<u8>> {
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE | libc::MAP_STACK;
    let access = libc::PROT_READ | libc::PROT_WRITE;
    // SAFETY: a new anonymous mapping overlaps nothing.
    let start = unsafe { libc::mmap(ptr::null_mut(), length, access, flags, -1, 0) };
    if start == libc::MAP_FAILED {
        return Err(match errno() {
            // `EAGAIN` is the limit on locked memory.
            libc::ENOMEM | libc::EAGAIN if at_mapping_limit() => Error::TooManyMappings,
            libc::ENOMEM | libc::EAGAIN => Error::OutOfMemory,
            code => Error::from_errno(code),
        });
    }
    // A huge page would commit many stacks at one touch. Kernels without them refuse, harmlessly.
    // SAFETY: the mapping is ours, and the advice keeps its contents.
    unsafe { libc::madvise(start, length, libc::MADV_NOHUGEPAGE) };
    NonNull::new(start.cast()).ok_or(Error::OutOfMemory)
}

/// Tells the two causes of `ENOMEM` apart. Linux checks the number of mappings before it looks for
/// a place, so a request that can only clash fails with `EEXIST` below that limit.
fn at_mapping_limit() -> bool {
    let taken = cokern_asm::stack_pointer() & !(page_size() - 1);
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED_NOREPLACE;
    // SAFETY: this flag never replaces a mapping. A kernel that ignores it maps elsewhere.
    unsafe {
        let start = libc::mmap(ptr::without_provenance_mut(taken), 1, 0, flags, -1, 0);
        if start != libc::MAP_FAILED {
            libc::munmap(start, 1);
        }
        start == libc::MAP_FAILED && errno() == libc::ENOMEM
    }
}

/// Hands pages back, and keeps their addresses and guards. It fails only for locked memory.
///
/// # Safety
/// Here and below, the range is mapped, and its contents are not needed.
unsafe fn discard(start: *mut u8, length: usize) -> bool {
    // SAFETY: as the caller promises.
    unsafe { libc::madvise(start.cast(), length, libc::MADV_DONTNEED) == 0 }
}

pub(crate) unsafe fn discard_places(
    start: *mut u8,
    length: usize,
    _guard: usize,
    has_markers: bool,
) -> bool {
    // Markers live in page tables, which Linux can free only once they are empty.
    let page_table_spans = page_size() * (page_size() / size_of::<usize>());
    let removes_markers = has_markers && length >= page_table_spans;
    // SAFETY: as the caller promises.
    unsafe {
        if removes_markers {
            libc::madvise(start.cast(), length, MADV_GUARD_REMOVE);
        }
        discard(start, length);
    }
    removes_markers
}

pub(crate) unsafe fn prepare(start: *mut u8, length: usize, has_stacks: bool) -> bool {
    // SAFETY: as the caller promises.
    unsafe {
        if has_stacks && executable::is_requested() {
            make_executable(start, length);
        }
        has_stacks && takes_markers(start)
    }
}

/// Whether guards in this new mapping can be markers. A marker leaves the mapping whole, so no limit
/// of the system can refuse one later. A sandbox may have come to forbid them, and locked memory takes
/// none. Both are found out without making a page table.
unsafe fn takes_markers(start: *mut u8) -> bool {
    // SAFETY: as the caller promises.
    markers_work()
        && unsafe {
            libc::madvise(start.cast(), 0, MADV_GUARD_INSTALL) == 0 && discard(start, page_size())
        }
}

/// Makes any access to the first `length` bytes fault. The rest is usable already.
pub(crate) unsafe fn commit(start: *mut u8, length: usize, _stride: usize) -> Result<()> {
    // SAFETY: as the caller promises.
    unsafe {
        if markers_work() && libc::madvise(start.cast(), length, MADV_GUARD_INSTALL) == 0 {
            return Ok(());
        }
        MADE_PLAIN_GUARD.store(true, Relaxed);
        plain_guard(start, length)
    }
}

/// Whether every guard so far is a marker.
pub(crate) fn has_only_markers() -> bool {
    !MADE_PLAIN_GUARD.load(Relaxed)
}

/// Lets code run in the range, and returns whether that worked. It keeps the contents and the
/// markers, but would remove a plain guard.
pub(crate) unsafe fn make_executable(start: *mut u8, length: usize) -> bool {
    let access = libc::PROT_READ | libc::PROT_WRITE | libc::PROT_EXEC;
    // SAFETY: as the caller promises.
    unsafe { libc::mprotect(start.cast(), length, access) == 0 }
}

/// [`commit`] for up to [`BATCH`] places.
#[inline(never)]
pub(crate) unsafe fn commit_all(
    mut starts: impl Iterator<Item = *mut u8> + Clone,
    length: usize,
    stride: usize,
) -> Result<()> {
    let ranges = Ranges::from_iter(starts.clone().map(|start| range(start, length)));
    // SAFETY: as the caller promises.
    unsafe {
        match advise_all(&ranges, MADV_GUARD_INSTALL) {
            true => Ok(()),
            false => starts.try_for_each(|start| commit(start, length, stride)),
        }
    }
}

/// Faults up to [`BATCH`] pages in, if that is cheaper than touching them one by one.
#[inline(never)]
pub(crate) fn populate(pages: impl Iterator<Item = *mut u8>) {
    let mut ranges = Ranges::new();
    for start in pages {
        match ranges.last_mut() {
            Some(last) if last.iov_base.addr() + last.iov_len == start.addr() => {
                last.iov_len += page_size()
            }
            _ => ranges.extend([range(start, page_size())]),
        }
    }
    // SAFETY: this advice changes no contents.
    unsafe {
        match ranges[..] {
            [one] => _ = libc::madvise(one.iov_base, one.iov_len, libc::MADV_POPULATE_WRITE),
            _ => _ = advise_all(&ranges, libc::MADV_POPULATE_WRITE),
        }
    }
}

/// Collects ranges, and [discards](discard) them together by the time it is dropped.
#[derive(Default)]
pub(crate) struct Discards(Ranges);

impl Discards {
    /// # Safety
    /// As [`discard`], until `self` is dropped.
    pub(in crate::stack) unsafe fn add(&mut self, start: *mut u8, length: usize) {
        if self.0.is_full() {
            *self = Self::default();
        }
        self.0.extend([range(start, length)]);
    }
}

impl Drop for Discards {
    fn drop(&mut self) {
        // SAFETY: as the callers of `add` promise.
        unsafe {
            if !advise_all(&self.0, libc::MADV_DONTNEED) {
                self.0.iter().for_each(|range| _ = discard(range.iov_base.cast(), range.iov_len));
            }
        }
    }
}

/// Functions with one of these are not inlined, or a task that only spawns would touch a second page.
type Ranges = heapless::Vec<libc::iovec, BATCH>;

fn range(start: *mut u8, length: usize) -> libc::iovec {
    libc::iovec { iov_base: start.cast(), iov_len: length }
}

/// Gives `advice` for several ranges in one call, and returns whether all of them got it.
///
/// # Safety
/// As `madvise` demands for that advice.
unsafe fn advise_all(ranges: &[libc::iovec], advice: i32) -> bool {
    static REFUSED: AtomicBool = AtomicBool::new(false);
    // A system without markers is too old for this call as well.
    if ranges.len() < 2 || REFUSED.load(Relaxed) || !markers_work() {
        return false;
    }
    let (call, count) = (libc::SYS_process_madvise, ranges.len());
    // SAFETY: as the caller promises, and the array is valid.
    let advised = unsafe {
        libc::syscall(call, PIDFD_SELF_THREAD, ranges.as_ptr(), count, advice as usize, 0_usize)
    };
    if advised < 0 && [libc::ENOSYS, libc::EPERM, libc::EBADF].contains(&errno()) {
        REFUSED.store(true, Relaxed);
    }
    advised as usize == ranges.iter().map(|range| range.iov_len).sum()
}

/// Proves once that a marker guards: emulators accept the call and do nothing.
fn markers_work() -> bool {
    static WORK: Once<bool> = Once::new();
    let probe = || {
        let (page, length) = (reserve(page_size())?.as_ptr(), page_size());
        // SAFETY: the name is a C string. The page is ours, and only the kernel tries to read it.
        unsafe {
            let work = libc::getenv(c"COKERN_PLAIN_GUARDS".as_ptr()).is_null()
                && libc::madvise(page.cast(), length, MADV_GUARD_INSTALL) == 0
                && libc::madvise(page.cast(), length, libc::MADV_POPULATE_READ) != 0
                && errno() == libc::EFAULT;
            release(page, length);
            Ok::<_, Error>(work)
        }
    };
    !PLAIN_GUARDS.load(Relaxed) && WORK.try_call_once(probe).is_ok_and(|work| *work)
}
