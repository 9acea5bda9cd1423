//! What differs between systems. Each file has one topic, with its version for each.

pub(crate) mod affinity;
mod clock;
mod descriptor;
mod lending;
#[cfg(unix)]
mod mask;
mod memory;
mod origin;
pub(crate) mod readiness;
#[cfg(unix)]
pub(crate) mod sigpipe;
mod socket_opening;
pub(crate) mod socket_options;
mod unacknowledged;

pub use clock::now;
pub use descriptor::os;
pub(crate) use descriptor::{SEND_FLAGS, source_of};
pub(crate) use lending::SlotFd;
#[cfg(unix)]
pub(crate) use lending::placeholder;
#[cfg(unix)]
pub(crate) use mask::{with_callers_signals, with_signals_blocked};
pub(crate) use memory::MemoryReader;
pub use origin::Origin;
pub(crate) use origin::PerProcess;
#[cfg(target_os = "linux")]
pub(crate) use origin::has_forked;
pub(crate) use socket_opening::{bind, open_socket};

/// Windows has no signal masks.
#[cfg(windows)]
pub(crate) fn with_signals_blocked<T>(f: impl FnOnce() -> T) -> T {
    f()
}

#[cfg(windows)]
pub(crate) fn with_callers_signals<T>(f: impl FnOnce() -> T) -> impl FnOnce() -> T {
    f
}
