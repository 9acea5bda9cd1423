//! Why a call failed.

#[cfg(all(feature = "libc", unix))]
mod unix;
#[cfg(all(feature = "libc", windows))]
mod windows;

use core::fmt;
#[cfg(feature = "std")]
use std::io;

/// The result of a call into cokern.
pub type Result<T, E = Error> = core::result::Result<T, E>;

/// Defines [`Error`] from one table: variant, `io::ErrorKind`, `errno` and message. The `portable`
/// ones stand for their kind and `errno` on every backend, so they convert both ways.
macro_rules! errors {
    (
        own { $($(#[$own_doc:meta])* $own:ident, $own_kind:ident, $own_code:ident, $own_text:literal;)* }
        portable { $($name:ident, $kind:ident, $code:ident, $text:literal;)* }
    ) => {
        /// Why a call failed.
        ///
        /// Converts to and from `std::io::Error`, so `?` works in both directions. An `io::Error`
        /// that carries a message of its own keeps only its kind. To see whether one stands for a
        /// cancellation, compare `Error::from(&error)`.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum Error {
            $($(#[$own_doc])* $own,)*
            $(#[doc = concat!("As `", stringify!($code), "`: ", $text, ".")] $name,)*
            /// Any other error of the operating system, by its raw code: `errno`, or on Windows what
            /// `GetLastError` returns. A later release may give some of these a variant of their own.
            Os(i32),
            /// A broadcast's receiver fell behind, and has missed this many messages. It can go on.
            #[cfg(feature = "std")]
            Lagged(u32),
        }

        impl fmt::Display for Error {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(match *self {
                    $(Self::$own => $own_text,)*
                    $(Self::$name => $text,)*
                    #[cfg(feature = "std")]
                    Self::Os(code) => return io::Error::from_raw_os_error(code).fmt(f),
                    #[cfg(not(feature = "std"))]
                    Self::Os(code) => return write!(f, "os error {code}"),
                    #[cfg(feature = "std")]
                    Self::Lagged(missed) => {
                        return write!(f, "the receiver fell behind, and missed {missed} of the messages");
                    }
                })
            }
        }

        #[cfg(feature = "defmt")]
        impl defmt::Format for Error {
            fn format(&self, f: defmt::Formatter<'_>) {
                let text = match *self {
                    $(Self::$own => defmt::intern!($own_text),)*
                    $(Self::$name => defmt::intern!($text),)*
                    Self::Os(code) => return defmt::write!(f, "os error {=i32}", code),
                    #[cfg(feature = "std")]
                    Self::Lagged(missed) => return defmt::write!(f, "missed {=u32} messages", missed),
                };
                defmt::write!(f, "{=istr}", text);
            }
        }

        #[cfg(all(feature = "libc", unix))]
        impl Error {
            /// The error that an `errno` value stands for.
            pub fn from_errno(code: i32) -> Self {
                match code {
                    $(libc::$code => Self::$name,)*
                    // The same as `EOPNOTSUPP` on most systems, but not on Apple's.
                    _ if code == libc::ENOTSUP => Self::Unsupported,
                    _ => Self::Os(code),
                }
            }

            /// The nearest `errno` value.
            pub fn errno(self) -> i32 {
                match self {
                    $(Self::$own => unix::$own_code,)*
                    $(Self::$name => libc::$code,)*
                    Self::Os(code) => code,
                    #[cfg(feature = "std")]
                    Self::Lagged(_) => libc::EOVERFLOW,
                }
            }
        }

        #[cfg(feature = "std")]
        impl Error {
            /// The kind of the [`io::Error`] that it converts to.
            pub fn kind(self) -> io::ErrorKind {
                io::Error::from(self).kind()
            }
        }

        #[cfg(feature = "std")]
        impl From<Error> for io::Error {
            fn from(error: Error) -> Self {
                match error {
                    $(Error::$own => Self::new(io::ErrorKind::$own_kind, error),)*
                    $(
                        #[cfg(unix)]
                        Error::$name => Self::from_raw_os_error(libc::$code),
                        #[cfg(windows)]
                        Error::$name => Self::from_raw_os_error(error.code()),
                    )*
                    Error::Os(code) => Self::from_raw_os_error(code),
                    Error::Lagged(_) => Self::other(error),
                }
            }
        }

        #[cfg(feature = "std")]
        impl From<io::Error> for Error {
            fn from(error: io::Error) -> Self {
                Self::from(&error)
            }
        }

        #[cfg(feature = "std")]
        impl From<&io::Error> for Error {
            fn from(error: &io::Error) -> Self {
                if let Some(own) = error.get_ref().and_then(|inner| inner.downcast_ref()) {
                    return *own;
                }
                if let Some(code) = error.raw_os_error() {
                    #[cfg(unix)]
                    return Self::from_errno(code);
                    #[cfg(windows)]
                    return Self::from_code(code);
                }
                match error.kind() {
                    $(io::ErrorKind::$kind => Self::$name,)*
                    io::ErrorKind::UnexpectedEof => Self::UnexpectedEof,
                    io::ErrorKind::InvalidData => Self::InvalidData,
                    _ => Self::Other,
                }
            }
        }
    };
}

errors! {
    own {
        /// The task was cancelled, or a [`timeout`](crate::Cx::timeout) around the call expired.
        /// Later blocking calls fail the same way, until the task or that timeout ends.
        // Never `Interrupted`: `read_exact` and its like would retry for ever.
        Cancelled, Other, ECANCELED, "the task was cancelled, or a timeout around this call expired";
        /// This call's own time limit expired.
        TimedOut, TimedOut, ETIMEDOUT, "timed out";
        /// The kernel has shut down, or the socket, channel or pool is closed.
        Closed, Other, EBADF, "closed: the kernel has shut down, or the socket, channel or pool was closed";
        /// The call was not made on the stack of this kernel's running task.
        WrongContext, Other, EPERM, "not called from a task of this kernel (resume a coroutine with `Cx::resume` to let it block)";
        /// The thread is unwinding a panic, which other tasks must not see.
        Panicking, Other, ENOTRECOVERABLE, "cannot block while the thread is unwinding a panic";
        /// The coroutine has already ended.
        Finished, Other, ESRCH, "the coroutine has already ended";
        /// A pool's job was cancelled before it started. The caller itself is not cancelled.
        NeverStarted, Other, ECANCELED, "the job was cancelled before it started";
        /// A buffer or table of fixed size has no room.
        Full, Other, ENOBUFS, "no room is left";
        /// A name is longer than [`MAX_NAME`](crate::stack::MAX_NAME) bytes.
        NameTooLong, InvalidInput, ENAMETOOLONG, "the name is longer than 128 bytes";
        /// The stack cannot hold the closure, its result and a first frame.
        StackTooSmall, InvalidInput, EINVAL, "the stack is too small for its closure, its result and a first frame";
        /// No static storage is free, or none was supplied.
        NoStorage, OutOfMemory, EAGAIN, "no storage is free: it is all in use, too small, or none was supplied (for mapped stacks, turn on cokern's `std` feature)";
        /// Static storage needs a [`Guard`](crate::stack::Guard), the same for stacks that nest.
        Unguarded, InvalidInput, EINVAL, "static stacks need a guard (see `KernelBuilder::guard`), and nested stacks the same one";
        /// The process may not have another memory mapping, which a stack or its guard needs.
        TooManyMappings, OutOfMemory, ENOMEM, "cannot map or guard another stack: raise vm.max_map_count, or use Linux 6.13 or later";
        /// The kernel was made before a `fork`, and this is the child.
        Forked, Other, EOWNERDEAD, "this kernel belongs to the parent process: make a new one after `fork`";
        /// The system has no io_uring, one that is too old, or forbids it.
        NoIoUring, Unsupported, ENOSYS, "io_uring is missing or forbidden (it needs Linux 6.1, and neither seccomp nor kernel.io_uring_disabled may deny it): use the epoll backend";
        /// The system refused to start another thread.
        TooManyThreads, OutOfMemory, EAGAIN, "cannot start another thread: the limit on threads or on memory is reached";
        /// A signal cannot be caught, or is a fault, or there is none with that number.
        UncatchableSignal, InvalidInput, EINVAL, "the signal cannot be waited for: it is SIGKILL, SIGSTOP, a fault (SIGSEGV, SIGBUS, SIGILL, SIGFPE), one that the C library keeps, or no signal at all";
        /// An address lacks its host or its port, or one of them is malformed.
        InvalidAddress, InvalidInput, EINVAL, "the address needs a host and a port, as in `example.com:80` or `[::1]:80`";
        /// A host name has no address.
        HostNotFound, NotFound, ENXIO, "the host name has no address";
        /// The resolver could not say whether a host name has an address.
        ResolverUnavailable, Other, EAGAIN, "no name server gave an answer: try again later";
        /// An earlier call was given up in the middle of a message, so the stream is out of step.
        CutShort, Other, EPROTO, "an earlier call on this stream was given up in the middle of a message";
        /// A stream ended in the middle of something.
        UnexpectedEof, UnexpectedEof, ENODATA, "the stream ended unexpectedly";
        /// Data is malformed.
        InvalidData, InvalidData, EBADMSG, "malformed data";
        /// An input or output error of no listed kind.
        Other, Other, EIO, "input or output failed";
    }
    portable {
        WouldBlock, WouldBlock, EAGAIN, "the call would have to wait";
        InvalidInput, InvalidInput, EINVAL, "an argument is invalid";
        Unsupported, Unsupported, EOPNOTSUPP, "this backend does not support the operation";
        OutOfMemory, OutOfMemory, ENOMEM, "out of memory or address space";
        AddrInUse, AddrInUse, EADDRINUSE, "the address is in use";
        AddrNotAvailable, AddrNotAvailable, EADDRNOTAVAIL, "the address is not available";
        BrokenPipe, BrokenPipe, EPIPE, "the other end no longer reads";
        ConnectionAborted, ConnectionAborted, ECONNABORTED, "the connection was aborted";
        ConnectionRefused, ConnectionRefused, ECONNREFUSED, "the connection was refused";
        ConnectionReset, ConnectionReset, ECONNRESET, "the peer reset the connection";
        ConnectionTimedOut, TimedOut, ETIMEDOUT, "the peer stopped answering";
        HostUnreachable, HostUnreachable, EHOSTUNREACH, "the host is unreachable";
        NotConnected, NotConnected, ENOTCONN, "the socket is not connected";
        NotFound, NotFound, ENOENT, "there is no such file or directory";
        AlreadyExists, AlreadyExists, EEXIST, "the file exists already";
        PermissionDenied, PermissionDenied, EACCES, "permission is denied";
        StorageFull, StorageFull, ENOSPC, "no space is left on the device";
        NotADirectory, NotADirectory, ENOTDIR, "a part of the path is not a directory";
        IsADirectory, IsADirectory, EISDIR, "the path names a directory";
        DirectoryNotEmpty, DirectoryNotEmpty, ENOTEMPTY, "the directory is not empty";
    }
}

impl core::error::Error for Error {}
