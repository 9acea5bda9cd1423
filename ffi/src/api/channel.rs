//! Channels.

#![allow(unsafe_code)]

use core::ffi::{c_int, c_void};

use cokern::channel::{self, Receiver, Sender};
use cokern::{Error, Rejected};

use crate::context::{blocking, inside};
use crate::handle;
use crate::status::{Errno, code, required, status};

/// A queue of pointers between the tasks of one thread, which are served in order of arrival.
pub struct cokern_channel(Sender<*mut c_void>, Receiver<*mut c_void>);

fn errno(error: Error) -> Errno {
    if error == Error::Closed { Errno(code::EPIPE) } else { error.into() }
}

fn send_errno(rejected: Rejected<*mut c_void>) -> Errno {
    errno(rejected.error)
}

/// Makes a channel that holds up to `capacity` messages. With 0 a send lasts until its message is
/// received; `SIZE_MAX` is no limit.
#[unsafe(no_mangle)]
pub extern "C" fn cokern_channel_new(
    channel: Option<&mut *mut cokern_channel>,
    capacity: usize,
) -> c_int {
    handle::create(channel, || {
        let (sender, receiver) = channel::bounded(capacity);
        Ok(cokern_channel(sender, receiver))
    })
}

/// Blocks until `message` has been taken. `-EPIPE`: the channel is closed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cokern_channel_send(
    channel: *mut cokern_channel,
    message: *mut c_void,
) -> c_int {
    // SAFETY: the header's contract.
    unsafe {
        handle::with(channel, |channel| {
            blocking(|cx| channel.0.send(cx, message).map_err(send_errno))
        })
    }
}

/// `cokern_channel_send`, or `-EAGAIN` if that would wait. The caller need not be a task.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cokern_channel_try_send(
    channel: *mut cokern_channel,
    message: *mut c_void,
) -> c_int {
    // SAFETY: the header's contract.
    unsafe {
        handle::with(channel, |channel| inside(|| channel.0.try_send(message)).map_err(send_errno))
    }
}

/// Blocks until it has a message. `-EPIPE`: the channel is closed and empty.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cokern_channel_recv(
    channel: *mut cokern_channel,
    message: *mut *mut c_void,
) -> c_int {
    // SAFETY: the header's contract.
    status(|| unsafe {
        let (channel, _) = (handle::open(channel)?, required(core::ptr::NonNull::new(message))?);
        *message = blocking(|cx| channel.1.recv(cx).map_err(errno))?;
        Ok(())
    })
}

/// `cokern_channel_recv`, or `-EAGAIN` if that would wait. The caller need not be a task.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cokern_channel_try_recv(
    channel: *mut cokern_channel,
    message: Option<&mut *mut c_void>,
) -> c_int {
    // SAFETY: the header's contract.
    status(|| unsafe {
        let (channel, place) = (handle::open(channel)?, required(message)?);
        *place = inside(|| channel.1.try_recv()).map_err(errno)?;
        Ok(())
    })
}

/// Closes the channel for everyone. The messages that it holds can still be received.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cokern_channel_close(channel: *mut cokern_channel) -> c_int {
    // SAFETY: the header's contract.
    unsafe { handle::with_inside(channel, |channel| channel.0.close()) }
}

/// Frees the channel, but not what its messages point to.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cokern_channel_free(channel: *mut cokern_channel) -> c_int {
    // SAFETY: the header's contract.
    unsafe { handle::destroy(channel) }
}
