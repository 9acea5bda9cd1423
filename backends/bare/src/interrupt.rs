//! Interrupts as the poller's sources.
//!
//! A handler calls [`fire`] with a number, usually its own, and a task waits on that number's
//! [`source`]. An interrupt that fires while no task waits is remembered, once. The handler still has
//! to quieten its device.

use cokern::poller::Source;

/// Interrupt numbers are below this.
pub const COUNT: u16 = 512;

/// The source for [`Cx::wait`](cokern::Cx::wait) that [`fire`] makes ready.
pub const fn source(number: u16) -> Source {
    Source(number as u64)
}

/// Makes the interrupt's source ready. Safe to call from any handler.
///
/// # Panics
/// If `number` is not below [`COUNT`]. On a hosted target, unless the caller is in a simulation that has a
/// `simulation::Chip`.
#[inline]
#[cfg_attr(not(target_os = "none"), track_caller)]
pub fn fire(number: u16) {
    assert!(number < COUNT, "interrupt numbers are below 512");
    cfg_select! {
        target_os = "none" => crate::fired::set(source(number)),
        feature = "simulation" => crate::simulation::fire(source(number)),
        _ => panic!("on a hosted target, interrupts need cokern-bare's feature `simulation`"),
    }
}

/// Runs `f`, which interrupts cannot split. In a simulation, one may come just before or after it.
#[inline(always)]
#[cfg_attr(not(target_os = "none"), track_caller)]
pub(crate) fn indivisible<T>(f: impl FnOnce() -> T) -> T {
    cfg_select! {
        all(not(target_os = "none"), feature = "simulation") => crate::simulation::access(f),
        _ => f(),
    }
}
