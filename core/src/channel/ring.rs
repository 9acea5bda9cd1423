//! The messages that a channel holds.

#![allow(unsafe_code)]

#[cfg(feature = "alloc")]
use alloc::vec::Vec;
use core::cell::Cell;
use core::marker::PhantomData;
use core::ptr::NonNull;

use crate::base::unwind::Defer;
use crate::base::{Error, Rejected, Result};

/// First in, first out, up to a limit. Only dropping it runs user code.
pub(super) struct Ring<T> {
    cells: Cell<NonNull<T>>,
    /// The number of cells. On the heap it grows towards the limit as needed.
    size: Cell<usize>,
    head: Cell<usize>,
    len: Cell<usize>,
    limit: usize,
    #[cfg(feature = "alloc")]
    owned: Cell<bool>,
    messages: PhantomData<T>,
}

impl<T> Ring<T> {
    /// A ring that has no cells yet.
    pub(super) fn new(limit: usize) -> Self {
        Self {
            cells: Cell::new(NonNull::dangling()),
            size: Cell::new(0),
            head: Cell::new(0),
            len: Cell::new(0),
            limit,
            #[cfg(feature = "alloc")]
            owned: Cell::new(false),
            messages: PhantomData,
        }
    }

    /// # Safety
    /// `cells` has room for `limit` messages, and is the ring's alone until that is dropped.
    pub(super) unsafe fn lent(cells: NonNull<T>, limit: usize) -> Self {
        let ring = Self::new(limit);
        ring.cells.set(cells);
        ring.size.set(limit);
        ring
    }

    #[inline(always)]
    pub(super) fn len(&self) -> usize {
        self.len.get()
    }

    #[inline(always)]
    pub(super) fn limit(&self) -> usize {
        self.limit
    }

    /// The index that is `offset`, at most the size, past the head.
    #[inline(always)]
    fn index(&self, offset: usize) -> usize {
        let before_end = self.size.get() - self.head.get();
        offset.checked_sub(before_end).unwrap_or_else(|| self.head.get() + offset)
    }

    /// Fails with [`Error::WouldBlock`] at the limit.
    #[inline(always)]
    pub(super) fn push(&self, value: T) -> Result<(), Rejected<T>> {
        let len = self.len();
        if len == self.limit {
            return Err(Rejected { value, error: Error::WouldBlock });
        }
        if len == self.size.get() && self.grow().is_none() {
            return Err(Rejected { value, error: Error::OutOfMemory });
        }
        // SAFETY: the cell after the last message is free.
        unsafe { self.cells.get().add(self.index(len)).write(value) };
        self.len.set(len + 1);
        Ok(())
    }

    #[inline(always)]
    pub(super) fn pop(&self) -> Option<T> {
        self.len.set(self.len().checked_sub(1)?);
        // SAFETY: the head held a message, which is no longer counted.
        Some(unsafe { self.cells.get().add(self.head.replace(self.index(1))).read() })
    }

    /// Adds `value` and takes the oldest message out, which takes no room.
    #[inline]
    pub(super) fn shift(&self, value: T) -> T {
        let Some(oldest) = self.pop() else { return value };
        // SAFETY: a cell has just become free.
        unsafe { self.cells.get().add(self.index(self.len())).write(value) };
        self.len.update(|len| len + 1);
        oldest
    }

    /// Moves the messages to more cells.
    #[cfg(feature = "alloc")]
    #[cold]
    fn grow(&self) -> Option<()> {
        let mut larger = Vec::new();
        larger.try_reserve_exact(self.len().saturating_mul(2).max(4).min(self.limit)).ok()?;
        larger.extend(core::iter::from_fn(|| self.pop()));
        self.free();
        let mut larger = core::mem::ManuallyDrop::new(larger);
        self.cells.set(NonNull::new(larger.as_mut_ptr())?);
        self.size.set(larger.capacity());
        self.head.set(0);
        self.len.set(larger.len());
        self.owned.set(true);
        Some(())
    }

    #[cfg(not(feature = "alloc"))]
    fn grow(&self) -> Option<()> {
        None
    }

    /// Frees the cells, which are empty, and are replaced or never used again.
    #[cfg(feature = "alloc")]
    fn free(&self) {
        if self.owned.replace(false) {
            // SAFETY: these are the parts of the vector that `grow` made.
            drop(unsafe { Vec::from_raw_parts(self.cells.get().as_ptr(), 0, self.size.get()) });
        }
    }

    /// Drops the messages. A destructor may use the ring; if one panics, the rest are still dropped.
    pub(super) fn clear(&self) {
        let drain = || while self.pop().is_some() {};
        let _after_panic = Defer(drain);
        drain();
    }
}

impl<T> Drop for Ring<T> {
    fn drop(&mut self) {
        #[cfg(feature = "alloc")]
        let _free = Defer(|| self.free());
        self.clear();
    }
}
