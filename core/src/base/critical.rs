//! Firmware must not switch with interrupts masked: the next task would inherit the mask, and could
//! lift it under the first one's feet.

/// Panics inside a critical section or an interrupt handler. On hosted targets it is no code at all.
#[inline(always)]
pub(crate) fn assert_may_switch() {
    #[cfg(bare_metal)]
    {
        #[inline(never)]
        fn check() {
            let masked = cokern_asm::in_critical_section();
            assert!(!masked, "cannot switch inside a critical section or an interrupt handler");
        }
        check();
    }
}
