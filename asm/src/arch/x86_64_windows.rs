//! x86-64 on Windows. It is `x86_64.rs` with a larger switch frame and another kind of unwind table.
//!
//! Windows describes the running stack in the thread environment block (TEB), at `gs`. It raises
//! exceptions, and so panics, only within those bounds, and grows the stack by them. So each switch
//! swaps them. `rsi`, `rdi` and `xmm6` to `xmm15` are callee-saved here; the compiler saves them,
//! since the switch declares them clobbered.
//!
//! The control words of the floating-point units stay with the thread, as on other systems.

#![allow(unsafe_code)]

use core::arch::{asm, naked_asm};
use core::cell::Cell;
use core::ops::Range;

pub use super::x86_64_hints::{prefetch, stack_pointer};
use crate::{Entry, Growth};

/// The alignment that the top of a stack needs.
pub const STACK_ALIGN: usize = 16;

pub(crate) const FRAME_BIAS: usize = 0;

/// The resume address comes last, since an unwind table can only find it just below the caller's
/// stack pointer.
#[repr(C)]
struct SwitchFrame {
    rbp: *mut *mut u8,
    /// `gs:[0x10]`: the lowest committed address.
    stack_limit: Cell<usize>,
    /// `gs:[0]`: a chain of handlers that only Wine uses on x86-64.
    exception_list: usize,
    /// `gs:[8]`: the top.
    stack_base: usize,
    /// `gs:[0x1478]`: the bottom of the address space that the stack may grow into.
    deallocation_stack: usize,
    /// `gs:[0x1748]`: the room that is kept for the handler of an overflow.
    guaranteed_stack_bytes: u32,
    rbx: *mut (),
    resume_address: *const (),
}

#[repr(C)]
struct FirstFrame {
    switch: SwitchFrame,
    entry: Entry,
    /// Where `root` stores the last `stack_limit`, unless this is null.
    last_limit: *const Cell<usize>,
}

/// Ends the chain in [`SwitchFrame::exception_list`].
const NO_HANDLERS: usize = usize::MAX;

#[inline]
pub(crate) unsafe fn first_frame(
    stack: Range<*mut u8>,
    link: *mut *mut u8,
    entry: Entry,
    data: *mut (),
) -> *mut u8 {
    let switch = SwitchFrame {
        rbp: link,
        stack_limit: Cell::new(stack.start.addr()),
        exception_list: NO_HANDLERS,
        stack_base: stack.end.addr(),
        deallocation_stack: stack.start.addr(),
        guaranteed_stack_bytes: 0,
        rbx: data,
        resume_address: root as *const (),
    };
    // SAFETY: the caller vouches for the memory.
    unsafe { super::push(stack.end, FirstFrame { switch, entry, last_limit: core::ptr::null() }) }
}

/// # Safety
/// `frame` came from [`first_frame`], and has not been continued.
#[inline]
pub(crate) unsafe fn set_growth(frame: *mut u8, growth: &Growth) {
    // SAFETY: as the caller promises.
    let frame = unsafe { &mut *frame.cast::<FirstFrame>() };
    frame.switch.stack_limit.set(growth.limit.get());
    frame.switch.deallocation_stack = growth.bottom;
    frame.switch.guaranteed_stack_bytes = growth.guaranteed_bytes;
    frame.last_limit = &growth.limit;
}

/// # Safety
/// `frame` is a switch frame, and is not continued during `'a`.
#[inline]
pub(crate) unsafe fn stack_limit<'a>(frame: *mut u8) -> &'a Cell<usize> {
    // SAFETY: as the caller promises.
    unsafe { &(*frame.cast::<SwitchFrame>()).stack_limit }
}

/// Continues at the switch frame that `rdx` points to.
macro_rules! continue_at_rdx {
    () => {
        "mov rbp, [rdx]
        mov rbx, [rdx + 48]
        mov rax, [rdx + 8]
        mov gs:[0x10], rax
        movups xmm0, [rdx + 16]
        movups gs:[0], xmm0
        mov rax, [rdx + 32]
        mov gs:[0x1478], rax
        mov eax, [rdx + 40]
        mov gs:[0x1748], eax
        mov rax, [rdx + 56]
        lea rsp, [rdx + 64]
        jmp rax"
    };
}

#[unsafe(naked)]
pub(super) unsafe extern "C" fn root() {
    naked_asm!(
        ".seh_proc {root}",
        // An unwinder undoes these from the last to the first. It takes the link from rbp, loads rsp
        // through that, and pops the parent's switch frame. Only backtraces get that far: the link
        // is outside the stack's bounds, where Windows ends the search for an exception's handler.
        ".seh_pushreg rbx",
        ".seh_stackalloc 40",
        ".seh_pushreg rbp",
        ".seh_savereg rsp, 0",
        ".seh_setframe rbp, 0",
        ".seh_endprologue",
        "mov rax, [rsp]",
        // The callee owns the 32 bytes above its return address.
        "sub rsp, 32",
        "mov rdx, rbx",
        "call rax",
        "mov rdx, [rsp + 40]",
        "test rdx, rdx",
        "jz 2f",
        "mov rax, gs:[0x10]",
        "mov [rdx], rax",
        "2:",
        "xor ecx, ecx",
        "mov rdx, [rbp]",
        continue_at_rdx!(),
        ".seh_endproc",
        root = sym root,
    )
}

/// The switch, with `$r15` as the operand for that register.
macro_rules! switch {
    ($save:expr, $to:expr, $message:expr, $($r15:tt)+) => {{
        let reply;
        asm!(
            "lea rax, [rip + 2f]",
            "push rax",
            "sub rsp, 56",
            "mov [rsp + 48], rbx",
            "mov [rsp], rbp",
            // Only now, since those writes may have grown the stack.
            "mov rax, gs:[0x10]",
            "mov [rsp + 8], rax",
            "movups xmm0, gs:[0]",
            "movups [rsp + 16], xmm0",
            "mov rax, gs:[0x1478]",
            "mov [rsp + 32], rax",
            "mov eax, gs:[0x1748]",
            "mov [rsp + 40], eax",
            "mov [r8], rsp",
            continue_at_rdx!(),
            "2:",
            in("r8") $save,
            in("rdx") $to,
            inlateout("rcx") $message => reply,
            lateout("r12") _, lateout("r13") _, lateout("r14") _, $($r15)+,
            // Unlike "win64", this covers rsi, rdi and all the vector registers.
            clobber_abi("sysv64"),
        );
        reply
    }};
}

#[cfg_attr(apx, inline(never))]
#[cfg_attr(not(apx), inline(always))]
pub(crate) unsafe fn switch(save: *mut *mut u8, to: *mut u8, message: *mut ()) -> *mut () {
    // SAFETY: `to` is a switch frame. Whoever continues this context restores rbx, rbp, rsp and the
    // TEB from the frame pushed here; all other registers are declared clobbered.
    unsafe { switch!(save, to, message, lateout("r15") _) }
}

#[cfg_attr(apx, inline(never))]
#[cfg_attr(not(apx), inline(always))]
pub(crate) unsafe fn switch_sharing(
    save: *mut *mut u8,
    to: *mut u8,
    message: *mut (),
    shared: *const (),
) -> *mut () {
    // SAFETY: as in `switch`. The context that continues this one has the same value in r15.
    unsafe { switch!(save, to, message, in("r15") shared) }
}
