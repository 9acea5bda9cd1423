//! The atomics behind every wake from another thread or an interrupt.

pub(crate) use portable_atomic::{AtomicBool, AtomicPtr, AtomicUsize, Ordering, fence};

/// Lets the holder of a briefly held lock get on.
#[inline]
pub(crate) fn relax() {
    #[cfg(feature = "std")]
    std::thread::yield_now();
    #[cfg(not(feature = "std"))]
    core::hint::spin_loop();
}
