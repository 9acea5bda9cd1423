//! Why a task, a coroutine or a kernel's run gave no value.

#[cfg(feature = "std")]
use alloc::boxed::Box;
#[cfg(feature = "alloc")]
use alloc::string::String;
#[cfg(feature = "std")]
use core::any::Any;
use core::fmt;

use super::Error;

/// Why joining a task, resuming a coroutine or running a kernel gave no value.
#[non_exhaustive]
pub enum Failure {
    /// The task or coroutine panicked.
    Panicked(Panic),
    /// Tasks remain, and nothing can ever wake any of them.
    Deadlock(Deadlock),
    /// The call itself failed.
    Error(Error),
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Panicked(panic) => fmt::Display::fmt(panic, f),
            Self::Deadlock(deadlock) => fmt::Display::fmt(deadlock, f),
            Self::Error(error) => fmt::Display::fmt(error, f),
        }
    }
}

/// The same as `Display`, so that `unwrap` and `main` print a readable report.
impl fmt::Debug for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl core::error::Error for Failure {}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Error(error)
    }
}

#[cfg(feature = "std")]
impl From<Failure> for std::io::Error {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Error(error) => error.into(),
            _ => Self::other(failure),
        }
    }
}

/// A deadlock. With `alloc` it displays who waits on what, and where; without, print
/// [`Cx::dump`](crate::Cx::dump).
#[derive(Debug)]
#[non_exhaustive]
pub struct Deadlock {
    #[cfg(feature = "alloc")]
    pub(crate) report: String,
}

impl fmt::Display for Deadlock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("deadlock: every task waits, and nothing can wake one")?;
        #[cfg(feature = "alloc")]
        write!(f, "\n{}", self.report.trim_end())?;
        Ok(())
    }
}

impl core::error::Error for Deadlock {}

/// A caught panic. Without `std`, a panic stops the program, and none is ever caught.
pub struct Panic {
    #[cfg(feature = "std")]
    pub(super) payload: Box<dyn Any + Send>,
    #[cfg(not(feature = "std"))]
    never: (core::convert::Infallible, core::marker::PhantomData<&'static mut (dyn Send + Sync)>),
}

#[allow(unsafe_code)]
// SAFETY: a shared `Panic` shows its payload only if that is a string, which is `Sync`.
unsafe impl Sync for Panic {}

impl Panic {
    /// The panic's message.
    pub fn message(&self) -> &str {
        #[cfg(feature = "std")]
        return (self.payload.downcast_ref::<&str>().copied())
            .or_else(|| self.payload.downcast_ref::<String>().map(String::as_str))
            .unwrap_or("(a payload that is not a string)");
        #[cfg(not(feature = "std"))]
        match self.never.0 {}
    }

    /// Continues the panic in the caller.
    pub fn resume(self) -> ! {
        #[cfg(feature = "std")]
        std::panic::resume_unwind(self.payload);
        #[cfg(not(feature = "std"))]
        match self.never.0 {}
    }

    /// The value that the code panicked with.
    #[cfg(feature = "std")]
    pub fn into_payload(self) -> Box<dyn Any + Send> {
        self.payload
    }
}

/// From what `std::panic::catch_unwind` gives.
#[cfg(feature = "std")]
impl From<Box<dyn Any + Send>> for Panic {
    fn from(payload: Box<dyn Any + Send>) -> Self {
        Self { payload }
    }
}

impl fmt::Debug for Panic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Panic").field(&self.message()).finish()
    }
}

impl fmt::Display for Panic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "panicked: {}", self.message())
    }
}

impl core::error::Error for Panic {}
