//! Sending, and what smoltcp has no call for: dropping a queued datagram and seeing whether there is
//! one. Both are done with a second, idle interface, which needs no neighbours and sends nothing.

#![allow(unsafe_code)]

use core::{mem, ptr};

use smoltcp::iface::{Config, Interface, PollResult, SocketHandle, SocketSet, SocketStorage};
use smoltcp::phy::{Device, DeviceCapabilities, Medium, PacketMeta, TxToken};
use smoltcp::socket::udp;
use smoltcp::time::Instant;
use smoltcp::wire::{HardwareAddress, IpAddress};

use super::ingress::Packet;
use super::table::{Protocol, Table, Unsent};

/// An IPv4 header and a UDP one. smoltcp drops or fragments what is longer.
const SINK_MTU: usize = 28;

impl<const N: usize> Table<N> {
    /// Sends what is queued, and returns whether any packet left.
    #[inline(never)]
    pub(super) fn send_packets(&mut self, now: Instant, device: &mut impl Device) -> bool {
        let mut outlet = Outlet::Device(device);
        self.interface.poll_egress(now, &mut outlet, &mut self.sockets) != PollResult::None
    }

    /// Drops the datagrams that have been given up. Unlike closing a socket, it keeps those received.
    #[inline(never)]
    pub(super) fn drop_given_up<D: Device>(&mut self, now: Instant) {
        for slot in self.slots.iter_mut().filter(|slot| slot.protocol == Protocol::Udp) {
            if slot.session.unsent.take_if(|unsent| *unsent == Unsent::GivenUp).is_some() {
                isolate::<D, _>(self.sockets.get_mut(slot.handle), |interface, alone| {
                    interface.poll_egress(now, &mut Outlet::<D>::Sink(SINK_MTU), alone)
                });
            }
        }
    }

    /// Notes the datagrams that the device has taken.
    #[inline(never)]
    pub(super) fn note_sent<D: Device>(&mut self, now: Instant) {
        for slot in self.slots.iter_mut().filter(|slot| slot.protocol == Protocol::Udp) {
            let socket = self.sockets.get_mut::<udp::Socket>(slot.handle);
            let is_sent = match slot.session.unsent {
                Some(Unsent::Bytes) => socket.send_queue() == 0,
                Some(Unsent::Empty) => {
                    isolate::<D, _>(socket, |interface, alone| interface.poll_at(now, alone))
                        .is_none()
                }
                _ => false,
            };
            if is_sent {
                (slot.session.unsent, slot.session.discard_at) = (None, None);
            }
        }
    }

    /// When smoltcp next has something to send.
    #[inline(never)]
    pub(super) fn next_due<D: Device>(&mut self, now: Instant) -> Option<Instant> {
        let due = self.interface.poll_at(now, &self.sockets);
        let is_link_local =
            |address| matches!(address, IpAddress::Ipv6(v6) if v6.is_unicast_link_local());
        if due.is_some()
            || !self.interface.ip_addrs().iter().any(|own| is_link_local(own.address()))
        {
            return due;
        }
        // SLAAC may be on. smoltcp 0.14 then gives no time unless both it and the sockets have one.
        // So ask for the sockets' alone, and look after SLAAC's once a second.
        let soon = now + smoltcp::time::Duration::from_secs(1);
        let due = with_idle_interface::<D, _>(self.mtu?, |interface| {
            interface.poll_at(now, &self.sockets)
        });
        Some(due.map_or(soon, |due| due.min(soon)))
    }
}

#[inline(never)]
fn with_idle_interface<D: Device, T>(mtu: usize, f: impl FnOnce(&mut Interface) -> T) -> T {
    f(&mut Interface::new(
        Config::new(HardwareAddress::Ip),
        &mut Outlet::<D>::Sink(mtu),
        Instant::ZERO,
    ))
}

/// Calls `f` with an idle interface, and a set that has only `socket`.
#[inline(never)]
fn isolate<D: Device, T>(
    socket: &mut udp::Socket<'static>,
    f: impl FnOnce(&mut Interface, &mut SocketSet<'_>) -> T,
) -> T {
    let mut storage = [SocketStorage::EMPTY];
    let mut alone = SocketSet::new(&mut storage[..]);
    let handle = move_into(&mut alone, socket);
    let value = with_idle_interface::<D, _>(SINK_MTU, |interface| f(interface, &mut alone));
    let moved = ptr::from_mut(alone.get_mut::<udp::Socket>(handle)).cast::<udp::Socket<'static>>();
    // SAFETY: this is the socket that was put in. Its buffers are still the static ones, since `f`
    // only polls; the set has merely shortened their lifetime to its own.
    mem::swap(socket, unsafe { &mut *moved });
    value
}

/// Leaves a socket without buffers behind. Apart, so that its copies are off the stack while smoltcp
/// sends.
#[inline(never)]
fn move_into(set: &mut SocketSet<'_>, socket: &mut udp::Socket<'static>) -> SocketHandle {
    let no_buffer = || udp::PacketBuffer::new(&mut [][..], &mut [][..]);
    set.add(mem::replace(socket, udp::Socket::new(no_buffer(), no_buffer())))
}

/// The program's device, or one that drops all it is given. They are one type so that
/// smoltcp's code for sending is in flash only once.
enum Outlet<'d, D> {
    Device(&'d mut D),
    /// With its MTU, which is [`SINK_MTU`] whenever it is sent to.
    Sink(usize),
}

impl<D: Device> Device for Outlet<'_, D> {
    type RxToken<'a>
        = Packet<'a>
    where
        Self: 'a;
    type TxToken<'a>
        = Token<D::TxToken<'a>>
    where
        Self: 'a;

    fn receive(&mut self, _: Instant) -> Option<(Packet<'_>, Self::TxToken<'_>)> {
        None
    }

    fn transmit(&mut self, now: Instant) -> Option<Self::TxToken<'_>> {
        match self {
            Self::Device(device) => device.transmit(now).map(|token| Token(Some(token))),
            Self::Sink(_) => Some(Token(None)),
        }
    }

    fn capabilities(&self) -> DeviceCapabilities {
        match self {
            Self::Device(device) => device.capabilities(),
            Self::Sink(mtu) => {
                let mut capabilities = DeviceCapabilities::default();
                (capabilities.medium, capabilities.max_transmission_unit) = (Medium::Ip, *mtu);
                capabilities
            }
        }
    }
}

/// The token of an [`Outlet`].
pub(super) struct Token<T>(pub(super) Option<T>);

impl<T: TxToken> TxToken for Token<T> {
    fn consume<R, F: FnOnce(&mut [u8]) -> R>(self, length: usize, write: F) -> R {
        match self.0 {
            Some(token) => token.consume(length, write),
            None => write(&mut [0; SINK_MTU][..length]),
        }
    }

    fn set_meta(&mut self, meta: PacketMeta) {
        if let Some(token) = &mut self.0 {
            token.set_meta(meta);
        }
    }
}
