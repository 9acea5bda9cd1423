//! Turning the cancellation that a timeout caused into the error that reports it.

use core::fmt::{self, Debug, Write};

use crate::base::{Error, Rejected};

/// An error that can say that a [`timeout`](crate::Cx::timeout) expired.
///
/// Any that converts from [`Error`] can, and so can [`Rejected`], which keeps its value. Such an
/// error is replaced only if it is what `?` makes of [`Error::Cancelled`]: directly, or by way of an
/// `io::Error` that is then boxed or put in a variant `Io` or `IoError`. One that says anything
/// more is the program's own, and stays.
pub trait Expire {
    /// Turns the error that the expiry caused into the one that reports it, and keeps any other.
    fn expire(self) -> Self;
}

impl<E: From<Error> + Debug> Expire for E {
    #[cold]
    fn expire(self) -> Self {
        if is_cancellation(&self, &E::from(Error::Cancelled)) {
            Error::TimedOut.into()
        } else {
            self
        }
    }
}

impl<T> Expire for Rejected<T> {
    fn expire(self) -> Self {
        let error = if self.error == Error::Cancelled { Error::TimedOut } else { self.error };
        Self { error, ..self }
    }
}

/// `Debug` is all that enums, boxed errors and `anyhow` have in common, so the texts are compared.
fn is_cancellation(error: &dyn Debug, converted: &dyn Debug) -> bool {
    let own = Fingerprint::of(error);
    let is = |form: &dyn Debug| Fingerprint::of(form) == own;
    #[cfg(feature = "std")]
    let is_other_form = || {
        let io = std::io::Error::from(Error::Cancelled);
        let variants = [&format_args!("Io({io:?})"), &format_args!("IoError({io:?})")];
        is(&io)
            || variants.iter().any(|form| is(form))
            || is(&crate::Failure::Error(Error::Cancelled))
    };
    #[cfg(not(feature = "std"))]
    let is_other_form = || false;
    is(converted) || is_other_form()
}

/// The FNV-1a hash of a text's first line. Later lines may hold a backtrace.
#[derive(PartialEq)]
struct Fingerprint(u64);

impl Fingerprint {
    fn of(value: &dyn Debug) -> Self {
        let mut hash = Self(0xCBF2_9CE4_8422_2325);
        let _ = write!(hash, "{value:?}");
        hash
    }
}

impl Write for Fingerprint {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        for byte in text.bytes() {
            if byte == b'\n' {
                return Err(fmt::Error);
            }
            self.0 = (self.0 ^ u64::from(byte)).wrapping_mul(0x100_0000_01B3);
        }
        Ok(())
    }
}
