//! Opaque handles, which check their thread and refuse to be freed while in use.

#![allow(unsafe_code)]

use core::cell::Cell;
use core::ffi::{c_int, c_void};
use core::ops::Deref;
use core::ptr::NonNull;

use crate::context::inside;
use crate::status::{Errno, Result, code, required, status};

/// What a handle points to.
#[repr(C)]
struct Slot<T> {
    value: T,
    thread: u64,
    users: Cell<usize>,
}

/// A number for this thread. Unlike `pthread_self`, it is never reused after the thread ends.
#[cfg(target_os = "linux")]
fn thread() -> u64 {
    use std::sync::atomic::{AtomicU64, Ordering};
    static THREADS: AtomicU64 = AtomicU64::new(0);
    thread_local!(static NUMBER: u64 = THREADS.fetch_add(1, Ordering::Relaxed));
    NUMBER.with(|number| *number)
}

#[cfg(not(target_os = "linux"))]
fn thread() -> u64 {
    0
}

/// Where handles come from: the heap on Linux, and elsewhere what the caller has supplied.
pub(crate) struct Memory {
    #[cfg(not(target_os = "linux"))]
    pub(crate) rest: crate::freestanding::Region,
}

impl Memory {
    #[cfg(target_os = "linux")]
    pub(crate) const HEAP: Self = Self {};

    /// # Safety
    /// `size` bytes at `start` are ours until all that is made in them has been freed.
    #[cfg(not(target_os = "linux"))]
    pub(crate) unsafe fn new(start: *mut c_void, size: usize) -> Result<Self> {
        // SAFETY: as the caller promises.
        Ok(Self { rest: unsafe { crate::freestanding::Region::new(start, size) }? })
    }

    /// # Safety
    /// None on Linux, where cokern maps its own stacks and so refuses the caller's memory.
    #[cfg(target_os = "linux")]
    pub(crate) unsafe fn new(start: *mut c_void, _size: usize) -> Result<Self> {
        if start.is_null() { Ok(Self::HEAP) } else { Err(Errno(code::EOPNOTSUPP)) }
    }

    /// Makes a handle. It allocates first, since `make` may start a task, which could not be undone
    /// if the allocation then failed.
    pub(crate) fn handle<T>(self, make: impl FnOnce(Self) -> Result<T>) -> Result<*mut T> {
        #[cfg(target_os = "linux")]
        let (slot, rest) = {
            // SAFETY: a slot's size is not zero.
            let room = unsafe { std::alloc::alloc(core::alloc::Layout::new::<Slot<T>>()) };
            (NonNull::new(room).ok_or(Errno(code::ENOMEM))?.cast::<Slot<T>>(), self)
        };
        #[cfg(not(target_os = "linux"))]
        let (slot, rest) =
            self.rest.split::<Slot<T>>().map(|(slot, rest)| (slot, Self { rest }))?;
        // SAFETY: the room is unused.
        unsafe {
            let value = make(rest).inspect_err(|_| release(slot))?;
            slot.write(Slot { value, thread: thread(), users: Cell::new(0) });
        }
        Ok(slot.as_ptr().cast())
    }
}

/// # Safety
/// The slot came from [`Memory::handle`], holds no value, and is not used again.
unsafe fn release<T>(_slot: NonNull<Slot<T>>) {
    #[cfg(target_os = "linux")]
    // SAFETY: as the caller promises.
    unsafe {
        std::alloc::dealloc(_slot.as_ptr().cast(), core::alloc::Layout::new::<Slot<T>>())
    };
}

/// A handle that a call is using. While this exists, freeing the handle fails with `EBUSY`.
pub(crate) struct InUse<T>(NonNull<Slot<T>>);

/// # Safety
/// `handle` is null, or came from [`Memory::handle`] and has not been freed.
pub(crate) unsafe fn open<T>(handle: *mut T) -> Result<InUse<T>> {
    let slot = required(NonNull::new(handle))?.cast::<Slot<T>>();
    // SAFETY: as the caller promises. Other threads read only `thread`, which never changes.
    unsafe {
        if (*slot.as_ptr()).thread != thread() {
            return Err(Errno(code::EPERM));
        }
        slot.as_ref().users.update(|count| count + 1);
    }
    Ok(InUse(slot))
}

impl<T> InUse<T> {
    fn slot(&self) -> &Slot<T> {
        // SAFETY: a slot with users is not freed.
        unsafe { self.0.as_ref() }
    }

    /// Fails if another call is using the handle.
    pub(crate) fn check_alone(&self) -> Result {
        if self.slot().users.get() > 1 { Err(Errno(code::EBUSY)) } else { Ok(()) }
    }

    /// Frees the handle, and returns its value.
    pub(crate) fn free(self) -> Result<T> {
        self.check_alone()?;
        let slot = core::mem::ManuallyDrop::new(self).0;
        // SAFETY: we are its last user.
        unsafe {
            let value = slot.read().value;
            release(slot);
            Ok(value)
        }
    }
}

impl<T> Deref for InUse<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.slot().value
    }
}

impl<T> Drop for InUse<T> {
    fn drop(&mut self) {
        self.slot().users.update(|count| count - 1);
    }
}

/// The body of a function that makes a handle on the heap.
#[cfg(target_os = "linux")]
pub(crate) fn create<T>(place: Option<&mut *mut T>, make: impl FnOnce() -> Result<T>) -> c_int {
    status(|| {
        let place = required(place)?;
        *place = inside(|| Memory::HEAP.handle(|_| make()))?;
        Ok(())
    })
}

/// The body of a function that uses a handle.
///
/// # Safety
/// As [`open`].
pub(crate) unsafe fn with<T>(handle: *mut T, f: impl FnOnce(&T) -> Result) -> c_int {
    // SAFETY: as the caller promises.
    status(|| f(&*unsafe { open(handle) }?))
}

/// [`with`] for an operation that cannot fail or wait. It runs [`inside`], since waking a task can
/// call the poller, whose libc calls must not be hooked.
///
/// # Safety
/// As [`open`].
pub(crate) unsafe fn with_inside<T>(handle: *mut T, f: impl FnOnce(&T)) -> c_int {
    let body = |value: &T| {
        inside(|| f(value));
        Ok(())
    };
    // SAFETY: as the caller promises.
    unsafe { with(handle, body) }
}

/// The body of a function that frees a handle.
///
/// # Safety
/// As [`open`].
pub(crate) unsafe fn destroy<T>(handle: *mut T) -> c_int {
    // SAFETY: as the caller promises.
    status(|| inside(|| unsafe { open(handle) }?.free().map(drop)))
}
