//! What a kernel's tasks ask of their machine, besides sockets: the date, random bytes and files.
//!
//! With `std`, these are the system's unless the kernel is built with a [`Machine`] that has its own,
//! as a simulated host is. Firmware has only what its `Machine` gives.

#[cfg(feature = "std")]
mod files;
#[cfg(feature = "std")]
mod local_sockets;
#[cfg(feature = "std")]
mod process;

use core::time::Duration;

#[cfg(feature = "std")]
pub use files::{FileId, FileKind, FileStatus, Files, OpenFlags};
#[cfg(feature = "std")]
#[doc(hidden)]
pub use local_sockets::{LocalAddress, LocalKind, LocalSockets};
#[cfg(feature = "std")]
#[doc(hidden)]
pub use process::{CoreFunction, KernelLoop, Process, SignalHandler};
#[cfg(feature = "std")]
#[doc(hidden)]
pub use process::{set_simulated_caller, simulated_caller, simulated_run};

use crate::base::{Error, Result, shared_from_implementers};
#[cfg(feature = "std")]
#[doc(hidden)]
pub use crate::base::{PerRun, SimulatedRun, set_interrupt_point};
use crate::kernel::Cx;

/// Given to [`KernelBuilder::machine`](crate::kernel::KernelBuilder::machine). Neither
/// [`unix_time`](Self::unix_time) nor [`fill_random`](Self::fill_random) may park.
///
/// ```
/// use core::time::Duration;
/// use cokern::machine::Machine;
///
/// struct Board;
///
/// impl Machine for Board {
///     fn unix_time(&self) -> cokern::Result<Duration> {
///         Ok(Duration::from_secs(1_800_000_000)) // From the real-time clock.
///     }
/// }
///
/// let kernel = cokern::Kernel::builder(cokern_mock::Mock::new()).machine(&Board).build();
/// assert_eq!(kernel.cx().unix_time()?.as_secs(), 1_800_000_000);
/// # Ok::<(), cokern::Error>(())
/// ```
pub trait Machine {
    /// The time since the start of 1970, in UTC. It may go back.
    ///
    /// # Errors
    /// With `std`, any error leaves the answer to the system's clock.
    fn unix_time(&self) -> Result<Duration> {
        Err(Error::Unsupported)
    }

    /// Fills `bytes` from a source that is fit for keys.
    ///
    /// # Errors
    /// With `std`, [`Error::Unsupported`] leaves it to the system.
    fn fill_random(&self, bytes: &mut [u8]) -> Result<()> {
        let _ = bytes;
        Err(Error::Unsupported)
    }

    /// Its disk. `None` means the real one.
    #[cfg(feature = "std")]
    fn files(&self) -> Option<&dyn Files> {
        None
    }

    /// What stands in for threads, signals and local sockets, in a simulation.
    #[cfg(feature = "std")]
    #[doc(hidden)]
    fn process(&self) -> Option<&dyn Process> {
        None
    }
}

shared_from_implementers!(Machine);

impl Cx {
    /// The date and time, as `SystemTime::now` gives them. Unlike [`now`](Cx::now) it can jump either
    /// way, and in a simulation each host has its own.
    #[cfg(feature = "std")]
    pub fn system_time(&self) -> std::time::SystemTime {
        use std::time::{SystemTime, UNIX_EPOCH};
        let own = self.scheduler().machine().and_then(|machine| machine.unix_time().ok());
        own.and_then(|time| UNIX_EPOCH.checked_add(time)).unwrap_or_else(SystemTime::now)
    }

    /// The time since the start of 1970, in UTC. It is `system_time` for programs without `std`.
    ///
    /// # Errors
    /// [`Error::Unsupported`] if there is neither `std` nor a [`Machine`] with a clock; or that clock's.
    pub fn unix_time(&self) -> Result<Duration> {
        #[cfg(feature = "std")]
        return self
            .system_time()
            .duration_since(std::time::UNIX_EPOCH)
            .or(Err(Error::InvalidData));
        #[cfg(not(feature = "std"))]
        self.scheduler().machine().ok_or(Error::Unsupported)?.unix_time()
    }

    /// Fills `bytes` with random ones: the system's, which are fit for keys, or in a simulation the
    /// seed's. It does not park.
    ///
    /// # Errors
    /// [`Error::Unsupported`] if there is neither `std` nor a [`Machine`] with a source; or the source's.
    pub fn fill_random(&self, bytes: &mut [u8]) -> Result<()> {
        let machine = self.scheduler().machine().ok_or(Error::Unsupported);
        match machine.and_then(|machine| machine.fill_random(bytes)) {
            #[cfg(feature = "std")]
            Err(Error::Unsupported) => getrandom::fill(bytes)
                .map_err(|error| error.raw_os_error().map_or(Error::Other, Error::Os)),
            outcome => outcome,
        }
    }

    /// The disk of the kernel's [`Machine`]. `None` means the real one.
    #[cfg(feature = "std")]
    #[inline]
    pub fn files(&self) -> Option<&dyn Files> {
        self.scheduler().machine()?.files()
    }

    /// The simulated process that the kernel belongs to, if any.
    #[cfg(feature = "std")]
    #[doc(hidden)]
    #[inline]
    pub fn process(&self) -> Option<&dyn Process> {
        self.scheduler().machine()?.process()
    }
}
