//! The atomics behind every wake from another thread or an interrupt.
//!
//! With `--cfg loom` they are loom's, so that `tests/loom` explores the real code.

#![allow(unsafe_code)]

#[cfg(loom)]
pub(crate) use loom::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize, Ordering};
#[cfg(not(loom))]
pub(crate) use portable_atomic::{AtomicBool, AtomicPtr, AtomicUsize, Ordering};

/// Changes `word`, acquiring and releasing, and returns what it was.
#[inline]
pub(crate) fn update(word: &AtomicUsize, change: impl Fn(usize) -> usize) -> usize {
    // On a microcontroller this is a dozen instructions, which all callers share.
    #[cfg_attr(bare_metal, inline(never))]
    #[cfg_attr(not(bare_metal), inline)]
    fn replace(word: &AtomicUsize, old: usize, new: usize) -> bool {
        word.compare_exchange_weak(old, new, Ordering::AcqRel, Ordering::Relaxed).is_ok()
    }
    loop {
        let before = word.load(Ordering::Relaxed);
        if replace(word, before, change(before)) {
            return before;
        }
    }
}

/// Adds `amount`, wrapping, and returns what `word` was. On a microcontroller all callers share one
/// copy, with the strongest of their orderings.
#[inline(always)]
pub(crate) fn add(word: &AtomicUsize, amount: usize, order: Ordering) -> usize {
    #[inline(never)]
    fn shared(word: &AtomicUsize, amount: usize) -> usize {
        word.fetch_add(amount, Ordering::AcqRel)
    }
    if cfg!(bare_metal) { shared(word, amount) } else { word.fetch_add(amount, order) }
}

/// Sets `bits`, acquiring and releasing, and returns what `word` was.
#[cfg_attr(bare_metal, inline(never))]
#[cfg_attr(not(bare_metal), inline(always))]
pub(crate) fn set_bits(word: &AtomicUsize, bits: usize) -> usize {
    word.fetch_or(bits, Ordering::AcqRel)
}

/// Gives up `amount` of a count of references, and returns whether that was all of it. The caller
/// then sees everything that the other holders did.
///
/// # Safety
/// `count` is valid until the subtraction, and afterwards too if it was the last.
#[inline(always)]
pub(crate) unsafe fn release(count: *const AtomicUsize, amount: usize) -> bool {
    // SAFETY: as the caller promises.
    unsafe {
        if cfg!(bare_metal) {
            return add(&*count, amount.wrapping_neg(), Ordering::AcqRel) == amount;
        }
        let last = (*count).fetch_sub(amount, Ordering::Release) == amount;
        if last {
            // A load, since ThreadSanitizer does not understand a fence.
            (*count).load(Ordering::Acquire);
        }
        last
    }
}

/// Lets the holder of a briefly held lock get on.
#[inline]
pub(crate) fn relax() {
    #[cfg(loom)]
    loom::thread::yield_now();
    #[cfg(all(feature = "std", not(loom)))]
    std::thread::yield_now();
    #[cfg(not(feature = "std"))]
    core::hint::spin_loop();
}
