//! The process's pool of mapped stacks and control blocks.
//!
//! What is put back keeps its pages at first, so that taking it again is cheap. A kernel has the pool
//! cleaned by its clock. There may be no kernel, so the pool also has limits of its own.

#![allow(unsafe_code)]

use core::ops::{Deref, DerefMut};
use core::ptr::NonNull;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use spin::Once;
use spin::mutex::{SpinMutex, SpinMutexGuard};

use super::blocks::{BlockSize, Blocks};
use super::geometry::Geometry;
use super::slabs::Slabs;
use super::stack::MappedStack;
use super::{c_stacks, fault, sys};
use crate::base::{Result, atomic};

pub(super) const MOST_DIRTY_PLACES: usize = 128;
const MOST_DIRTY_BYTES: usize = 32 << 20;
/// The bytes are those that stacks could have touched. C's are far larger, and mostly untouched.
const MOST_DIRTY_C_BYTES: usize = if usize::BITS < 64 { MOST_DIRTY_BYTES } else { 256 << 20 };

pub(super) struct Pool {
    pub(super) slabs: Slabs,
    blocks: Blocks,
}

// SAFETY: the pool holds only unused memory, which belongs to no thread.
unsafe impl Send for Pool {}

// Not a pthread mutex: a libc hook would turn that into a switch.
static POOL: SpinMutex<Pool> = SpinMutex::new(Pool { slabs: Slabs::new(), blocks: Blocks::new() });
static NEEDS_CLEANING: AtomicBool = AtomicBool::new(false);

pub(super) struct Locked(SpinMutexGuard<'static, Pool>);

pub(super) fn lock() -> Locked {
    loop {
        match POOL.try_lock() {
            Some(pool) => return Locked(pool),
            None => atomic::relax(),
        }
    }
}

/// Whether the pool has anything to give back to the system.
#[inline]
pub(super) fn needs_cleaning() -> bool {
    NEEDS_CLEANING.load(Relaxed)
}

impl Deref for Locked {
    type Target = Pool;

    fn deref(&self) -> &Pool {
        &self.0
    }
}

impl DerefMut for Locked {
    fn deref_mut(&mut self) -> &mut Pool {
        &mut self.0
    }
}

impl Drop for Locked {
    fn drop(&mut self) {
        NEEDS_CLEANING.store(!self.slabs.is_clean(), Relaxed);
    }
}

impl Pool {
    pub(super) fn take_block(&mut self, size: BlockSize) -> Result<NonNull<u8>> {
        self.blocks.take(size, &mut self.slabs)
    }

    /// # Safety
    /// `block` came from [`Pool::take_block`] for this size, and is not used again.
    pub(super) unsafe fn put_block(&mut self, block: NonNull<u8>, size: BlockSize) {
        // SAFETY: as the caller promises, and nothing else is left on the page.
        unsafe {
            if let Some(page) = self.blocks.put_back(block, size) {
                self.slabs.put_back(page);
            }
        }
    }

    /// Cleans the pool if it is over its limits.
    pub(super) fn keep_limits(&mut self) {
        let Slabs { dirty_places, dirty_bytes, .. } = self.slabs;
        if dirty_places > MOST_DIRTY_PLACES || dirty_bytes > most_dirty_bytes() {
            self.slabs.clean(usize::MAX);
        }
    }
}

fn most_dirty_bytes() -> usize {
    // Each simulated host has a stack as large as a main thread's, and the next run needs them again.
    #[cfg(feature = "std")]
    if crate::base::SimulatedRun::current().is_some() {
        return usize::MAX;
    }
    if c_stacks::are_in_use() { MOST_DIRTY_C_BYTES } else { MOST_DIRTY_BYTES }
}

/// A block of the smallest size, and a stack of at least `size` bytes.
pub(in crate::stack) fn take(size: usize) -> Result<(NonNull<u8>, MappedStack)> {
    prepare_thread()?;
    let (geometry, mut pool) = (Geometry::of_stack(size)?, lock());
    let block = pool.take_block(BlockSize::Smallest)?;
    let place = pool.slabs.take_one(geometry, 0);
    // SAFETY: both have just been taken.
    unsafe {
        let place = place.inspect_err(|_| pool.put_block(block, BlockSize::Smallest))?;
        drop(pool);
        Ok((block, MappedStack::new(place)))
    }
}

// Both of these keep the limits first. So the newest stack stays dirty whatever its size, for code that
// crosses a segment's edge in a loop.

/// # Safety
/// As [`Pool::put_block`].
pub(in crate::stack) unsafe fn release(
    block: NonNull<u8>,
    size: BlockSize,
    stack: Option<MappedStack>,
) {
    let mut pool = lock();
    pool.keep_limits();
    // SAFETY: as the caller promises, and the stack is unused.
    unsafe {
        pool.put_block(block, size);
        stack.into_iter().for_each(|stack| pool.slabs.put_back(stack.into_place()));
    }
}

#[cold]
pub(super) fn release_stack(stack: MappedStack) {
    let mut pool = lock();
    pool.keep_limits();
    // SAFETY: the stack is unused.
    unsafe { pool.slabs.put_back(stack.into_place()) };
}

/// Call it on a thread before that gets a stack.
pub(super) fn prepare_thread() -> Result<()> {
    static PROCESS_IS_PREPARED: AtomicBool = AtomicBool::new(false);
    // Not a `Once`, for which a library's constructor could wait with the loader's lock.
    if !PROCESS_IS_PREPARED.load(Acquire) {
        guard_forks()?;
        fault::prepare_process();
        #[cfg(linux)]
        sys::executable::check_loaded_objects();
        PROCESS_IS_PREPARED.store(true, Release);
    }
    fault::prepare_thread()
}

/// Call it for each new kernel. A C program may have loaded libraries and installed handlers since
/// the last one.
#[cfg(linux)]
pub(crate) fn prepare_kernel() {
    static ALL_ARE_EXECUTABLE: AtomicBool = AtomicBool::new(false);
    if c_stacks::are_in_use() && guard_forks().is_ok() {
        fault::install();
        if sys::executable::check_loaded_objects() && !ALL_ARE_EXECUTABLE.swap(true, Relaxed) {
            let _pool = lock();
            // SAFETY: slabs are mapped and unmapped only under the lock.
            unsafe { super::slab::Slab::make_all_executable() };
        }
    }
}

/// Takes the lock around every `fork`. Otherwise the child could start with it held by a thread that
/// exists only in the parent.
fn guard_forks() -> Result<()> {
    static REGISTERED: Once = Once::new();
    extern "C" fn before() {
        core::mem::forget(lock());
    }
    unsafe extern "C" fn after() {
        // SAFETY: libc calls this after `before`, on the same thread.
        unsafe { POOL.force_unlock() }
    }
    // SAFETY: `after` needs only that `before` has been called.
    REGISTERED.try_call_once(|| unsafe { sys::around_fork(before, after) }).copied()
}
