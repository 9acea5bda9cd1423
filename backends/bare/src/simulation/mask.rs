//! Whether simulated firmware has masked its interrupts.

#![allow(unsafe_code)]

use core::mem::transmute;

use critical_section::{RawRestoreState, RestoreState};

/// `critical-section` has no such query. But its implementation notes in each restore state whether the
/// section was nested, so the first of two is like the second only inside another.
pub(super) fn in_critical_section() -> bool {
    // SAFETY: both are released, in reverse order. A restore state holds the raw one, and `transmute`
    // checks that it has no room for anything else.
    unsafe {
        let states = [critical_section::acquire(), critical_section::acquire()];
        critical_section::release(states[1]);
        critical_section::release(states[0]);
        let [first, second] = transmute::<[RestoreState; 2], [RawRestoreState; 2]>(states);
        first == second
    }
}
