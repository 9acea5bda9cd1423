//! The floating-point controls: rounding, traps and flushing to zero, but not the sticky flags.

#![allow(unsafe_code)]

/// The control bits of the processor's registers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Controls(u32);

impl Controls {
    pub(super) const DEFAULT: Self = Self(register::DEFAULT);

    #[inline(always)]
    pub(super) fn read() -> Self {
        Self(register::read() & register::CONTROLS)
    }

    #[cold]
    pub(super) fn write(self) {
        register::write(register::read() & !register::CONTROLS | self.0);
    }
}

/// x86 has two registers: the x87 control word goes in the high 16 bits, and MXCSR in the low.
#[cfg(any(target_arch = "x86_64", target_arch = "x86"))]
mod register {
    use core::arch::asm;
    use core::mem::MaybeUninit;

    pub(super) const CONTROLS: u32 = 0xFFFF_FFC0;
    pub(super) const DEFAULT: u32 = 0x037F_1F80;

    #[inline(always)]
    pub(super) fn read() -> u32 {
        let (mut sse, mut x87) = (MaybeUninit::<u32>::uninit(), MaybeUninit::<u16>::uninit());
        // SAFETY: each instruction fills its operand.
        unsafe {
            asm!(
                "stmxcsr [{}]", "fnstcw [{}]", in(reg) sse.as_mut_ptr(), in(reg) x87.as_mut_ptr(),
                options(nostack, preserves_flags),
            );
            u32::from(x87.assume_init()) << 16 | sse.assume_init()
        }
    }

    pub(super) fn write(bits: u32) {
        let (sse, x87) = (bits & 0xFFFF, (bits >> 16) as u16);
        // SAFETY: the bits came from these registers. No floating-point code of ours runs under them.
        unsafe { asm!("ldmxcsr [{}]", "fldcw [{}]", in(reg) &sse, in(reg) &x87, options(nostack)) };
    }
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "x86")))]
mod register {
    #[allow(unused_macros, reason = "some targets have no floating-point unit")]
    macro_rules! accessed_by {
        ($read:literal, $write:literal, $controls:literal) => {
            pub(super) const CONTROLS: u32 = $controls;

            #[inline(always)]
            pub(super) fn read() -> u32 {
                let bits: usize;
                // SAFETY: only reads a register.
                unsafe { core::arch::asm!($read, out(reg) bits, options(nostack, preserves_flags)) };
                bits as u32
            }

            pub(super) fn write(bits: u32) {
                // SAFETY: the bits came from this register. No floating-point code of ours runs
                // under them.
                unsafe { core::arch::asm!($write, in(reg) bits as usize, options(nostack)) };
            }
        };
    }

    pub(super) const DEFAULT: u32 = 0;

    cfg_select! {
        target_arch = "aarch64" => { accessed_by!("mrs {}, fpcr", "msr fpcr, {}", 0xFFFF_FFFF); }
        target_abi = "eabihf" => { accessed_by!("vmrs {}, fpscr", "vmsr fpscr, {}", 0x07C8_9F00); }
        all(target_arch = "riscv64", target_os = "linux") => { accessed_by!("frrm {}", "fsrm {}", 7); }
        _ => {
            pub(super) const CONTROLS: u32 = 0;

            pub(super) fn read() -> u32 {
                0
            }

            pub(super) fn write(_: u32) {}
        }
    }
}
