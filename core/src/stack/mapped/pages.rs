//! The memory system calls behind mapped stacks.

#![allow(unsafe_code)]

use core::ptr::{self, NonNull};

use spin::Once;

use crate::base::{Error, Result};

/// From `<linux/mman.h>`, since Linux 6.13.
const MADV_GUARD_INSTALL: i32 = 102;

pub(super) fn page_size() -> usize {
    static SIZE: Once<usize> = Once::new();
    // SAFETY: `sysconf` has no requirements.
    *SIZE.call_once(|| unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize)
}

pub(super) fn errno() -> i32 {
    // SAFETY: libc returns the address of this thread's `errno`.
    unsafe { *libc::__errno_location() }
}

/// Maps zeroed memory that is committed only as it is touched.
pub(super) fn map(length: usize) -> Result<NonNull<u8>> {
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

/// Whether it worked: splitting a merged mapping can exceed the limit on their number.
///
/// # Safety
/// The range came from [`map`], and is not used again if this succeeds.
pub(super) unsafe fn unmap(start: *mut u8, length: usize) -> bool {
    // SAFETY: as the caller promises.
    unsafe { libc::munmap(start.cast(), length) == 0 }
}

/// Hands pages back, and keeps their addresses and guards.
///
/// # Safety
/// The range is mapped, and its contents are not needed.
pub(super) unsafe fn discard(start: *mut u8, length: usize) {
    // SAFETY: as the caller promises. It fails only for locked memory, which then stays.
    unsafe { libc::madvise(start.cast(), length, libc::MADV_DONTNEED) };
}

/// Makes any access to the range fault.
///
/// # Safety
/// The range is mapped, and its contents are not needed.
pub(super) unsafe fn guard(start: *mut u8, length: usize) -> Result<()> {
    // SAFETY: as the caller promises.
    unsafe {
        // A marker leaves the mapping whole, so `vm.max_map_count` does not limit the stacks.
        if markers_work() && libc::madvise(start.cast(), length, MADV_GUARD_INSTALL) == 0 {
            return Ok(());
        }
        match libc::mprotect(start.cast(), length, libc::PROT_NONE) {
            0 => Ok(()),
            _ if errno() == libc::ENOMEM => Err(Error::TooManyMappings),
            _ => Err(Error::from_errno(errno())),
        }
    }
}

/// Proves once that a marker guards: emulators accept the call and do nothing.
fn markers_work() -> bool {
    static WORK: Once<bool> = Once::new();
    let probe = || {
        let (page, length) = (map(page_size())?.as_ptr(), page_size());
        // SAFETY: the page is ours, and only the kernel tries to read it.
        unsafe {
            let work = libc::madvise(page.cast(), length, MADV_GUARD_INSTALL) == 0
                && libc::madvise(page.cast(), length, libc::MADV_POPULATE_READ) != 0
                && errno() == libc::EFAULT;
            unmap(page, length);
            Ok::<_, Error>(work)
        }
    };
    WORK.try_call_once(probe).is_ok_and(|work| *work)
}
