//! Any other Unix architecture, through the C library. The switch frame is a `ucontext_t`.
//!
//! A switch costs two system calls, and backtraces end at the root of each stack.

#![allow(unsafe_code)]

use core::ffi::{c_int, c_uint};
use core::mem::MaybeUninit;
use core::ops::Range;
use core::ptr;

use libc::ucontext_t;

use crate::Entry;

/// The alignment that the top of a stack needs.
pub const STACK_ALIGN: usize = 16;

pub(crate) const FRAME_BIAS: usize = 0;

// The `libc` crate declares these for a few targets only.
unsafe extern "C" {
    fn getcontext(context: *mut ucontext_t) -> c_int;
    fn makecontext(context: *mut ucontext_t, start: *const (), count: c_int, ...);
    fn swapcontext(save: *mut ucontext_t, to: *const ucontext_t) -> c_int;
}

#[repr(C, align(16))]
struct Frame {
    registers: ucontext_t,
    message: *mut (),
}

#[repr(C)]
struct FirstFrame {
    frame: Frame,
    link: *mut *mut u8,
    entry: Entry,
    data: *mut (),
}

// `STACK_OVERHEAD` must cover the first frame, and the second one that a stopped context saves.
const _: () = assert!(2 * size_of::<FirstFrame>() <= super::STACK_OVERHEAD);

pub(crate) unsafe fn first_frame(
    stack: Range<*mut u8>,
    link: *mut *mut u8,
    entry: Entry,
    data: *mut (),
) -> *mut u8 {
    // SAFETY: the caller vouches for the memory. `getcontext` returns only once, since
    // `makecontext` replaces the place that it saved.
    unsafe {
        let first =
            super::push(stack.end, MaybeUninit::<FirstFrame>::zeroed()).cast::<FirstFrame>();
        (*first).link = link;
        (*first).entry = entry;
        (*first).data = data;
        let registers = &raw mut (*first).frame.registers;
        assert!(getcontext(registers) == 0, "getcontext failed");
        (*registers).uc_stack.ss_sp = stack.start.cast();
        (*registers).uc_stack.ss_size = first.addr() - stack.start.addr();
        // `makecontext` passes only `int`s.
        let address = first.expose_provenance() as u64;
        makecontext(registers, root as *const (), 2, (address >> 32) as c_uint, address as c_uint);
        first.cast()
    }
}

pub(super) unsafe extern "C" fn root(high: c_uint, low: c_uint) {
    let address = u64::from(high) << 32 | u64::from(low);
    let first = ptr::with_exposed_provenance_mut::<FirstFrame>(address as usize);
    // SAFETY: `first_frame` wrote this, and the link holds a stopped context once `entry` returns.
    unsafe {
        ((*first).entry)((*first).frame.message, (*first).data);
        switch(&mut ptr::null_mut(), (*first).link.read(), ptr::null_mut());
    }
}

/// Has the caller keep the callee-saved floating-point registers in its frame. glibc's `swapcontext` leaves
/// out those of LoongArch.
#[inline(always)]
fn clobber_unsaved_registers() {
    #[cfg(target_arch = "loongarch64")]
    // SAFETY: it has no instructions.
    unsafe {
        core::arch::asm!(
            "",
            out("$f24") _, out("$f25") _, out("$f26") _, out("$f27") _,
            out("$f28") _, out("$f29") _, out("$f30") _, out("$f31") _,
            options(nostack),
        );
    }
}

#[cfg_attr(target_arch = "loongarch64", inline(never))]
#[cfg_attr(not(target_arch = "loongarch64"), inline(always))]
pub(crate) unsafe fn switch(save: *mut *mut u8, to: *mut u8, message: *mut ()) -> *mut () {
    let mut frame = MaybeUninit::<Frame>::uninit();
    let (own, to) = (frame.as_mut_ptr(), to.cast::<Frame>());
    // SAFETY: `to` is a switch frame, and whoever continues this context writes its message first.
    unsafe {
        save.write(own.cast());
        (*to).message = message;
        // The signal mask belongs to the thread, but `swapcontext` would bring back an old one.
        libc::pthread_sigmask(libc::SIG_BLOCK, ptr::null(), &raw mut (*to).registers.uc_sigmask);
        clobber_unsaved_registers();
        let failed = swapcontext(&raw mut (*own).registers, &raw const (*to).registers);
        clobber_unsaved_registers();
        assert!(failed == 0, "swapcontext failed");
        (*own).message
    }
}

/// An address in the caller's stack frame.
#[inline(always)]
pub fn stack_pointer() -> usize {
    let local = 0u8;
    ptr::from_ref(core::hint::black_box(&local)).addr()
}

/// Does nothing: there is no portable prefetch.
#[inline(always)]
pub fn prefetch(_address: usize) {}
