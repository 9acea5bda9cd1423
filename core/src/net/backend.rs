//! What a backend with a network implements.

use core::any::Any;
use core::net::{IpAddr, SocketAddr};

use super::{BindOptions, Direction, Multicast, Readiness, Shutdown, SocketOption};
use crate::base::{Error, Result, shared_from_implementers};
use crate::kernel::{Cx, Wait};

/// A backend's name for one of its sockets: a place in its table, and which use of that place.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SocketId {
    index: u32,
    generation: u32,
}

impl SocketId {
    /// The `generation`th socket at `index`.
    #[inline]
    pub const fn new(index: u32, generation: u32) -> Self {
        Self { index, generation }
    }

    /// The place.
    #[inline]
    pub const fn index(self) -> u32 {
        self.index
    }

    /// Which use of the place.
    #[inline]
    pub const fn generation(self) -> u32 {
        self.generation
    }
}

/// A backend's network, which its [`Poller::sockets`](crate::Poller::sockets) hands to the kernel.
///
/// The socket types have already made the [checkpoint](Cx::checkpoint), and let one task at a time
/// receive or accept on a socket, and one send. The implementer owes:
///
/// - A call that is given a [`Wait`] may park, and does so with that wait, which carries the
///   caller's name, location and time limit. It adds [`external`](Wait::external) if the wake comes
///   from outside the kernel's tasks, timers and sources. No other call parks, and those may be
///   made outside any task, or after the kernel has shut down.
/// - A call that fails has moved no data and leaves no socket behind. One that has its result when
///   it is cancelled returns the result.
/// - A call is tried before it parks, and once more if the park fails. It may be made by a task that
///   [can no longer wait](super#cancellation-and-timeouts).
/// - An id that has been closed fails with [`Error::Closed`], even if its place is in use again.
/// - For `select!` and the `try_` calls, [`readiness`](Sockets::readiness) and the `try_` methods.
///   Without them, those fail with [`Error::Unsupported`].
///
/// A [`recv`](Sockets::recv) that keeps to these, where the poller reports a socket as a source:
///
/// ```
/// use cokern::kernel::{Wait, Watcher};
/// use cokern::poller::{Interest, Source};
/// use cokern::{Cx, Error, Result};
///
/// fn recv(cx: &Cx, source: Source, wait: &Wait<'_>, try_recv: impl Fn() -> Result<usize>) -> Result<usize> {
///     let mut parked = Ok(());
///     loop {
///         match try_recv() {
///             Err(Error::WouldBlock) => parked?,
///             outcome => return outcome,
///         }
///         parked = cx.park_on(wait, &mut [Watcher::new(source, Interest::READABLE)]);
///     }
/// }
/// ```
#[allow(unused_variables, clippy::missing_errors_doc)]
pub trait Sockets: Any {
    /// Opens a TCP listener. Port 0 picks a free one.
    fn listen(&self, cx: &Cx, address: SocketAddr, options: &BindOptions) -> Result<SocketId>;

    /// Takes a listener's next connection, and says where it comes from.
    fn accept(&self, cx: &Cx, id: SocketId, wait: &Wait<'_>) -> Result<(SocketId, SocketAddr)>;

    /// Opens a TCP connection, and returns once it is established or has failed.
    fn connect(&self, cx: &Cx, address: SocketAddr, wait: &Wait<'_>) -> Result<SocketId>;

    /// Receives at least one byte of a stream, or none at its end. `buffer` is not empty.
    fn recv(&self, cx: &Cx, id: SocketId, buffer: &mut [u8], wait: &Wait<'_>) -> Result<usize>;

    /// Sends at least one byte on a stream. `data` is not empty.
    fn send(&self, cx: &Cx, id: SocketId, data: &[u8], wait: &Wait<'_>) -> Result<usize>;

    /// Ends one or both directions of a stream, and wakes the calls that wait in them.
    fn shutdown(&self, cx: &Cx, id: SocketId, how: Shutdown) -> Result<()>;

    /// Closes a socket, and makes the calls that wait on it fail. A stale id is ignored.
    fn close(&self, cx: &Cx, id: SocketId);

    /// The address that a socket is bound to.
    fn local_addr(&self, cx: &Cx, id: SocketId) -> Result<SocketAddr>;

    /// The address that a socket is connected to.
    fn peer_addr(&self, cx: &Cx, id: SocketId) -> Result<SocketAddr>;

    /// [`recv`](Self::recv), but the bytes stay to be received again.
    fn peek(&self, cx: &Cx, id: SocketId, buffer: &mut [u8], wait: &Wait<'_>) -> Result<usize> {
        Err(Error::Unsupported)
    }

    /// [`send`](Self::send) from several buffers. There is a first, and it is not empty.
    #[cfg(feature = "std")]
    fn send_vectored(
        &self,
        cx: &Cx,
        id: SocketId,
        data: &[std::io::IoSlice<'_>],
        wait: &Wait<'_>,
    ) -> Result<usize> {
        self.send(cx, id, data.first().ok_or(Error::InvalidInput)?, wait)
    }

    /// Opens a UDP socket. Port 0 picks a free one.
    fn bind_udp(&self, cx: &Cx, address: SocketAddr, options: &BindOptions) -> Result<SocketId> {
        Err(Error::Unsupported)
    }

    /// Makes `peer` the only sender that a UDP socket hears, and where it sends by default.
    fn connect_udp(&self, cx: &Cx, id: SocketId, peer: SocketAddr) -> Result<()> {
        Err(Error::Unsupported)
    }

    /// Receives one datagram, cut to the size of `buffer`, and says where it comes from.
    fn recv_from(
        &self,
        cx: &Cx,
        id: SocketId,
        buffer: &mut [u8],
        wait: &Wait<'_>,
    ) -> Result<(usize, SocketAddr)> {
        Err(Error::Unsupported)
    }

    /// [`recv_from`](Self::recv_from), but the datagram stays to be received again.
    fn peek_from(
        &self,
        cx: &Cx,
        id: SocketId,
        buffer: &mut [u8],
        wait: &Wait<'_>,
    ) -> Result<(usize, SocketAddr)> {
        Err(Error::Unsupported)
    }

    /// Sends one datagram, which may be empty, to `target` or else to the connected peer.
    fn send_to(
        &self,
        cx: &Cx,
        id: SocketId,
        data: &[u8],
        target: Option<SocketAddr>,
        wait: &Wait<'_>,
    ) -> Result<usize> {
        Err(Error::Unsupported)
    }

    /// Whether a call in `direction` would wait. Once a `try_` call has failed with
    /// [`Error::WouldBlock`], the socket is not ready until something changes.
    ///
    /// "Pending" may be as old as the last poll, provided that the next poll corrects it. But if
    /// `fresh` is set, the caller will not wait for that.
    fn readiness(
        &self,
        cx: &Cx,
        id: SocketId,
        direction: Direction,
        fresh: bool,
    ) -> Result<Readiness<'_>> {
        Err(Error::Unsupported)
    }

    /// [`accept`](Self::accept), or else [`Error::WouldBlock`].
    fn try_accept(&self, cx: &Cx, id: SocketId) -> Result<(SocketId, SocketAddr)> {
        Err(Error::Unsupported)
    }

    /// [`recv`](Self::recv), or else [`Error::WouldBlock`].
    fn try_recv(&self, cx: &Cx, id: SocketId, buffer: &mut [u8]) -> Result<usize> {
        Err(Error::Unsupported)
    }

    /// [`send`](Self::send), or else [`Error::WouldBlock`].
    fn try_send(&self, cx: &Cx, id: SocketId, data: &[u8]) -> Result<usize> {
        Err(Error::Unsupported)
    }

    /// [`recv_from`](Self::recv_from), or else [`Error::WouldBlock`].
    fn try_recv_from(
        &self,
        cx: &Cx,
        id: SocketId,
        buffer: &mut [u8],
    ) -> Result<(usize, SocketAddr)> {
        Err(Error::Unsupported)
    }

    /// [`send_to`](Self::send_to), or else [`Error::WouldBlock`].
    fn try_send_to(
        &self,
        cx: &Cx,
        id: SocketId,
        data: &[u8],
        target: Option<SocketAddr>,
    ) -> Result<usize> {
        Err(Error::Unsupported)
    }

    /// A share in the socket's descriptor, for `AsFd`. [`close`](Self::close) must end the connection
    /// even while the share is held. For a closed id, it is a descriptor on which calls fail.
    #[cfg(all(feature = "std", unix))]
    fn descriptor(&self, cx: &Cx, id: SocketId) -> Result<std::rc::Rc<std::os::fd::OwnedFd>> {
        Err(Error::Unsupported)
    }

    /// Joins or leaves a multicast group.
    fn set_membership(&self, cx: &Cx, id: SocketId, group: Multicast, member: bool) -> Result<()> {
        Err(Error::Unsupported)
    }

    /// Reads an option. A flag is 0 or 1.
    fn option(&self, cx: &Cx, id: SocketId, option: SocketOption) -> Result<u32> {
        Err(Error::Unsupported)
    }

    /// Sets an option. A flag is 0 or 1.
    fn set_option(&self, cx: &Cx, id: SocketId, option: SocketOption, value: u32) -> Result<()> {
        Err(Error::Unsupported)
    }

    /// Passes each address of `host` to `found`, best first. `host` is never an IP address. Finding
    /// none is [`Error::HostNotFound`], whether or not this call says so.
    fn resolve(
        &self,
        cx: &Cx,
        host: &str,
        found: &mut dyn FnMut(IpAddr),
        wait: &Wait<'_>,
    ) -> Result<()> {
        Err(Error::Unsupported)
    }

    /// [`resolve`](Self::resolve) to whole socket addresses. A backend whose IPv6 addresses can have a
    /// zone, as in `fe80::1%eth0`, implements this.
    fn lookup(
        &self,
        cx: &Cx,
        host: &str,
        port: u16,
        found: &mut dyn FnMut(SocketAddr),
        wait: &Wait<'_>,
    ) -> Result<()> {
        self.resolve(cx, host, &mut |ip| found(SocketAddr::new(ip, port)), wait)
    }
}

shared_from_implementers!(Sockets);

impl Cx {
    /// The backend's network. It lasts as long as any `Cx`, so sockets can outlive their kernel.
    ///
    /// # Errors
    /// [`Error::Unsupported`] if the poller has none.
    #[inline]
    pub fn sockets(&self) -> Result<&dyn Sockets> {
        self.scheduler().sockets().ok_or(Error::Unsupported)
    }
}
