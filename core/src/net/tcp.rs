//! TCP listeners and streams.

use core::iter;
use core::net::SocketAddr;
use core::time::Duration;

use super::address::{connect_to_any, try_each};
use super::methods::option_methods;
use super::{BindOptions, Socket, ToSocketAddrs};
use crate::base::{Error, LARGE_FRAME, Result, probe_stack};
use crate::kernel::{Cx, Wait};
use crate::socket_methods;

/// A TCP socket that waits for connections. They inherit its options.
#[derive(Debug)]
pub struct TcpListener(Socket);

impl TcpListener {
    /// Listens on the first of the addresses that can be bound. Port 0 picks a free one. Only a
    /// host name makes it block, or need a task.
    ///
    /// # Errors
    /// [`Error::AddrInUse`](crate::Error::AddrInUse); otherwise as [any socket call](super#errors).
    #[track_caller]
    pub fn bind(cx: &Cx, address: impl ToSocketAddrs) -> Result<Self> {
        Self::bind_with(cx, address, &BindOptions::default())
    }

    /// [`bind`](Self::bind) with options.
    ///
    /// # Errors
    /// As [`bind`](Self::bind).
    #[track_caller]
    pub fn bind_with(cx: &Cx, address: impl ToSocketAddrs, options: &BindOptions) -> Result<Self> {
        cx.scheduler().check_attached()?;
        let id = try_each(cx, address, |address| cx.sockets()?.listen(cx, address, options))?;
        Ok(Self(Socket::new(cx, id)))
    }

    /// Blocks until a peer connects, and returns the connection and the peer's address.
    ///
    /// In a [drain](Cx::begin_drain) it does not wait. Once no connection is queued, it closes the
    /// listener and fails with [`Error::Closed`].
    ///
    /// # Errors
    /// As [any socket call](super#errors). One that is cancelled or times out has taken no
    /// connection. Nor has one that runs out of descriptors or memory: pause before the next.
    #[track_caller]
    pub fn accept(&self) -> Result<(TcpStream, SocketAddr)> {
        probe_stack(LARGE_FRAME);
        self.accept_as(Wait::new("TcpListener::accept"))
    }

    /// [`accept`](Self::accept) [without a wait](super#without-waiting).
    ///
    /// # Errors
    /// [`Error::WouldBlock`] if no connection is there; otherwise as [`accept`](Self::accept).
    pub fn try_accept(&self) -> Result<(TcpStream, SocketAddr)> {
        probe_stack(LARGE_FRAME);
        self.0.try_accept(|sockets, cx, id| {
            let (id, peer) = sockets.try_accept(cx, id)?;
            Ok((TcpStream(Socket::new(cx, id)), peer))
        })
    }

    #[cfg_attr(microcontroller, inline(never))]
    #[track_caller]
    fn accept_as(&self, wait: Wait<'_>) -> Result<(TcpStream, SocketAddr)> {
        self.0.accept(wait, |sockets, cx, id, wait| {
            let (id, peer) = sockets.accept(cx, id, wait)?;
            Ok((TcpStream(Socket::new(cx, id)), peer))
        })
    }

    /// Calls [`accept`](Self::accept) again and again. An error that every later call would repeat,
    /// such as a cancellation, is the last item. A drain ends it without an error.
    #[track_caller]
    pub fn incoming(&self) -> impl Iterator<Item = Result<TcpStream>> {
        let wait = Wait::new("TcpListener::accept");
        until_stopped(self.0.cx(), move || {
            probe_stack(LARGE_FRAME);
            self.accept_as(wait).map(|(stream, _)| stream)
        })
    }
}

/// Repeats a socket's `call`, up to an error that says that the task or the socket cannot go on.
pub fn until_stopped<T>(
    cx: &Cx,
    mut call: impl FnMut() -> Result<T>,
) -> impl Iterator<Item = Result<T>> {
    use Error::{Cancelled, Closed, Forked, Panicking, WrongContext};
    let mut stopped = false;
    iter::from_fn(move || {
        let item = (!stopped).then(&mut call)?;
        stopped = matches!(item, Err(Cancelled | Closed | Forked | Panicking | WrongContext));
        (!(cx.is_draining() && matches!(item, Err(Closed)))).then_some(item)
    })
}

socket_methods!(TcpListener:);
option_methods! { TcpListener:
    NoDelay nodelay set_nodelay bool,
    KeepAlive keepalive set_keepalive bool,
    Ttl ttl set_ttl u32,
    RecvBufferSize recv_buffer_size set_recv_buffer_size usize,
    SendBufferSize send_buffer_size set_send_buffer_size usize,
}

/// A TCP connection. With `std`, it and references to it implement `Read` and `Write`.
#[derive(Debug)]
pub struct TcpStream(Socket);

impl TcpStream {
    /// Blocks until it has connected to one of the addresses, which it tries in order. Inside a
    /// timeout they share the time, so that one which never answers does not use it all.
    ///
    /// # Errors
    /// That of the last address, such as [`ConnectionRefused`](crate::Error::ConnectionRefused);
    /// otherwise as [`lookup_host`](super::lookup_host). Cancellation abandons the attempt.
    #[track_caller]
    pub fn connect(cx: &Cx, address: impl ToSocketAddrs) -> Result<Self> {
        probe_stack(LARGE_FRAME);
        Self::connect_as(cx, address, &Wait::new("TcpStream::connect"))
    }

    #[track_caller]
    #[cfg_attr(microcontroller, inline(never))]
    fn connect_as(cx: &Cx, address: impl ToSocketAddrs, wait: &Wait<'_>) -> Result<Self> {
        cx.checkpoint(wait.operation())?;
        let id = connect_to_any(cx, address, |address| cx.sockets()?.connect(cx, address, wait))?;
        Ok(Self(Socket::new(cx, id)))
    }

    /// [`connect`](Self::connect) inside [`Cx::timeout`].
    ///
    /// # Errors
    /// As those two.
    #[track_caller]
    pub fn connect_timeout(
        cx: &Cx,
        address: impl ToSocketAddrs,
        timeout: Duration,
    ) -> Result<Self> {
        let wait = Wait::new("TcpStream::connect");
        cx.timeout(timeout, || {
            probe_stack(LARGE_FRAME);
            Self::connect_as(cx, address, &wait)
        })
    }

    /// The address of the other end.
    pub fn peer_addr(&self) -> Result<SocketAddr> {
        self.0.control(|sockets, cx, id| sockets.peer_addr(cx, id))
    }
}

socket_methods!(TcpStream: read, write, stream, read_timeout, write_timeout);
#[cfg(feature = "std")]
socket_methods!(@io_read TcpStream);
#[cfg(feature = "std")]
socket_methods!(@io_write TcpStream);
option_methods! { TcpStream:
    NoDelay nodelay set_nodelay bool,
    KeepAlive keepalive set_keepalive bool,
    ResetOnClose reset_on_close set_reset_on_close bool,
    Ttl ttl set_ttl u32,
    RecvBufferSize recv_buffer_size set_recv_buffer_size usize,
    SendBufferSize send_buffer_size set_send_buffer_size usize,
}
