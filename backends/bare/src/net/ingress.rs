//! Receiving a packet. Its addresses are read before smoltcp sees it, so that a free socket
//! can first be made to listen on its port.

use smoltcp::phy::{Device, DeviceCapabilities, PacketMeta, RxToken, TxToken};
use smoltcp::time::Instant;
use smoltcp::wire::{IpEndpoint, Ipv4Packet, Ipv6Packet, TcpPacket};

use super::egress::Token;
use super::table::{Ends, Table};

impl<const N: usize> Table<N> {
    /// Handles one packet, and returns whether there was one.
    #[inline(never)]
    pub(super) fn receive_packet(&mut self, now: Instant, device: &mut impl Device) -> bool {
        let capabilities = device.capabilities();
        let link_header = capabilities.max_transmission_unit - capabilities.ip_mtu();
        let Some((packet, reply)) = device.receive(now) else { return false };
        let meta = packet.meta();
        packet.consume(|bytes| {
            self.listen_on_free(bytes.get(link_header..).and_then(ends).as_ref());
            let mut one_packet = OnePacketDevice {
                tokens: Some((Packet { bytes, meta }, Token(Some(reply)))),
                capabilities,
            };
            self.interface.poll_ingress_single(now, &mut one_packet, &mut self.sockets);
        });
        true
    }
}

/// The ends of `packet`, read as if it were TCP. The protocol is not checked: the ends only decide
/// which sockets listen, and that does not matter to another protocol.
#[inline(never)]
fn ends(packet: &[u8]) -> Option<Ends> {
    let (to, from, segment) = if packet.first()? >> 4 == 4 {
        let packet = Ipv4Packet::new_checked(packet).ok()?;
        (packet.dst_addr().into(), packet.src_addr().into(), packet.payload())
    } else {
        let packet = Ipv6Packet::new_checked(packet).ok()?;
        (packet.dst_addr().into(), packet.src_addr().into(), packet.payload())
    };
    let segment = TcpPacket::new_checked(segment).ok()?;
    let (local, remote) =
        (IpEndpoint::new(to, segment.dst_port()), IpEndpoint::new(from, segment.src_port()));
    Some(Ends { local, remote })
}

/// A device that hands smoltcp one packet, already received, and the token for its reply.
struct OnePacketDevice<'p, T> {
    tokens: Option<(Packet<'p>, T)>,
    capabilities: DeviceCapabilities,
}

impl<'p, T: TxToken> Device for OnePacketDevice<'p, T> {
    type RxToken<'a>
        = Packet<'p>
    where
        Self: 'a;
    type TxToken<'a>
        = T
    where
        Self: 'a;

    fn receive(&mut self, _: Instant) -> Option<(Packet<'p>, T)> {
        self.tokens.take()
    }

    fn transmit(&mut self, _: Instant) -> Option<T> {
        None
    }

    fn capabilities(&self) -> DeviceCapabilities {
        self.capabilities.clone()
    }
}

pub(super) struct Packet<'p> {
    bytes: &'p [u8],
    meta: PacketMeta,
}

impl RxToken for Packet<'_> {
    fn consume<R, F: FnOnce(&[u8]) -> R>(self, read: F) -> R {
        read(self.bytes)
    }

    fn meta(&self) -> PacketMeta {
        self.meta
    }
}
