//! A counted value, on the heap or in a static.

#![allow(unsafe_code)]

#[cfg(feature = "alloc")]
use alloc::boxed::Box;
use core::cell::{Cell, UnsafeCell};
use core::marker::PhantomData;
use core::mem::MaybeUninit;
use core::ops::Deref;
use core::ptr::NonNull;

use super::{Claim, Result, unwind};

struct Inner<T> {
    value: T,
    count: Cell<usize>,
    /// That of its [`Place`], unless it is on the heap.
    claim: Option<&'static Claim>,
}

/// As `Rc`, but it can also live in a [`Place`].
pub(crate) struct Counted<T>(NonNull<Inner<T>>, PhantomData<T>);

/// Static memory for one [`Counted`] at a time.
pub(crate) struct Place<T> {
    inner: UnsafeCell<MaybeUninit<Inner<T>>>,
    claim: Claim,
}

// SAFETY: only the thread that has the claim reaches the value, and it also drops it.
unsafe impl<T> Sync for Place<T> {}

impl<T> Place<T> {
    pub(crate) const fn new() -> Self {
        Self { inner: UnsafeCell::new(MaybeUninit::uninit()), claim: Claim::new() }
    }

    /// Calls `make` only once the claim is ours. The claim ends after the value has been dropped.
    #[inline]
    pub(crate) fn claim(&'static self, make: impl FnOnce() -> T) -> Result<Counted<T>> {
        self.claim.take()?;
        let inner = NonNull::from(&self.inner).cast::<Inner<T>>();
        // SAFETY: the claim makes the memory ours.
        unsafe {
            inner.write(Inner { value: make(), count: Cell::new(1), claim: Some(&self.claim) })
        };
        Ok(Counted(inner, PhantomData))
    }
}

impl<T> Counted<T> {
    #[cfg(feature = "alloc")]
    pub(crate) fn new(value: T) -> Self {
        let inner = Box::new(Inner { value, count: Cell::new(1), claim: None });
        Self(Box::leak(inner).into(), PhantomData)
    }

    #[inline(always)]
    fn inner(&self) -> &Inner<T> {
        // SAFETY: we hold a count.
        unsafe { self.0.as_ref() }
    }

    /// # Safety
    /// The last count has just gone.
    #[cold]
    #[inline(never)]
    unsafe fn free(inner: NonNull<Inner<T>>) {
        // SAFETY: nothing else reaches the value, and `claim` tells where it came from.
        unsafe {
            if let Some(claim) = inner.as_ref().claim {
                let _release = unwind::Defer(|| claim.release());
                inner.drop_in_place();
            } else {
                #[cfg(feature = "alloc")]
                drop(Box::from_raw(inner.as_ptr()));
            }
        }
    }
}

impl<T> Clone for Counted<T> {
    #[inline]
    fn clone(&self) -> Self {
        // Storing before the test makes it one instruction and a branch.
        self.inner().count.update(|count| count.wrapping_add(1));
        if self.inner().count.get() == 0 {
            unwind::abort(&"too many clones of a handle were leaked");
        }
        Self(self.0, PhantomData)
    }
}

impl<T> Deref for Counted<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        &self.inner().value
    }
}

impl<T> Drop for Counted<T> {
    #[inline]
    fn drop(&mut self) {
        self.inner().count.update(|count| count - 1);
        if self.inner().count.get() == 0 {
            // SAFETY: this was the last.
            unsafe { Self::free(self.0) };
        }
    }
}
