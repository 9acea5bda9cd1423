//! Addresses, and host names that stand for them.

use core::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV4, SocketAddrV6};

use crate::base::{Error, Result};
use crate::kernel::{Cx, Wait};
use sealed::{Sealed, Target};

/// An address, a list of them, or a host name and a port: the forms that `std::net::ToSocketAddrs`
/// takes. A name is resolved by the kernel's backend, and blocks only the task.
pub trait ToSocketAddrs: Sealed {}

impl<T: Sealed + ?Sized> ToSocketAddrs for T {}

mod sealed {
    use super::{Result, SocketAddr};

    #[derive(Debug)]
    pub enum Target<'a> {
        One(SocketAddr),
        Many(&'a [SocketAddr]),
        Name(&'a str, u16),
    }

    pub trait Sealed {
        fn target(&self) -> Result<Target<'_>>;
    }
}

macro_rules! targets {
    ($($(#[$meta:meta])* $($type:ty),+ => |$this:ident| $target:expr;)*) => {$(
        $(#[$meta])*
        const _: () = {$(
            impl Sealed for $type {
                #[inline]
                fn target(&self) -> Result<Target<'_>> {
                    let $this = self;
                    $target
                }
            }
        )+};
    )*};
}

targets! {
    SocketAddr => |address| Ok(Target::One(*address));
    SocketAddrV4, SocketAddrV6, (IpAddr, u16), (Ipv4Addr, u16), (Ipv6Addr, u16)
        => |address| Ok(Target::One((*address).into()));
    [SocketAddr] => |addresses| Ok(Target::Many(addresses));
    (&str, u16) => |pair| host_and_port(pair.0, pair.1);
    str => |text| parse(text);
    #[cfg(feature = "alloc")]
    (alloc::string::String, u16) => |pair| host_and_port(&pair.0, pair.1);
    #[cfg(feature = "alloc")]
    alloc::string::String => |text| parse(text);
}

impl<T: Sealed + ?Sized> Sealed for &T {
    #[inline]
    fn target(&self) -> Result<Target<'_>> {
        T::target(self)
    }
}

fn parse(text: &str) -> Result<Target<'_>> {
    if let Ok(address) = text.parse() {
        return Ok(Target::One(address));
    }
    let (host, port) = text.rsplit_once(':').ok_or(Error::InvalidAddress)?;
    host_and_port(host, port.parse().map_err(|_| Error::InvalidAddress)?)
}

fn host_and_port(host: &str, port: u16) -> Result<Target<'_>> {
    match host.parse() {
        Ok(ip) => Ok(Target::One(SocketAddr::new(ip, port))),
        Err(_) if host.is_empty() || host.contains('\0') => Err(Error::InvalidAddress),
        Err(_) => Ok(Target::Name(host, port)),
    }
}

const MOST_ADDRESSES: usize = 16;

/// The addresses that [`lookup_host`] found, best first.
#[derive(Clone, Debug)]
pub struct Addresses(heapless::Deque<SocketAddr, MOST_ADDRESSES>);

impl Iterator for Addresses {
    type Item = SocketAddr;

    fn next(&mut self) -> Option<SocketAddr> {
        self.0.pop_front()
    }
}

/// The first 16 addresses of `host`, such as `"example.com:80"`. Only a name makes it block.
///
/// # Errors
/// [`Error::InvalidAddress`] if the host or port is missing or malformed; [`Error::HostNotFound`];
/// otherwise as [any socket call](super#errors). A cancelled lookup has no effect.
#[track_caller]
pub fn lookup_host(cx: &Cx, host: impl ToSocketAddrs) -> Result<Addresses> {
    let mut found = heapless::Deque::new();
    match host.target()? {
        Target::One(address) => _ = found.push_back(address),
        Target::Many(list) => list.iter().for_each(|&address| _ = found.push_back(address)),
        Target::Name(host, port) => return resolve(cx, host, port),
    }
    Ok(Addresses(found))
}

#[track_caller]
fn resolve(cx: &Cx, host: &str, port: u16) -> Result<Addresses> {
    cx.checkpoint("lookup_host")?;
    let mut found = heapless::Deque::new();
    let mut keep = |ip| _ = found.push_back(SocketAddr::new(ip, port));
    cx.sockets()?.resolve(cx, host, &mut keep, &Wait::new("lookup_host"))?;
    if found.is_empty() { Err(Error::HostNotFound) } else { Ok(Addresses(found)) }
}

/// Tries the addresses of `host` in order, and returns the first success or the last error.
#[inline]
#[track_caller]
pub(super) fn try_each<T>(
    cx: &Cx,
    host: impl ToSocketAddrs,
    mut attempt: impl FnMut(SocketAddr) -> Result<T>,
) -> Result<T> {
    match host.target()? {
        Target::One(address) => attempt(address),
        Target::Many(list) => first_success(list.iter().copied(), attempt),
        Target::Name(host, port) => try_name(cx, host, port, attempt),
    }
}

// Apart, so that a small stack holds the list only when it needs it.
#[inline(never)]
#[track_caller]
fn try_name<T>(
    cx: &Cx,
    host: &str,
    port: u16,
    attempt: impl FnMut(SocketAddr) -> Result<T>,
) -> Result<T> {
    first_success(resolve(cx, host, port)?, attempt)
}

fn first_success<T>(
    addresses: impl Iterator<Item = SocketAddr>,
    attempt: impl FnMut(SocketAddr) -> Result<T>,
) -> Result<T> {
    let mut last = Error::InvalidInput;
    for outcome in addresses.map(attempt) {
        match outcome {
            Ok(_) | Err(Error::Cancelled | Error::TimedOut) => return outcome,
            Err(error) => last = error,
        }
    }
    Err(last)
}
