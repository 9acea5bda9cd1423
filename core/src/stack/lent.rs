//! Stacks in memory that the caller supplies.

#![allow(unsafe_code)]

use core::cell::UnsafeCell;
use core::fmt;
use core::mem::MaybeUninit;
use core::ops::Range;
use core::ptr::{self, NonNull};

use cokern_asm::{Context, STACK_ALIGN};

use super::header::MIN_FRAMES;
use super::{Guard, Guarded, Header, NotedGuard, Origin, Stack};
use crate::base::{Claim, Error, Result};

/// The least that satisfies every user of [`Block::holds`](super::Block::holds).
const ROOM: usize = match size_of::<usize>() {
    _ if cfg!(microcontroller) => 7,
    word if cfg!(feature = "libc") => 2 * word + 2,
    word => 2 * word,
};

/// Room for a control block in lent memory, since there may be no heap.
#[repr(C)]
pub(super) struct LentRecord {
    header: Header,
    room: MaybeUninit<[u64; ROOM]>,
    // Sanitizers make a context larger.
    contexts: MaybeUninit<[u8; 2 * (size_of::<Context>() - size_of::<usize>())]>,
}

/// A control block, and whether it is in use. It lies above its stack, out of an overflow's way.
#[repr(C)]
struct Lease {
    record: UnsafeCell<MaybeUninit<LentRecord>>,
    claim: Claim,
    /// These two are for [watching](super::watch) the stack, and fit in what would be padding.
    below_limit: UnsafeCell<MaybeUninit<u16>>,
    sum: UnsafeCell<MaybeUninit<u32>>,
}

/// Static memory for one task or coroutine at a time: a stack of `BYTES`, and a control block.
///
/// It is free again once the task has ended and its handle and wakers are gone.
#[repr(C, align(16))]
pub struct TaskStorage<const BYTES: usize> {
    memory: UnsafeCell<MaybeUninit<[u8; BYTES]>>,
    lease: Lease,
}

// SAFETY: only the thread that has the claim touches the rest.
unsafe impl<const BYTES: usize> Sync for TaskStorage<BYTES> {}

impl<const BYTES: usize> TaskStorage<BYTES> {
    /// Free storage. A `static` of it takes no room in the program's image.
    pub const fn new() -> Self {
        let lease = Lease {
            record: UnsafeCell::new(MaybeUninit::uninit()),
            claim: Claim::new(),
            below_limit: UnsafeCell::new(MaybeUninit::uninit()),
            sum: UnsafeCell::new(MaybeUninit::uninit()),
        };
        Self { memory: UnsafeCell::new(MaybeUninit::uninit()), lease }
    }

    /// Takes the storage as a stack.
    ///
    /// # Errors
    /// [`Error::NoStorage`] if it is in use; [`Error::StackTooSmall`].
    #[inline]
    pub fn claim(&'static self, guard: &'static dyn Guard) -> Result<Stack> {
        self.claim_noted(NotedGuard::new(guard))
    }

    #[inline]
    pub(crate) fn claim_noted(&'static self, guard: NotedGuard) -> Result<Stack> {
        let start = self.memory.get().cast::<u8>();
        // SAFETY: the memory is static, and belongs to whoever holds the lease.
        unsafe { lend(NonNull::from(&self.lease), start..start.add(BYTES), guard) }
    }
}

impl<const BYTES: usize> Default for TaskStorage<BYTES> {
    fn default() -> Self {
        Self::new()
    }
}

impl<const BYTES: usize> fmt::Debug for TaskStorage<BYTES> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TaskStorage").field("claimed", &self.lease.claim).finish_non_exhaustive()
    }
}

/// An array of [`TaskStorage`], whatever its sizes.
pub(crate) trait StoragePool {
    fn claim(&'static self, least_size: usize, guard: NotedGuard) -> Result<Stack>;
}

impl<const BYTES: usize, const COUNT: usize> StoragePool for [TaskStorage<BYTES>; COUNT] {
    fn claim(&'static self, least_size: usize, guard: NotedGuard) -> Result<Stack> {
        let mut claims =
            self.iter().filter(|_| least_size <= BYTES).map(|one| one.claim_noted(guard));
        claims.find(|claim| !matches!(claim, Err(Error::NoStorage))).ok_or(Error::NoStorage)?
    }
}

impl Stack {
    /// A stack in `memory`, which may have any alignment. A control block is taken from its top.
    ///
    /// # Errors
    /// [`Error::StackTooSmall`].
    pub fn from_memory(
        memory: &'static mut [MaybeUninit<u8>],
        guard: &'static dyn Guard,
    ) -> Result<Self> {
        let guard = NotedGuard::new(guard);
        let Range { start, end } = memory.as_mut_ptr_range();
        let (start, end) = (start.cast::<u8>(), end.cast::<u8>());
        let lease = end.addr().saturating_sub(size_of::<Lease>()) & !(align_of::<Lease>() - 1);
        let lease = NonNull::new(end.with_addr(lease)).filter(|lease| lease.as_ptr() > start);
        let lease = lease.ok_or(Error::StackTooSmall)?.cast::<Lease>();
        // SAFETY: the lease is aligned and lies within the memory, which is ours for good.
        unsafe {
            (&raw mut (*lease.as_ptr()).claim).write(Claim::new());
            lend(lease, start..lease.as_ptr().cast(), guard)
        }
    }
}

/// # Safety
/// `lease` and `memory` are valid for good, and `memory` is used only under the lease.
unsafe fn lend(lease: NonNull<Lease>, memory: Range<*mut u8>, guard: NotedGuard) -> Result<Stack> {
    let header = lease.cast::<Header>();
    // SAFETY: the lease is valid.
    unsafe { &(*lease.as_ptr()).claim }.take()?;
    // SAFETY: the claim makes the memory ours.
    let taken = guard.get().map_or(0, |guard| unsafe { guard.prepare(memory.clone()) });
    let high = memory.end.addr() & !(STACK_ALIGN - 1);
    let size = high.saturating_sub(memory.start.addr()).saturating_sub(taken) & !(STACK_ALIGN - 1);
    // SAFETY: the claim makes the record ours too.
    unsafe {
        if size < MIN_FRAMES {
            release(header);
            return Err(Error::StackTooSmall);
        }
        let usable = memory.start.with_addr(high - size)..memory.start.with_addr(high);
        header.write(Header::new(usable, Origin::Lent(guard)));
        if cfg!(frames_can_jump) {
            lease.expose_provenance();
        }
        if let Some(guard) = guard.get() {
            guard.prepared(Guarded(header));
            if cfg!(frames_can_jump) {
                // Too little, should it not fit, is harmless.
                lease.as_ref().below_limit.get().write(MaybeUninit::new(taken as u16));
            }
        }
        Ok(Stack::from_raw(header))
    }
}

/// # Safety
/// `header` is that of a lent stack, on a processor where frames can jump.
unsafe fn lease_of(header: &Header) -> &Lease {
    // SAFETY: such a header starts a lease, which `lend` has exposed.
    unsafe { &*ptr::with_exposed_provenance(ptr::from_ref(header).addr()) }
}

/// How many bytes the guard took below the stack.
///
/// # Safety
/// As [`lease_of`], and the stack has a guard.
pub(super) unsafe fn below_limit(header: &Header) -> usize {
    // SAFETY: `lend` has then written it.
    unsafe { lease_of(header).below_limit.get().read().assume_init() }.into()
}

/// The place for the checksum of the stack's present turn.
///
/// # Safety
/// As [`lease_of`].
pub(super) unsafe fn sum(header: &Header) -> *mut u32 {
    // SAFETY: as the caller promises.
    unsafe { lease_of(header) }.sum.get().cast()
}

/// # Safety
/// `header` starts a claimed lease, which the caller is done with.
pub(super) unsafe fn release(header: NonNull<Header>) {
    // SAFETY: as the caller promises.
    unsafe { (*header.cast::<Lease>().as_ptr()).claim.release() }
}
