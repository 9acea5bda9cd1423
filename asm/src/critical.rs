//! Detecting where firmware must not switch stacks.

#![allow(unsafe_code)]

/// Whether this is firmware with interrupts masked, or an interrupt handler.
///
/// It is known on Cortex-M and on 32-bit RISC-V in machine mode, and false everywhere else.
#[inline(always)]
pub fn in_critical_section() -> bool {
    #[allow(unused_mut, unused_assignments, reason = "only firmware has anything to read")]
    let mut masked = 0_usize;
    #[cfg(switch = "cortex_m")]
    // SAFETY: only reads registers.
    unsafe {
        core::arch::asm!(
            "mrs {0}, primask; mrs {1}, ipsr; orrs {0}, {1}",
            ".if {mainline}",
            "mrs {1}, basepri; orrs {0}, {1}; mrs {1}, faultmask; orrs {0}, {1}",
            ".endif",
            out(reg) masked,
            out(reg) _,
            mainline = const cfg!(mainline) as u8,
            options(nomem, nostack),
        );
    }
    #[cfg(all(target_arch = "riscv32", target_os = "none"))]
    // SAFETY: only reads a register. Bit 3 is `MIE`, which is clear while interrupts are masked and
    // in a trap handler.
    unsafe {
        core::arch::asm!(
            "csrr {0}, mstatus; not {0}, {0}; andi {0}, {0}, 8",
            out(reg) masked,
            options(nomem, nostack),
        );
    }
    masked != 0
}
