//! Coroutine-locals.

#![allow(unsafe_code)]

use core::cell::UnsafeCell;
use core::fmt;
use core::marker::PhantomData;

use crate::base::{Error, Result};
use crate::coroutine::Yielder;
use crate::kernel::Cx;

/// Declares [`LocalKey`]s, like `thread_local!`.
///
/// ```
/// use core::cell::Cell;
///
/// cokern::coroutine_local! {
///     static REQUEST: Cell<u32> = Cell::new(0);
/// }
///
/// fn handle(cx: &cokern::Cx, request: u32) -> cokern::Result<u32> {
///     REQUEST.with(cx, |own| own.set(request))?;
///     cx.yield_now()?;
///     REQUEST.with(cx, Cell::get)
/// }
/// # let mut kernel = cokern::Kernel::new(cokern_mock::Mock::new());
/// # let tasks = [1, 2].map(|n| kernel.spawn(move |cx| handle(cx, n)).unwrap());
/// # assert_eq!(tasks.map(|task| kernel.join(task).unwrap()), [Ok(1), Ok(2)]);
/// ```
#[macro_export]
macro_rules! coroutine_local {
    ($($(#[$attribute:meta])* $visibility:vis static $name:ident: $type:ty = $init:expr);+ $(;)?) => {
        $(
            $(#[$attribute])*
            $visibility static $name: $crate::task::LocalKey<$type> =
                $crate::task::LocalKey::new(|| $init);
        )+
    };
}

/// A value of which each task and each coroutine has its own, made at its first use.
///
/// The values are dropped, newest first, when their owner's function has ended. They lie in the room
/// given with `locals` on either builder, and beyond that, with `alloc`, on the heap.
pub struct LocalKey<T: 'static> {
    init: fn() -> T,
    /// A key is known by its address; with this, two can never be merged into one constant.
    _unique: UnsafeCell<u8>,
    invariant: PhantomData<fn(T) -> T>,
}

// SAFETY: the cell is never used, and a value never leaves its owner.
unsafe impl<T> Sync for LocalKey<T> {}

impl<T> LocalKey<T> {
    /// A key whose values are made by `init`. [`coroutine_local!`] is the usual way to write it.
    pub const fn new(init: fn() -> T) -> Self {
        Self { init, _unique: UnsafeCell::new(0), invariant: PhantomData }
    }

    /// Calls `f` with the caller's own value. `f` may block or suspend.
    ///
    /// `owner` is the task's [`Cx`], or the coroutine's [`Yielder`]. A coroutine has its own values
    /// even when [`Cx::resume`] runs it and it passes a `Cx`.
    ///
    /// # Errors
    /// [`Error::WrongContext`] if the caller does not run on `owner`; [`Error::Full`] or
    /// [`Error::OutOfMemory`] if there is no room for the value; [`Error::Closed`] in the destructor
    /// of a local, for a value that is not there.
    pub fn with<R>(&'static self, owner: &impl LocalOwner, f: impl FnOnce(&T) -> R) -> Result<R> {
        // SAFETY: we run on the owner, which therefore outlives this frame. Keys are invariant in
        // `T`, and no two have the same address.
        let value = unsafe {
            owner.running()?.0.as_ref().local(core::ptr::from_ref(self).cast(), self.init)
        }?;
        Ok(f(value))
    }
}

impl<T> fmt::Debug for LocalKey<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LocalKey").finish_non_exhaustive()
    }
}

/// A [`Cx`] or a [`Yielder`].
pub trait LocalOwner: sealed::Owner {}

impl LocalOwner for Cx {}
impl<I, Y> LocalOwner for Yielder<I, Y> {}

#[allow(unreachable_pub, missing_debug_implementations)]
mod sealed {
    pub struct Running(pub(super) core::ptr::NonNull<crate::stack::Header>);

    pub trait Owner {
        fn running(&self) -> crate::Result<Running>;
    }
}

impl sealed::Owner for Cx {
    fn running(&self) -> Result<sealed::Running> {
        // SAFETY: the task is not kept, and the owner outlives the frames that run on it.
        unsafe { self.own_task() }
            .map(|task| sealed::Running(task.header().innermost_owner().into()))
    }
}

impl<I, Y> sealed::Owner for Yielder<I, Y> {
    fn running(&self) -> Result<sealed::Running> {
        Yielder::running(self).map(sealed::Running).ok_or(Error::WrongContext)
    }
}
