//! Opening sockets.

use std::net::SocketAddr;

use cokern::Result;
use cokern::net::BindOptions;
use rustix::fd::OwnedFd;
use socket2::{Domain, Socket, Type};

/// A socket that is non-blocking, and that child processes do not inherit.
pub(crate) fn open_socket(domain: Domain, kind: Type) -> Result<Socket> {
    let socket = Socket::new(domain, kind, None)?;
    socket.set_nonblocking(true)?;
    Ok(socket)
}

/// A socket bound to `address`, which listens if it is a stream.
pub(crate) fn bind(address: SocketAddr, kind: Type, options: &BindOptions) -> Result<OwnedFd> {
    let socket = open_socket(Domain::for_address(address), kind)?;
    // As `std` does, so that a server can restart while its old connections linger. Windows allows that
    // anyway, and there the option would let a second listener take the port.
    if kind == Type::STREAM && cfg!(unix) {
        socket.set_reuse_address(true)?;
    }
    if options.reuse_port {
        share_port(&socket)?;
    }
    if let Some(only_v6) = options.only_v6.filter(|_| address.is_ipv6()) {
        socket.set_only_v6(only_v6)?;
    }
    socket.bind(&address.into())?;
    if kind == Type::STREAM {
        // The system lowers it to its own limit. To Windows, this value is `SOMAXCONN`.
        let backlog = options.backlog.and_then(|backlog| backlog.try_into().ok());
        socket.listen(backlog.unwrap_or(i32::MAX))?;
    }
    Ok(socket.into())
}

#[cfg_attr(windows, expect(unused_variables))]
fn share_port(socket: &Socket) -> Result<()> {
    cfg_select! {
        windows => { Err(cokern::Error::Unsupported) }
        // Its plain `SO_REUSEPORT` gives all the traffic to one of the sockets.
        target_os = "freebsd" => { Ok(socket.set_reuse_port_lb(true)?) }
        _ => { Ok(socket.set_reuse_port(true)?) }
    }
}
