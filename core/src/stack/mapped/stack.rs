//! One mapped stack. It describes itself, in a record at its high end.
//!
//! ```text
//! | guard | frames        <- | record | stagger |
//!         low                high
//! ```

#![allow(unsafe_code)]

use core::cell::Cell;
use core::ops::Range;
use core::ptr::{self, NonNull};

use super::aged::{Link, Linked};
use super::geometry::Geometry;
use super::slab::{Place, Slab};
use crate::stack::{CACHE_LINE, Header};

/// Stack tops are spread over this many cache lines, or they would all share one cache set. It is a
/// prime, since their pages tend to be consecutive in memory, and choose the rest of the set.
const STAGGERED_LINES: usize = 31;

#[repr(C, align(16))]
struct Record {
    link: Link,
    /// Whose frames it holds, for the report of an overflow.
    user: Cell<*const Header>,
    low: *mut u8,
    size: usize,
    slab: &'static Slab,
    #[cfg(windows)]
    growth: cokern_asm::Growth,
}

impl Record {
    fn of(Place { slab, start }: Place) -> *mut Self {
        let stagger = start.addr() / slab.geometry.stride % STAGGERED_LINES * CACHE_LINE;
        start.wrapping_add(slab.geometry.stride - stagger - size_of::<Self>()).cast()
    }

    /// The user of the stack at `place`, which may be another thread's or, on Unix, free.
    fn user_of(place: Place) -> Option<*const Header> {
        // SAFETY: the place is mapped, and a record has no user unless its stack is in use. Being
        // volatile, the read yields whatever the memory holds.
        let read = || unsafe {
            (&raw const (*Self::of(place)).user).cast::<*const Header>().read_volatile()
        };
        place.while_mapped(read).filter(|user| !user.is_null())
    }
}

/// A guarded stack that nothing runs on. It is leaked unless its place is put back.
#[must_use]
pub(in crate::stack) struct MappedStack(NonNull<Record>);

impl MappedStack {
    /// # Safety
    /// `place` has just been taken, and is that of a stack.
    pub(super) unsafe fn new(place: Place) -> Self {
        let (record, Geometry { size, guard, .. }) = (Record::of(place), place.slab.geometry);
        let (link, user, low) =
            (Link::new(), Cell::new(ptr::null()), place.start.wrapping_add(guard));
        // SAFETY: the record lies within the place.
        unsafe {
            record.write(Record {
                link,
                user,
                low,
                size,
                slab: place.slab,
                // A dirty place is committed as far as its last use left it. Any other is all zeros.
                #[cfg(windows)]
                growth: {
                    let end = place.start.add(place.slab.geometry.stride);
                    super::sys::growth(low, end, (*record).growth.limit.get())
                },
            });
            Self(NonNull::new_unchecked(record))
        }
    }

    #[inline(always)]
    fn record(&self) -> &Record {
        // SAFETY: the stack is ours.
        unsafe { self.0.as_ref() }
    }

    /// What was asked for, in whole pages.
    #[inline(always)]
    pub(super) fn size(&self) -> usize {
        self.record().size
    }

    /// Gives it to `user`, and returns its bounds.
    ///
    /// # Safety
    /// `user` is valid until [`MappedStack::take_back`].
    #[inline(always)]
    pub(in crate::stack) unsafe fn give_to(self, user: *const Header) -> Range<*mut u8> {
        self.record().user.set(user);
        self.record().low..self.0.as_ptr().cast()
    }

    /// # Safety
    /// `high` is the upper bound from [`MappedStack::give_to`]. No frame on the stack is live.
    #[inline(always)]
    pub(in crate::stack) unsafe fn take_back(high: *mut u8) -> Self {
        // SAFETY: as the caller promises.
        let stack = Self(unsafe { NonNull::new_unchecked(high.cast()) });
        stack.record().user.set(ptr::null());
        stack
    }

    /// # Safety
    /// `high` is the upper bound from [`MappedStack::give_to`], and the stack is in use during `'a`.
    #[cfg(windows)]
    #[inline(always)]
    pub(in crate::stack) unsafe fn growth<'a>(high: *mut u8) -> &'a cokern_asm::Growth {
        // SAFETY: as the caller promises.
        unsafe { &(*high.cast::<Record>()).growth }
    }

    pub(super) fn into_place(self) -> Place {
        let &Record { slab, low, .. } = self.record();
        Place { slab, start: low.wrapping_sub(slab.geometry.guard) }
    }

    /// The user and the size of the stack whose guard holds `address`. Safe in a signal handler.
    pub(super) fn guarding(address: usize) -> Option<(*const Header, usize)> {
        let place = Slab::holding(address).filter(|place| place.guard().contains(&address))?;
        Some((Record::user_of(place)?, place.slab.geometry.size))
    }

    /// The same for the stack or guard on which the caller has its stack `pointer`.
    #[cfg(windows)]
    pub(super) fn holding(pointer: usize) -> Option<(*const Header, usize)> {
        let place = Slab::holding(pointer)?;
        Some((Record::user_of(place)?, place.slab.geometry.size))
    }
}

/// Where a mapped stack lies, in whole pages.
#[cfg(unix)]
#[doc(hidden)]
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Bounds {
    /// All that is above the guard.
    pub stack: Range<usize>,
    /// The bytes of the guard, which ends where the stack starts.
    pub guard: usize,
}

/// The mapped stack in use that holds `address`, on any thread. Safe in a signal handler.
#[cfg(unix)]
#[doc(hidden)]
pub fn bounds_holding(address: usize) -> Option<Bounds> {
    let place = Slab::holding(address).filter(|place| !place.guard().contains(&address))?;
    let Geometry { guard, stride, .. } = place.slab.geometry;
    Record::user_of(place)?;
    Some(Bounds { stack: place.guard().end..place.start.addr() + stride, guard })
}

// SAFETY: a record starts with its link, which nothing else uses.
unsafe impl Linked for MappedStack {
    #[inline(always)]
    fn into_link(self) -> NonNull<Link> {
        self.0.cast()
    }

    #[inline(always)]
    unsafe fn from_link(link: NonNull<Link>) -> Self {
        Self(link.cast())
    }
}
