//! What Windows knows of the running stack.

use std::arch::asm;

use windows_sys::Win32::System::Diagnostics::Debug::RtlLookupFunctionEntry;
use windows_sys::Win32::System::Threading::GetCurrentThreadStackLimits;

use crate::fiber::{Fiber, stack, with_fiber};

/// The start of the function whose unwind table covers `address`.
pub(crate) fn function_holding(address: u64) -> Option<usize> {
    let mut base = 0;
    // SAFETY: any address may be looked up, and the result is null or part of a loaded table.
    let entry =
        unsafe { RtlLookupFunctionEntry(address, &mut base, std::ptr::null_mut()).as_ref() }?;
    Some(base as usize + entry.BeginAddress as usize)
}

/// The TEB's `DeallocationStack`, `StackLimit`, `StackBase` and `GuaranteedStackBytes`.
fn described() -> [usize; 4] {
    let [mut bottom, mut base, limit, guaranteed]: [usize; 4];
    (bottom, base) = (0, 0);
    // SAFETY: the pointers are to locals, and the rest only reads the TEB.
    unsafe {
        GetCurrentThreadStackLimits(&mut bottom, &mut base);
        asm!("mov {}, gs:[0x10]", "mov {:e}, gs:[0x1748]", out(reg) limit, out(reg) guaranteed);
    }
    [bottom, limit, base, guaranteed]
}

#[test]
fn the_teb_describes_whichever_stack_is_running() {
    let mut memory = stack();
    let (low, high) = (memory.as_ptr().addr(), memory.as_ptr_range().end.addr() & !15);
    let body = |fiber: &Fiber, _| {
        for _ in 0..2 {
            assert_eq!(described(), [low, low, high, 0]);
            fiber.suspend(0);
        }
    };
    with_fiber(&mut memory, body, |fiber| {
        // The limit falls as the thread's stack grows.
        let [bottom, limit, base, guaranteed] = described();
        assert!(guaranteed > 0, "`std` asks for a guarantee");
        for _ in 0..3 {
            fiber.resume(0);
            let now = described();
            assert_eq!([now[0], now[2], now[3]], [bottom, base, guaranteed]);
            assert!((bottom..=limit).contains(&now[1]));
        }
    });
}
