//! Errors, as C sees them.

use core::ffi::c_int;

use cokern::{Error, Failure, Rejected};

/// The result of a call from C.
pub type Result<T = ()> = core::result::Result<T, Errno>;

/// A value of `errno`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Errno(pub c_int);

#[cfg(target_os = "linux")]
pub(crate) use libc as code;

/// The numbers of newlib and picolibc.
#[cfg(not(target_os = "linux"))]
pub(crate) mod code {
    use core::ffi::c_int;

    use cokern::Error;

    pub(crate) const EPERM: c_int = 1;
    const ESRCH: c_int = 3;
    const EIO: c_int = 5;
    const EBADF: c_int = 9;
    const ENOMEM: c_int = 12;
    pub(crate) const EBUSY: c_int = 16;
    pub(crate) const EINVAL: c_int = 22;
    pub(crate) const EDEADLK: c_int = 45;
    const ENAMETOOLONG: c_int = 91;
    const ETIMEDOUT: c_int = 116;
    pub(crate) const ECANCELED: c_int = 140;

    pub(super) fn of(error: Error) -> c_int {
        match error {
            Error::Cancelled => ECANCELED,
            Error::TimedOut => ETIMEDOUT,
            Error::Closed => EBADF,
            Error::WrongContext => EPERM,
            Error::Finished => ESRCH,
            Error::NameTooLong => ENAMETOOLONG,
            Error::InvalidInput | Error::StackTooSmall => EINVAL,
            Error::NoStorage | Error::OutOfMemory => ENOMEM,
            Error::Os(code) => code,
            _ => EIO,
        }
    }
}

impl From<Error> for Errno {
    fn from(error: Error) -> Self {
        #[cfg(target_os = "linux")]
        return Self(error.errno());
        #[cfg(not(target_os = "linux"))]
        Self(code::of(error))
    }
}

impl From<Failure> for Errno {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Error(error) => error.into(),
            Failure::Deadlock(_) => Self(code::EDEADLK),
            _ => Error::Panicking.into(),
        }
    }
}

impl<T> From<Rejected<T>> for Errno {
    fn from(rejected: Rejected<T>) -> Self {
        rejected.error.into()
    }
}

/// Runs the body of an exported function, and converts its result to 0 or a negative `errno`.
#[inline(always)]
pub(crate) fn status(body: impl FnOnce() -> Result) -> c_int {
    body().map_or_else(|Errno(code)| -code, |()| 0)
}

/// Turns a missing or invalid argument into `EINVAL`.
#[inline]
pub(crate) fn required<T>(argument: Option<T>) -> Result<T> {
    argument.ok_or(Errno(code::EINVAL))
}

/// Stores `value` through an optional output pointer.
#[inline]
pub(crate) fn report<T: Copy>(place: Option<&mut T>, value: T) {
    if let Some(place) = place {
        *place = value;
    }
}
