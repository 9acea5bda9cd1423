//! Slabs: one mapping for many stacks of one size.
//!
//! ```text
//! | records | guard | stack 0 | guard | stack 1 | ...
//! ```
//!
//! A stack's record is its header, with room for the rest of a coroutine's or a segment's state.

#![allow(unsafe_code)]

use alloc::alloc::{Layout, alloc};
use core::cell::Cell;
use core::iter;
use core::ptr::{self, NonNull};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicPtr, AtomicUsize};

use intrusive_collections::{Bound, KeyAdapter, RBTree, RBTreeLink, intrusive_adapter};

use super::pages;
use crate::base::{Error, Result};
use crate::stack::{CACHE_LINE, Flow, Header, Origin};

/// Stack tops are spread over this many cache lines, or they would all share one cache set.
const STAGGERED_LINES: usize = 32;
/// Whether Rust touches each page of a large frame, so that none can step over a guard.
const HAS_STACK_PROBES: bool =
    cfg!(any(target_arch = "x86_64", target_arch = "x86", target_arch = "aarch64"));
/// With probes, the guard only has to stop the frames of C, which seldom has them.
const MOST_GUARD_BYTES: usize = 64 << 10;
/// Without, it stops every frame that its stack could hold, and at least this much.
const LEAST_UNPROBED_GUARD_BYTES: usize = if usize::BITS < 64 { 128 << 10 } else { 1 << 20 };
const MOST_STACKS: usize = 256;
const MOST_BYTES: usize = if usize::BITS < 64 { 8 << 20 } else { 128 << 20 };

const RECORD_STRIDE: usize = size_of::<Flow>();

/// How stacks of one size are laid out.
#[derive(Clone, Copy)]
pub(super) struct Geometry {
    /// What was asked for, in whole pages.
    pub(super) size: usize,
    guard: usize,
    stride: usize,
}

impl Geometry {
    pub(super) fn for_size(size: usize) -> Result<Self> {
        if size > isize::MAX as usize / 2 {
            return Err(Error::OutOfMemory);
        }
        let page = pages::page_size();
        let size = (size.max(1) + page - 1) & !(page - 1);
        let guard = if HAS_STACK_PROBES {
            size.min(MOST_GUARD_BYTES)
        } else {
            size.max(LEAST_UNPROBED_GUARD_BYTES)
        };
        let guard = (guard + page - 1) & !(page - 1);
        // One more page pays for the stagger. An odd number of pages spreads the tops over the TLB.
        let stride = (guard + size + page) | page;
        Ok(Self { size, guard, stride })
    }

    pub(super) fn usable(self) -> usize {
        self.stride - self.guard
    }
}

/// Describes a slab. It is reused but never freed, so that a signal handler can read it unlocked.
pub(crate) struct Slab {
    /// The first guard, or null while nothing is mapped. Set last, and cleared first.
    stacks: AtomicPtr<u8>,
    size: AtomicUsize,
    count: AtomicUsize,
    older: Option<&'static Slab>,

    // Only under the pool's lock:
    link: RBTreeLink,
    /// Stacks from this one on have no guard or header yet.
    first_fresh: Cell<usize>,
    free: Cell<Option<NonNull<Header>>>,
    in_use: Cell<usize>,
}

static NEWEST: AtomicPtr<Slab> = AtomicPtr::new(ptr::null_mut());

fn records_length(count: usize) -> usize {
    (count * RECORD_STRIDE).next_multiple_of(pages::page_size())
}

impl Slab {
    pub(super) fn geometry(&self) -> Geometry {
        let Ok(geometry) = Geometry::for_size(self.size.load(Relaxed)) else {
            unreachable!("a slab's size was accepted before")
        };
        geometry
    }

    fn start(&self) -> *mut u8 {
        self.stacks.load(Relaxed).wrapping_sub(records_length(self.count.load(Relaxed)))
    }

    fn record(&self, index: usize) -> *mut Header {
        self.start().wrapping_add(index * RECORD_STRIDE).cast()
    }

    fn is_full(&self) -> bool {
        self.in_use.get() == self.count.load(Relaxed)
    }

    /// The header and size of the stack whose guard holds `address`. Safe in a signal handler.
    pub(super) fn guarding(address: usize) -> Option<(*const Header, usize)> {
        // SAFETY: descriptions are complete before they are published, and never freed.
        let newest = unsafe { NEWEST.load(Acquire).as_ref() };
        iter::successors(newest, |slab| slab.older).find_map(|slab| {
            let stacks = NonNull::new(slab.stacks.load(Acquire))?;
            let offset = address.checked_sub(stacks.addr().get())?;
            let Geometry { size, guard, stride } = slab.geometry();
            let hit = offset / stride < slab.count.load(Acquire) && offset % stride < guard;
            // Another thread may have reused the description meanwhile.
            let current = slab.stacks.load(Acquire) == stacks.as_ptr();
            (hit && current).then(|| (slab.record(offset / stride).cast_const(), size))
        })
    }

    fn take(&'static self) -> Result<NonNull<Header>> {
        let header = match self.free.get() {
            Some(header) => {
                // SAFETY: headers on the free list are valid and ours.
                self.free.set(unsafe { header.as_ref() }.inner.take());
                header
            }
            None => self.take_fresh()?,
        };
        self.in_use.set(self.in_use.get() + 1);
        Ok(header)
    }

    fn take_fresh(&'static self) -> Result<NonNull<Header>> {
        let (index, Geometry { guard, stride, .. }) = (self.first_fresh.get(), self.geometry());
        let stagger = index % STAGGERED_LINES * CACHE_LINE;
        // SAFETY: the slab is not full and has no free stack, so this one is mapped and untouched.
        unsafe {
            let start = self.stacks.load(Relaxed).add(index * stride);
            pages::guard(start, guard)?;
            let header = NonNull::new_unchecked(self.record(index));
            let usable = start.add(guard)..start.add(stride - stagger);
            header.write(Header::new(usable, Origin::Mapped(self)));
            self.first_fresh.set(index + 1);
            Ok(header)
        }
    }
}

intrusive_adapter!(BySize = &'static Slab: Slab { link => RBTreeLink });

impl KeyAdapter<'_> for BySize {
    type Key = usize;

    fn get_key(&self, slab: &Slab) -> usize {
        slab.size.load(Relaxed)
    }
}

/// The slabs that have room, by size. Descriptions with no mapping have size zero.
pub(super) struct Slabs(RBTree<BySize>);

impl Slabs {
    pub(super) const fn new() -> Self {
        Self(RBTree::new(BySize::NEW))
    }

    pub(super) fn take(&mut self, geometry: Geometry) -> Result<NonNull<Header>> {
        // A stack that has its guard comes first, since the process may not be able to make another.
        // At most one slab of a size has room but no such stack.
        let mut place = self.0.lower_bound(Bound::Included(&geometry.size));
        let fits = |slab: &Slab| slab.size.load(Relaxed) == geometry.size;
        if place.get().is_some_and(|slab| slab.free.get().is_none())
            && place.peek_next().get().is_some_and(fits)
        {
            place.move_next();
        }
        let slab = match place.clone_pointer().filter(|slab| fits(slab)) {
            Some(slab) => slab,
            None => self.map(geometry)?,
        };
        let taken = slab.take();
        if slab.is_full() {
            self.unlink(slab);
        }
        self.unmap_if_unused(slab);
        taken
    }

    /// # Safety
    /// `header` was taken from `slab`, and is not used again.
    pub(super) unsafe fn put_back(&mut self, slab: &'static Slab, header: NonNull<Header>) {
        if slab.is_full() {
            self.0.insert(slab);
        }
        // SAFETY: the caller has given the header up.
        unsafe { header.as_ref() }.inner.set(slab.free.replace(Some(header)));
        slab.in_use.set(slab.in_use.get() - 1);
        self.unmap_if_unused(slab);
    }

    fn map(&mut self, geometry: Geometry) -> Result<&'static Slab> {
        let slab = self.spare()?;
        let mut count = (MOST_BYTES / geometry.stride).clamp(1, MOST_STACKS);
        let start = loop {
            match pages::map(records_length(count) + count * geometry.stride) {
                Err(Error::OutOfMemory) if count > 1 => count /= 2,
                mapped => break mapped?,
            }
        };
        slab.first_fresh.set(0);
        slab.free.set(None);
        slab.count.store(count, Release);
        self.resize(slab, geometry.size);
        slab.stacks.store(start.as_ptr().wrapping_add(records_length(count)), Release);
        Ok(slab)
    }

    fn unmap_if_unused(&mut self, slab: &'static Slab) {
        if slab.in_use.get() > 0 {
            return;
        }
        let (start, count) = (slab.start(), slab.count.load(Relaxed));
        let stacks = slab.stacks.swap(ptr::null_mut(), Release);
        // SAFETY: no stack of the slab is in use.
        if unsafe { pages::unmap(start, records_length(count) + count * slab.geometry().stride) } {
            self.resize(slab, 0);
        } else {
            slab.stacks.store(stacks, Release);
        }
    }

    fn spare(&mut self) -> Result<&'static Slab> {
        if let Some(slab) = self.0.find(&0).clone_pointer() {
            return Ok(slab);
        }
        // SAFETY: the layout is not empty. `Box` would abort where this has to report an error.
        let slab = unsafe {
            let place = NonNull::new(alloc(Layout::new::<Slab>()).cast::<Slab>());
            let place = place.ok_or(Error::OutOfMemory)?;
            place.write(Slab {
                stacks: AtomicPtr::default(),
                size: AtomicUsize::new(0),
                count: AtomicUsize::new(0),
                older: NEWEST.load(Relaxed).as_ref(),
                link: RBTreeLink::new(),
                first_fresh: Cell::new(0),
                free: Cell::new(None),
                in_use: Cell::new(0),
            });
            NEWEST.store(place.as_ptr(), Release);
            place.as_ref()
        };
        self.0.insert(slab);
        Ok(slab)
    }

    fn resize(&mut self, slab: &'static Slab, size: usize) {
        self.unlink(slab);
        slab.size.store(size, Release);
        self.0.insert(slab);
    }

    fn unlink(&mut self, slab: &'static Slab) {
        // SAFETY: every slab is in the tree, but for those that were full before the current call.
        unsafe { self.0.cursor_mut_from_ptr(slab) }.remove();
    }
}
