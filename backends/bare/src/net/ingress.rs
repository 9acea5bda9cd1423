//! Receiving a packet. Its destination port is read before smoltcp sees it, so that a free socket
//! can first be made to listen on that port.

use smoltcp::phy::{Device, DeviceCapabilities, PacketMeta, RxToken, TxToken};
use smoltcp::time::Instant;
use smoltcp::wire::{Ipv4Packet, Ipv6Packet, TcpPacket};

use super::table::Table;

impl<const N: usize> Table<N> {
    /// Handles one packet, and returns whether there was one.
    pub(super) fn receive_packet(&mut self, now: Instant, device: &mut impl Device) -> bool {
        let capabilities = device.capabilities();
        let link_header = capabilities.max_transmission_unit - capabilities.ip_mtu();
        let Some((packet, reply)) = device.receive(now) else { return false };
        let meta = packet.meta();
        packet.consume(|bytes| {
            self.listen_on_free(bytes.get(link_header..).and_then(destination_port));
            let mut one_packet =
                OnePacketDevice { tokens: Some((Packet { bytes, meta }, reply)), capabilities };
            self.interface.poll_ingress_single(now, &mut one_packet, &mut self.sockets);
        });
        true
    }
}

/// The destination port of `packet`, read as if it were TCP. The protocol is not checked: a wrong
/// port only changes which listener gets a free socket first.
fn destination_port(packet: &[u8]) -> Option<u16> {
    let segment = match packet.first()? >> 4 {
        4 => Ipv4Packet::new_checked(packet).ok()?.payload(),
        _ => Ipv6Packet::new_checked(packet).ok()?.payload(),
    };
    Some(TcpPacket::new_checked(segment).ok()?.dst_port())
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

struct Packet<'p> {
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
