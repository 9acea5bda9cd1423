//! The ways in which serving a call can end, other than with a value.

use std::io;

use cokern::Error;

pub(crate) type Result<T> = std::result::Result<T, Stop>;

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Stop {
    /// The call fails with this `errno`.
    Errno(i32),
    /// A signal has ended its wait. It is made again if the handler asks for that.
    Interrupted,
    /// The real kernel is to carry it out.
    Passed,
    /// It cannot be simulated, for this reason, so the run fails.
    Refused(String),
    /// The thread has exited.
    ThreadEnded,
    /// The process has exited, or has been killed.
    Ended,
    /// The test has returned, or the host has crashed.
    Cancelled,
}

pub(crate) fn fail<T>(errno: i32) -> Result<T> {
    Err(Stop::Errno(errno))
}

/// Fails with `errno` unless `holds`.
pub(crate) fn require(holds: bool, errno: i32) -> Result<()> {
    if holds { Ok(()) } else { fail(errno) }
}

pub(crate) fn refuse<T>(why: impl Into<String>) -> Result<T> {
    Err(Stop::Refused(why.into()))
}

/// An error of the simulated machine.
impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        if error == Error::Cancelled { Self::Cancelled } else { Self::Errno(error.errno()) }
    }
}

/// An error of the real machine, which the program must not see.
impl From<io::Error> for Stop {
    fn from(error: io::Error) -> Self {
        match error.raw_os_error() {
            Some(libc::ESRCH) => Self::Ended,
            _ => Self::Refused(format!("the real machine has failed the simulator: {error}")),
        }
    }
}
