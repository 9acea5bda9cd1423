//! Socket options, in Linux's terms.

use std::os::fd::BorrowedFd;
use std::time::Duration;

use cokern::net::{Multicast, SocketOption};
use rustix::io::{Errno, Result};
use rustix::net::{AddressFamily, sockopt};

use super::sys;

fn is_v6(fd: BorrowedFd<'_>) -> Result<bool> {
    Ok(sockopt::socket_domain(fd)? == AddressFamily::INET6)
}

pub(super) fn get(fd: BorrowedFd<'_>, option: SocketOption) -> Result<u32> {
    Ok(match option {
        SocketOption::NoDelay => sockopt::tcp_nodelay(fd)?.into(),
        SocketOption::KeepAlive => sockopt::socket_keepalive(fd)?.into(),
        SocketOption::ResetOnClose => (sockopt::socket_linger(fd)? == Some(Duration::ZERO)).into(),
        SocketOption::Broadcast => sockopt::socket_broadcast(fd)?.into(),
        SocketOption::Ttl if is_v6(fd)? => sockopt::ipv6_unicast_hops(fd)?.into(),
        SocketOption::Ttl => sockopt::ip_ttl(fd)?,
        SocketOption::MulticastTtl if is_v6(fd)? => sockopt::ipv6_multicast_hops(fd)?,
        SocketOption::MulticastTtl => sockopt::ip_multicast_ttl(fd)?,
        SocketOption::MulticastLoop if is_v6(fd)? => sockopt::ipv6_multicast_loop(fd)?.into(),
        SocketOption::MulticastLoop => sockopt::ip_multicast_loop(fd)?.into(),
        SocketOption::RecvBufferSize => sockopt::socket_recv_buffer_size(fd)? as u32,
        SocketOption::SendBufferSize => sockopt::socket_send_buffer_size(fd)? as u32,
        SocketOption::Unacknowledged => sys::unacknowledged(fd)?,
        _ => return Err(Errno::OPNOTSUPP),
    })
}

pub(super) fn set(fd: BorrowedFd<'_>, option: SocketOption, value: u32) -> Result<()> {
    let (flag, hops) = (value != 0, u8::try_from(value).map_err(|_| Errno::INVAL));
    match option {
        SocketOption::NoDelay => sockopt::set_tcp_nodelay(fd, flag),
        SocketOption::KeepAlive => sockopt::set_socket_keepalive(fd, flag),
        SocketOption::ResetOnClose => {
            sockopt::set_socket_linger(fd, flag.then_some(Duration::ZERO))
        }
        SocketOption::Broadcast => sockopt::set_socket_broadcast(fd, flag),
        // An IPv6 socket may have IPv4 peers too, and keeps a setting for each version.
        SocketOption::Ttl => {
            sockopt::set_ip_ttl(fd, hops?.into())?;
            if is_v6(fd)? { sockopt::set_ipv6_unicast_hops(fd, Some(hops?)) } else { Ok(()) }
        }
        SocketOption::MulticastTtl => {
            sockopt::set_ip_multicast_ttl(fd, hops?.into())?;
            if is_v6(fd)? { sockopt::set_ipv6_multicast_hops(fd, hops?.into()) } else { Ok(()) }
        }
        SocketOption::MulticastLoop => {
            sockopt::set_ip_multicast_loop(fd, flag)?;
            if is_v6(fd)? { sockopt::set_ipv6_multicast_loop(fd, flag) } else { Ok(()) }
        }
        SocketOption::RecvBufferSize => sockopt::set_socket_recv_buffer_size(fd, value as usize),
        SocketOption::SendBufferSize => sockopt::set_socket_send_buffer_size(fd, value as usize),
        _ => Err(Errno::OPNOTSUPP),
    }
}

pub(super) fn set_membership(fd: BorrowedFd<'_>, group: Multicast, member: bool) -> Result<()> {
    match (group, member) {
        (Multicast::V4(group, on), true) => sockopt::set_ip_add_membership(fd, &group, &on),
        (Multicast::V4(group, on), false) => sockopt::set_ip_drop_membership(fd, &group, &on),
        (Multicast::V6(group, on), true) => sockopt::set_ipv6_add_membership(fd, &group, on),
        (Multicast::V6(group, on), false) => sockopt::set_ipv6_drop_membership(fd, &group, on),
    }
}
