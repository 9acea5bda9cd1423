//! For 32-bit Arm Linux with the soft-float ABI. It exits with 0 if two contexts each keep their own
//! floating-point registers, as C built with `-mfloat-abi=softfp` expects. `.ci/checks/switch` builds it.

#![no_std]
#![no_main]

#[path = "../switch/registers/probe.rs"]
#[allow(dead_code)]
mod probe;

use core::mem::MaybeUninit;
use core::ptr::null_mut;

use cokern_asm::{Context, Parent, switch};

#[link(name = "c")]
#[link(name = "gcc_s")]
unsafe extern "C" {
    safe fn abort() -> !;
}

unsafe extern "C" fn child(_: *mut (), contexts: *mut ()) {
    // SAFETY: `main` passes its pair, and is stopped in the parent.
    let (own, parent) = unsafe { &*contexts.cast::<(Context, Parent)>() };
    // SAFETY: as above.
    probe::changed_by(0x2000, &|| _ = unsafe { switch(own, parent.context(), null_mut()) });
}

#[unsafe(no_mangle)]
extern "C" fn main() -> i32 {
    let mut stack = [const { MaybeUninit::<u128>::uninit() }; 256];
    let stack = stack.as_mut_ptr_range();
    let contexts = (Context::empty(), Parent::detached());
    let (own, parent) = &contexts;
    // SAFETY: all of it stays in place, and the child is not continued again.
    unsafe {
        let data = (&raw const contexts).cast_mut().cast();
        own.prepare(stack.start.cast()..stack.end.cast(), parent, child, data);
        i32::from(probe::changed_by(0x1000, &|| _ = switch(parent.context(), own, null_mut())) != 0)
    }
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    abort()
}
