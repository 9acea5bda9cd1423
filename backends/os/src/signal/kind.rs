//! The names and numbers of signals.

use std::fmt;

/// A kind of signal, for [`Signals`](crate::Signals). It prints as its name, such as `SIGHUP`.
///
/// Windows has only two: Ctrl-C is [`interrupt`](Self::interrupt), and Ctrl-Break, closing the console
/// and shutting down are [`terminate`](Self::terminate). The others have Linux's numbers there, and come
/// only in a simulation.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SignalKind(i32);

macro_rules! kinds {
    ($($function:ident, $name:ident, $on_windows:literal, $meaning:literal;)*) => {
        $(
            const $name: i32 = cfg_select! {
                unix => libc::$name,
                _ => $on_windows,
            };
        )*

        impl SignalKind {
            $(
                #[doc = concat!("`", stringify!($name), "`: ", $meaning, ".")]
                pub const fn $function() -> Self {
                    Self($name)
                }
            )*
        }

        impl fmt::Display for SignalKind {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                match self.0 {
                    $($name => f.write_str(stringify!($name)),)*
                    number => write!(f, "signal {number}"),
                }
            }
        }
    };
}

kinds! {
    alarm, SIGALRM, 14, "a timer has expired";
    child, SIGCHLD, 17, "a child has ended, stopped or gone on";
    hangup, SIGHUP, 1, "the terminal is gone, or a service is to reload its settings";
    interrupt, SIGINT, 2, "Ctrl-C";
    io, SIGIO, 29, "a descriptor is ready";
    pipe, SIGPIPE, 13, "a write has found no reader";
    quit, SIGQUIT, 3, "a request to end with a core dump";
    terminate, SIGTERM, 15, "a request to stop";
    user_defined1, SIGUSR1, 10, "whatever the program likes";
    user_defined2, SIGUSR2, 12, "whatever the program likes";
    window_change, SIGWINCH, 28, "the terminal has a new size";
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
        let refused = cfg_select! {
            unix => [libc::SIGILL, libc::SIGBUS, libc::SIGFPE, libc::SIGKILL, libc::SIGSEGV, libc::SIGSTOP],
            _ => [4, 7, 8, 9, 11, 19],
        };
        let real_time = cfg_select! {
            target_os = "linux" => libc::SIGRTMIN()..=libc::SIGRTMAX(),
            // The system refuses those that it lacks.
            _ => 32..=128,
        };
        !refused.contains(&self.0) && ((1..32).contains(&self.0) || real_time.contains(&self.0))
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
