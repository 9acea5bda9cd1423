//! Sharing a value with or without a heap.

#[cfg(feature = "alloc")]
use alloc::rc::Rc;
use core::fmt;
use core::ops::Deref;

/// A `&'static T` or, with `alloc`, an `Rc<T>`. Made with `into()` from either.
pub struct Shared<T: ?Sized + 'static>(Owner<T>);

enum Owner<T: ?Sized + 'static> {
    // The marker keeps the type `!Send` whichever features are on.
    Static(&'static T, core::marker::PhantomData<*const ()>),
    #[cfg(feature = "alloc")]
    Counted(Rc<T>),
}

impl<T: ?Sized> From<&'static T> for Shared<T> {
    fn from(value: &'static T) -> Self {
        Self(Owner::Static(value, core::marker::PhantomData))
    }
}

#[cfg(feature = "alloc")]
impl<T: ?Sized> From<Rc<T>> for Shared<T> {
    fn from(value: Rc<T>) -> Self {
        Self(Owner::Counted(value))
    }
}

impl<T: ?Sized> Clone for Shared<T> {
    fn clone(&self) -> Self {
        match &self.0 {
            Owner::Static(value, _) => (*value).into(),
            #[cfg(feature = "alloc")]
            Owner::Counted(value) => Rc::clone(value).into(),
        }
    }
}

impl<T: ?Sized> Deref for Shared<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        match &self.0 {
            Owner::Static(value, _) => value,
            #[cfg(feature = "alloc")]
            Owner::Counted(value) => value,
        }
    }
}

impl<T: ?Sized> fmt::Debug for Shared<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Shared").finish_non_exhaustive()
    }
}

/// Lets `Shared<dyn Trait>` be made straight from a reference or `Rc` of an implementer.
macro_rules! shared_from_implementers {
    ($trait:ident) => {
        impl<T: $trait + 'static> From<&'static T> for $crate::Shared<dyn $trait> {
            fn from(value: &'static T) -> Self {
                Self::from(value as &'static dyn $trait)
            }
        }

        #[cfg(feature = "alloc")]
        impl<T: $trait + 'static> From<alloc::rc::Rc<T>> for $crate::Shared<dyn $trait> {
            fn from(value: alloc::rc::Rc<T>) -> Self {
                Self::from(value as alloc::rc::Rc<dyn $trait>)
            }
        }
    };
}
pub(crate) use shared_from_implementers;
