//! A lock that can be held across blocking calls.

use core::cell::{RefCell, RefMut};

use super::{Permit, Semaphore};
use crate::base::Result;
use crate::kernel::Cx;

/// Gives one task at a time the use of a `T`, also across blocking calls.
///
/// Unlocking hands it to the task that has waited longest. It is not re-entrant, and a panic does
/// not poison it. With `std`, tasks that wait for each other's locks, or one for its own, are named
/// on standard error after a second or so.
///
/// ```
/// # let mut kernel = cokern::Kernel::new(cokern_mock::Mock::new());
/// # let task = kernel.spawn(|cx| {
/// let total = cokern::sync::Mutex::new(0);
/// cx.scope(|scope| {
///     for _ in 0..3 {
///         scope.spawn(|cx| *total.lock(cx).unwrap() += 1).unwrap().detach();
///     }
/// });
/// assert_eq!(total.into_inner(), 3);
/// # }).unwrap();
/// # kernel.join(task).unwrap();
/// ```
pub struct Mutex<T: ?Sized> {
    permits: Semaphore,
    value: RefCell<T>,
}

/// The use of a [`Mutex`]'s value. Dropping it unlocks.
#[must_use = "dropping it unlocks"]
pub struct MutexGuard<'a, T: ?Sized> {
    // Dropped before the permit, whose release may let others in.
    value: RefMut<'a, T>,
    _permit: Permit<'a>,
    pub(super) mutex: &'a Mutex<T>,
}

/// What [`Mutex`] and [`RwLock`](super::RwLock) have in common.
macro_rules! lock {
    ($lock:ident, $permits:expr $(, $field:ident: $initial:expr)*) => {
        impl<T> $lock<T> {
            /// An unlocked lock around `value`.
            pub const fn new(value: T) -> Self {
                Self { permits: Semaphore::new($permits), $($field: $initial,)* value: RefCell::new(value) }
            }

            /// The value.
            pub fn into_inner(self) -> T {
                self.value.into_inner()
            }
        }

        impl<T: ?Sized> $lock<T> {
            /// The value, which needs no locking while the lock is borrowed mutably.
            pub fn get_mut(&mut self) -> &mut T {
                self.value.get_mut()
            }
        }

        impl<T: Default> Default for $lock<T> {
            fn default() -> Self {
                Self::new(T::default())
            }
        }

        impl<T> From<T> for $lock<T> {
            fn from(value: T) -> Self {
                Self::new(value)
            }
        }

        /// Leaves the value out: formatting it could block, and let a writer in.
        impl<T: ?Sized> core::fmt::Debug for $lock<T> {
            fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
                let locked = self.permits.available_permits() < $permits;
                f.debug_struct(stringify!($lock)).field("locked", &locked).finish_non_exhaustive()
            }
        }
    };
}

/// Makes a guard stand for its field `value`.
macro_rules! guard {
    (mut $guard:ident) => {
        guard!($guard);

        impl<T: ?Sized> core::ops::DerefMut for $guard<'_, T> {
            #[inline]
            fn deref_mut(&mut self) -> &mut T {
                &mut self.value
            }
        }
    };
    ($guard:ident) => {
        impl<T: ?Sized> core::ops::Deref for $guard<'_, T> {
            type Target = T;

            #[inline]
            fn deref(&self) -> &T {
                &self.value
            }
        }

        impl<T: ?Sized + core::fmt::Debug> core::fmt::Debug for $guard<'_, T> {
            fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
                T::fmt(self, f)
            }
        }

        impl<T: ?Sized + core::fmt::Display> core::fmt::Display for $guard<'_, T> {
            fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
                T::fmt(self, f)
            }
        }
    };
}

pub(super) use {guard, lock};

lock!(Mutex, 1);
guard!(mut MutexGuard);

impl<T: ?Sized> Mutex<T> {
    /// Blocks until it has the lock.
    ///
    /// # Errors
    /// As [any blocking call](Cx#errors-of-blocking-calls). The task then does not hold the lock.
    #[inline]
    #[track_caller]
    pub fn lock(&self, cx: &Cx) -> Result<MutexGuard<'_, T>> {
        self.permits.acquire_as(cx, 1, "Mutex::lock").map(|permit| self.guard(permit))
    }

    /// Takes the lock if it is free. It works outside tasks too, so reports cannot name the holder.
    ///
    /// # Errors
    /// [`Error::WouldBlock`](crate::Error::WouldBlock) if it is held.
    #[inline]
    pub fn try_lock(&self) -> Result<MutexGuard<'_, T>> {
        self.permits.try_acquire().map(|permit| self.guard(permit))
    }

    /// Locks for the calling task, which may block, whether or not it is cancelled.
    #[track_caller]
    pub(super) fn relock(&self, cx: &Cx) -> MutexGuard<'_, T> {
        match self.permits.acquire_uncancellable(cx, "Mutex::lock") {
            Ok(permit) => self.guard(permit),
            Err(_) => unreachable!("an uncancellable wait with no deadline failed"),
        }
    }

    #[inline]
    fn guard<'a>(&'a self, permit: Permit<'a>) -> MutexGuard<'a, T> {
        MutexGuard { value: self.value.borrow_mut(), _permit: permit, mutex: self }
    }
}
