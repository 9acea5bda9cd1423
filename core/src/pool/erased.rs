//! A value of any type, with no allocation if it is small.

#![allow(unsafe_code)]

#[cfg(feature = "alloc")]
use alloc::boxed::Box;
use core::any::TypeId;
use core::cell::UnsafeCell;
use core::marker::PhantomData;
use core::mem::MaybeUninit;

/// Eight words.
type Room = [u64; size_of::<usize>()];

/// As `Option<Box<dyn Any>>`, but a value that fits lies within.
pub(super) struct Erased {
    kind: Option<&'static Kind>,
    room: UnsafeCell<MaybeUninit<Room>>,
    unsendable: PhantomData<*const ()>,
}

struct Kind {
    id: TypeId,
    drop: unsafe fn(*mut ()),
}

const fn fits<T>() -> bool {
    size_of::<T>() <= size_of::<Room>() && align_of::<T>() <= align_of::<Room>()
}

impl Erased {
    pub(super) const fn empty() -> Self {
        Self { kind: None, room: UnsafeCell::new(MaybeUninit::uninit()), unsendable: PhantomData }
    }

    /// Whether it can hold a `T`.
    pub(super) const fn accepts<T>() -> bool {
        fits::<T>() || cfg!(feature = "alloc")
    }

    /// Forgets what it held, and holds `value`.
    ///
    /// # Panics
    /// Unless it [accepts](Self::accepts) the type.
    #[inline]
    pub(super) fn put<T: 'static>(&mut self, value: T) {
        #[cfg(feature = "alloc")]
        if !fits::<T>() {
            return self.put_within(Box::new(value));
        }
        self.put_within(value);
    }

    #[inline]
    fn put_within<T: 'static>(&mut self, value: T) {
        assert!(fits::<T>());
        // SAFETY: it fits, and `drop` is called only with a pointer to it.
        unsafe {
            self.room.get().cast::<T>().write(value);
            self.kind = Some(
                &const { Kind { id: TypeId::of::<T>(), drop: |at| at.cast::<T>().drop_in_place() } },
            );
        }
    }

    #[inline]
    fn within<T: 'static>(&self) -> Option<*mut T> {
        (self.kind?.id == TypeId::of::<T>()).then(|| self.room.get().cast())
    }

    /// The value, if it is a `T`.
    pub(super) fn get<T: 'static>(&self) -> Option<&T> {
        // SAFETY: `within` gives a pointer to a live value of the type.
        unsafe {
            #[cfg(feature = "alloc")]
            if !fits::<T>() {
                return self.within::<Box<T>>().map(|boxed| &**boxed);
            }
            self.within().map(|value| &*value)
        }
    }

    /// Moves the value out, if it is a `T`.
    #[inline]
    pub(super) fn take<T: 'static>(&mut self) -> Option<T> {
        #[cfg(feature = "alloc")]
        if !fits::<T>() {
            return self.take_within::<Box<T>>().map(|boxed| *boxed);
        }
        self.take_within()
    }

    #[inline]
    fn take_within<T: 'static>(&mut self) -> Option<T> {
        let value = self.within::<T>()?;
        self.kind = None;
        // SAFETY: it was a live `T`, and is no longer ours.
        Some(unsafe { value.read() })
    }
}

impl Drop for Erased {
    #[inline]
    fn drop(&mut self) {
        if let Some(kind) = self.kind {
            // SAFETY: the kind is that of the value.
            unsafe { (kind.drop)(self.room.get().cast()) };
        }
    }
}
