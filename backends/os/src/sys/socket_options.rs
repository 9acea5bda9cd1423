//! Socket options, in the system's terms.

use std::io;
use std::time::Duration;

use cokern::net::{Multicast, SocketOption};
use cokern::{Error, Result};
use rustix::fd::BorrowedFd;
use socket2::{SockRef, Socket};

use super::unacknowledged::unacknowledged;

fn is_v6(socket: &Socket) -> io::Result<bool> {
    Ok(socket.local_addr()?.is_ipv6())
}

pub(crate) fn get(fd: BorrowedFd<'_>, option: SocketOption) -> Result<u32> {
    let socket = SockRef::from(&fd);
    Ok(match option {
        SocketOption::NoDelay => socket.tcp_nodelay()?.into(),
        SocketOption::KeepAlive => socket.keepalive()?.into(),
        SocketOption::ResetOnClose => (socket.linger()? == Some(Duration::ZERO)).into(),
        SocketOption::Broadcast => socket.broadcast()?.into(),
        SocketOption::Ttl if is_v6(&socket)? => socket.unicast_hops_v6()?,
        SocketOption::Ttl => socket.ttl_v4()?,
        SocketOption::MulticastTtl if is_v6(&socket)? => socket.multicast_hops_v6()?,
        SocketOption::MulticastTtl => socket.multicast_ttl_v4()?,
        SocketOption::MulticastLoop if is_v6(&socket)? => socket.multicast_loop_v6()?.into(),
        SocketOption::MulticastLoop => socket.multicast_loop_v4()?.into(),
        SocketOption::RecvBufferSize => socket.recv_buffer_size()? as u32,
        SocketOption::SendBufferSize => socket.send_buffer_size()? as u32,
        SocketOption::Unacknowledged => unacknowledged(fd)?,
        _ => return Err(Error::Unsupported),
    })
}

pub(crate) fn set(fd: BorrowedFd<'_>, option: SocketOption, value: u32) -> Result<()> {
    let (socket, flag) = (SockRef::from(&fd), value != 0);
    let hops = u8::try_from(value).map(u32::from).or(Err(Error::InvalidInput));
    Ok(match option {
        SocketOption::NoDelay => socket.set_tcp_nodelay(flag),
        SocketOption::KeepAlive => socket.set_keepalive(flag),
        SocketOption::ResetOnClose => socket.set_linger(flag.then_some(Duration::ZERO)),
        SocketOption::Broadcast => socket.set_broadcast(flag),
        SocketOption::Ttl => {
            set_per_version(&socket, hops?, Socket::set_ttl_v4, Socket::set_unicast_hops_v6)
        }
        SocketOption::MulticastTtl => {
            let (v4, v6) = (Socket::set_multicast_ttl_v4, Socket::set_multicast_hops_v6);
            set_per_version(&socket, hops?, v4, v6)
        }
        SocketOption::MulticastLoop => {
            let (v4, v6) = (Socket::set_multicast_loop_v4, Socket::set_multicast_loop_v6);
            set_per_version(&socket, flag, v4, v6)
        }
        SocketOption::RecvBufferSize => socket.set_recv_buffer_size(value as usize),
        SocketOption::SendBufferSize => socket.set_send_buffer_size(value as usize),
        _ => return Err(Error::Unsupported),
    }?)
}

type Setter<T> = fn(&Socket, T) -> io::Result<()>;

/// An IPv6 socket may have IPv4 peers too. Linux and Windows keep a setting for each version; where
/// there is only one, the call for IPv4 fails.
fn set_per_version<T: Copy>(
    socket: &Socket,
    value: T,
    v4: Setter<T>,
    v6: Setter<T>,
) -> io::Result<()> {
    let for_v4 = v4(socket, value);
    if !is_v6(socket)? {
        return for_v4;
    }
    if cfg!(linux_calls) { for_v4.and_then(|()| v6(socket, value)) } else { v6(socket, value) }
}

pub(crate) fn set_membership(fd: BorrowedFd<'_>, group: Multicast, member: bool) -> Result<()> {
    let socket = SockRef::from(&fd);
    Ok(match (group, member) {
        (Multicast::V4(group, on), true) => socket.join_multicast_v4(&group, &on),
        (Multicast::V4(group, on), false) => socket.leave_multicast_v4(&group, &on),
        (Multicast::V6(group, on), true) => socket.join_multicast_v6(&group, on),
        (Multicast::V6(group, on), false) => socket.leave_multicast_v6(&group, on),
    }?)
}

/// Whether closing it would block, as `SO_LINGER` makes even a non-blocking socket do.
pub(crate) fn lingers(fd: BorrowedFd<'_>) -> bool {
    SockRef::from(&fd).linger().is_ok_and(|time| time > Some(Duration::ZERO))
}
