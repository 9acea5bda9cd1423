//! How much of what was written to a TCP socket its peer has yet to acknowledge.

#![allow(unsafe_code)]

use cokern::Result;
use rustix::fd::BorrowedFd;

#[cfg(any(target_os = "linux", target_os = "freebsd", target_os = "netbsd"))]
pub(super) fn unacknowledged(fd: BorrowedFd<'_>) -> Result<u32> {
    use rustix::ioctl::{Getter, Opcode, ioctl};
    const SEND_QUEUE: Opcode = cfg_select! {
        // Linux defines `SIOCOUTQ` as this, and `libc` has only this name.
        target_os = "linux" => libc::TIOCOUTQ,
        _ => libc::FIONWRITE,
    } as Opcode;
    // SAFETY: the request writes one `int`.
    unsafe { ioctl(fd, Getter::<SEND_QUEUE, u32>::new()) }.map_err(super::os)
}

#[cfg(target_vendor = "apple")]
pub(super) fn unacknowledged(fd: BorrowedFd<'_>) -> Result<u32> {
    use libc::{SO_NWRITE, SOL_SOCKET, getsockopt, socklen_t};
    let (fd, mut bytes) = (std::os::fd::AsRawFd::as_raw_fd(&fd), 0u32);
    let mut size = size_of_val(&bytes) as socklen_t;
    // SAFETY: it writes at most `size` bytes.
    match unsafe { getsockopt(fd, SOL_SOCKET, SO_NWRITE, (&raw mut bytes).cast(), &mut size) } {
        0 => Ok(bytes),
        _ => Err(std::io::Error::last_os_error().into()),
    }
}

/// Windows counts only what it has sent. But after a shutdown, the state shows whether the end of the
/// stream is unacknowledged, and that counts as a byte, as it does on Linux.
#[cfg(windows)]
pub(super) fn unacknowledged(fd: BorrowedFd<'_>) -> Result<u32> {
    use std::os::windows::io::AsRawSocket;
    use std::ptr;

    use windows_sys::Win32::Networking::WinSock::{
        SIO_TCP_INFO, SOCKET, TCP_INFO_v0, TCPSTATE_CLOSING, TCPSTATE_FIN_WAIT_1,
        TCPSTATE_LAST_ACK, WSAIoctl,
    };
    let (socket, version, mut info) = (fd.as_raw_socket() as SOCKET, 0u32, TCP_INFO_v0::default());
    let (input, input_size) = (ptr::from_ref(&version).cast(), size_of_val(&version) as u32);
    let (output, output_size) = ((&raw mut info).cast(), size_of::<TCP_INFO_v0>() as u32);
    // SAFETY: the buffers have those sizes, and without an `OVERLAPPED` the call ends before it returns.
    let status = unsafe {
        WSAIoctl(
            socket,
            SIO_TCP_INFO,
            input,
            input_size,
            output,
            output_size,
            &mut 0,
            ptr::null_mut(),
            None,
        )
    };
    if status != 0 {
        return Err(std::io::Error::last_os_error().into());
    }
    let is_ending =
        [TCPSTATE_FIN_WAIT_1, TCPSTATE_CLOSING, TCPSTATE_LAST_ACK].contains(&info.State);
    Ok(info.BytesInFlight.max(is_ending.into()))
}

#[cfg(not(any(
    target_os = "linux",
    target_os = "freebsd",
    target_os = "netbsd",
    target_vendor = "apple",
    windows
)))]
pub(super) fn unacknowledged(_: BorrowedFd<'_>) -> Result<u32> {
    Err(cokern::Error::Unsupported)
}
