//! Receiving a packet. It is looked at before smoltcp sees it, so that an idle socket can listen on
//! the port that it is for.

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
            self.lend_free(bytes.get(link_header..).and_then(destination_port));
            let mut replay = Replay { tokens: Some((Packet { bytes, meta }, reply)), capabilities };
            self.interface.poll_ingress_single(now, &mut replay, &mut self.sockets);
        });
        true
    }
}

/// The port that `packet` is for, if it is plain TCP. It is only a hint, so the rest is not checked.
fn destination_port(packet: &[u8]) -> Option<u16> {
    let segment = match packet.first()? >> 4 {
        4 => Ipv4Packet::new_checked(packet).ok()?.payload(),
        _ => Ipv6Packet::new_checked(packet).ok()?.payload(),
    };
    Some(TcpPacket::new_checked(segment).ok()?.dst_port())
}

/// A device with one packet that has been received already, and room for the reply.
struct Replay<'p, T> {
    tokens: Option<(Packet<'p>, T)>,
    capabilities: DeviceCapabilities,
}

impl<'p, T: TxToken> Device for Replay<'p, T> {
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
