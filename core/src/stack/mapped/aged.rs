//! A last-in, first-out list that knows what has lain unused for a whole period.
//!
//! It is two lists, so that neither a push nor a pop has to count or to read a clock.

#![allow(unsafe_code)]

use core::cell::Cell;
use core::marker::PhantomData;
use core::ptr::NonNull;

pub(super) struct Link(Cell<Option<NonNull<Link>>>);

impl Link {
    pub(super) const fn new() -> Self {
        Self(Cell::new(None))
    }

    #[inline(always)]
    fn pop<T: Linked>(&self) -> Option<T> {
        let first = self.0.get()?;
        // SAFETY: the list owns what it links.
        unsafe {
            self.0.set(first.as_ref().0.get());
            Some(T::from_link(first))
        }
    }
}

/// Owns memory that has room for a link.
///
/// # Safety
/// What `into_link` returns can be written and read until it goes to `from_link`.
pub(super) unsafe trait Linked {
    fn into_link(self) -> NonNull<Link>;

    /// # Safety
    /// `link` came from [`Linked::into_link`].
    unsafe fn from_link(link: NonNull<Link>) -> Self;
}

pub(super) struct Aged<T> {
    /// Pushed in this period.
    recent: Link,
    /// Pushed before it.
    old: Link,
    items: PhantomData<T>,
}

impl<T: Linked> Aged<T> {
    pub(super) const fn new() -> Self {
        Self { recent: Link::new(), old: Link::new(), items: PhantomData }
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.recent.0.get().is_none() && !self.has_old()
    }

    #[inline]
    pub(super) fn has_old(&self) -> bool {
        self.old.0.get().is_some()
    }

    #[inline(always)]
    pub(super) fn push(&self, item: T) {
        let link = item.into_link();
        // SAFETY: as `Linked` promises.
        unsafe { link.write(Link(Cell::new(self.recent.0.replace(Some(link))))) };
    }

    #[inline(always)]
    pub(super) fn pop(&self) -> Option<T> {
        self.recent.pop().or_else(|| {
            core::hint::cold_path();
            self.pop_old()
        })
    }

    #[inline(always)]
    pub(super) fn pop_old(&self) -> Option<T> {
        self.old.pop()
    }

    /// Starts a new period, unless old items remain.
    pub(super) fn age(&self) {
        if !self.has_old() {
            self.old.0.set(self.recent.0.take());
        }
    }
}
