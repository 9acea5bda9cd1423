//! The values of a stack's coroutine-locals.
//!
//! They form a list. Each lies in the room reserved at the top of the stack while that lasts, and
//! then on the heap.

#![allow(unsafe_code)]

use core::alloc::Layout;
use core::cell::Cell;
use core::ptr::{self, NonNull};

use super::Header;
use crate::base::{Error, Result, unwind, usage};

pub(crate) struct Table {
    newest: Cell<Option<NonNull<Link>>>,
    /// What is left of the reserved room.
    room: Cell<*mut [u8]>,
    closing: Cell<bool>,
    on_heap: bool,
}

struct Link {
    key: *const (),
    older: Option<NonNull<Link>>,
    destroy: unsafe fn(NonNull<Link>),
    on_heap: bool,
}

#[repr(C)]
struct Node<T> {
    link: Link,
    value: T,
}

impl Header {
    /// Sets room aside for `bytes` of locals. As for [`Header::reserve`], nothing runs yet.
    pub(super) unsafe fn reserve_locals(&self, bytes: usize) -> Result<()> {
        let layout = Layout::from_size_align(bytes, align_of::<Link>());
        // SAFETY: as the caller promises, and both places are reserved for this.
        unsafe {
            let table = self.reserve(Layout::new::<Table>())?;
            let room = self.reserve(layout.map_err(|_| Error::StackTooSmall)?)?;
            self.open_table(table, ptr::slice_from_raw_parts_mut(room.as_ptr(), bytes), false)
        };
        Ok(())
    }

    /// # Safety
    /// `place` is valid for a table, and `room` for anything, until the locals are dropped.
    unsafe fn open_table(&self, place: NonNull<u8>, room: *mut [u8], on_heap: bool) -> &Table {
        let (newest, room, closing) = (Cell::new(None), Cell::new(room), Cell::new(false));
        let table = place.cast::<Table>();
        self.locals.set(Some(table));
        // SAFETY: as the caller promises.
        unsafe {
            table.write(Table { newest, room, closing, on_heap });
            table.as_ref()
        }
    }

    /// The value under `key`, made by `init` if there is none yet.
    ///
    /// # Safety
    /// The caller runs on this owner, and keeps the value only in that call's frames. A key always
    /// comes with the same `T`.
    pub(crate) unsafe fn local<T>(&self, key: *const (), init: fn() -> T) -> Result<&T> {
        usage::LOCALS.note();
        // SAFETY: the table and its nodes live until the owner's function has returned, and a node
        // has the type of its key.
        unsafe {
            let table = match self.locals.get() {
                Some(table) => table.as_ref(),
                None => self.open_table(
                    allocate(Layout::new::<Table>())?,
                    &raw mut *[].as_mut_slice(),
                    true,
                ),
            };
            let mut links = core::iter::successors(table.newest.get(), |link| link.as_ref().older);
            let link = match links.find(|link| link.as_ref().key == key) {
                Some(link) => link,
                None if table.closing.get() => return Err(Error::Closed),
                None => table.insert(key, init())?,
            };
            Ok(&link.cast::<Node<T>>().as_ref().value)
        }
    }

    /// Drops the locals, newest first.
    ///
    /// # Safety
    /// The caller runs on this owner, whose function has ended.
    #[inline]
    pub(crate) unsafe fn drop_locals(&self) {
        if usage::LOCALS.possible()
            && let Some(table) = self.locals.get()
        {
            // SAFETY: as the caller promises.
            unsafe { close(self, table) };
        }
    }
}

impl Table {
    fn insert<T>(&self, key: *const (), value: T) -> Result<NonNull<Link>> {
        let layout = Layout::new::<Node<T>>();
        let reserved = self.take_room(layout);
        let node = reserved.map_or_else(|| allocate(layout), Ok)?.cast::<Node<T>>();
        let older = self.newest.replace(Some(node.cast()));
        let link = Link { key, older, destroy: destroy::<T>, on_heap: reserved.is_none() };
        // SAFETY: the place fits the layout, and is ours.
        unsafe { node.write(Node { link, value }) };
        Ok(node.cast())
    }

    fn take_room(&self, layout: Layout) -> Option<NonNull<u8>> {
        let (start, length) = (self.room.get().cast::<u8>(), self.room.get().len());
        let padding = start.addr().wrapping_neg() & (layout.align() - 1);
        let left = length.checked_sub(padding)?.checked_sub(layout.size())?;
        self.room.set(ptr::slice_from_raw_parts_mut(start.wrapping_add(length - left), left));
        NonNull::new(start.wrapping_add(padding))
    }
}

/// # Safety
/// See [`Header::drop_locals`].
unsafe fn close(owner: &Header, place: NonNull<Table>) {
    // SAFETY: each node is unlinked before it is destroyed, so a destructor sees only older ones.
    unsafe {
        let table = place.as_ref();
        table.closing.set(true);
        while let Some(link) = table.newest.get() {
            table.newest.set(link.as_ref().older);
            (link.as_ref().destroy)(link);
        }
        owner.locals.set(None);
        if table.on_heap {
            free(place);
        }
    }
}

/// # Safety
/// `link` starts an unlinked `Node<T>`.
unsafe fn destroy<T>(link: NonNull<Link>) {
    // SAFETY: as the caller promises.
    unsafe {
        let node = link.cast::<Node<T>>();
        let Node { link, value } = node.read();
        if link.on_heap {
            free(node);
        }
        unwind::discard(value);
    }
}

fn allocate(_layout: Layout) -> Result<NonNull<u8>> {
    #[cfg(feature = "alloc")]
    // SAFETY: neither a table nor a node is empty.
    return NonNull::new(unsafe { alloc::alloc::alloc(_layout) }).ok_or(Error::OutOfMemory);
    #[cfg(not(feature = "alloc"))]
    Err(Error::Full)
}

/// # Safety
/// `place` came from [`allocate`] for a `T`.
unsafe fn free<T>(_place: NonNull<T>) {
    #[cfg(feature = "alloc")]
    // SAFETY: as the caller promises.
    unsafe {
        alloc::alloc::dealloc(_place.as_ptr().cast(), Layout::new::<T>());
    }
}
