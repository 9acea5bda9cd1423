//! What a target with no operating system needs: memory from the caller, and a way to stop.

#![allow(unsafe_code)]

use core::ffi::{c_char, c_void};
use core::fmt::{self, Write};
use core::mem::MaybeUninit;
use core::ptr::NonNull;

use cokern::Error;
use cokern::stack::Stack;
use cokern_bare::guard::{self, Overflow};

use crate::status::{Result, required};

unsafe extern "C" {
    /// Freestanding only: the program defines this. It gets the reason for a fatal error, such as a
    /// stack overflow, and must not return.
    #[allow(unreachable_pub, reason = "the header declares it")]
    pub fn cokern_fatal(message: *const c_char) -> !;
}

/// cbindgen:ignore
#[cfg(stack_limit)]
static GUARD: guard::StackLimit = guard::StackLimit::new(overflowed);
/// cbindgen:ignore
#[cfg(not(stack_limit))]
// SAFETY: the manual makes the caller responsible for stack sizes, and allows only one core.
static GUARD: guard::Canary = unsafe { guard::Canary::new(overflowed) };

fn overflowed(overflow: Overflow<'_>) -> ! {
    stop(format_args!("{overflow}"))
}

/// Freestanding only: call this first in the `HardFault` handler, and in `UsageFault` if that is
/// enabled. If the fault is a task's stack overflow, as it can be on Armv8-M mainline, this calls
/// `cokern_fatal`. Otherwise it returns.
#[unsafe(no_mangle)]
#[allow(unreachable_pub, reason = "the header declares it")]
pub extern "C" fn cokern_on_fault() {
    #[cfg(stack_limit)]
    GUARD.on_fault();
}

/// Memory that the C caller has lent us. It is `'static` only by the header's contract: the caller
/// keeps it until everything made in it has been freed.
pub(crate) struct Region(&'static mut [MaybeUninit<u8>]);

impl Region {
    /// # Safety
    /// `size` bytes at `start` are ours until all that is made in them has been freed.
    pub(crate) unsafe fn new(start: *mut c_void, size: usize) -> Result<Self> {
        let memory = NonNull::slice_from_raw_parts(required(NonNull::new(start))?.cast(), size);
        // SAFETY: as the caller promises.
        Ok(Self(unsafe { &mut *memory.as_ptr() }))
    }

    /// Takes room for a `T` from the top. The rest becomes a stack, which overflows downwards, away
    /// from the `T`.
    pub(crate) fn split<T>(self) -> Result<(NonNull<T>, Self)> {
        let range = self.0.as_ptr_range();
        let place = range.end.addr().saturating_sub(size_of::<T>()) & !(align_of::<T>() - 1);
        let below = place.checked_sub(range.start.addr()).ok_or(Error::NoStorage)?;
        let (rest, room) = self.0.split_at_mut(below);
        Ok((NonNull::from(room).cast(), Self(rest)))
    }

    pub(crate) fn keep<T>(self, value: T) -> Result<&'static T> {
        let (place, _) = self.split::<T>()?;
        // SAFETY: the place is aligned, and ours.
        Ok(unsafe { place.cast::<MaybeUninit<T>>().as_mut() }.write(value))
    }

    pub(crate) fn into_stack(self) -> Result<Stack> {
        Ok(Stack::from_memory(self.0, &GUARD)?)
    }
}

fn stop(reason: fmt::Arguments<'_>) -> ! {
    /// A C string and its length. Text that does not fit is cut off, so the last byte stays zero.
    struct Message([u8; 96], usize);

    impl Write for Message {
        fn write_str(&mut self, text: &str) -> fmt::Result {
            let room = self.0.iter_mut().take(95).skip(self.1);
            room.zip(text.bytes()).for_each(|(place, byte)| *place = byte);
            self.1 = self.1.saturating_add(text.len());
            Ok(())
        }
    }

    let mut message = Message([0; 96], 0);
    let _ = message.write_fmt(reason);
    // SAFETY: the text ends in a zero.
    unsafe { cokern_fatal(message.0.as_ptr().cast()) }
}

#[panic_handler]
fn panicked(panic: &core::panic::PanicInfo<'_>) -> ! {
    stop(format_args!("{}", panic.message()))
}

/// The unwinder calls this if a C++ exception leaves a task's function.
///
/// cbindgen:ignore
#[unsafe(no_mangle)]
extern "C" fn rust_eh_personality() -> ! {
    stop(format_args!("an exception has left a task or a coroutine"))
}
