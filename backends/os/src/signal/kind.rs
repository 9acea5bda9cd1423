//! The names and numbers of signals.

use std::fmt;

/// A kind of signal, for [`Signals`](crate::Signals). It prints as its name, such as `SIGHUP`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SignalKind(i32);

macro_rules! kinds {
    ($($function:ident, $name:ident, $meaning:literal;)*) => {
        impl SignalKind {
            $(
                #[doc = concat!("`", stringify!($name), "`: ", $meaning, ".")]
                pub const fn $function() -> Self {
                    Self(libc::$name)
                }
            )*
        }

        impl fmt::Display for SignalKind {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                match self.0 {
                    $(libc::$name => f.write_str(stringify!($name)),)*
                    number => write!(f, "signal {number}"),
                }
            }
        }
    };
}

kinds! {
    alarm, SIGALRM, "a timer has expired";
    child, SIGCHLD, "a child has ended, stopped or gone on";
    hangup, SIGHUP, "the terminal is gone, or a service is to reload its settings";
    interrupt, SIGINT, "Ctrl-C";
    io, SIGIO, "a descriptor is ready";
    pipe, SIGPIPE, "a write has found no reader";
    quit, SIGQUIT, "a request to end with a core dump";
    terminate, SIGTERM, "a request to stop";
    user_defined1, SIGUSR1, "whatever the program likes";
    user_defined2, SIGUSR2, "whatever the program likes";
    window_change, SIGWINCH, "the terminal has a new size";
}

impl SignalKind {
    /// The kind with that number, such as `libc::SIGRTMIN()`.
    pub const fn from_raw(number: i32) -> Self {
        Self(number)
    }

    /// Its number.
    pub const fn as_raw_value(self) -> i32 {
        self.0
    }

    /// After a fault, a handler that returns runs the same instruction again. The C library keeps
    /// the first few real-time signals, from 32, for its threads.
    pub(super) fn can_be_caught(self) -> bool {
        use libc::{SIGBUS, SIGFPE, SIGILL, SIGKILL, SIGSEGV, SIGSTOP};
        match self.0 {
            SIGKILL | SIGSTOP | SIGBUS | SIGFPE | SIGILL | SIGSEGV => false,
            number => {
                (1..32).contains(&number) || (libc::SIGRTMIN()..=libc::SIGRTMAX()).contains(&number)
            }
        }
    }
}

impl From<SignalKind> for i32 {
    fn from(kind: SignalKind) -> Self {
        kind.as_raw_value()
    }
}

impl fmt::Debug for SignalKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
