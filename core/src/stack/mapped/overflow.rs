//! Turns a fault in a guard into a message that names the task.

#![allow(unsafe_code)]

use core::fmt::{self, Write};

use super::stack::MappedStack;
use super::sys;
use crate::base::Error;
use crate::stack::{Header, MAX_NAME, Role};

/// Reports an overflow and aborts, if `address` is in the guard of a stack in use.
///
/// # Safety
/// The calling thread has just tried to use `address`.
pub(in crate::stack) unsafe fn abort_if_in_guard(address: usize) {
    if let Some((header, size)) = MappedStack::guarding(address) {
        // SAFETY: a stack's user is valid while code runs on it.
        report_overflow(unsafe { &*header }, size);
    }
}

/// Reports that Windows could not grow a stack to `address`, and aborts, if that is a mapped one.
///
/// # Safety
/// `pointer` is the calling thread's stack pointer.
#[cfg(windows)]
pub(super) unsafe fn abort_if_exhausted(pointer: usize, address: Option<usize>) {
    let Some((header, size)) = MappedStack::holding(pointer) else { return };
    // SAFETY: a stack's user is valid while code runs on it.
    let header = unsafe { &*header };
    // A real overflow touches only what is below the stack.
    if address.is_some_and(|address| header.room_below(address) > 0) {
        let event = format_args!("cannot grow its stack: the system's commit limit is reached");
        abort("out of memory", header, event)
    }
    report_overflow(header, size)
}

/// Not inlined, so that other faults need no room for the message on a small signal stack.
#[inline(never)]
fn report_overflow(header: &Header, size: usize) -> ! {
    let what = if header.role() == Role::Segment { "stack segment" } else { "stack" };
    let event = format_args!("overflowed its {what} of {} KiB ({size} bytes)", size >> 10);
    abort("stack overflow", header, event)
}

pub(super) fn report_no_stack(header: &Header, error: Error) -> ! {
    let what = if cfg!(windows) { "first page" } else { "guard" };
    abort("no stack", header, format_args!("cannot start, since its {what} was refused: {error}"))
}

/// Safe in a signal handler.
fn abort(topic: &str, header: &Header, event: fmt::Arguments<'_>) -> ! {
    let who = match header.role() {
        Role::Task => "task",
        Role::Coroutine => "coroutine",
        Role::Segment => "task or coroutine",
    };
    let name = if header.name().is_empty() { "<unnamed>" } else { header.name() };
    // Escaping makes at most six bytes of one.
    let mut message = heapless::String::<{ MAX_NAME * 6 + 256 }>::new();
    let _ = writeln!(message, "\ncokern: {topic}: {who} '{}' {event}", name.escape_debug());
    sys::write_to_stderr(&message);
    #[cfg(feature = "std")]
    if let Some(run) = crate::base::SimulatedRun::current() {
        message.clear();
        let _ = run.describe(&mut message);
        sys::write_to_stderr(&message);
    }
    sys::abort()
}
