//! Whether the caller is a replacement for `malloc`.
//!
//! An allocator keeps a cache for each thread, so no other task may run while it waits. glibc's own
//! makes no hooked call. Another may come before us in the link order, so wrapping `malloc` would not
//! do: we look for its code among the callers.

#![allow(unsafe_code)]

use core::ffi::CStr;
use core::ops::{ControlFlow, Range};
use core::ptr;
use std::sync::OnceLock;

use cokern_ffi::context::inside;
use cokern_ffi::sys::loader;

use super::at_load;

const ENTRY_POINTS: [&CStr; 7] =
    [c"malloc", c"calloc", c"realloc", c"free", c"memalign", c"posix_memalign", c"aligned_alloc"];

/// Enough to get past our own frames, in a build without optimisation.
const FRAMES_SEARCHED: usize = if cfg!(debug_assertions) { 20 } else { 8 };

struct Allocator {
    code: Vec<Range<usize>>,
    /// It is part of the program or of a sanitizer, so `code` has only its entry points.
    is_partly_known: bool,
}

static ALLOCATOR: OnceLock<Allocator> = OnceLock::new();

at_load!(|| find().map(|allocator| ALLOCATOR.set(allocator)));

fn find() -> Option<Allocator> {
    // SAFETY: the handle is valid.
    let address = |name| Some(unsafe { loader::symbol(libc::RTLD_DEFAULT, name) }?.addr().get());
    let malloc = loader::symbol_extent(c"malloc").filter(|extent| !extent.is_empty())?.start;
    let (glibc, sleep) = (address(c"gnu_get_libc_version")?, address(c"nanosleep")?);
    let mut is_program = true;
    let library = loader::find_object(|object| {
        let is_mixed = core::mem::take(&mut is_program) || loader::is_in(object, sleep);
        match loader::is_in(object, malloc) {
            false => ControlFlow::Continue(()),
            true if loader::is_in(object, glibc) => ControlFlow::Break(None),
            true if is_mixed => ControlFlow::Break(Some(None)),
            true => {
                ControlFlow::Break(Some(Some(loader::segments(object, libc::PT_LOAD).collect())))
            }
        }
    })??;
    // The first backtrace loads the unwinder, which allocates.
    callers();
    let entry_points = || ENTRY_POINTS.into_iter().filter_map(loader::symbol_extent).collect();
    Some(Allocator {
        is_partly_known: library.is_none(),
        code: library.unwrap_or_else(entry_points),
    })
}

#[inline(always)]
fn callers() -> [usize; FRAMES_SEARCHED] {
    let mut addresses = [ptr::null_mut(); FRAMES_SEARCHED];
    // SAFETY: the array has that many places.
    inside(|| unsafe { libc::backtrace(addresses.as_mut_ptr(), FRAMES_SEARCHED as _) });
    addresses.map(|address| address.addr())
}

/// Whether the allocator is among the nearest callers. Unless it is glibc's, this takes microseconds.
#[inline]
pub(crate) fn is_calling() -> bool {
    ALLOCATOR.get().is_some_and(|Allocator { code, .. }| {
        callers().iter().any(|caller| code.iter().any(|range| range.contains(caller)))
    })
}

/// Whether [`is_calling`] can miss it.
pub(crate) fn is_partly_known() -> bool {
    ALLOCATOR.get().is_some_and(|allocator| allocator.is_partly_known)
}
