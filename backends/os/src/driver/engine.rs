//! How a socket's calls are made, and how they wait.
//!
//! Each call passes `MSG_DONTWAIT`. `O_NONBLOCK` is shared with every duplicate of a descriptor,
//! even in other processes, so it is neither set nor relied on.

use std::iter;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::rc::Rc;

use cokern::kernel::Wait;
use cokern::net::Direction::{self, Read, Write};
use cokern::poller::Source;
use cokern::{Cx, Error, Result};
use rustix::io::{Errno, ioctl_fionbio};
use rustix::net::{RecvFlags, SendFlags, SocketAddrAny};

use super::{EpollSet, FileOperation, Kind, Slot, calls, os};
use crate::sys::readiness::UNIX_WRITE_RETRY;

pub(super) const SEND_FLAGS: SendFlags = SendFlags::NOSIGNAL.union(SendFlags::DONTWAIT);

/// Errors of accept(2) that concern only the new connection. The listener is fine, so retry.
const LOST_CONNECTION: [Errno; 9] = [
    Errno::CONNABORTED,
    Errno::HOSTDOWN,
    Errno::HOSTUNREACH,
    Errno::NETDOWN,
    Errno::NETUNREACH,
    Errno::NONET,
    Errno::NOPROTOOPT,
    Errno::OPNOTSUPP,
    Errno::PROTO,
];

/// What a [`Completion`] does with a call that cannot be made yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Attempt {
    /// It fails with [`Error::WouldBlock`].
    Once,
    /// It waits.
    ThenWait,
    /// It waits without trying first, because the socket is known not to be ready.
    AfterWait,
}

/// A poller that makes calls itself, many with one system call.
pub trait Completion {
    /// Whether it can take one more call that waits.
    fn has_room(&self) -> bool;

    /// Stops the calls on a descriptor that is about to be closed or given away.
    fn release(&self, fd: BorrowedFd<'_>);

    /// Receives from a stream socket.
    fn recv(
        &self,
        cx: &Cx,
        slot: &Slot,
        buffer: &mut [u8],
        attempt: Attempt,
        wait: &Wait<'_>,
    ) -> Result<usize>;

    /// Sends on a stream socket.
    fn send(
        &self,
        cx: &Cx,
        slot: &Slot,
        data: &[u8],
        attempt: Attempt,
        wait: &Wait<'_>,
    ) -> Result<usize>;

    /// Performs `operation` on a regular file, and returns the bytes moved. [`Error::WouldBlock`]
    /// means that nothing was done, and the caller should use a helper thread.
    fn on_file(
        &self,
        cx: &Cx,
        fd: BorrowedFd<'_>,
        operation: &mut FileOperation<'_>,
        wait: &Wait<'_>,
    ) -> Result<usize>;
}

/// Makes socket calls, through epoll or the ring.
///
/// It is a struct and not a trait so that it inlines, leaving one frame between a task's code and
/// the system call. A system call overwrites the processor's return predictor, so each further
/// frame would cost a mispredicted return.
pub(crate) struct Engine {
    pub(super) epoll: EpollSet,
    pub(crate) ring: Option<Rc<dyn Completion>>,
}

#[inline(always)]
fn recv_now(fd: BorrowedFd<'_>, buffer: &mut [u8]) -> Result<usize> {
    Ok(rustix::net::recv(fd, buffer, RecvFlags::DONTWAIT).map_err(os)?.0)
}

#[inline(always)]
pub(super) fn send_now(fd: BorrowedFd<'_>, data: &[u8]) -> Result<usize> {
    rustix::net::send(fd, data, SEND_FLAGS).map_err(os)
}

/// Whether reading `count` bytes into `room` emptied the socket. That saves a read that would only
/// return `EAGAIN`.
#[inline(always)]
fn has_drained(slot: &Slot, count: usize, room: usize) -> bool {
    (1..room).contains(&count) && slot.kind == Kind::Tcp && !slot.had_exception.get()
}

/// Makes a non-blocking `call` whatever the cached readiness says, and updates that.
#[inline(always)]
pub(crate) fn try_now<T>(
    slot: &Slot,
    direction: Direction,
    call: impl FnOnce(BorrowedFd<'_>) -> Result<T>,
) -> Result<T> {
    let (side, outcome) = (slot.side(direction), slot.with_fd(call));
    side.ready.set(!matches!(outcome, Err(Error::WouldBlock)));
    side.known_ready.set(None);
    outcome
}

/// Takes a listener's next connection, if there is one, and gives its peer's address.
#[inline(always)]
pub(crate) fn accept_now(
    slot: &Slot,
    fd: BorrowedFd<'_>,
) -> Result<(OwnedFd, Option<SocketAddrAny>)> {
    // `accept` has no `MSG_DONTWAIT`, and other code may have cleared `O_NONBLOCK`.
    if slot.exposed.get() {
        ioctl_fionbio(fd, true).map_err(os)?;
    }
    let accept = || rustix::net::acceptfrom_with(fd, calls::SOCKET_FLAGS);
    let is_lost = |errno: &Errno| LOST_CONNECTION.contains(errno);
    // Limit the retries: a sandbox, or a socket that cannot accept, fails this way every time.
    let found = iter::repeat_with(accept).take(1024).find(|one| !one.as_ref().is_err_and(is_lost));
    found.unwrap_or_else(accept).map_err(os)
}

impl Engine {
    /// Unregisters a descriptor that is about to be closed or given away, and wakes its waiters.
    pub(super) fn release(&self, cx: &Cx, slot: &Slot, fd: BorrowedFd<'_>) {
        self.epoll.release(slot, fd);
        if let Some(ring) = &self.ring
            && [Read, Write].iter().any(|&direction| slot.side(direction).in_flight.get())
        {
            ring.release(fd);
        }
        cx.wake_source(Source(fd.as_raw_fd() as u64));
        [Read, Write].into_iter().for_each(|direction| slot.side(direction).set_ready());
    }

    /// `connect` waits in epoll. If there is a ring, this takes the stream out again, so that its
    /// reads and writes wait on the ring.
    pub(super) fn connected(&self, slot: &Slot) -> Result<()> {
        slot.with_fd(|fd| {
            self.ring.iter().for_each(|_| self.epoll.unregister(slot, fd));
            Ok(())
        })
    }

    #[inline(always)]
    pub(super) fn recv(
        &self,
        cx: &Cx,
        slot: &Slot,
        buffer: &mut [u8],
        wait: &Wait<'_>,
    ) -> Result<usize> {
        if let Some(ring) = &self.ring {
            return self.recv_on(&**ring, cx, slot, buffer, wait);
        }
        let count = self.when_ready(cx, slot, Read, wait, |fd| recv_now(fd, buffer))?;
        if has_drained(slot, count, buffer.len()) {
            slot.side(Read).ready.set(false);
        }
        Ok(count)
    }

    #[inline(always)]
    pub(super) fn send(&self, cx: &Cx, slot: &Slot, data: &[u8], wait: &Wait<'_>) -> Result<usize> {
        if let Some(ring) = &self.ring {
            return self.send_on(&**ring, cx, slot, data, wait);
        }
        self.when_ready(cx, slot, Write, wait, |fd| send_now(fd, data))
    }

    #[inline(always)]
    pub(super) fn try_recv(&self, slot: &Slot, buffer: &mut [u8]) -> Result<usize> {
        let count = try_now(slot, Read, |fd| recv_now(fd, buffer))?;
        slot.side(Read).ready.set(!has_drained(slot, count, buffer.len()));
        Ok(count)
    }

    #[inline(never)]
    fn recv_on(
        &self,
        ring: &dyn Completion,
        cx: &Cx,
        slot: &Slot,
        buffer: &mut [u8],
        wait: &Wait<'_>,
    ) -> Result<usize> {
        let room = buffer.len();
        let call = |attempt| ring.recv(cx, slot, buffer, attempt, wait);
        self.on_ring(ring, cx, slot, Read, wait, call, |count| has_drained(slot, count, room))
            .or_else(|error| last_try(slot, Read, error, |fd| recv_now(fd, buffer)))
    }

    #[inline(never)]
    fn send_on(
        &self,
        ring: &dyn Completion,
        cx: &Cx,
        slot: &Slot,
        data: &[u8],
        wait: &Wait<'_>,
    ) -> Result<usize> {
        let call = |attempt| ring.send(cx, slot, data, attempt, wait);
        self.on_ring(ring, cx, slot, Write, wait, call, |_| false)
            .or_else(|error| last_try(slot, Write, error, |fd| send_now(fd, data)))
    }

    /// Makes `call` on the ring. It also waits there, unless the ring is full or the socket is
    /// already in the epoll set; then it waits for an epoll event.
    #[inline(always)]
    #[allow(clippy::too_many_arguments)]
    fn on_ring(
        &self,
        ring: &dyn Completion,
        cx: &Cx,
        slot: &Slot,
        direction: Direction,
        wait: &Wait<'_>,
        mut call: impl FnMut(Attempt) -> Result<usize>,
        has_drained: impl Fn(usize) -> bool,
    ) -> Result<usize> {
        let ready = &slot.side(direction).ready;
        let mut may_wait_there = !slot.registered.get() && ring.has_room();
        loop {
            if !may_wait_there && !ready.get() {
                self.wait(cx, slot, direction, wait)?;
            }
            // Clear `ready` before the call, so that an event that arrives during it is not lost.
            let outcome = call(match (may_wait_there, ready.replace(false)) {
                (false, _) => Attempt::Once,
                (true, true) => Attempt::ThenWait,
                (true, false) => Attempt::AfterWait,
            });
            slot.side(direction).known_ready.set(None);
            if outcome != Err(Error::WouldBlock) {
                ready.update(|edge| edge || !outcome.is_ok_and(&has_drained));
                return outcome;
            }
            may_wait_there = false;
        }
    }

    /// Takes a listener's next connection, and gives its peer's address.
    pub(super) fn accept(
        &self,
        cx: &Cx,
        slot: &Slot,
        wait: &Wait<'_>,
    ) -> Result<(OwnedFd, Option<SocketAddrAny>)> {
        self.when_ready(cx, slot, Read, wait, |fd| accept_now(slot, fd))
    }

    /// Repeats a non-blocking `call`, each time that `slot` is ready, until it would not block.
    /// After a timeout or a cancellation it tries once more, since data may have arrived that no
    /// poll has seen yet.
    #[inline(always)]
    pub(crate) fn when_ready<T>(
        &self,
        cx: &Cx,
        slot: &Slot,
        direction: Direction,
        wait: &Wait<'_>,
        mut call: impl FnMut(BorrowedFd<'_>) -> Result<T>,
    ) -> Result<T> {
        let ready = &slot.side(direction).ready;
        loop {
            let waited = if ready.get() { Ok(()) } else { self.wait(cx, slot, direction, wait) };
            slot.side(direction).known_ready.set(None);
            match slot.with_fd(&mut call) {
                Err(Error::WouldBlock) => ready.set(false),
                outcome => return outcome,
            }
            waited?;
        }
    }

    #[inline(always)]
    fn wait(&self, cx: &Cx, slot: &Slot, direction: Direction, wait: &Wait<'_>) -> Result<()> {
        if direction == Write && slot.kind == Kind::Socket {
            return self.wait_to_write(cx, slot, wait);
        }
        self.epoll.wait(cx, slot, direction, wait)
    }

    #[cold]
    fn wait_to_write(&self, cx: &Cx, slot: &Slot, wait: &Wait<'_>) -> Result<()> {
        let retry_at = cx.now() + UNIX_WRITE_RETRY;
        match self.epoll.wait(cx, slot, Write, &wait.until(retry_at.min(wait.deadline()))) {
            Err(Error::TimedOut) if retry_at < wait.deadline() => Ok(()),
            waited => waited,
        }
    }
}

/// Tries `call` directly after a ring operation was cancelled or timed out. Linux cancels one even
/// if its data has already arrived.
#[cold]
fn last_try(
    slot: &Slot,
    direction: Direction,
    error: Error,
    call: impl FnOnce(BorrowedFd<'_>) -> Result<usize>,
) -> Result<usize> {
    if !matches!(error, Error::Cancelled | Error::TimedOut | Error::Panicking) {
        return Err(error);
    }
    try_now(slot, direction, call)
        .map_err(|other| if other == Error::WouldBlock { error } else { other })
}
