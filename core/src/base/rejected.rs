//! Handing a value back when the call that took it fails.

#[cfg(feature = "alloc")]
use alloc::boxed::Box;
use core::fmt;

use super::{Error, Failure};

/// A failed call that hands its argument back, so that nothing is lost.
///
/// `?` drops the value, whatever its type, and passes the error on: as an [`Error`], a [`Failure`],
/// an `io::Error`, a `Box<dyn Error>` with or without `Send + Sync`, or an `anyhow::Error`.
///
/// It does not implement the `Error` trait, since a box would then keep the value, which need not be
/// `Send` or `'static`. Where that trait is needed, as for `anyhow`'s `context` or for `eyre`, write
/// `.map_err(cokern::Error::from)` first.
#[derive(Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Rejected<T> {
    /// What the call was given.
    pub value: T,
    /// Why it failed.
    pub error: Error,
}

impl<T> Rejected<T> {
    /// Hands `value` back because of `error`.
    #[inline]
    pub const fn new(value: T, error: Error) -> Self {
        Self { value, error }
    }
}

impl<T> fmt::Debug for Rejected<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.error, f)
    }
}

impl<T> fmt::Display for Rejected<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.error, f)
    }
}

impl<T> From<Rejected<T>> for Error {
    fn from(rejected: Rejected<T>) -> Self {
        rejected.error
    }
}

impl<T> From<Rejected<T>> for Failure {
    fn from(rejected: Rejected<T>) -> Self {
        rejected.error.into()
    }
}

#[cfg(feature = "std")]
impl<T> From<Rejected<T>> for std::io::Error {
    fn from(rejected: Rejected<T>) -> Self {
        rejected.error.into()
    }
}

#[cfg(feature = "alloc")]
impl<T> From<Rejected<T>> for Box<dyn core::error::Error + '_> {
    fn from(rejected: Rejected<T>) -> Self {
        rejected.error.into()
    }
}

#[cfg(feature = "alloc")]
impl<T> From<Rejected<T>> for Box<dyn core::error::Error + Send + Sync + '_> {
    fn from(rejected: Rejected<T>) -> Self {
        rejected.error.into()
    }
}

#[cfg(feature = "anyhow")]
impl<T> From<Rejected<T>> for anyhow::Error {
    fn from(rejected: Rejected<T>) -> Self {
        rejected.error.into()
    }
}
