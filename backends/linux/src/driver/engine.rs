//! What differs between the two pollers' sockets.

use std::cell::Cell;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::rc::Rc;

use cokern::kernel::Wait;
use cokern::net::Direction::{self, Read, Write};
use cokern::poller::Source;
use cokern::{Cx, Error, Result};
use rustix::net::{RecvFlags, SendFlags, SocketAddrAny};

use super::{FileOperation, Kind, Slot, os, sys};

/// A poller that says when a call is worth trying, through [`Side::set_ready`](super::Side).
pub trait Readiness {
    /// Starts reporting the edges of `slot`.
    fn register(&self, slot: &Slot) -> Result<()>;

    /// Stops that.
    fn unregister(&self, fd: BorrowedFd<'_>);
}

/// A poller that makes the calls itself.
pub trait Completion {
    /// Parks until a call in `direction` is worth trying or the slot is closed, and then marks that
    /// side as ready.
    fn wait(&self, cx: &Cx, slot: &Slot, direction: Direction, wait: &Wait<'_>) -> Result<()>;

    /// Stops the operations on a descriptor that is about to be closed or given away.
    fn release(&self, slot: &Slot, fd: BorrowedFd<'_>);

    /// Receives from a stream socket.
    fn recv(&self, cx: &Cx, slot: &Slot, buffer: &mut [u8], wait: &Wait<'_>) -> Result<usize>;

    /// Sends on a stream socket.
    fn send(&self, cx: &Cx, slot: &Slot, data: &[u8], wait: &Wait<'_>) -> Result<usize>;

    /// Takes a listener's next connection, as a non-blocking descriptor.
    fn accept(&self, cx: &Cx, slot: &Slot, wait: &Wait<'_>) -> Result<Accepted>;

    /// Performs `operation`, and returns the bytes moved.
    fn on_file(
        &self,
        cx: &Cx,
        fd: BorrowedFd<'_>,
        operation: &mut FileOperation<'_>,
        wait: &Wait<'_>,
    ) -> Result<usize>;
}

/// A connection, and its peer's address.
pub type Accepted = (OwnedFd, Option<SocketAddrAny>);

/// How calls wait.
///
/// It is no trait, so that one frame lies between a task's code and its system call: the system
/// overwrites the processor's return predictor, and each further frame would cost a misprediction.
pub(crate) enum Engine {
    Readiness { poller: Rc<dyn Readiness>, parked: Cell<usize> },
    Completion(Rc<dyn Completion>),
}

impl Engine {
    /// Lets go of a descriptor that is about to be closed or given away, and ends the waits on it.
    pub(super) fn release(&self, cx: &Cx, slot: &Slot, fd: BorrowedFd<'_>) {
        cx.wake_source(Source(fd.as_raw_fd() as u64));
        match self {
            // Closing would not do it while a duplicate is open.
            Self::Readiness { poller, .. } if slot.registered.get() => poller.unregister(fd),
            Self::Readiness { .. } => {}
            Self::Completion(poller) => poller.release(slot, fd),
        }
        [Read, Write].into_iter().for_each(|direction| slot.side(direction).set_ready());
    }

    /// Makes a writer that waits for readiness try again.
    pub(super) fn retry_write(&self, cx: &Cx, slot: &Slot) -> Result<()> {
        match self {
            Self::Readiness { .. } => slot.side(Write).set_ready(),
            // The system itself tries a running send again.
            Self::Completion(_) => {
                slot.side(Write).ready.set(true);
                cx.wake_source(Source(slot.raw_fd()? as u64));
            }
        }
        Ok(())
    }

    #[inline(always)]
    pub(super) fn recv(
        &self,
        cx: &Cx,
        slot: &Slot,
        buffer: &mut [u8],
        wait: &Wait<'_>,
    ) -> Result<usize> {
        if let Self::Completion(poller) = self {
            return poller.recv(cx, slot, buffer, wait);
        }
        let (count, _) = self.when_ready(cx, slot, Read, wait, |fd| {
            rustix::net::recv(fd, &mut *buffer, RecvFlags::empty()).map_err(os)
        })?;
        // This saves the call that would only say so.
        if (1..buffer.len()).contains(&count) && slot.kind == Kind::Tcp && !slot.irregular.get() {
            slot.side(Read).ready.set(false);
        }
        Ok(count)
    }

    #[inline(always)]
    pub(super) fn send(&self, cx: &Cx, slot: &Slot, data: &[u8], wait: &Wait<'_>) -> Result<usize> {
        if let Self::Completion(poller) = self {
            return poller.send(cx, slot, data, wait);
        }
        self.when_ready(cx, slot, Write, wait, |fd| {
            rustix::net::send(fd, data, SendFlags::NOSIGNAL).map_err(os)
        })
    }

    pub(crate) fn accept(&self, cx: &Cx, slot: &Slot, wait: &Wait<'_>) -> Result<Accepted> {
        if let Self::Completion(poller) = self {
            return poller.accept(cx, slot, wait);
        }
        self.when_ready(cx, slot, Read, wait, |fd| {
            rustix::net::acceptfrom_with(fd, sys::SOCKET_FLAGS).map_err(os)
        })
    }

    /// Repeats a non-blocking `call`, each time that `slot` is ready, until it would not block.
    #[inline(always)]
    pub(super) fn when_ready<T>(
        &self,
        cx: &Cx,
        slot: &Slot,
        direction: Direction,
        wait: &Wait<'_>,
        mut call: impl FnMut(BorrowedFd<'_>) -> Result<T>,
    ) -> Result<T> {
        let ready = &slot.side(direction).ready;
        loop {
            if !ready.get() {
                self.wait(cx, slot, direction, wait)?;
            }
            match slot.with_fd(&mut call) {
                Err(Error::WouldBlock) => ready.set(false),
                outcome => return outcome,
            }
        }
    }

    #[inline(always)]
    fn wait(&self, cx: &Cx, slot: &Slot, direction: Direction, wait: &Wait<'_>) -> Result<()> {
        let (poller, parked) = match self {
            Self::Readiness { poller, parked } => (poller, parked),
            Self::Completion(poller) => return poller.wait(cx, slot, direction, wait),
        };
        if !slot.registered.get() {
            std::hint::cold_path();
            poller.register(slot)?;
            slot.registered.set(true);
        }
        parked.update(|count| count + 1);
        let woken = slot.side(direction).waiter.wait(cx, wait);
        parked.update(|count| count - 1);
        woken
    }
}
