//! Turns a fault in a guard into a message that names the task.

#![allow(unsafe_code)]

use core::fmt::{self, Write};

use super::stack::MappedStack;
use crate::base::Error;
use crate::stack::{Header, MAX_NAME, Role};

/// Reports an overflow and aborts, if `address` is in the guard of a stack in use.
///
/// # Safety
/// The calling thread has just tried to use `address`.
pub(super) unsafe fn abort_if_in_guard(address: usize) {
    if let Some((header, size)) = MappedStack::guarding(address) {
        // SAFETY: a stack's user is valid while code runs on it.
        report_overflow(unsafe { &*header }, size);
    }
}

/// Not inlined, so that other faults need no room for the message on a small signal stack.
#[inline(never)]
fn report_overflow(header: &Header, size: usize) -> ! {
    let what = if header.role() == Role::Segment { "stack segment" } else { "stack" };
    let event = format_args!("overflowed its {what} of {} KiB ({size} bytes)", size >> 10);
    abort("stack overflow", header, event)
}

pub(super) fn report_no_stack(header: &Header, error: Error) -> ! {
    abort("no stack", header, format_args!("cannot start, since its guard was refused: {error}"))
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
    write_to_stderr(&message);
    #[cfg(feature = "std")]
    if let Some(run) = crate::base::SimulatedRun::current() {
        message.clear();
        let _ = run.describe(&mut message);
        write_to_stderr(&message);
    }
    // SAFETY: it is safe in a signal handler.
    unsafe { libc::abort() }
}

fn write_to_stderr(text: &str) {
    // SAFETY: it is safe in a signal handler, and the buffer is valid.
    unsafe { libc::write(libc::STDERR_FILENO, text.as_ptr().cast(), text.len()) };
}
