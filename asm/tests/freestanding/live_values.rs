//! Keeps more values live across a switch than the usual registers hold. `.ci/checks/switch` reads
//! what it compiles to for a processor with APX.

#![no_std]

use cokern_asm::{Context, switch};

#[unsafe(no_mangle)]
unsafe fn live_values(from: &Context, to: &Context, values: *mut u64) {
    // SAFETY: it is never run.
    unsafe {
        let kept: [u64; 8] = core::array::from_fn(|index| values.add(index).read_volatile());
        switch(from, to, core::ptr::null_mut());
        kept.into_iter().for_each(|value| values.write_volatile(value));
    }
}
