//! A job's function or result, with no allocation if it is small.

#![allow(unsafe_code)]

#[cfg(feature = "alloc")]
use alloc::boxed::Box;
use core::any::TypeId;
use core::cell::Cell;
use core::marker::PhantomData;
use core::mem::MaybeUninit;

use crate::kernel::Cx;

/// Eight words.
type Room = [u64; size_of::<usize>()];

/// As `Cell<Option<Box<dyn Any>>>`, but a value that fits lies within. It never lends the value.
pub(super) struct Erased {
    kind: Cell<Option<&'static Kind>>,
    room: Cell<MaybeUninit<Room>>,
    unsendable: PhantomData<*const ()>,
}

struct Kind {
    id: TypeId,
    drop: unsafe fn(*mut ()),
    call: Call,
}

/// [`Erased::call`] for one kind, which is that of the value.
type Call = unsafe fn(&Erased, &Cx, &Cell<bool>);

impl Kind {
    const fn of<T: 'static>(call: Call) -> Self {
        // SAFETY: `drop` is called only with a pointer to a `T`.
        Self { id: TypeId::of::<T>(), drop: |at| unsafe { at.cast::<T>().drop_in_place() }, call }
    }
}

const fn fits<T>() -> bool {
    size_of::<T>() <= size_of::<Room>() && align_of::<T>() <= align_of::<Room>()
}

impl Default for Erased {
    fn default() -> Self {
        Self {
            kind: Cell::new(None),
            room: Cell::new(MaybeUninit::uninit()),
            unsendable: PhantomData,
        }
    }
}

impl Erased {
    /// Whether it can hold a `T`.
    pub(super) const fn accepts<T>() -> bool {
        fits::<T>() || cfg!(feature = "alloc")
    }

    /// Forgets what it held, and holds `function`.
    ///
    /// # Panics
    /// Unless it [accepts](Self::accepts) the type.
    #[inline]
    pub(super) fn put_function<F: FnOnce(&Cx) -> T + 'static, T: 'static>(&self, function: F) {
        #[cfg(feature = "alloc")]
        if !fits::<F>() {
            return self.put_function_within(Box::new(function));
        }
        self.put_function_within(function);
    }

    #[inline]
    fn put_function_within<F: FnOnce(&Cx) -> T + 'static, T: 'static>(&self, function: F) {
        let kind = &const {
            Kind::of::<F>(|this, cx, wanted| {
                // SAFETY: `call` has found this kind.
                let result = unsafe { this.read::<F>() }(cx);
                if wanted.get() {
                    this.put(result);
                }
            })
        };
        // SAFETY: the kind is that of `F`.
        unsafe { self.write(function, kind) };
    }

    /// If it holds a function, calls that. It then holds the result, if that is `wanted` by then.
    #[inline]
    pub(super) fn call(&self, cx: &Cx, wanted: &Cell<bool>) {
        if let Some(kind) = self.kind.get() {
            // SAFETY: the kind is that of the value.
            unsafe { (kind.call)(self, cx, wanted) };
        }
    }

    #[inline]
    fn put<T: 'static>(&self, value: T) {
        // SAFETY: each kind is that of its value.
        unsafe {
            #[cfg(feature = "alloc")]
            if !fits::<T>() {
                return self.write(Box::new(value), &const { Kind::of::<Box<T>>(|_, _, _| ()) });
            }
            self.write(value, &const { Kind::of::<T>(|_, _, _| ()) });
        }
    }

    /// # Safety
    /// `kind` was made for `T`.
    #[inline]
    unsafe fn write<T>(&self, value: T, kind: &'static Kind) {
        assert!(fits::<T>());
        // SAFETY: it fits, and the room is never borrowed.
        unsafe { self.room.as_ptr().cast::<T>().write(value) };
        self.kind.set(Some(kind));
    }

    /// # Safety
    /// A `T` lies within.
    #[inline]
    unsafe fn read<T>(&self) -> T {
        self.kind.set(None);
        // SAFETY: as the caller promises, and it is no longer ours.
        unsafe { self.room.as_ptr().cast::<T>().read() }
    }

    /// Moves the value out, if it is a `T`.
    #[inline]
    pub(super) fn take<T: 'static>(&self) -> Option<T> {
        #[cfg(feature = "alloc")]
        if !fits::<T>() {
            return self.take_within::<Box<T>>().map(|boxed| *boxed);
        }
        self.take_within()
    }

    #[inline]
    fn take_within<T: 'static>(&self) -> Option<T> {
        self.kind.get().filter(|kind| kind.id == TypeId::of::<T>())?;
        // SAFETY: the kind says so.
        Some(unsafe { self.read() })
    }

    /// Moves the value out, whatever its type.
    pub(super) fn take_any(&self) -> Self {
        Self { kind: Cell::new(self.kind.take()), room: self.room.clone(), unsendable: PhantomData }
    }
}

impl Drop for Erased {
    #[inline]
    fn drop(&mut self) {
        if let Some(kind) = self.kind.get() {
            // SAFETY: the kind is that of the value.
            unsafe { (kind.drop)(self.room.as_ptr().cast()) };
        }
    }
}
