//! A slab: one mapping, divided into equal *places*.
//!
//! ```text
//! | guard | stack 0 | guard | stack 1 | ...
//! ```
//!
//! A free place is *dirty* while it still has the pages of its last use. Taking such a one costs no
//! system call and no page fault.

#![allow(unsafe_code)]

use core::cell::Cell;
use core::iter;
use core::ops::Range;
use core::ptr::{self, NonNull};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicPtr, AtomicUsize};

use intrusive_collections::{LinkedListLink, intrusive_adapter};

use super::geometry::Geometry;
use super::sys::{self, page_size};
use crate::base::{Error, Result};

/// A set of places, a bit for each.
type Places = u128;

/// Describes a slab. It is reused but never freed, so that a signal handler can read it unlocked.
pub(super) struct Slab {
    pub(super) geometry: Geometry,
    older: Option<&'static Slab>,
    /// Null while nothing is mapped. Set last, and cleared first.
    start: AtomicPtr<u8>,
    count: AtomicUsize,
    /// Calls of [`Place::while_mapped`] that are under way.
    readers: AtomicUsize,

    // Only under the pool's lock:
    in_class: LinkedListLink,
    to_clean: LinkedListLink,
    free: Cell<Places>,
    dirty: Cell<Places>,
    /// Usable, and guarded if they are stacks.
    committed: Cell<Places>,
    /// Whether places are committed only as they are taken.
    commits_late: Cell<bool>,
}

intrusive_adapter!(pub(super) InClass = &'static Slab: Slab { in_class => LinkedListLink });
intrusive_adapter!(pub(super) ToClean = &'static Slab: Slab { to_clean => LinkedListLink });

static NEWEST: AtomicPtr<Slab> = AtomicPtr::new(ptr::null_mut());

/// The start of a place that is not free.
#[derive(Clone, Copy)]
pub(super) struct Place {
    pub(super) slab: &'static Slab,
    pub(super) start: *mut u8,
}

impl Place {
    pub(super) fn guard(self) -> Range<usize> {
        self.start.addr()..self.start.addr() + self.slab.geometry.guard
    }

    /// Calls `read` if the place is still mapped, and keeps it so meanwhile. Safe in a signal handler.
    pub(super) fn while_mapped<T>(self, read: impl FnOnce() -> T) -> Option<T> {
        self.slab.readers.fetch_add(1, SeqCst);
        let is_mapped =
            self.slab.place_at(self.start.addr()).is_some_and(|now| now.start == self.start);
        let value = is_mapped.then(read);
        self.slab.readers.fetch_sub(1, SeqCst);
        value
    }
}

/// Places that were taken together.
pub(super) struct Taken {
    slab: &'static Slab,
    places: Places,
    pub(super) are_dirty: bool,
}

impl Taken {
    pub(super) fn len(&self) -> usize {
        self.places.count_ones() as usize
    }

    /// Lowest first. It faults their top pages in, so it is best called outside the lock.
    pub(super) fn into_places(self) -> impl Iterator<Item = Place> {
        let Self { slab, places, are_dirty } = self;
        if !are_dirty && places.count_ones() > 1 {
            let top_page = slab.geometry.stride - page_size();
            sys::populate(slab.starts(places).map(|start| start.wrapping_add(top_page)));
        }
        slab.starts(places).map(move |start| Place { slab, start })
    }
}

fn indices(mut places: Places) -> impl Iterator<Item = usize> + Clone {
    iter::from_fn(move || {
        let index = (places != 0).then(|| places.trailing_zeros() as usize)?;
        places &= places - 1;
        Some(index)
    })
}

/// `count` places, at least one, from `first` on.
fn run(first: usize, count: usize) -> Places {
    Places::MAX >> (Places::BITS as usize - count) << first
}

impl Slab {
    /// A description with nothing mapped, which `leak` gives a place for good.
    pub(super) fn new(
        geometry: Geometry,
        leak: impl FnOnce(Self) -> Result<&'static Self>,
    ) -> Result<&'static Self> {
        let slab = leak(Self {
            geometry,
            older: Self::all().next(),
            start: AtomicPtr::default(),
            count: AtomicUsize::new(0),
            readers: AtomicUsize::new(0),
            in_class: LinkedListLink::new(),
            to_clean: LinkedListLink::new(),
            free: Cell::new(0),
            dirty: Cell::new(0),
            committed: Cell::new(0),
            commits_late: Cell::new(false),
        })?;
        NEWEST.store(ptr::from_ref(slab).cast_mut(), Release);
        Ok(slab)
    }

    fn all() -> impl Iterator<Item = &'static Self> {
        // SAFETY: descriptions are complete before they are published, and never freed.
        iter::successors(unsafe { NEWEST.load(Acquire).as_ref() }, |slab| slab.older)
    }

    /// The place of a stack that holds `address`, which may be free. Safe in a signal handler.
    pub(super) fn holding(address: usize) -> Option<Place> {
        Self::all().find_map(|slab| slab.place_at(address))
    }

    fn place_at(&'static self, address: usize) -> Option<Place> {
        let start = NonNull::new(self.start.load(SeqCst))?.as_ptr();
        let offset = address.checked_sub(start.addr())?;
        let Geometry { guard, stride, .. } = self.geometry;
        let hit = guard > 0 && offset < self.count.load(Acquire) * stride;
        // Another thread may have reused the description meanwhile.
        (hit && self.start.load(Acquire) == start)
            .then(|| Place { slab: self, start: start.wrapping_add(offset - offset % stride) })
    }

    /// Lets code run on its stacks, and returns whether that worked. Safe in a signal handler.
    ///
    /// # Safety
    /// It is neither mapped nor unmapped meanwhile.
    #[cfg(linux)]
    pub(super) unsafe fn make_executable(&self) -> bool {
        let (start, Geometry { guard, stride, .. }) = (self.start.load(Acquire), self.geometry);
        if start.is_null() || guard == 0 {
            return false;
        }
        // SAFETY: the ranges are mapped, and hold no plain guard.
        unsafe {
            // One call leaves the mapping whole.
            if sys::has_only_markers() {
                return sys::make_executable(start, self.count() * stride);
            }
            (0..self.count()).all(|index| {
                sys::make_executable(start.add(index * stride + guard), stride - guard)
            })
        }
    }

    /// [`Slab::make_executable`] for every slab.
    #[cfg(linux)]
    pub(super) unsafe fn make_all_executable() {
        // SAFETY: as the caller promises.
        Self::all().for_each(|slab| _ = unsafe { slab.make_executable() });
    }

    pub(super) fn count(&self) -> usize {
        self.count.load(Relaxed)
    }

    pub(super) fn dirty_count(&self) -> usize {
        self.dirty.get().count_ones() as usize
    }

    pub(super) fn is_full(&self) -> bool {
        self.free.get() == 0
    }

    pub(super) fn is_unused(&self) -> bool {
        self.free.get().count_ones() as usize == self.count()
    }

    pub(super) fn is_in_class(&self) -> bool {
        self.in_class.is_linked()
    }

    pub(super) fn is_listed_to_clean(&self) -> bool {
        self.to_clean.is_linked()
    }

    fn start_of(&self, index: usize) -> *mut u8 {
        self.start.load(Relaxed).wrapping_add(index * self.geometry.stride)
    }

    fn starts(&self, places: Places) -> impl Iterator<Item = *mut u8> + Clone {
        indices(places).map(|index| self.start_of(index))
    }

    /// Maps `wanted` places, or as many as can be had, but at least one.
    pub(super) fn map(&self, wanted: usize) -> Result<()> {
        let Geometry { guard, stride, .. } = self.geometry;
        let mut count = wanted.min(self.geometry.most_places()).clamp(1, Places::BITS as usize);
        let start = loop {
            match sys::reserve(count * stride) {
                Err(Error::OutOfMemory) if count > 1 => count /= 2,
                mapped => break mapped?.as_ptr(),
            }
        };
        // SAFETY: the mapping is new. What is cut off from it is never used.
        unsafe {
            self.commits_late.set(sys::prepare(start, count * stride, guard > 0));
            // The system may refuse a plain guard, so a place counts only once it has one.
            let plain = if guard > 0 && !self.commits_late.get() { count } else { 0 };
            let refused =
                |index| Some((index, sys::commit(start.add(index * stride), guard, stride).err()?));
            if let Some((index, error)) = (0..plain).find_map(refused) {
                sys::release(start.add(index * stride), (count - index) * stride);
                count = Some(index).filter(|&index| index > 0).ok_or(error)?;
            }
        }
        self.free.set(run(0, count));
        self.committed.set(if self.commits_late.get() { 0 } else { run(0, count) });
        self.count.store(count, Release);
        self.start.store(start, Release);
        Ok(())
    }

    /// Returns whether it is gone.
    ///
    /// # Safety
    /// It [is unused](Self::is_unused).
    pub(super) unsafe fn unmap(&self) -> bool {
        let start = self.start.swap(ptr::null_mut(), SeqCst);
        // SAFETY: as the caller promises, and a later reader finds that it is not mapped.
        let gone = self.readers.load(SeqCst) == 0
            && unsafe { sys::release(start, self.count() * self.geometry.stride) };
        if gone {
            self.free.set(0);
            self.dirty.set(0);
        } else {
            self.start.store(start, Release);
        }
        gone
    }

    /// Takes up to `most` free places, each with its guard. While any is dirty, it takes only those.
    pub(super) fn take(&'static self, most: usize) -> Result<Taken> {
        let are_dirty = self.dirty.get() != 0;
        let choice = indices(if are_dirty { self.dirty.get() } else { self.free.get() });
        let places: Places = choice.take(most.min(sys::BATCH)).map(|index| 1 << index).sum();
        if places & !self.committed.get() != 0 {
            let Geometry { guard, stride, .. } = self.geometry;
            // SAFETY: the places are free.
            unsafe { sys::commit_all(self.starts(places & !self.committed.get()), guard, stride) }?;
            self.committed.update(|committed| committed | places);
        }
        self.free.update(|free| free & !places);
        self.dirty.update(|dirty| dirty & !places);
        Ok(Taken { slab: self, places, are_dirty })
    }

    /// # Safety
    /// `start` is that of a place that was taken from here, and is not used again.
    pub(super) unsafe fn put_back(&self, start: *mut u8) {
        let place = 1 << ((start.addr() - self.start_of(0).addr()) / self.geometry.stride);
        self.free.update(|free| free | place);
        self.dirty.update(|dirty| dirty | place);
    }

    /// Gives the pages of its dirty places back, with one call for each run of free places if
    /// the system allows that.
    pub(super) fn clean(&self) {
        let Geometry { guard, stride, .. } = self.geometry;
        let (dirty, free) = (self.dirty.take(), self.free.get());
        let has_runs = sys::DISCARDS_RUNS || guard == 0;
        for first in indices(if has_runs { free & !(free << 1) } else { dirty }) {
            let count = if has_runs { (free >> first).trailing_ones() as usize } else { 1 };
            let (start, commits_late) = (self.start_of(first), self.commits_late.get());
            if run(first, count) & dirty != 0
                // SAFETY: the places are free, and `take` commits them again if need be.
                && unsafe { sys::discard_places(start, count * stride, guard, commits_late) }
            {
                self.committed.update(|committed| committed & !run(first, count));
            }
        }
    }
}
