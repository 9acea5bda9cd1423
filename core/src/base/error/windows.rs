//! Windows' error codes. Files and sockets each have their own for one cause.

use windows_sys::Win32::Foundation::{
    ERROR_ACCESS_DENIED, ERROR_ALREADY_EXISTS, ERROR_BAD_NET_NAME, ERROR_BAD_NETPATH,
    ERROR_BROKEN_PIPE, ERROR_CALL_NOT_IMPLEMENTED, ERROR_COMMITMENT_LIMIT,
    ERROR_COMMITMENT_MINIMUM, ERROR_CONNECTION_ABORTED, ERROR_CONNECTION_REFUSED,
    ERROR_DIR_NOT_EMPTY, ERROR_DIRECTORY, ERROR_DIRECTORY_NOT_SUPPORTED, ERROR_DISK_FULL,
    ERROR_FILE_EXISTS, ERROR_FILE_NOT_FOUND, ERROR_HANDLE_DISK_FULL, ERROR_HOST_UNREACHABLE,
    ERROR_INVALID_DRIVE, ERROR_INVALID_PARAMETER, ERROR_NETNAME_DELETED, ERROR_NO_DATA,
    ERROR_NOT_ENOUGH_MEMORY, ERROR_NOT_SUPPORTED, ERROR_OUTOFMEMORY, ERROR_PATH_NOT_FOUND,
    ERROR_SEM_TIMEOUT,
};
use windows_sys::Win32::Networking::WinSock::{
    WSAEACCES, WSAEADDRINUSE, WSAEADDRNOTAVAIL, WSAECONNABORTED, WSAECONNREFUSED, WSAECONNRESET,
    WSAEHOSTUNREACH, WSAEINVAL, WSAENOTCONN, WSAEOPNOTSUPP, WSAESHUTDOWN, WSAETIMEDOUT,
    WSAEWOULDBLOCK,
};

use super::Error;

/// The codes of each portable variant. It converts to the first, for which `std` has the right kind.
const CODES: &[(Error, &[u32])] = &[
    (Error::WouldBlock, &[WSAEWOULDBLOCK as u32]),
    (Error::InvalidInput, &[ERROR_INVALID_PARAMETER, WSAEINVAL as u32]),
    (Error::Unsupported, &[ERROR_CALL_NOT_IMPLEMENTED, ERROR_NOT_SUPPORTED, WSAEOPNOTSUPP as u32]),
    (
        Error::OutOfMemory,
        &[
            ERROR_NOT_ENOUGH_MEMORY,
            ERROR_OUTOFMEMORY,
            ERROR_COMMITMENT_LIMIT,
            ERROR_COMMITMENT_MINIMUM,
        ],
    ),
    (Error::AddrInUse, &[WSAEADDRINUSE as u32]),
    (Error::AddrNotAvailable, &[WSAEADDRNOTAVAIL as u32]),
    (Error::BrokenPipe, &[ERROR_BROKEN_PIPE, ERROR_NO_DATA, WSAESHUTDOWN as u32]),
    (Error::ConnectionAborted, &[WSAECONNABORTED as u32, ERROR_CONNECTION_ABORTED]),
    (Error::ConnectionRefused, &[WSAECONNREFUSED as u32, ERROR_CONNECTION_REFUSED]),
    (Error::ConnectionReset, &[WSAECONNRESET as u32, ERROR_NETNAME_DELETED]),
    (Error::ConnectionTimedOut, &[WSAETIMEDOUT as u32, ERROR_SEM_TIMEOUT]),
    (Error::HostUnreachable, &[WSAEHOSTUNREACH as u32, ERROR_HOST_UNREACHABLE]),
    (Error::NotConnected, &[WSAENOTCONN as u32]),
    (
        Error::NotFound,
        &[
            ERROR_FILE_NOT_FOUND,
            ERROR_PATH_NOT_FOUND,
            ERROR_INVALID_DRIVE,
            ERROR_BAD_NETPATH,
            ERROR_BAD_NET_NAME,
        ],
    ),
    (Error::AlreadyExists, &[ERROR_ALREADY_EXISTS, ERROR_FILE_EXISTS]),
    (Error::PermissionDenied, &[ERROR_ACCESS_DENIED, WSAEACCES as u32]),
    (Error::StorageFull, &[ERROR_DISK_FULL, ERROR_HANDLE_DISK_FULL]),
    (Error::NotADirectory, &[ERROR_DIRECTORY]),
    (Error::IsADirectory, &[ERROR_DIRECTORY_NOT_SUPPORTED]),
    (Error::DirectoryNotEmpty, &[ERROR_DIR_NOT_EMPTY]),
];

impl Error {
    /// The error that a code of the system stands for.
    pub(crate) fn from_code(code: i32) -> Self {
        let row = CODES.iter().find(|(_, codes)| codes.contains(&code.cast_unsigned()));
        row.map_or(Self::Os(code), |&(error, _)| error)
    }

    /// The code of a portable variant.
    #[cfg(feature = "std")]
    pub(super) fn code(self) -> i32 {
        let row = CODES.iter().find(|&&(error, _)| error == self);
        row.map_or(ERROR_INVALID_PARAMETER, |(_, codes)| codes[0]).cast_signed()
    }
}
