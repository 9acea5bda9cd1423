//! One file per architecture, with the same items in each. `x86_64.rs` explains them in full.

#![allow(unsafe_code)]

#[cfg_attr(switch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(switch = "arm", path = "arm.rs")]
#[cfg_attr(switch = "cortex_m", path = "cortex_m.rs")]
#[cfg_attr(switch = "riscv", path = "riscv.rs")]
#[cfg_attr(switch = "ucontext", path = "ucontext.rs")]
#[cfg_attr(switch = "x86", path = "x86.rs")]
#[cfg_attr(all(switch = "x86_64", not(windows)), path = "x86_64.rs")]
#[cfg_attr(all(switch = "x86_64", windows), path = "x86_64_windows.rs")]
mod native;
#[cfg(switch = "x86_64")]
mod x86_64_hints;

#[cfg(all(switch = "x86_64", not(annotated)))]
pub(crate) use native::switch_sharing;
#[cfg(sibling_switch)]
pub(crate) use native::switch_siblings;
pub(crate) use native::{FRAME_BIAS, first_frame, switch};
pub use native::{STACK_ALIGN, prefetch, stack_pointer};
#[cfg(windows)]
pub(crate) use native::{set_growth, stack_limit};

/// The bytes that every stack loses to the switch, beyond a few words.
pub const STACK_OVERHEAD: usize = if cfg!(switch = "ucontext") { 12 * 1024 } else { 0 };

/// A dummy saved context. Its resume address is null, which ends a backtrace.
#[inline]
pub(crate) fn detached() -> *mut u8 {
    static FRAME: [usize; if cfg!(windows) { 8 } else { 4 }] = [0; _];
    FRAME.as_ptr().cast_mut().cast::<u8>().wrapping_add(FRAME_BIAS)
}

/// The address in `root` that follows the link in a [`Parent`](crate::Parent), so that the pair
/// looks like a frame-pointer record.
#[inline]
pub(crate) fn root_return_address() -> usize {
    // Backtrace tools step back from a return address to find the call, which must still be in
    // `root`.
    native::root as *const () as usize + 4
}

/// Writes `value` just below `top`, and returns its address.
///
/// # Safety
/// `top` is aligned for `T`, with writable memory below it.
#[inline]
pub(crate) unsafe fn push<T>(top: *mut u8, value: T) -> *mut u8 {
    // SAFETY: the caller vouches for the memory.
    unsafe {
        let place = top.cast::<T>().sub(1);
        place.write(value);
        place.cast()
    }
}
