//! What handlers leave for the poller: the interrupts that have fired, and that it must not sleep.

#![allow(unsafe_code)]

use core::ptr;
use core::task::{RawWaker, RawWakerVTable, Waker};

use cokern::poller::Source;
use portable_atomic::{AtomicBool, AtomicU32, Ordering};

use crate::interrupt::COUNT;

static FIRED: [AtomicU32; COUNT as usize / 32] = [const { AtomicU32::new(0) }; _];

/// Set by an interrupt, the waker or a new watch. The poller then checks `FIRED` and does not
/// sleep.
pub(crate) static WOKEN: AtomicBool = AtomicBool::new(false);

/// A waker that sets [`WOKEN`].
#[inline]
pub(crate) fn waker() -> Waker {
    fn wake(_: *const ()) {
        WOKEN.store(true, Ordering::Release);
    }
    static TABLE: RawWakerVTable =
        RawWakerVTable::new(|data| RawWaker::new(data, &TABLE), wake, wake, |_| ());
    // SAFETY: the functions ignore the data, and are safe anywhere.
    unsafe { Waker::new(ptr::null(), &TABLE) }
}

#[inline]
pub(crate) fn set(source: Source) {
    cokern::note_stack_pointer();
    let (word, bit) = flag(source);
    word.fetch_or(bit, Ordering::Release);
    WOKEN.store(true, Ordering::Release);
}

/// Whether the source has fired since the last call.
pub(crate) fn take(source: Source) -> bool {
    let (word, bit) = flag(source);
    word.fetch_and(!bit, Ordering::Acquire) & bit != 0
}

#[inline]
fn flag(Source(number): Source) -> (&'static AtomicU32, u32) {
    (&FIRED[number as usize / 32 % FIRED.len()], 1 << (number % 32))
}
