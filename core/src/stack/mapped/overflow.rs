//! Turns a fault in a guard into a message that names the task.

#![allow(unsafe_code)]

use core::ffi::{c_int, c_void};
use core::fmt::{self, Write};
use core::{mem, ptr};

use spin::Once;

use super::pages;
use super::stack::MappedStack;
use crate::base::{Error, Result};
use crate::stack::{Header, MAX_NAME, Role};

/// Room for the largest signal frames, and for an earlier handler.
const SIGNAL_STACK_BYTES: usize = 64 << 10;

/// Marks a thread that already had a signal stack.
const FOREIGN: *mut c_void = ptr::without_provenance_mut(1);

static EARLIER_HANDLER: Once<libc::sigaction> = Once::new();

/// Installs the handler, and gives this thread a stack for it: the one that overflowed is no use.
pub(super) fn watch_this_thread() -> Result<()> {
    static SIGNAL_STACK: Once<libc::pthread_key_t> = Once::new();
    let key = *SIGNAL_STACK.try_call_once(install)?;
    // SAFETY: the key is valid, and its values are those that `free_signal_stack` expects.
    unsafe {
        if libc::pthread_getspecific(key).is_null() {
            let stack = signal_stack()?;
            if libc::pthread_setspecific(key, stack) != 0 {
                free_signal_stack(stack);
                return Err(Error::OutOfMemory);
            }
        }
    }
    Ok(())
}

fn install() -> Result<libc::pthread_key_t> {
    // SAFETY: all zeroes is a valid `sigaction`, and the pointers are to locals.
    unsafe {
        let mut key = 0;
        match libc::pthread_key_create(&mut key, Some(free_signal_stack)) {
            0 => {}
            code => return Err(Error::Os(code)),
        }
        let mut action: libc::sigaction = mem::zeroed();
        libc::sigaction(libc::SIGSEGV, ptr::null(), &mut action);
        EARLIER_HANDLER.call_once(|| action);
        // The earlier handler keeps its mask.
        action.sa_sigaction = on_fault as *const () as usize;
        action.sa_flags = action.sa_flags & libc::SA_NODEFER | libc::SA_SIGINFO | libc::SA_ONSTACK;
        libc::sigaction(libc::SIGSEGV, &action, ptr::null_mut());
        Ok(key)
    }
}

fn signal_stack() -> Result<*mut c_void> {
    let guard = pages::page_size();
    // SAFETY: the pointers are to a local, and to a mapping that is ours.
    unsafe {
        let mut stack: libc::stack_t = mem::zeroed();
        libc::sigaltstack(ptr::null(), &mut stack);
        if stack.ss_flags & libc::SS_DISABLE == 0 {
            return Ok(FOREIGN);
        }
        let start = pages::map(guard + SIGNAL_STACK_BYTES)?.as_ptr();
        pages::guard(start, guard).inspect_err(|_| free_signal_stack(start.cast()))?;
        (stack.ss_sp, stack.ss_size, stack.ss_flags) =
            (start.add(guard).cast(), SIGNAL_STACK_BYTES, 0);
        libc::sigaltstack(&stack, ptr::null_mut());
        Ok(start.cast())
    }
}

/// # Safety
/// `start` came from this thread's [`signal_stack`].
unsafe extern "C" fn free_signal_stack(start: *mut c_void) {
    if start != FOREIGN {
        // SAFETY: the mapping is ours, and is out of use before it goes.
        unsafe {
            let mut none: libc::stack_t = mem::zeroed();
            none.ss_flags = libc::SS_DISABLE;
            libc::sigaltstack(&none, ptr::null_mut());
            pages::unmap(start.cast(), pages::page_size() + SIGNAL_STACK_BYTES);
        }
    }
}

unsafe extern "C" fn on_fault(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: the kernel passes valid information. A stack's user is valid, and its slab stays
    // mapped, while code runs on it.
    unsafe {
        let is_fault = (*info).si_code > 0;
        let touched = is_fault.then(|| (*info).si_addr().addr());
        let frame = ((*info).si_code == libc::SI_KERNEL).then(|| signal_frame(&*context.cast()));
        if let Some((header, size)) =
            touched.into_iter().chain(frame.into_iter().flatten()).find_map(MappedStack::guarding)
        {
            report_overflow(&*header, size);
        }
        let Some(earlier) = EARLIER_HANDLER.get() else { return };
        let handler = earlier.sa_sigaction;
        if handler == libc::SIG_IGN && !is_fault {
            return;
        }
        let is_function = ![libc::SIG_DFL, libc::SIG_IGN].contains(&handler);
        if !is_function || earlier.sa_flags & libc::SA_RESETHAND != 0 {
            libc::signal(signal, libc::SIG_DFL);
        }
        if !is_function {
            // A fault repeats by itself on return; a sent signal does not.
            if !is_fault {
                libc::raise(signal);
            }
        } else if earlier.sa_flags & libc::SA_SIGINFO != 0 {
            type WithInfo = unsafe extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);
            mem::transmute::<usize, WithInfo>(handler)(signal, info, context);
        } else {
            mem::transmute::<usize, unsafe extern "C" fn(c_int)>(handler)(signal);
        }
    }
}

/// Addresses throughout the place where the interrupted code would get a signal's frame. If that
/// does not fit, Linux drops the signal and sends a fault that has no address and does not repeat.
fn signal_frame(_interrupted: &libc::ucontext_t) -> impl Iterator<Item = usize> {
    /// From `<linux/auxvec.h>`.
    const AT_MINSIGSTKSZ: libc::c_ulong = 51;
    const STEP: usize = 1024;
    let _registers = &_interrupted.uc_mcontext;
    let pointer = core::cfg_select! {
        target_arch = "x86_64" => { _registers.gregs[libc::REG_RSP as usize] as usize }
        target_arch = "x86" => { _registers.gregs[libc::REG_ESP as usize] as usize }
        target_arch = "aarch64" => { _registers.sp as usize }
        target_arch = "arm" => { _registers.arm_sp as usize }
        target_arch = "riscv64" => { _registers.__gregs[2] as usize }
        _ => { 0_usize }
    };
    // SAFETY: it only reads a table. Older kernels have no entry, and smaller frames.
    let size = (unsafe { libc::getauxval(AT_MINSIGSTKSZ) } as usize).max(5 * STEP);
    (0..size + 2 * STEP).step_by(STEP).map(move |depth| pointer.saturating_sub(depth))
}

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
    // SAFETY: both calls are safe in a signal handler, and the buffer is valid.
    unsafe {
        libc::write(libc::STDERR_FILENO, message.as_ptr().cast(), message.len());
        libc::abort()
    }
}
