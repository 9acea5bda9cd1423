//! The expiry of a time limit around a call with an error type of its own.

use core::fmt;

use super::{Error, Failure};

/// A [`time_limit`](crate::Cx::time_limit) expired, and the call inside it gave up.
///
/// `?` turns it into [`Error::TimedOut`], also as a [`Failure`] or an `io::Error`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Elapsed<E> {
    /// What the call returned: its form of [`Error::Cancelled`], unless it went on to fail in
    /// another way.
    pub error: E,
}

impl<E> fmt::Display for Elapsed<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&Error::TimedOut, f)
    }
}

impl<E: fmt::Debug> core::error::Error for Elapsed<E> {}

impl<E> From<Elapsed<E>> for Error {
    fn from(_: Elapsed<E>) -> Self {
        Self::TimedOut
    }
}

impl<E> From<Elapsed<E>> for Failure {
    fn from(_: Elapsed<E>) -> Self {
        Error::TimedOut.into()
    }
}

#[cfg(feature = "std")]
impl<E> From<Elapsed<E>> for std::io::Error {
    fn from(_: Elapsed<E>) -> Self {
        Error::TimedOut.into()
    }
}
