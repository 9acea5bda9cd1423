//! What differs between the two pollers' sockets.

use std::os::fd::{BorrowedFd, OwnedFd};

use cokern::kernel::Wait;
use cokern::net::Direction;
use cokern::{Cx, Error, Result};
use rustix::net::{RecvFlags, SendFlags, SocketAddrAny};

use super::{FileOperation, Kind, Slot, os, sys};

/// Waits for descriptors. The defaults make each call when it is ready; a completion engine
/// replaces them.
pub trait Engine {
    /// Parks until a call in `direction` is worth trying or the slot is closed, and then marks that
    /// side as ready.
    fn wait(&self, cx: &Cx, slot: &Slot, direction: Direction, wait: &Wait<'_>) -> Result<()>;

    /// Lets go of a descriptor that is about to be closed or given away, and ends the waits on it.
    fn release(&self, cx: &Cx, slot: &Slot, fd: BorrowedFd<'_>);

    /// Receives from a stream socket.
    fn recv(&self, cx: &Cx, slot: &Slot, buffer: &mut [u8], wait: &Wait<'_>) -> Result<usize> {
        let (count, _) = when_ready(self, cx, slot, Direction::Read, wait, |fd| {
            rustix::net::recv(fd, &mut *buffer, RecvFlags::empty()).map_err(os)
        })?;
        // This saves the call that would only say so.
        if (1..buffer.len()).contains(&count) && slot.kind == Kind::Tcp && !slot.irregular.get() {
            slot.side(Direction::Read).ready.set(false);
        }
        Ok(count)
    }

    /// Sends on a stream socket.
    fn send(&self, cx: &Cx, slot: &Slot, data: &[u8], wait: &Wait<'_>) -> Result<usize> {
        when_ready(self, cx, slot, Direction::Write, wait, |fd| {
            rustix::net::send(fd, data, SendFlags::NOSIGNAL).map_err(os)
        })
    }

    /// Takes a listener's next connection, as a non-blocking descriptor.
    fn accept(
        &self,
        cx: &Cx,
        slot: &Slot,
        wait: &Wait<'_>,
    ) -> Result<(OwnedFd, Option<SocketAddrAny>)> {
        when_ready(self, cx, slot, Direction::Read, wait, |fd| {
            rustix::net::acceptfrom_with(fd, sys::SOCKET_FLAGS).map_err(os)
        })
    }

    /// Performs `operation` and returns the bytes moved, or `None` if that takes a helper thread.
    fn on_file(
        &self,
        _cx: &Cx,
        _fd: BorrowedFd<'_>,
        _operation: &mut FileOperation<'_>,
        _wait: &Wait<'_>,
    ) -> Option<Result<usize>> {
        None
    }
}

/// Repeats a non-blocking `call`, each time that `slot` is ready, until it would not block.
#[inline(always)]
pub(crate) fn when_ready<T>(
    engine: &(impl Engine + ?Sized),
    cx: &Cx,
    slot: &Slot,
    direction: Direction,
    wait: &Wait<'_>,
    mut call: impl FnMut(BorrowedFd<'_>) -> Result<T>,
) -> Result<T> {
    let ready = &slot.side(direction).ready;
    loop {
        if !ready.get() {
            engine.wait(cx, slot, direction, wait)?;
        }
        match slot.with_fd(&mut call) {
            Err(Error::WouldBlock) => ready.set(false),
            outcome => return outcome,
        }
    }
}
