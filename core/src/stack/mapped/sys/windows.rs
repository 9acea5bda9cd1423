//! Windows. It charges for committed memory whether or not that is touched, so a slab is only reserved,
//! and its stacks grow as a thread's does.
//!
//! ```text
//! | reserved | handler's room | margin | reserved | guard pages | committed |
//! start      bottom                    low                      limit
//! ```
//!
//! When code touches the `PAGE_GUARD` pages, Windows commits them, moves them down, and lowers the limit.
//! When they would reach the bottom, it commits the handler's room and raises an overflow.

#![allow(unsafe_code)]

use core::cell::Cell;
use core::ptr::{self, NonNull};

use cokern_asm::Growth;
use windows_sys::Win32::Foundation::{GetLastError, STATUS_STACK_OVERFLOW};
use windows_sys::Win32::Storage::FileSystem::WriteFile;
use windows_sys::Win32::System::Console::{GetStdHandle, STD_ERROR_HANDLE};
use windows_sys::Win32::System::Memory::{
    MEM_COMMIT, MEM_DECOMMIT, MEM_RELEASE, MEM_RESERVE, MEM_RESET, PAGE_GUARD, PAGE_READWRITE,
    VirtualAlloc, VirtualFree,
};
use windows_sys::Win32::System::Threading::{GetCurrentProcess, TerminateProcess};

use crate::base::{Error, Result};

/// On x86-64 there is no other size.
const PAGE: usize = 4096;
/// What a stack starts with: its record, and room for the first frames.
const FIRST_COMMIT_BYTES: usize = 2 * PAGE;
/// As many as Windows itself keeps below a stack with this guarantee. It relies on their being committed
/// when it reports that the stack cannot grow.
const GUARD_PAGES_BYTES: usize = GUARANTEED_BYTES + PAGE;
/// For the handler of an overflow: as much as `std` asks for on each thread.
const GUARANTEED_BYTES: usize = 5 * PAGE;

/// Windows never commits the bottom page, and gives up when its guard pages come next to that. With
/// this margin all of a stack can be used.
pub(crate) const LEAST_GUARD_BYTES: usize = 2 * PAGE + GUARANTEED_BYTES + GUARD_PAGES_BYTES;
pub(crate) const DISCARDS_RUNS: bool = true;

#[inline]
pub(crate) fn page_size() -> usize {
    PAGE
}

/// # Safety
/// `start` is null, or the range is reserved and can take that change.
unsafe fn allocate(start: *mut u8, length: usize, kind: u32, access: u32) -> Result<NonNull<u8>> {
    // SAFETY: as the caller promises.
    unsafe {
        let start = VirtualAlloc(start.cast(), length, kind, access);
        NonNull::new(start.cast()).ok_or_else(|| Error::from_code(GetLastError().cast_signed()))
    }
}

pub(crate) fn reserve(length: usize) -> Result<NonNull<u8>> {
    // To Windows, a length beyond the address space is an invalid argument.
    // SAFETY: the start is null.
    unsafe { allocate(ptr::null_mut(), length, MEM_RESERVE, PAGE_READWRITE) }
        .or(Err(Error::OutOfMemory))
}

/// # Safety
/// The range is all of one from [`reserve`], and is not used again if this succeeds.
pub(crate) unsafe fn release(start: *mut u8, _length: usize) -> bool {
    // SAFETY: as the caller promises.
    unsafe { VirtualFree(start.cast(), 0, MEM_RELEASE) != 0 }
}

/// # Safety
/// Here and below, the range is reserved, and its contents are not needed.
pub(crate) unsafe fn prepare(_start: *mut u8, _length: usize, _has_stacks: bool) -> bool {
    true
}

pub(crate) unsafe fn commit(start: *mut u8, guard: usize, stride: usize) -> Result<()> {
    // SAFETY: as the caller promises. Above its guard, a stack has at least two pages.
    unsafe {
        match guard {
            0 => allocate(start, stride, MEM_COMMIT, PAGE_READWRITE).map(drop),
            _ => commit_above_guard(start.add(stride - FIRST_COMMIT_BYTES), FIRST_COMMIT_BYTES),
        }
    }
}

pub(crate) unsafe fn commit_all(
    mut starts: impl Iterator<Item = *mut u8>,
    guard: usize,
    stride: usize,
) -> Result<()> {
    // SAFETY: as the caller promises.
    starts.try_for_each(|start| unsafe { commit(start, guard, stride) })
}

/// Commits a range of a stack, with guard pages below. After a failure the stack can still grow.
unsafe fn commit_above_guard(start: *mut u8, length: usize) -> Result<()> {
    // SAFETY: as the caller promises.
    unsafe {
        place_guard_pages(start)?;
        allocate(start, length, MEM_COMMIT, PAGE_READWRITE).map(drop)
    }
}

unsafe fn place_guard_pages(limit: *mut u8) -> Result<()> {
    // SAFETY: as the caller promises. The stack's guard has room for them.
    unsafe {
        let start = limit.sub(GUARD_PAGES_BYTES);
        allocate(start, GUARD_PAGES_BYTES, MEM_COMMIT, PAGE_READWRITE | PAGE_GUARD).map(drop)
    }
}

pub(crate) fn populate(_pages: impl Iterator<Item = *mut u8>) {}

pub(crate) unsafe fn discard_places(
    start: *mut u8,
    length: usize,
    _guard: usize,
    _commits_late: bool,
) -> bool {
    // SAFETY: as the caller promises.
    unsafe { VirtualFree(start.cast(), length, MEM_DECOMMIT) != 0 }
}

/// No call takes several ranges, so there is nothing to collect. See [`shrink`].
#[derive(Default)]
pub(crate) struct Discards(());

/// Describes the stack from `low` to the `end` of its place. `last_limit` is what its last use left, or
/// zero after [`commit`].
pub(crate) fn growth(low: *mut u8, end: *mut u8, last_limit: usize) -> Growth {
    let limit = if last_limit == 0 { end.addr() - FIRST_COMMIT_BYTES } else { last_limit };
    Growth {
        bottom: low.addr() - LEAST_GUARD_BYTES,
        guaranteed_bytes: GUARANTEED_BYTES as u32,
        limit: Cell::new(limit),
    }
}

/// Commits a stack down to `address`. Windows does that only for the stack that a thread runs on.
///
/// # Safety
/// `growth` describes the stack that holds `address`, and no frame on it is live.
#[inline]
pub(crate) unsafe fn grow(growth: &Growth, address: *mut u8) -> Result<()> {
    let page = address.map_addr(|address| address & !(PAGE - 1));
    if page.addr() < growth.limit.get() {
        // SAFETY: as the caller promises.
        unsafe { commit_above_guard(page, growth.limit.get() - page.addr()) }?;
        growth.limit.set(page.addr());
    }
    Ok(())
}

/// Decommits a stack below the page `from`, and raises its `limit` to that.
///
/// # Safety
/// `growth` and `limit` describe the stack that holds `from`, and nothing below that is in use.
pub(crate) unsafe fn shrink(growth: &Growth, limit: &Cell<usize>, from: *mut u8) {
    if limit.get() >= from.addr() {
        return;
    }
    // SAFETY: as the caller promises.
    unsafe {
        let (bottom, guard) = (from.with_addr(growth.bottom), from.sub(GUARD_PAGES_BYTES));
        // The guard pages stay committed, since committing them again could fail. Their contents can go.
        _ = allocate(guard, GUARD_PAGES_BYTES, MEM_RESET, PAGE_READWRITE);
        if place_guard_pages(from).is_ok() {
            VirtualFree(bottom.cast(), guard.offset_from_unsigned(bottom), MEM_DECOMMIT);
            limit.set(from.addr());
            growth.limit.set(from.addr());
        }
    }
}

/// Windows has no `fork`.
///
/// # Safety
/// It has no requirements.
pub(crate) unsafe fn around_fork(_: extern "C" fn(), _: unsafe extern "C" fn()) -> Result<()> {
    Ok(())
}

/// It takes no lock of the process, and little stack.
pub(crate) fn write_to_stderr(text: &str) {
    let (length, mut written) = (text.len() as u32, 0);
    // SAFETY: the buffers are valid, and a missing handle only makes the call fail.
    unsafe {
        let stderr = GetStdHandle(STD_ERROR_HANDLE);
        WriteFile(stderr, text.as_ptr(), length, &mut written, ptr::null_mut());
    }
}

/// Ends the process with the status of a thread's overflow, and runs no more of its code.
pub(crate) fn abort() -> ! {
    loop {
        // SAFETY: the handle is always valid. The call does not return for it.
        unsafe { TerminateProcess(GetCurrentProcess(), STATUS_STACK_OVERFLOW as u32) };
    }
}
