//! Whether simulated firmware has masked its interrupts.

#![allow(unsafe_code)]

use std::format;

/// `critical-section` has no such query. But it notes in each restore state whether the section was
/// nested, so the first of two is like the second only inside another.
pub(super) fn in_critical_section() -> bool {
    // SAFETY: both are released, in reverse order.
    let (first, second) = unsafe {
        let (first, second) = (critical_section::acquire(), critical_section::acquire());
        critical_section::release(second);
        critical_section::release(first);
        (first, second)
    };
    format!("{first:?}") == format!("{second:?}")
}
