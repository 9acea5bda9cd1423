//! A lock that any task or thread can hold.

#![allow(unsafe_code)]

use std::cell::UnsafeCell;
use std::fmt;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::panic::Location;

use cokern::Result;

use super::Caller;
use super::deadlock::Holder;
use super::permits::PermitCounter;

/// Mutual exclusion between tasks on any core, and plain threads.
///
/// The holder may block. A panic releases the lock and does not poison it. Callers that wait for
/// each other's locks, or one for its own, are named on standard error.
pub struct Mutex<T: ?Sized> {
    semaphore: PermitCounter,
    holder: Holder,
    value: UnsafeCell<T>,
}

// SAFETY: the single permit gives one thread at a time the value, and the semaphore's lock orders
// their accesses.
unsafe impl<T: ?Sized + Send> Sync for Mutex<T> {}

/// The right to a [`Mutex`]'s value, until it is dropped.
#[must_use = "the lock is released at once"]
pub struct MutexGuard<'a, T: ?Sized> {
    mutex: &'a Mutex<T>,
    /// Makes it `Sync` only if the value is.
    access: PhantomData<&'a mut T>,
}

impl<T> Mutex<T> {
    /// An unlocked mutex.
    pub const fn new(value: T) -> Self {
        Self {
            semaphore: PermitCounter::new(1),
            holder: Holder::new(),
            value: UnsafeCell::new(value),
        }
    }

    /// The value.
    pub fn into_inner(self) -> T {
        self.value.into_inner()
    }
}

impl<T: ?Sized> Mutex<T> {
    /// Blocks until the caller has the lock.
    ///
    /// # Errors
    /// As [any blocking call](Caller#errors-of-blocking-calls).
    #[track_caller]
    pub fn lock<'c>(&self, caller: impl Into<Caller<'c>>) -> Result<MutexGuard<'_, T>> {
        let (caller, location) = (caller.into(), Location::caller());
        let mut listed = None;
        let acquired = self.semaphore.acquire(caller, "Mutex::lock", || {
            // SAFETY: `listed` is dropped in this call, which borrows the holder.
            listed = unsafe { self.holder.wait_for(caller, location) };
        });
        drop(listed);
        self.guard(acquired.inspect(|()| self.holder.set(Some(caller))))
    }

    /// Takes the lock if it is free.
    ///
    /// # Errors
    /// [`Error::WouldBlock`](cokern::Error::WouldBlock) if it is not.
    pub fn try_lock(&self) -> Result<MutexGuard<'_, T>> {
        self.guard(self.semaphore.try_acquire())
    }

    /// The value, which nobody else can have.
    pub fn get_mut(&mut self) -> &mut T {
        self.value.get_mut()
    }

    fn guard(&self, acquired: Result<()>) -> Result<MutexGuard<'_, T>> {
        acquired.map(|()| MutexGuard { mutex: self, access: PhantomData })
    }
}

impl<T: Default> Default for Mutex<T> {
    fn default() -> Self {
        Self::new(T::default())
    }
}

impl<T: ?Sized> fmt::Debug for Mutex<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let locked = self.semaphore.permits().taken > 0;
        f.debug_struct("Mutex").field("locked", &locked).finish_non_exhaustive()
    }
}

impl<T: ?Sized> Deref for MutexGuard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: the guard holds the only permit.
        unsafe { &*self.mutex.value.get() }
    }
}

impl<T: ?Sized> DerefMut for MutexGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: as in `deref`.
        unsafe { &mut *self.mutex.value.get() }
    }
}

impl<T: ?Sized> Drop for MutexGuard<'_, T> {
    fn drop(&mut self) {
        self.mutex.holder.set(None);
        self.mutex.semaphore.release();
    }
}

impl<T: ?Sized + fmt::Debug> fmt::Debug for MutexGuard<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (**self).fmt(f)
    }
}
