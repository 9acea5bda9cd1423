//! Opening, binding and connecting sockets.

use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;

use cokern::machine::{LocalAddress, LocalKind};
use cokern::net::{BindOptions, Direction, Shutdown, SocketId};
use libc::{AF_INET, AF_INET6, AF_UNIX, EINVAL, ENOTCONN, EOPNOTSUPP, O_NONBLOCK, O_RDWR};

use super::addresses::Address;
use super::{Call, descriptors, socket_options};
use crate::state::activity::{IN, OUT, Watches};
use crate::state::open_file::{Object, OpenFile};
use crate::state::socket::{Phase, Socket};
use crate::stop::{Result, Stop, fail, refuse, require};

/// How long Linux tries to connect by default.
const CONNECT_TIME: Duration = Duration::from_secs(127);
const LONGEST_BACKLOG: u32 = 4096;
const FLAGS: i32 = libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK;

pub(super) fn socket_of(file: &OpenFile) -> Result<&Socket> {
    match &file.object {
        Object::Socket(socket) => Ok(socket),
        _ => fail(libc::ENOTSOCK),
    }
}

/// The socket that the first three arguments ask for.
fn requested(call: &Call<'_>) -> Result<Socket> {
    // The C library asks through netlink which addresses the host has, and does without.
    require([AF_INET, AF_INET6, AF_UNIX].contains(&call.int(0)), libc::EAFNOSUPPORT)?;
    match (call.int(1) & !FLAGS, call.int(2)) {
        (libc::SOCK_STREAM, 0 | libc::IPPROTO_TCP) => Ok(Socket::new(call.int(0), true)),
        (libc::SOCK_DGRAM, 0 | libc::IPPROTO_UDP) => Ok(Socket::new(call.int(0), false)),
        (libc::SOCK_RAW, _) => fail(libc::EPERM),
        (libc::SOCK_SEQPACKET, 0) if call.int(0) == AF_UNIX => {
            refuse("it asks for `SOCK_SEQPACKET`")
        }
        _ => fail(libc::EPROTONOSUPPORT),
    }
}

fn local_kind(socket: &Socket) -> LocalKind {
    if socket.is_stream { LocalKind::Stream } else { LocalKind::Datagram }
}

/// Makes `id` the network's socket behind `file`, in place of any other.
fn attach(call: &Call<'_>, file: &OpenFile, id: Option<SocketId>) -> Result<()> {
    let socket = socket_of(file)?;
    if let Some(earlier) = socket.id.replace(id) {
        call.sockets()?.close(call.cx, earlier);
    }
    file.activity.notify(Direction::Read);
    id.map_or(Ok(()), |id| file.observe(call.process, id))?;
    socket_options::apply(call, socket)
}

fn connected_file(
    call: &Call<'_>,
    like: &Socket,
    id: SocketId,
    flags: i32,
) -> Result<Rc<OpenFile>> {
    let object = Object::Socket(like.connected_like());
    let file = OpenFile::new(call.process, object, O_RDWR | flags & O_NONBLOCK);
    attach(call, &file, Some(id)).map(|()| file)
}

pub(super) fn open(call: &Call<'_>) -> Result<u64> {
    call.process.open(Object::Socket(requested(call)?), O_RDWR | call.int(1) & FLAGS)
}

pub(super) fn pair(call: &Call<'_>) -> Result<u64> {
    let (socket, flags) = (requested(call)?, call.int(1) & FLAGS);
    require(socket.is_local(), EOPNOTSUPP)?;
    let [a, b] = call.local_sockets()?.pair(local_kind(&socket))?;
    let files =
        [connected_file(call, &socket, a, flags)?, connected_file(call, &socket, b, flags)?];
    descriptors::install_pair(call, files, flags, call.args[3])
}

fn bind_options(socket: &Socket) -> BindOptions {
    let mut options = BindOptions::default();
    options.reuse_port = socket.has_option(libc::SOL_SOCKET, libc::SO_REUSEPORT);
    options.only_v6 = Some(socket.has_option(libc::IPPROTO_IPV6, libc::IPV6_V6ONLY));
    options
}

fn bind_to(call: &Call<'_>, file: &OpenFile, address: Address) -> Result<()> {
    let (socket, sockets) = (socket_of(file)?, call.sockets()?);
    match address {
        Address::Ip(address) if address.is_ipv4() != (socket.family == AF_INET) => fail(EINVAL),
        // The network binds and listens in one call, so this only learns whether, and where, it would.
        Address::Ip(address) if socket.is_stream => {
            let id = sockets.listen(call.cx, address, &bind_options(socket))?;
            socket.bound.set(sockets.local_addr(call.cx, id).ok());
            sockets.close(call.cx, id);
            Ok(())
        }
        Address::Ip(address) => {
            let id = sockets.bind_udp(call.cx, address, &bind_options(socket))?;
            socket.bound.set(sockets.local_addr(call.cx, id).ok());
            attach(call, file, Some(id))
        }
        Address::Local(address) => {
            if let LocalAddress::Path(path) = &address {
                let place = call.process.place_of(path)?;
                require(place.entry.is_missing(), libc::EADDRINUSE)?;
                call.process.move_to_disk(&place)?;
            }
            attach(call, file, Some(call.local_sockets()?.bind(local_kind(socket), &address)?))
        }
        Address::Unspecified => fail(libc::EAFNOSUPPORT),
    }
}

/// The network's socket for a datagram socket, which gets an address of its own on first use.
pub(super) fn datagram_id(call: &Call<'_>, file: &OpenFile, socket: &Socket) -> Result<SocketId> {
    if socket.id.get().is_none() {
        bind_to(call, file, socket.bound.get().map_or(Address::any(socket.family), Address::Ip))?;
    }
    socket.id.get().ok_or(Stop::Errno(ENOTCONN))
}

pub(super) fn bind(call: &Call<'_>) -> Result<u64> {
    let file = call.file(0)?;
    let socket = socket_of(&file)?;
    let address = Address::read(call, socket.family, call.args[1], call.args[2] as u32)?;
    require(socket.id.get().is_none() && socket.bound.get().is_none(), EINVAL)?;
    bind_to(call, &file, address)?;
    socket.bound.get().inspect(|address| call.describe(address));
    Ok(0)
}

pub(super) fn listen(call: &Call<'_>) -> Result<u64> {
    let file = call.file(0)?;
    let socket = socket_of(&file)?;
    require(socket.is_stream, EOPNOTSUPP)?;
    match (socket.phase.get(), socket.bound.get().map_or(Address::any(socket.family), Address::Ip))
    {
        (Phase::Listening, _) => {}
        (Phase::Unconnected, Address::Ip(address)) => {
            let mut options = bind_options(socket);
            options.backlog = Some((call.args[1] as u32).min(LONGEST_BACKLOG));
            attach(call, &file, Some(call.sockets()?.listen(call.cx, address, &options)?))?;
        }
        (Phase::Unconnected, _) if socket.id.get().is_some() => {}
        _ => return fail(EINVAL),
    }
    socket.phase.set(Phase::Listening);
    Ok(0)
}

pub(super) fn accept(call: &Call<'_>, flags: i32) -> Result<u64> {
    let file = call.file(0)?;
    let socket = socket_of(&file)?;
    require(flags & !FLAGS == 0, EINVAL)?;
    require(socket.is_stream, EOPNOTSUPP)?;
    let (id, peer) =
        call.retry(&file, IN, socket.deadline(Direction::Read, call.cx.now()), || {
            let (Phase::Listening, Some(listener)) = (socket.phase.get(), socket.id.get()) else {
                return fail(EINVAL);
            };
            call.process.free_descriptor(0)?;
            if socket.is_local() {
                let id = call.local_sockets()?.accept(call.cx, listener, None)?;
                return Ok((id, Address::Local(call.local_sockets()?.peer_address(id)?)));
            }
            let (id, peer) = call.sockets()?.try_accept(call.cx, listener)?;
            Ok((id, Address::Ip(peer)))
        })?;
    let accepted = connected_file(call, socket, id, flags)?;
    peer.write(call, call.args[1], call.args[2])?;
    call.process.install(accepted, flags)
}

pub(super) fn connect(call: &Call<'_>) -> Result<u64> {
    let file = call.file(0)?;
    let socket = socket_of(&file)?;
    let address = Address::read(call, socket.family, call.args[1], call.args[2] as u32)?;
    match (address, socket.phase.get()) {
        (Address::Unspecified, _) if socket.is_local() => return fail(EINVAL),
        (Address::Unspecified, _) => {
            socket.phase.set(Phase::Unconnected);
            socket.bound.update(|bound| bound.filter(|_| !socket.is_stream));
            attach(call, &file, None)?;
            return if socket.is_stream {
                Ok(0)
            } else {
                datagram_id(call, &file, socket).map(|_| 0)
            };
        }
        (Address::Ip(peer), _) if !socket.is_stream => {
            call.sockets()?.connect_udp(call.cx, datagram_id(call, &file, socket)?, peer)?
        }
        (Address::Local(peer), _) if !socket.is_stream => {
            call.local_sockets()?.connect_datagram(datagram_id(call, &file, socket)?, &peer)?
        }
        (_, Phase::Connected | Phase::Listening) => return fail(libc::EISCONN),
        (Address::Local(peer), _) => {
            attach(call, &file, Some(call.local_sockets()?.connect(&peer)?))?
        }
        (Address::Ip(peer), _) => connect_stream(call, &file, socket, peer)?,
    }
    socket.phase.set(Phase::Connected);
    Ok(0)
}

fn connect_stream(
    call: &Call<'_>,
    file: &OpenFile,
    socket: &Socket,
    peer: SocketAddr,
) -> Result<()> {
    let (host, is_first) = (&call.process.host, socket.phase.get() == Phase::Unconnected);
    if is_first {
        require(peer.is_ipv4() == (socket.family == AF_INET), EINVAL)?;
        let port = socket.bound.get().map(|bound| bound.port());
        attach(call, file, Some(host.start_connect(port, peer)?))?;
        socket.phase.set(Phase::Connecting(call.cx.now() + CONNECT_TIME));
    }
    let id = socket.id.get().ok_or(Stop::Errno(ENOTCONN))?;
    call.retry(file, OUT, socket.deadline(Direction::Write, call.cx.now()), || {
        require(!host.socket_state(id)?.is_connecting, libc::EAGAIN)
    })
    .map_err(|stop| match stop {
        Stop::Errno(libc::EAGAIN) => {
            Stop::Errno(if is_first { libc::EINPROGRESS } else { libc::EALREADY })
        }
        other => other,
    })?;
    let is_broken = host.socket_state(id)?.has_output_ended;
    let error = host.take_error(id)?.or(is_broken.then_some(cokern::Error::ConnectionAborted));
    let Some(error) = error else { return Ok(()) };
    socket.phase.set(Phase::Unconnected);
    attach(call, file, None).and(Err(error.into()))
}

pub(super) fn shut_down(call: &Call<'_>) -> Result<u64> {
    let file = call.file(0)?;
    let socket = socket_of(&file)?;
    let how = [Shutdown::Read, Shutdown::Write, Shutdown::Both].get(call.int(1) as usize);
    let how = *how.ok_or(Stop::Errno(EINVAL))?;
    call.has_woken.set(true);
    match (socket.phase.get(), socket.id.get()) {
        (Phase::Listening, _) if how == Shutdown::Write => {}
        // This is how programs end another thread's `accept`.
        (Phase::Listening, _) => {
            socket.phase.set(Phase::Unconnected);
            attach(call, &file, None)?;
        }
        (Phase::Unconnected, _) | (_, None) => return fail(ENOTCONN),
        (_, Some(_)) if !socket.is_stream && !socket.is_local() => {
            return refuse("the socket is for UDP");
        }
        (_, Some(id)) => call.sockets()?.shutdown(call.cx, id, how)?,
    }
    Ok(0)
}

pub(super) fn own_address(call: &Call<'_>) -> Result<u64> {
    let file = call.file(0)?;
    let socket = socket_of(&file)?;
    let address = match socket.id.get() {
        Some(id) if socket.is_local() => Address::Local(call.local_sockets()?.local_address(id)?),
        Some(id) => Address::Ip(call.sockets()?.local_addr(call.cx, id)?),
        None => socket.bound.get().map_or(Address::any(socket.family), Address::Ip),
    };
    address.write(call, call.args[1], call.args[2]).map(|()| 0)
}

pub(super) fn peer_address(call: &Call<'_>) -> Result<u64> {
    let file = call.file(0)?;
    let socket = socket_of(&file)?;
    socket.poll(call.process, &mut Watches::new())?;
    let address = match socket.id.get() {
        Some(id) if socket.is_local() => Address::Local(call.local_sockets()?.peer_address(id)?),
        Some(id) if !call.process.host.socket_state(id)?.is_connecting => {
            Address::Ip(call.sockets()?.peer_addr(call.cx, id)?)
        }
        _ => return fail(ENOTCONN),
    };
    address.write(call, call.args[1], call.args[2]).map(|()| 0)
}
