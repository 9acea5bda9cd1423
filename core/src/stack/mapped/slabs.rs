//! All the slabs of a process, in a *class* for each geometry.
//!
//! A place is first *reserved*, which only counts, and may be taken much later. So a task that has
//! not started is sure of a stack, and costs only address space.

#![allow(unsafe_code)]

use alloc::alloc::{Layout, alloc};
use core::cell::{Cell, RefCell};
use core::ptr::NonNull;

use intrusive_collections::{KeyAdapter, LinkedList, RBTree, RBTreeLink, intrusive_adapter};

use super::geometry::Geometry;
use super::slab::{InClass, Place, Slab, Taken, ToClean};
use crate::base::{Error, Result};

/// The slabs of one geometry. It is never freed, and is used only under the pool's lock.
pub(super) struct Class {
    link: RBTreeLink,
    geometry: Geometry,
    /// Those that have a dirty place come first.
    with_room: RefCell<LinkedList<InClass>>,
    unmapped: RefCell<LinkedList<InClass>>,
    places: Cell<usize>,
    /// Free places that nobody has reserved.
    unreserved: Cell<usize>,
}

intrusive_adapter!(ByGeometry = &'static Class: Class { link => RBTreeLink });

impl KeyAdapter<'_> for ByGeometry {
    type Key = Geometry;

    fn get_key(&self, class: &Class) -> Geometry {
        class.geometry
    }
}

impl Class {
    /// Puts a mapped slab where it now belongs in `with_room`, if anywhere.
    fn relist(&self, slab: &'static Slab) {
        self.remove(slab);
        match slab.dirty_count() {
            _ if slab.is_full() => {}
            0 => self.with_room.borrow_mut().push_back(slab),
            _ => self.with_room.borrow_mut().push_front(slab),
        }
    }

    fn remove(&self, slab: &'static Slab) {
        if slab.is_in_class() {
            // SAFETY: a mapped slab can be in no other list by this link.
            unsafe { self.with_room.borrow_mut().cursor_mut_from_ptr(slab).remove() };
        }
    }
}

/// Gives `value` a place for good. `Box` would abort where this reports an error.
fn leak<T>(value: T) -> Result<&'static T> {
    const { assert!(size_of::<T>() > 0) };
    // SAFETY: the layout is not empty, and the memory is never freed.
    unsafe {
        let place =
            NonNull::new(alloc(Layout::new::<T>()).cast::<T>()).ok_or(Error::OutOfMemory)?;
        place.write(value);
        Ok(place.as_ref())
    }
}

pub(super) struct Slabs {
    classes: RBTree<ByGeometry>,
    /// Those that may have pages or a mapping to give back.
    to_clean: LinkedList<ToClean>,
    pub(super) dirty_places: usize,
    pub(super) dirty_bytes: usize,
}

impl Slabs {
    pub(super) const fn new() -> Self {
        Self {
            classes: RBTree::new(ByGeometry::NEW),
            to_clean: LinkedList::new(ToClean::NEW),
            dirty_places: 0,
            dirty_bytes: 0,
        }
    }

    fn class(&self, geometry: Geometry) -> Option<&'static Class> {
        self.classes.find(&geometry).clone_pointer()
    }

    /// The class of something that has been reserved.
    fn known_class(&self, geometry: Geometry) -> &'static Class {
        self.class(geometry).unwrap_or_else(|| unreachable!("a class is never removed"))
    }

    /// Reserves from one to `most` places, and returns their number. It maps only for the first.
    pub(super) fn reserve(&mut self, geometry: Geometry, most: usize) -> Result<usize> {
        let class = match self.class(geometry) {
            Some(class) => class,
            None => self.add_class(geometry)?,
        };
        if class.unreserved.get() == 0 && Self::grow(class).is_err() {
            // Unused slabs of other sizes may hold what is lacking.
            self.clean(usize::MAX);
            Self::grow(class)?;
        }
        let count = most.min(class.unreserved.get());
        class.unreserved.update(|unreserved| unreserved - count);
        Ok(count)
    }

    fn add_class(&mut self, geometry: Geometry) -> Result<&'static Class> {
        let list = || RefCell::new(LinkedList::new(InClass::NEW));
        let (link, places, unreserved) = Default::default();
        let class = leak(Class {
            link,
            geometry,
            with_room: list(),
            unmapped: list(),
            places,
            unreserved,
        })?;
        self.classes.insert(class);
        Ok(class)
    }

    /// Doubles the class, so that a few tasks take little address space, and many take few calls.
    fn grow(class: &Class) -> Result<()> {
        let spare = class.unmapped.borrow_mut().pop_front();
        let slab = spare.map_or_else(|| Slab::new(class.geometry, leak), Ok)?;
        slab.map(class.places.get())
            .inspect_err(|_| class.unmapped.borrow_mut().push_front(slab))?;
        class.places.update(|places| places + slab.count());
        class.unreserved.update(|unreserved| unreserved + slab.count());
        class.relist(slab);
        Ok(())
    }

    /// Gives up `count` reservations.
    pub(super) fn unreserve(&mut self, geometry: Geometry, count: usize) {
        let class = self.known_class(geometry);
        class.unreserved.update(|unreserved| unreserved + count);
        self.list_unused_to_clean(class);
    }

    fn list_unused_to_clean(&mut self, class: &Class) {
        let slabs = class.with_room.borrow();
        let mut place = slabs.front();
        while let Some(slab) = place.clone_pointer() {
            if slab.is_unused() {
                self.list_to_clean(slab);
            }
            place.move_next();
        }
    }

    /// Trades from one to `most` of the caller's reservations for places. It maps nothing.
    pub(super) fn take(&mut self, geometry: Geometry, most: usize) -> Result<Taken> {
        let class = self.known_class(geometry);
        let first = class.with_room.borrow().front().clone_pointer();
        let slab = first.unwrap_or_else(|| unreachable!("a reserved place is free"));
        let taken = slab.take(most)?;
        if taken.are_dirty {
            self.uncount_dirty(geometry, taken.len());
        }
        if slab.is_full() || taken.are_dirty {
            class.relist(slab);
        }
        Ok(taken)
    }

    /// Reserves a place and takes it. If none is dirty, it makes up to `ahead` more so.
    pub(super) fn take_one(&mut self, geometry: Geometry, ahead: usize) -> Result<Place> {
        let is_dirty = |class: &Class| {
            class.with_room.borrow().front().get().is_some_and(|slab| slab.dirty_count() > 0)
        };
        let most =
            if ahead > 0 && !self.class(geometry).is_some_and(is_dirty) { 1 + ahead } else { 1 };
        let reserved = self.reserve(geometry, most)?;
        let taken = self.take(geometry, reserved);
        let class = self.known_class(geometry);
        class.unreserved.update(|count| count + reserved - taken.as_ref().map_or(0, Taken::len));
        let mut places = taken.inspect_err(|_| self.list_unused_to_clean(class))?.into_places();
        let first = places.next().ok_or(Error::OutOfMemory);
        // SAFETY: they have just been taken.
        places.for_each(|place| unsafe { self.put_back(place) });
        first
    }

    /// Makes a place free and dirty.
    ///
    /// # Safety
    /// It was taken from here, and is not used again.
    pub(super) unsafe fn put_back(&mut self, place: Place) {
        // SAFETY: as the caller promises.
        unsafe { self.put_back_reserved(place) }.unreserved.update(|count| count + 1);
    }

    /// [`Slabs::put_back`], in exchange for a reservation.
    pub(super) unsafe fn put_back_reserved(&mut self, Place { slab, start }: Place) -> &Class {
        // SAFETY: as the caller promises.
        unsafe { slab.put_back(start) };
        let class = self.known_class(slab.geometry);
        class.relist(slab);
        self.list_to_clean(slab);
        self.dirty_places += 1;
        self.dirty_bytes += slab.geometry.size;
        class
    }

    fn list_to_clean(&mut self, slab: &'static Slab) {
        if !slab.is_listed_to_clean() {
            self.to_clean.push_back(slab);
        }
    }

    fn uncount_dirty(&mut self, geometry: Geometry, count: usize) {
        self.dirty_places -= count;
        self.dirty_bytes -= count * geometry.size;
    }

    pub(super) fn is_clean(&self) -> bool {
        self.to_clean.is_empty()
    }

    /// Gives back to the system what up to `most` slabs do not need.
    pub(super) fn clean(&mut self, most: usize) {
        for _ in 0..most {
            let Some(slab) = self.to_clean.pop_front() else { return };
            let (class, count) = (self.known_class(slab.geometry), slab.count());
            self.uncount_dirty(slab.geometry, slab.dirty_count());
            // SAFETY: it is unused.
            if slab.is_unused() && class.unreserved.get() >= count && unsafe { slab.unmap() } {
                class.places.update(|places| places - count);
                class.unreserved.update(|unreserved| unreserved - count);
                class.remove(slab);
                class.unmapped.borrow_mut().push_front(slab);
            } else {
                slab.clean();
                class.relist(slab);
            }
        }
    }
}
