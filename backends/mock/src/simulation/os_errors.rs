//! The errors that the simulator gives and that have no variant of their own.
//!
//! A program gets the code of the system that it runs on, so that the kind and the message are right.
//! A trace shows Linux's, so that it is the same everywhere.

use cokern::Error;

/// Each row has a name, Linux's number on x86-64, the `errno`, and Windows' code.
macro_rules! os_errors {
    ($($name:ident, $linux:literal, $unix:ident, $windows:path;)*) => {
        $(
            #[cfg(unix)]
            pub(crate) const $name: Error = Error::Os(libc::$unix);
            #[cfg(windows)]
            pub(crate) const $name: Error = Error::Os({
                use windows_sys::Win32::*;
                $windows as i32
            });
        )*
        const LINUX_NUMBERS: &[(Error, &str)] = &[$(($name, stringify!($linux))),*];
    };
}

os_errors! {
    NOT_PERMITTED, 1, EPERM, Foundation::ERROR_PRIVILEGE_NOT_HELD;
    IO_ERROR, 5, EIO, Foundation::ERROR_IO_DEVICE;
    NOT_OPENABLE, 6, ENXIO, Foundation::ERROR_CANT_ACCESS_FILE;
    WRONG_MODE, 9, EBADF, Foundation::ERROR_INVALID_ACCESS;
    BUSY, 16, EBUSY, Foundation::ERROR_BUSY;
    FILE_TOO_LARGE, 27, EFBIG, Foundation::ERROR_FILE_TOO_LARGE;
    PATH_TOO_LONG, 36, ENAMETOOLONG, Foundation::ERROR_FILENAME_EXCED_RANGE;
    NO_TARGET, 89, EDESTADDRREQ, Networking::WinSock::WSAEDESTADDRREQ;
    MESSAGE_TOO_LARGE, 90, EMSGSIZE, Networking::WinSock::WSAEMSGSIZE;
    WRONG_SOCKET_KIND, 91, EPROTOTYPE, Networking::WinSock::WSAEPROTOTYPE;
    WRONG_ADDRESS_FAMILY, 97, EAFNOSUPPORT, Networking::WinSock::WSAEAFNOSUPPORT;
    NETWORK_UNREACHABLE, 101, ENETUNREACH, Networking::WinSock::WSAENETUNREACH;
}

/// The `Debug` text of `value`, with Linux's number in each `Os(..)` that is one of these errors.
pub(crate) fn portable_debug(value: &dyn std::fmt::Debug) -> String {
    let text = format!("{value:?}");
    let mut parts = text.split("Os(");
    let mut portable = String::from(parts.next().unwrap_or_default());
    for part in parts {
        let (code, rest) = part.split_at(part.find(')').unwrap_or(0));
        let known =
            LINUX_NUMBERS.iter().find(|(error, _)| code.parse().map(Error::Os) == Ok(*error));
        portable.extend(["Os(", known.map_or(code, |(_, number)| number), rest]);
    }
    portable
}

#[test]
fn each_error_shows_as_on_linux_and_survives_the_trip_through_io() {
    for &(error, number) in LINUX_NUMBERS {
        let expected = format!("(Err(Os({number})), Os(70000), \"Os(\")");
        assert_eq!(portable_debug(&(Err::<(), _>(error), Error::Os(70_000), "Os(")), expected);
        assert_eq!(Error::from(std::io::Error::from(error)), error);
    }
}
