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
        let expired = E::from(Error::TimedOut);
        if is_cancellation(&self, &E::from(Error::Cancelled), &expired) { expired } else { self }
    }
}

impl<T> Expire for Rejected<T> {
    fn expire(self) -> Self {
        let error = if self.error == Error::Cancelled { Error::TimedOut } else { self.error };
        Self { error, ..self }
    }
}

/// `Debug` is all that enums, boxed errors and `anyhow` have in common, so the texts are compared.
fn is_cancellation(error: &dyn Debug, cancelled: &dyn Debug, expired: &dyn Debug) -> bool {
    // Only as far as the line that holds the message, since later ones may hold a backtrace.
    let has_message = |&lines: &usize| fingerprint(cancelled, lines) != fingerprint(expired, lines);
    let lines = (1..8).find(has_message).unwrap_or(usize::MAX);
    let own = fingerprint(error, lines);
    let is = |form: &dyn Debug| fingerprint(form, lines) == own;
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
    is(cancelled) || is_other_form()
}

/// The FNV-1a hash of the first `lines` of a value's text.
fn fingerprint(value: &dyn Debug, lines: usize) -> u64 {
    struct Hasher {
        hash: u64,
        lines_left: usize,
    }
    impl Write for Hasher {
        fn write_str(&mut self, text: &str) -> fmt::Result {
            for byte in text.bytes() {
                self.lines_left = self.lines_left.saturating_sub(usize::from(byte == b'\n'));
                if self.lines_left == 0 {
                    return Err(fmt::Error);
                }
                self.hash = (self.hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01B3);
            }
            Ok(())
        }
    }
    let mut hasher = Hasher { hash: 0xCBF2_9CE4_8422_2325, lines_left: lines };
    let _ = write!(hasher, "{value:?}");
    hasher.hash
}
