//! Masking interrupts, and waiting for one.

/// Runs `f` with all interrupts of this core masked.
///
/// Unlike some `critical-section` implementations, this mask lets an interrupt end [`wait`].
#[inline(always)]
pub(crate) fn masked<T>(f: impl FnOnce() -> T) -> T {
    #[cfg(target_arch = "arm")]
    return cortex_m::interrupt::free(|_| f());
    #[cfg(target_arch = "riscv32")]
    return riscv::interrupt::machine::free(f);
}

/// Sleeps until an interrupt is pending, masked or not.
pub(crate) fn wait() {
    #[cfg(target_arch = "arm")]
    {
        cortex_m::asm::dsb();
        cortex_m::asm::wfi();
    }
    #[cfg(target_arch = "riscv32")]
    riscv::asm::wfi();
}
