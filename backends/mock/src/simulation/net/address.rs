//! The addresses of hosts, and the routes between them.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use cokern::{Error, Result};

use super::Network;

const FIRST_IPV4: u32 = Ipv4Addr::new(10, 0, 0, 1).to_bits();
const FIRST_IPV6: u128 = Ipv6Addr::new(0xFD00, 0, 0, 0, 0, 0, 0, 1).to_bits();

pub(crate) fn ipv4_of(node: usize) -> IpAddr {
    Ipv4Addr::from_bits(FIRST_IPV4 + node as u32).into()
}

pub(crate) fn ipv6_of(node: usize) -> IpAddr {
    Ipv6Addr::from_bits(FIRST_IPV6 + node as u128).into()
}

impl Network {
    pub(super) fn node_at(&self, ip: IpAddr) -> Option<usize> {
        let node = match ip {
            IpAddr::V4(ip) => ip.to_bits().wrapping_sub(FIRST_IPV4).into(),
            IpAddr::V6(ip) => ip.to_bits().wrapping_sub(FIRST_IPV6),
        };
        usize::try_from(node).ok().filter(|node| *node < self.nodes.len())
    }

    /// The same host and port, by IPv6.
    pub(super) fn ipv6_twin(&self, address: SocketAddr) -> SocketAddr {
        let ip = self.node_at(address.ip()).map_or(Ipv6Addr::LOCALHOST.into(), ipv6_of);
        SocketAddr::new(ip, address.port())
    }

    /// The node that a packet from `node` to `target` reaches, and its source address. Also
    /// normalises `target`.
    pub(super) fn route(&self, node: usize, target: &mut SocketAddr) -> Result<(usize, IpAddr)> {
        target.set_ip(match target.ip().to_canonical() {
            IpAddr::V4(Ipv4Addr::UNSPECIFIED) => Ipv4Addr::LOCALHOST.into(),
            IpAddr::V6(Ipv6Addr::UNSPECIFIED) => Ipv6Addr::LOCALHOST.into(),
            ip => ip,
        });
        if target.ip().is_loopback() {
            return Ok((node, target.ip()));
        }
        let source = if target.is_ipv4() { ipv4_of(node) } else { ipv6_of(node) };
        Ok((self.node_at(target.ip()).ok_or(Error::HostUnreachable)?, source))
    }

    /// An address as socket `id` shows it to the program.
    pub(super) fn as_seen_by(&self, id: usize, address: SocketAddr) -> SocketAddr {
        match address.ip() {
            IpAddr::V4(ip) if self.sockets[id].is_ipv6 => {
                (ip.to_ipv6_mapped(), address.port()).into()
            }
            _ => address,
        }
    }

    /// An address as a trace shows it.
    pub(super) fn name_of(&self, address: SocketAddr) -> String {
        match self.node_at(address.ip()) {
            Some(node) => format!("{}:{}", self.world.host_name(node), address.port()),
            None => address.to_string(),
        }
    }
}
