//! Interrupts as the poller's sources.
//!
//! A handler calls [`fire`] with a number, usually its own, and a task waits on that number's
//! [`source`]. An interrupt that fires while no task waits is remembered, once. The handler still has
//! to quieten its device.

#![allow(unsafe_code)]

use core::ptr;
use core::task::{RawWaker, RawWakerVTable, Waker};

use cokern::poller::Source;
use portable_atomic::{AtomicBool, AtomicU32, Ordering};

/// Interrupt numbers are below this.
pub const COUNT: u16 = 512;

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

/// The source for [`Cx::wait`](cokern::Cx::wait) that [`fire`] makes ready.
pub const fn source(number: u16) -> Source {
    Source(number as u64)
}

/// Makes the interrupt's source ready. Safe to call from any handler.
///
/// # Panics
/// If `number` is not below [`COUNT`].
#[inline]
pub fn fire(number: u16) {
    assert!(number < COUNT, "interrupt numbers are below 512");
    let (word, bit) = flag(source(number));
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
