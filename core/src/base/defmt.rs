//! `defmt::Format` for the basic types, with the text that `Display` gives. That of [`Error`] comes
//! from its table.

use defmt::{Format, Formatter, write};

use super::{Deadlock, Elapsed, Error, Failure, Instant, Panic, Rejected};

impl Format for Failure {
    fn format(&self, f: Formatter<'_>) {
        match self {
            Self::Panicked(panic) => panic.format(f),
            Self::Deadlock(deadlock) => deadlock.format(f),
            Self::Error(error) => error.format(f),
        }
    }
}

impl Format for Panic {
    fn format(&self, f: Formatter<'_>) {
        write!(f, "panicked: {=str}", self.message());
    }
}

impl Format for Deadlock {
    fn format(&self, f: Formatter<'_>) {
        write!(f, "deadlock: every task waits, and nothing can wake one");
        #[cfg(feature = "alloc")]
        write!(f, "\n{=str}", self.report.trim_end());
    }
}

impl<T> Format for Rejected<T> {
    fn format(&self, f: Formatter<'_>) {
        self.error.format(f);
    }
}

impl<E> Format for Elapsed<E> {
    fn format(&self, f: Formatter<'_>) {
        Error::TimedOut.format(f);
    }
}

impl Format for Instant {
    fn format(&self, f: Formatter<'_>) {
        match self.finite() {
            Some(time) => write!(f, "{=u64:us}s", time.as_nanos() / 1000),
            None => write!(f, "never"),
        }
    }
}
