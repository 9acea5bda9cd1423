//! A lock for many readers or one writer.

use core::cell::{Cell, Ref, RefCell, RefMut};
use core::num::NonZeroUsize;

use super::mutex::{guard, lock};
use super::{Permit, Semaphore};
use crate::base::Result;
use crate::inspect::TaskId;
use crate::kernel::Cx;

/// A reader takes one permit, and a writer all. A `RefCell` counts this many borrows.
const ALL: usize = isize::MAX as usize;

/// Gives the use of a `T` to any number of readers or to one writer, also across blocking calls.
///
/// Tasks get it in order of arrival, neighbouring readers together, so neither side starves. A
/// second read by one task therefore deadlocks if a writer waits, which is reported as for a
/// [`Mutex`](super::Mutex). A panic does not poison it.
pub struct RwLock<T: ?Sized> {
    permits: Semaphore,
    readers: Readers,
    value: RefCell<T>,
}

/// Shared use of an [`RwLock`]'s value. Dropping it unlocks.
#[must_use = "dropping it unlocks"]
pub struct RwLockReadGuard<'a, T: ?Sized> {
    // Dropped before the permit, here and below.
    value: Ref<'a, T>,
    _permit: ReadPermit<'a>,
}

/// Sole use of an [`RwLock`]'s value. Dropping it unlocks.
#[must_use = "dropping it unlocks"]
pub struct RwLockWriteGuard<'a, T: ?Sized> {
    value: RefMut<'a, T>,
    _permit: Permit<'a>,
}

lock!(RwLock, ALL, readers: Cell::new((0, 0)));
guard!(RwLockReadGuard);
guard!(mut RwLockWriteGuard);

impl<T: ?Sized> RwLock<T> {
    /// Blocks until every writer that came earlier is done.
    ///
    /// # Errors
    /// As [any blocking call](Cx#errors-of-blocking-calls). The task then does not hold the lock.
    #[inline]
    #[track_caller]
    pub fn read(&self, cx: &Cx) -> Result<RwLockReadGuard<'_, T>> {
        self.permits.acquire_as(cx, 1, "RwLock::read").map(|permit| self.read_guard(permit))
    }

    /// Blocks until everyone who came earlier is done.
    ///
    /// # Errors
    /// As [`read`](Self::read). Readers that waited only for this task then get in.
    #[inline]
    #[track_caller]
    pub fn write(&self, cx: &Cx) -> Result<RwLockWriteGuard<'_, T>> {
        let _permit = self.permits.acquire_as(cx, ALL, "RwLock::write")?;
        Ok(RwLockWriteGuard { value: self.value.borrow_mut(), _permit })
    }

    /// Locks for reading, if no writer holds the lock or waits for it.
    ///
    /// # Errors
    /// [`Error::WouldBlock`](crate::Error::WouldBlock) otherwise.
    #[inline]
    pub fn try_read(&self) -> Result<RwLockReadGuard<'_, T>> {
        self.permits.try_acquire().map(|permit| self.read_guard(permit))
    }

    /// Locks for writing, if nobody holds the lock.
    ///
    /// # Errors
    /// [`Error::WouldBlock`](crate::Error::WouldBlock) otherwise.
    #[inline]
    pub fn try_write(&self) -> Result<RwLockWriteGuard<'_, T>> {
        let _permit = self.permits.try_acquire_many(ALL)?;
        Ok(RwLockWriteGuard { value: self.value.borrow_mut(), _permit })
    }

    #[inline]
    fn read_guard<'a>(&'a self, permit: Permit<'a>) -> RwLockReadGuard<'a, T> {
        if let Some(task) = permit.task() {
            self.readers.update(|(count, numbers)| (count + 1, numbers ^ task.0.get()));
        }
        let _permit = ReadPermit { readers: &self.readers, permit };
        RwLockReadGuard { value: self.value.borrow(), _permit }
    }
}

/// For deadlock reports: the count of readers with a known `TaskId`, and the XOR of those ids. With
/// one reader left, the XOR is its id.
type Readers = Cell<(usize, usize)>;

struct ReadPermit<'a> {
    readers: &'a Readers,
    permit: Permit<'a>,
}

impl Drop for ReadPermit<'_> {
    #[inline]
    fn drop(&mut self) {
        let Some(task) = self.permit.task() else { return };
        self.readers.update(|(count, numbers)| (count - 1, numbers ^ task.0.get()));
        if let (1, number) = self.readers.get() {
            self.permit.name_as_holder(NonZeroUsize::new(number).map(TaskId));
        }
    }
}
