//! The fields of a `pthread_mutex_t`. They cannot move, since static initialisers, debuggers and
//! Linux's robust lists depend on them.

#![allow(unsafe_code)]

use core::ffi::{c_int, c_long};
use core::ptr;
use core::sync::atomic::{AtomicI32, Ordering::Relaxed, Ordering::SeqCst};

/// Indices among its `int`s.
const WORD: usize = 0;
const OWNER: usize = 2;
const KIND: usize = if usize::BITS == 64 { 4 } else { 3 };

/// Bits of its kind.
const TYPE: c_int = 3;
const ROBUST: c_int = 16;
const INHERITS_PRIORITY: c_int = 32;
const SHARED: c_int = 128;

/// Bits of its word, from `<linux/futex.h>`.
const FUTEX_WAITERS: c_int = 1 << 31;
const FUTEX_OWNER_DIED: c_int = 1 << 30;

/// A pointer to an initialised mutex. Only C makes one, as an argument.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct Mutex(*mut libc::pthread_mutex_t);

/// Linux's `robust_list_head`. Each entry of the list is the address of the next.
#[repr(C)]
struct RobustList {
    first: usize,
    /// From an entry to its mutex.
    offset: c_long,
}

impl Mutex {
    /// # Safety
    /// An initialised mutex lies at `address`, which was exposed, for as long as this is used.
    pub(crate) unsafe fn at(address: usize) -> Self {
        Self(ptr::with_exposed_provenance_mut(address))
    }

    pub(crate) fn address(self) -> usize {
        self.0.expose_provenance()
    }

    fn field<'a>(self, index: usize) -> &'a AtomicI32 {
        // SAFETY: see the type.
        unsafe { AtomicI32::from_ptr(self.0.cast::<c_int>().add(index)) }
    }

    /// The number of the thread that holds it, or zero.
    #[inline]
    pub(crate) fn owner(self) -> c_int {
        self.field(OWNER).load(Relaxed)
    }

    fn kind(self) -> c_int {
        self.field(KIND).load(Relaxed)
    }

    pub(crate) fn checks_errors(self) -> bool {
        self.kind() & TYPE == libc::PTHREAD_MUTEX_ERRORCHECK
    }

    pub(crate) fn is_robust(self) -> bool {
        self.kind() & ROBUST != 0
    }

    /// Whether calls on it depend on who holds it.
    #[inline]
    pub(crate) fn heeds_owner(self) -> bool {
        let kind = self.kind();
        kind & ROBUST != 0
            || [libc::PTHREAD_MUTEX_RECURSIVE, libc::PTHREAD_MUTEX_ERRORCHECK]
                .contains(&(kind & TYPE))
    }

    /// Whether another process, or the end of a thread, can release it.
    pub(crate) fn is_shared_or_robust(self) -> bool {
        self.kind() & (SHARED | ROBUST) != 0
    }

    /// Does for this robust mutex what Linux does when its owner ends: takes it off the thread's
    /// list, and leaves `EOWNERDEAD` for the next to lock it. Returns false if that cannot be done.
    ///
    /// # Safety
    /// The calling thread holds it.
    pub(crate) unsafe fn abandon(self) -> bool {
        let (mut list, mut size) = (ptr::null_mut::<RobustList>(), 0_usize);
        let word = self.field(WORD);
        // Only Linux can pass a priority-inheriting mutex on to a thread that waits.
        let is_queued = self.kind() & INHERITS_PRIORITY != 0 && word.load(SeqCst) < 0;
        // SAFETY: the list is this thread's, and its entries lie in mutexes that the thread holds.
        unsafe {
            if is_queued || libc::syscall(libc::SYS_get_robust_list, 0, &mut list, &mut size) != 0 {
                return false;
            }
            // The low bit of a link tells the kind of the mutex that it points to.
            let entry_at = |link: usize| ptr::with_exposed_provenance_mut::<usize>(link & !1);
            let own = entry_at(self.address().wrapping_sub((*list).offset as usize));
            let mut previous = &raw mut (*list).first;
            while entry_at(*previous) != own {
                previous = entry_at(*previous);
                if previous == list.cast() {
                    return false;
                }
            }
            *previous = *own;
            // On 64-bit targets glibc keeps a backward link just before each entry.
            if usize::BITS == 64 {
                *entry_at(*own).sub(1) = previous.expose_provenance();
            }
            let _ = word
                .fetch_update(SeqCst, SeqCst, |old| Some(old & FUTEX_WAITERS | FUTEX_OWNER_DIED));
            libc::syscall(libc::SYS_futex, word, libc::FUTEX_WAKE, 1);
        }
        true
    }
}
