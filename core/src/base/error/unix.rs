//! The values of `errno`, with a near one for each that some system lacks.

pub(super) use libc::*;

#[cfg(any(target_os = "freebsd", target_os = "dragonfly", target_os = "openbsd"))]
pub(super) const ENODATA: i32 = EIO;
