//! The process's pool of mapped stacks.
//!
//! A released stack first stays *warm*, with its pages, so that reusing it takes no system call.
//! Beyond a limit, or when a kernel idles, its pages go back to the operating system, and a slab
//! with no stack in use is unmapped.

#![allow(unsafe_code)]

use core::ptr::NonNull;
use core::sync::atomic::{AtomicBool, Ordering};

use spin::Once;
use spin::mutex::SpinMutex;

use super::blocks::Blocks;
use super::slab::{Geometry, Slab, Slabs};
use super::{overflow, pages};
use crate::base::{Error, Result, atomic};
use crate::stack::{Header, Origin};

const MOST_WARM_STACKS: usize = 128;
/// The newest stack stays warm whatever its size, for code that crosses a segment's edge in a loop.
const MOST_WARM_BYTES: usize = 32 << 20;

struct Pool {
    slabs: Slabs,
    blocks: Blocks,
    /// Oldest first, each with its size.
    warm: heapless::Vec<(NonNull<Header>, usize), MOST_WARM_STACKS>,
    warm_bytes: usize,
}

// SAFETY: the pool holds only unused stacks, which belong to no thread.
unsafe impl Send for Pool {}

// Not a pthread mutex: a libc hook would turn that into a switch.
static POOL: SpinMutex<Pool> = SpinMutex::new(Pool {
    slabs: Slabs::new(),
    blocks: Blocks::new(),
    warm: heapless::Vec::new(),
    warm_bytes: 0,
});
static ANY_WARM: AtomicBool = AtomicBool::new(false);

fn pool() -> impl core::ops::DerefMut<Target = Pool> {
    loop {
        match POOL.try_lock() {
            Some(pool) => return pool,
            None => atomic::relax(),
        }
    }
}

/// Takes the lock around every `fork`. Otherwise the child could start with it held by a thread that
/// exists only in the parent.
fn guard_forks() -> Result<()> {
    static REGISTERED: Once = Once::new();
    extern "C" fn lock() {
        core::mem::forget(pool());
    }
    unsafe extern "C" fn unlock() {
        // SAFETY: libc calls this after `lock`, on the same thread.
        unsafe { POOL.force_unlock() }
    }
    // SAFETY: the handlers are plain functions.
    let register = || match unsafe { libc::pthread_atfork(Some(lock), Some(unlock), Some(unlock)) }
    {
        0 => Ok(()),
        code => Err(Error::from_errno(code)),
    };
    REGISTERED.try_call_once(register).copied()
}

pub(in crate::stack) fn take(size: usize) -> Result<NonNull<Header>> {
    guard_forks()?;
    overflow::watch_this_thread()?;
    let geometry = Geometry::for_size(size)?;
    if let Some(header) = pool().take_warm(geometry.size) {
        return Ok(header);
    }
    let taken = pool().slabs.take(geometry);
    taken.or_else(|_| {
        // Warm stacks of other sizes may hold what is lacking.
        cool_all();
        pool().slabs.take(geometry)
    })
}

/// # Safety
/// `header` came from [`take`], and is not used again.
pub(in crate::stack) unsafe fn release(header: NonNull<Header>) {
    // SAFETY: the caller owns the stack until it is in the pool.
    let size = unsafe {
        header.as_ref().reset();
        slab_of(header).geometry().size
    };
    loop {
        let mut pool = pool();
        if pool.warm.is_empty() || !pool.warm.is_full() && pool.warm_bytes + size <= MOST_WARM_BYTES
        {
            let _ = pool.warm.push((header, size));
            pool.warm_bytes += size;
            ANY_WARM.store(true, Ordering::Relaxed);
            return;
        }
        let oldest = pool.remove_warm(0);
        drop(pool);
        // SAFETY: it was taken out of the pool, so it is ours.
        unsafe { cool(oldest) };
    }
}

/// Memory for a control block that is apart from its stack.
pub(crate) fn take_block() -> Result<NonNull<u8>> {
    let taken = pool().blocks.take();
    taken.or_else(|_| {
        cool_all();
        pool().blocks.take()
    })
}

/// # Safety
/// `block` came from [`take_block`], and is not used again.
pub(crate) unsafe fn release_block(block: NonNull<u8>) {
    // SAFETY: as the caller promises.
    unsafe { pool().blocks.put_back(block) }
}

/// Whether [`cool_all`] has anything to do.
pub(crate) fn any_warm() -> bool {
    ANY_WARM.load(Ordering::Relaxed)
}

/// Hands the pages of all unused stacks back.
pub(crate) fn cool_all() {
    ANY_WARM.store(false, Ordering::Relaxed);
    let warm = || {
        let mut pool = pool();
        pool.warm.len().checked_sub(1).map(|newest| pool.remove_warm(newest))
    };
    // Bounded, since other threads may keep adding.
    for header in core::iter::from_fn(warm).take(MOST_WARM_STACKS) {
        // SAFETY: it was taken out of the pool, so it is ours.
        unsafe { cool(header) };
    }
}

/// # Safety
/// The caller owns the mapped, unused stack of `header`.
unsafe fn cool(header: NonNull<Header>) {
    // SAFETY: as the caller promises. The slow call is made outside the lock.
    unsafe {
        let slab = slab_of(header);
        pages::discard(header.as_ref().low, slab.geometry().usable());
        pool().slabs.put_back(slab, header);
    }
}

/// # Safety
/// `header` is that of a mapped stack.
unsafe fn slab_of(header: NonNull<Header>) -> &'static Slab {
    // SAFETY: as the caller promises.
    match unsafe { header.as_ref() }.origin {
        Origin::Mapped(slab) => slab,
        Origin::Lent(_) => unreachable!("a lent stack is not in the pool"),
    }
}

impl Pool {
    fn take_warm(&mut self, size: usize) -> Option<NonNull<Header>> {
        let index = self.warm.iter().rposition(|warm| warm.1 == size)?;
        Some(self.remove_warm(index))
    }

    fn remove_warm(&mut self, index: usize) -> NonNull<Header> {
        let (header, size) = self.warm.remove(index);
        self.warm_bytes -= size;
        header
    }
}
