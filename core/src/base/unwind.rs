//! Panics, with and without `std`.

use core::mem::ManuallyDrop;

use super::Panic;

/// How a function ended.
pub(crate) type Outcome<T> = Result<T, Panic>;

/// Runs `f`. A panic is caught with `std`, and stops the program without.
#[inline]
pub(crate) fn catch<T>(f: impl FnOnce() -> T) -> Outcome<T> {
    #[cfg(feature = "std")]
    return std::panic::catch_unwind(core::panic::AssertUnwindSafe(f))
        .map_err(|payload| Panic { payload });
    #[cfg(not(feature = "std"))]
    {
        let stop = Abort;
        let value = f();
        core::mem::forget(stop);
        Ok(value)
    }
}

/// Drops `value` where a panic has nowhere to go. The panic hook has reported it by then.
#[inline]
pub(crate) fn discard<T>(value: T) {
    if core::mem::needs_drop::<T>() {
        // The payload's own destructor could panic again.
        let _ = ManuallyDrop::new(catch(|| drop(value)));
    }
}

/// Whether this thread is unwinding.
#[inline]
pub(crate) fn panicking() -> bool {
    #[cfg(feature = "std")]
    return std::thread::panicking();
    #[cfg(not(feature = "std"))]
    false
}

/// Stops the program, for when unwinding would free memory that is still in use.
#[cold]
pub(crate) extern "C" fn abort(reason: &&'static str) -> ! {
    // A panic cannot leave an `extern "C"` function.
    panic!("{}", *reason)
}

#[cfg(not(feature = "std"))]
struct Abort;

#[cfg(not(feature = "std"))]
impl Drop for Abort {
    fn drop(&mut self) {
        abort(&"catching a panic needs cokern's `std` feature");
    }
}

/// Runs a closure when dropped, whether by return or by unwinding.
pub(crate) struct Defer<F: FnMut()>(pub(crate) F);

impl<F: FnMut()> Drop for Defer<F> {
    #[inline]
    fn drop(&mut self) {
        (self.0)();
    }
}
