//! A network on a loopback device. smoltcp's own needs a heap.

use cokern::{Cx, JoinHandle, Kernel, Signal, TaskStorage};
use cokern_bare::net::Network;
use heapless::{Deque, Vec};
use portable_atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use smoltcp::iface::{Config, Interface, SocketSet, SocketStorage};
use smoltcp::phy::{Device, DeviceCapabilities, Medium, RxToken, TxToken};
use smoltcp::socket::{tcp, udp};
use smoltcp::time::Instant;
use smoltcp::wire::{EthernetAddress, HardwareAddress, IpAddress, IpCidr};

use crate::harness::{KERNEL, Poller, STACK, builder, forever};
use crate::{board, sweep};

pub const MTU: usize = 128;
pub const BUFFER: usize = 96;

/// Every packet whose number is a multiple of this is lost.
pub static LOSE_EVERY: AtomicU32 = AtomicU32::new(u32::MAX);

/// How many packets have been sent, lost ones included.
pub static SENT: AtomicU32 = AtomicU32::new(0);
/// Makes the device refuse to send.
pub static JAMMED: AtomicBool = AtomicBool::new(false);
/// Makes the device an Ethernet, on which an address must answer before it is sent anything.
pub static ETHERNET: AtomicBool = AtomicBool::new(false);

/// Makes the device keep the next packet that it sends, and receive that again on [`repeat_kept`].
#[cfg(not(board = "microbit"))]
pub static KEEP_NEXT: AtomicBool = AtomicBool::new(false);
#[cfg(not(board = "microbit"))]
static KEPT: cokern_bare::Queue<Packet, 1> = cokern_bare::Queue::new();
#[cfg(not(board = "microbit"))]
static REPEAT: AtomicBool = AtomicBool::new(false);
/// Turns on SLAAC, and gives the interface a link-local address in place of `::1`.
#[cfg(not(board = "microbit"))]
pub static SLAAC: AtomicBool = AtomicBool::new(false);

#[cfg(not(board = "microbit"))]
pub fn repeat_kept() {
    assert_eq!(KEPT.len(), 1);
    REPEAT.store(true, Relaxed);
    ACTIVITY.raise();
}

/// Receives the advertisement of a router that offers nothing, after which SLAAC has no timer.
#[cfg(not(board = "microbit"))]
pub fn advertise_router() {
    use smoltcp::wire::{Icmpv6Packet, Ipv6Address};
    let [from, to] = [0xfe80, 0xff02].map(|prefix| Ipv6Address::new(prefix, 0, 0, 0, 0, 0, 0, 1));
    let mut advertisement = [0; 16];
    advertisement[0] = 134;
    Icmpv6Packet::new_unchecked(&mut advertisement).fill_checksum(&from, &to);
    let ethernet = [0x33, 0x33, 0, 0, 0, 1, 2, 0, 0, 0, 0, 2, 0x86, 0xdd];
    let ipv6 = [0x60, 0, 0, 0, 0, 16, 58, 255];
    let parts = [&ethernet[..], &ipv6, &from.octets(), &to.octets(), &advertisement];
    KEPT.try_push(Packet(parts.into_iter().flatten().copied().collect())).unwrap();
    repeat_kept();
}

static ACTIVITY: Signal = Signal::new();

#[derive(Default)]
struct Loopback {
    packets: Deque<Packet, 3>,
}

struct Packet(Vec<u8, MTU>);

impl Loopback {
    #[inline(never)]
    fn push(&mut self, length: usize) -> &mut [u8] {
        assert!(self.packets.push_back(Packet(Vec::new())).is_ok());
        let bytes = &mut self.packets.back_mut().unwrap().0;
        bytes.resize(length, 0).unwrap();
        bytes
    }
}

#[cfg(not(board = "microbit"))]
#[inline(never)]
fn keep(packet: &[u8]) {
    KEPT.try_push(Packet(Vec::from_slice(packet).unwrap())).unwrap();
}

impl Device for Loopback {
    type RxToken<'a> = Packet;
    type TxToken<'a> = &'a mut Self;

    fn receive(&mut self, _: Instant) -> Option<(Packet, &mut Self)> {
        #[cfg(not(board = "microbit"))]
        if REPEAT.swap(false, Relaxed) {
            return Some((KEPT.try_pop().unwrap(), self));
        }
        Some((self.packets.pop_front()?, self))
    }

    fn transmit(&mut self, _: Instant) -> Option<&mut Self> {
        (!self.packets.is_full() && !JAMMED.load(Relaxed)).then_some(self)
    }

    fn capabilities(&self) -> DeviceCapabilities {
        let mut capabilities = DeviceCapabilities::default();
        capabilities.medium = if ETHERNET.load(Relaxed) { Medium::Ethernet } else { Medium::Ip };
        capabilities.max_transmission_unit = MTU;
        capabilities
    }
}

impl RxToken for Packet {
    fn consume<R, F: FnOnce(&[u8]) -> R>(self, read: F) -> R {
        read(&self.0)
    }
}

impl TxToken for &mut Loopback {
    fn consume<R, F: FnOnce(&mut [u8]) -> R>(self, length: usize, write: F) -> R {
        // In place, since copies would be on the deepest part of the network's stack.
        let packet = self.push(length);
        let result = write(packet);
        #[cfg(not(board = "microbit"))]
        if KEEP_NEXT.swap(false, Relaxed) {
            keep(packet);
        }
        if (SENT.fetch_add(1, Relaxed) + 1).is_multiple_of(LOSE_EVERY.load(Relaxed)) {
            self.packets.pop_back();
        }
        result
    }
}

/// Runs `main` on a network with `N` sockets, the first `TCP` of them for TCP and the rest for UDP.
pub fn run<const TCP: usize, const N: usize>(main: fn(&Cx)) {
    let mut memory = (
        [SocketStorage::EMPTY; N],
        [[[0_u8; BUFFER]; 2]; N],
        [[[udp::PacketMetadata::EMPTY; 2]; 2]; N],
    );
    // SAFETY: here and below, the kernel ends before this frame does.
    let (storage, buffers, headers) = unsafe { &mut *core::ptr::from_mut(&mut memory) };
    let mut sockets = SocketSet::new(&mut storage[..]);
    for (index, ([rx, tx], [rx_headers, tx_headers])) in buffers.iter_mut().zip(headers).enumerate()
    {
        if index < TCP {
            sockets.add(tcp::Socket::new(
                tcp::SocketBuffer::new(&mut rx[..]),
                tcp::SocketBuffer::new(&mut tx[..]),
            ));
        } else {
            sockets.add(udp::Socket::new(
                udp::PacketBuffer::new(&mut rx_headers[..], &mut rx[..]),
                udp::PacketBuffer::new(&mut tx_headers[..], &mut tx[..]),
            ));
        }
    }
    serve(&network::<N>(sockets), main);
}

#[inline(never)]
fn network<const N: usize>(sockets: SocketSet<'static>) -> Network<N> {
    let config = Config::new(if ETHERNET.load(Relaxed) {
        EthernetAddress([2, 0, 0, 0, 0, 1]).into()
    } else {
        HardwareAddress::Ip
    });
    let ipv6 = IpCidr::new(IpAddress::v6(0, 0, 0, 0, 0, 0, 0, 1), 128);
    #[cfg(not(board = "microbit"))]
    let (config, ipv6) = {
        let mut config = config;
        config.slaac = SLAAC.load(Relaxed);
        let link_local = IpCidr::new(IpAddress::v6(0xfe80, 0, 0, 0, 0, 0, 0, 1), 64);
        let address = if config.slaac { link_local } else { ipv6 };
        (config, address)
    };
    let mut interface = Interface::new(config, &mut Loopback::default(), Instant::ZERO);
    interface.update_ip_addrs(|addresses| {
        addresses.push(IpCidr::new(IpAddress::v4(127, 0, 0, 1), 8)).unwrap();
        addresses.push(ipv6).unwrap();
    });
    Network::new(interface, sockets, &ACTIVITY).unwrap()
}

/// Apart, so that the builder is off the stack while the kernel runs.
#[inline(never)]
fn kernel<const N: usize, const BYTES: usize>(
    network: &'static Network<N>,
    stacks: &'static [TaskStorage<BYTES>; 1],
) -> Kernel<Poller> {
    let poller = Poller::new(board::timer()).network(network);
    builder(poller).stacks(stacks).build_in(&KERNEL).unwrap()
}

#[inline(never)]
fn spawn_network<const N: usize, const BYTES: usize>(
    kernel: &Kernel<Poller>,
    network: &'static Network<N>,
    device: &'static mut Loopback,
    storage: &'static TaskStorage<BYTES>,
) {
    let task = kernel.task().name("network").stack(sweep::stack("network", storage));
    task.spawn(|cx| network.run(cx, device)).unwrap().detach();
}

#[inline(never)]
fn spawn_main<const BYTES: usize>(
    kernel: &Kernel<Poller>,
    main: fn(&Cx),
    storage: &'static TaskStorage<BYTES>,
) -> JoinHandle<()> {
    kernel.task().name("main").stack(sweep::stack("main", storage)).spawn(main).unwrap()
}

#[inline(never)]
fn serve<const N: usize>(network: &Network<N>, main: fn(&Cx)) {
    let stacks = [const { TaskStorage::<{ STACK * 5 / 4 }>::new() }; 1];
    // SAFETY: see `run`.
    let (network, stacks) = unsafe { (forever(network), forever(&stacks)) };
    run_tasks(kernel(network, stacks), network, main);
}

#[inline(never)]
fn run_tasks<const N: usize>(
    mut kernel: Kernel<Poller>,
    network: &'static Network<N>,
    main: fn(&Cx),
) {
    // With these the micro:bit's RAM is nearly full.
    let medium = TaskStorage::<{ STACK * 11 / 8 }>::new();
    let large = TaskStorage::<{ STACK * 23 / 8 }>::new();
    let mut device = Loopback::default();
    // SAFETY: see `run`.
    let (medium, large, device) =
        unsafe { (forever(&medium), forever(&large), &mut *core::ptr::from_mut(&mut device)) };
    spawn_network(&kernel, network, device, large);
    let main = spawn_main(&kernel, main, medium);
    kernel.join(main).unwrap();
    drop(kernel);
    sweep::assert_intact();
}
