//! Reading socket-level options.

#![allow(unsafe_code)]

use core::ffi::c_int;
use core::marker::PhantomData;
use core::mem::MaybeUninit;

use super::checked;
use crate::status::Result;

/// An option whose value is a `T`. That is made of plain numbers, and Linux counts its length in bytes.
#[derive(Clone, Copy, Debug)]
pub struct SocketOption<T>(c_int, PhantomData<T>);

macro_rules! options {
    ($($visibility:vis $name:ident: $type:ty,)*) => {$(
        #[doc = concat!("`", stringify!($name), "` of socket(7).")]
        $visibility const $name: SocketOption<$type> = SocketOption(libc::$name, PhantomData);
    )*};
}

options! {
    pub SO_ACCEPTCONN: c_int,
    SO_DOMAIN: c_int,
    pub(crate) SO_ERROR: c_int,
    SO_LINGER: libc::linger,
    pub(crate) SO_PROTOCOL: c_int,
    pub(crate) SO_RCVLOWAT: c_int,
    pub(crate) SO_RCVTIMEO: libc::timeval,
    pub(crate) SO_SNDTIMEO: libc::timeval,
    pub SO_TYPE: c_int,
}

impl<T> SocketOption<T> {
    /// Its value for `fd`.
    pub fn get(self, fd: c_int) -> Result<T> {
        let (mut value, mut size) = (MaybeUninit::<T>::zeroed(), size_of::<T>() as libc::socklen_t);
        // SAFETY: Linux writes at most `size` bytes, and every bit pattern is a valid `T`.
        unsafe {
            checked(libc::getsockopt(
                fd,
                libc::SOL_SOCKET,
                self.0,
                value.as_mut_ptr().cast(),
                &mut size,
            ))?;
            Ok(value.assume_init())
        }
    }
}

/// Whether the last close of `fd` would wait for its data to be sent.
pub fn lingers(fd: c_int) -> bool {
    SO_LINGER.get(fd).is_ok_and(|linger| linger.l_onoff != 0 && linger.l_linger != 0)
}

/// Whether `fd` is a Unix socket.
pub fn is_unix(fd: c_int) -> bool {
    SO_DOMAIN.get(fd) == Ok(libc::AF_UNIX)
}
