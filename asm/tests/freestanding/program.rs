//! A program with no C library or prebuilt code, so that it can be branch-protected throughout.
//! It exits with 0 if a round trip through a stack works. `.ci/checks/switch` builds it.

#![no_std]
#![no_main]

use core::arch::asm;
use core::mem::MaybeUninit;
use core::ptr::{null_mut, without_provenance_mut};

use cokern_asm::{Context, Parent, switch};

unsafe extern "C" fn echo(message: *mut (), contexts: *mut ()) {
    // SAFETY: `_start` passes its pair, and is stopped in the parent.
    unsafe {
        let (own, parent) = &*contexts.cast::<(Context, Parent)>();
        switch(own, parent.context(), message);
    }
}

#[unsafe(no_mangle)]
extern "C" fn _start() -> ! {
    let mut stack = [const { MaybeUninit::<u128>::uninit() }; 64];
    let stack = stack.as_mut_ptr_range();
    let contexts = (Context::empty(), Parent::detached());
    let (own, parent) = &contexts;
    // SAFETY: all of it stays in place, and the system call only exits.
    unsafe {
        let data = (&raw const contexts).cast_mut().cast();
        own.prepare(stack.start.cast()..stack.end.cast(), parent, echo, data);
        let echoed = switch(parent.context(), own, without_provenance_mut(7));
        let last = switch(parent.context(), own, null_mut());
        let status = usize::from(echoed.addr() != 7 || !last.is_null());
        #[cfg(target_arch = "aarch64")]
        asm!("svc 0", in("x8") 93, in("x0") status, options(noreturn));
        #[cfg(target_arch = "x86_64")]
        asm!("syscall", in("rax") 60, in("rdi") status, options(noreturn));
    }
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    loop {}
}
