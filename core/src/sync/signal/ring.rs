//! The circular list of a signal's waiters. It takes a third of the flash of a general list.

#![allow(unsafe_code)]

use core::cell::Cell;
use core::ptr::NonNull;

pub(super) struct Link {
    next: Cell<NonNull<Link>>,
    previous: Cell<NonNull<Link>>,
}

impl Link {
    #[inline(always)]
    pub(super) const fn new() -> Self {
        Self { next: Cell::new(NonNull::dangling()), previous: Cell::new(NonNull::dangling()) }
    }
}

/// The front of the list. Its `previous` is the back.
pub(super) struct Ring(Cell<Option<NonNull<Link>>>);

impl Ring {
    pub(super) const fn new() -> Self {
        Self(Cell::new(None))
    }

    #[inline(always)]
    pub(super) fn front(&self) -> Option<NonNull<Link>> {
        self.0.get()
    }

    /// # Safety
    /// `link` is in no ring, and stays in place until it is removed.
    #[inline]
    pub(super) unsafe fn push_back(&self, link: NonNull<Link>) {
        let front = self.front().unwrap_or(link);
        self.0.set(Some(front));
        // SAFETY: as the caller promises, now and earlier. Alone, a link is its own neighbour.
        unsafe {
            link.as_ref().previous.set(link);
            let back = front.as_ref().previous.replace(link);
            link.as_ref().previous.set(back);
            back.as_ref().next.set(link);
            link.as_ref().next.set(front);
        }
    }

    /// # Safety
    /// `link` is in this ring.
    #[inline]
    pub(super) unsafe fn remove(&self, link: &Link) {
        let (previous, next, own) = (link.previous.get(), link.next.get(), NonNull::from(link));
        // SAFETY: its neighbours are in the ring too.
        unsafe {
            previous.as_ref().next.set(next);
            next.as_ref().previous.set(previous);
        }
        if self.front() == Some(own) {
            self.0.set((next != own).then_some(next));
        }
    }
}
