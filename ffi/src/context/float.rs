//! The floating-point state: the controls for rounding, traps and flushing to zero, and the flags
//! of the exceptions that have occurred.

#![allow(unsafe_code)]

/// How much of the state to read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Effort {
    Full,
    /// On x86-64, leaves the flags of `long double` arithmetic to the thread. Reading them would take
    /// a fifth of a yield.
    Quick,
}

/// The contents of the processor's registers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct State(u64);

impl State {
    pub(super) const DEFAULT: Self = Self(register::DEFAULT);

    #[inline(always)]
    pub(super) fn read(effort: Effort) -> Self {
        Self(register::read() | if effort == Effort::Full { register::slow_flags() } else { 0 })
    }

    #[cold]
    pub(super) fn write(self) {
        // SAFETY: the bits came from these registers. No floating-point code of ours runs under them.
        unsafe { register::write(self.0) };
    }

    /// The same state, in the form that [`State::write`] takes.
    pub(super) fn portable(self) -> Self {
        Self(register::portable(self.0))
    }

    /// Resets the controls. Returns the state that was in force, as it is to be kept, and the new
    /// state. The flags stay: most tasks have the same ones, so that a switch writes nothing.
    #[cold]
    pub(super) fn set_aside() -> (Self, Self) {
        let found = Self::read(Effort::Full);
        let kept = found.portable();
        let left = Self(kept.0 & register::FLAGS | register::DEFAULT);
        if left != found {
            left.write();
        }
        (kept, left)
    }
}

/// x86 has two units. MXCSR goes in the low 16 bits, then the x87 control word, and then its flags.
///
/// Those flags are kept in MXCSR. C's functions on flags treat the two sets as one, and a flag
/// that stayed in the x87 would trap as soon as another task unmasked it.
#[cfg(any(target_arch = "x86_64", target_arch = "x86"))]
mod register {
    use core::arch::asm;
    use core::mem::MaybeUninit;

    pub(super) const FLAGS: u64 = 0x3F;
    pub(super) const DEFAULT: u64 = 0x037F_1F80;

    #[inline(always)]
    pub(super) fn read() -> u64 {
        let (mut sse, mut x87) = (MaybeUninit::<u32>::uninit(), MaybeUninit::<u16>::uninit());
        // SAFETY: each instruction fills its operand.
        let bits = unsafe {
            asm!(
                "stmxcsr [{}]", "fnstcw [{}]", in(reg) sse.as_mut_ptr(), in(reg) x87.as_mut_ptr(),
                options(nostack, preserves_flags),
            );
            u64::from(x87.assume_init()) << 16 | u64::from(sse.assume_init())
        };
        // 32-bit C does all of its arithmetic in the x87.
        if cfg!(target_arch = "x86") { bits | slow_flags() } else { bits }
    }

    #[inline(always)]
    pub(super) fn slow_flags() -> u64 {
        let status: u16;
        // SAFETY: only reads a register.
        unsafe { asm!("fnstsw ax", out("ax") status, options(nostack, preserves_flags)) };
        (u64::from(status) & FLAGS) << 32
    }

    pub(super) fn portable(bits: u64) -> u64 {
        bits & 0xFFFF_FFFF | bits >> 32
    }

    pub(super) unsafe fn write(bits: u64) {
        let (sse, x87) = (bits as u32 & 0xFFFF, (bits >> 16) as u16);
        // SAFETY: the caller vouches for the bits.
        unsafe {
            asm!(
                "fnclex", "ldmxcsr [{}]", "fldcw [{}]", in(reg) &sse, in(reg) &x87, options(nostack),
            )
        };
    }
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "x86")))]
mod register {
    #[allow(unused_macros, reason = "some targets have no floating-point unit")]
    macro_rules! accessed_by {
        ($read:literal, $write:literal, flags $flags:expr, ignored $ignored:literal) => {
            pub(super) const FLAGS: u64 = $flags;

            #[inline(always)]
            pub(super) fn read() -> u64 {
                let bits: usize;
                // SAFETY: only reads registers.
                unsafe {
                    core::arch::asm!($read, out(reg) bits, out(reg) _, options(nostack, preserves_flags))
                };
                bits as u64 & !$ignored
            }

            pub(super) unsafe fn write(bits: u64) {
                // SAFETY: the caller vouches for the bits.
                unsafe { core::arch::asm!($write, in(reg) bits as usize, out(reg) _, options(nostack)) };
            }
        };
    }

    pub(super) const DEFAULT: u64 = 0;

    pub(super) fn slow_flags() -> u64 {
        0
    }

    pub(super) fn portable(bits: u64) -> u64 {
        bits
    }

    // The second operand is a scratch register, which only AArch64 needs.
    cfg_select! {
        target_arch = "aarch64" => {
            accessed_by!(
                "mrs {0}, fpcr; mrs {1}, fpsr; bfi {0}, {1}, #32, #32",
                "mov {1:w}, {0:w}; msr fpcr, {1}; lsr {1}, {0}, #32; msr fpsr, {1}",
                flags 0xFFFF_FFFF << 32, ignored 0
            );
        }
        // The top four bits are the outcome of the last comparison. Those that describe vectors
        // count as flags, so that they stay.
        target_abi = "eabihf" => {
            accessed_by!("vmrs {}, fpscr @ {}", "vmsr fpscr, {} @ {}", flags 0x0837_009F, ignored 0xF000_0000);
        }
        all(target_arch = "riscv64", target_os = "linux") => {
            accessed_by!("frcsr {} # {}", "fscsr {} # {}", flags 0x1F, ignored 0);
        }
        _ => {
            pub(super) const FLAGS: u64 = 0;

            pub(super) fn read() -> u64 {
                0
            }

            pub(super) unsafe fn write(_: u64) {}
        }
    }
}
