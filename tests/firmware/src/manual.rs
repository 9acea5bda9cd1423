//! The Rust blocks of `docs/firmware.md`, with what they leave out. They are linted, and never run.

#![allow(dead_code, unused)]

use cokern::{Cx, Kernel, KernelStorage, Signal, TaskStorage};
use cokern_bare::guard::StackLimit;
use cokern_bare::net::Network;
use cokern_bare::timer::SysTick;
use cokern_bare::{Delay, Parking, ParkingError, Tickless};
use cortex_m_rt::{ExceptionFrame, entry, exception};
use cortex_m_rt_macros::interrupt;
use embedded_io::{Read, ReadReady, Write, WriteReady};
use sds011::{Config, SDS011, SDS011Error};
use smoltcp::iface::{Interface, SocketSet};
use static_cell::StaticCell;

#[allow(non_camel_case_types, clippy::upper_case_acronyms)]
enum interrupt {
    UART0,
}

fn modem(_: &Cx) {}

include!(concat!(env!("OUT_DIR"), "/block_0.rs"));

fn driver<U: Read + ReadReady + Write + WriteReady>(
    cx: &Cx,
    uart: U,
    listen: fn(&mut U, cokern::poller::Interest),
) -> Result<(), SDS011Error<ParkingError<U::Error>>> {
    static READY: Signal = Signal::new();
    include!(concat!(env!("OUT_DIR"), "/block_1.rs"));
    Ok(())
}

fn network(
    timer: SysTick,
    interface: Interface,
    sockets: SocketSet<'static>,
    mut device: impl smoltcp::phy::Device + 'static,
) -> cokern::Result<()> {
    static NETWORK: StaticCell<Network<4>> = StaticCell::new();
    static NETWORK_STACK: TaskStorage<3072> = TaskStorage::new();
    static ETHERNET_INTERRUPT: Signal = Signal::new();
    include!(concat!(env!("OUT_DIR"), "/block_2.rs"));
    Ok(())
}
