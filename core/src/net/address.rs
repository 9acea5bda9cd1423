//! Addresses, and host names that stand for them.

use core::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV4, SocketAddrV6};
use core::time::Duration;

use crate::base::{Error, LARGE_FRAME, Result, probe_stack};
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

/// Less than this is too short for a handshake across the world, however many addresses are left.
const LEAST_SHARE: Duration = Duration::from_millis(250);

#[cfg(feature = "alloc")]
type List = alloc::vec::Vec<SocketAddr>;
#[cfg(not(feature = "alloc"))]
type List = heapless::Vec<SocketAddr, 16>;

/// The addresses that [`lookup_host`] found, best first.
#[derive(Clone, Debug)]
pub struct Addresses {
    rest: <List as IntoIterator>::IntoIter,
}

impl Iterator for Addresses {
    type Item = SocketAddr;

    fn next(&mut self) -> Option<SocketAddr> {
        self.rest.next()
    }
}

/// Without a heap it can fail.
fn push(list: &mut List, address: SocketAddr) -> Result<()> {
    #[cfg(feature = "alloc")]
    list.push(address);
    #[cfg(not(feature = "alloc"))]
    list.push(address).map_err(|_| Error::Full)?;
    Ok(())
}

/// The addresses of `host`, such as `"example.com:80"`. Only a name makes it block.
///
/// # Errors
/// [`Error::InvalidAddress`] if the host or port is missing or malformed; [`Error::HostNotFound`] or
/// [`Error::ResolverUnavailable`]; without `alloc`, [`Error::Full`] for more than 16 addresses;
/// otherwise as [any socket call](super#errors). A cancelled lookup has no effect.
#[track_caller]
pub fn lookup_host(cx: &Cx, host: impl ToSocketAddrs) -> Result<Addresses> {
    with_addresses(cx, host, |list| {
        let mut found = List::new();
        list.iter().try_for_each(|&address| push(&mut found, address))?;
        Ok(Addresses { rest: found.into_iter() })
    })
}

#[inline]
#[track_caller]
fn with_addresses<T>(
    cx: &Cx,
    host: impl ToSocketAddrs,
    f: impl FnOnce(&[SocketAddr]) -> Result<T>,
) -> Result<T> {
    probe_stack(LARGE_FRAME);
    match host.target()? {
        Target::One(address) => f(&[address]),
        Target::Many(list) => f(list),
        Target::Name(host, port) => {
            probe_stack(size_of::<List>() + LARGE_FRAME);
            with_resolved(cx, host, port, f)
        }
    }
}

// Apart, so that a small stack holds the list only when it needs it.
#[inline(never)]
#[track_caller]
fn with_resolved<T>(
    cx: &Cx,
    host: &str,
    port: u16,
    f: impl FnOnce(&[SocketAddr]) -> Result<T>,
) -> Result<T> {
    cx.checkpoint("lookup_host")?;
    let (mut list, mut pushed) = (List::new(), Ok(()));
    let mut found = |address| pushed = push(&mut list, address);
    cx.sockets()?.lookup(cx, host, port, &mut found, &Wait::new("lookup_host"))?;
    pushed?;
    if list.is_empty() { Err(Error::HostNotFound) } else { f(&list) }
}

/// Tries the addresses of `host` in order, and returns the first success or the last error.
#[inline]
#[track_caller]
pub(super) fn try_each<T>(
    cx: &Cx,
    host: impl ToSocketAddrs,
    mut attempt: impl FnMut(SocketAddr) -> Result<T>,
) -> Result<T> {
    with_addresses(cx, host, |list| {
        let mut last = Error::InvalidInput;
        for &address in list {
            match attempt(address) {
                outcome @ (Ok(_) | Err(Error::Cancelled | Error::TimedOut)) => return outcome,
                Err(error) => last = error,
            }
        }
        Err(last)
    })
}

/// [`try_each`], where an address may never answer. The time that is left is divided among the
/// addresses that are left. If none connects, the first that timed out gets whatever time remains.
#[inline]
#[track_caller]
pub(super) fn connect_to_any<T>(
    cx: &Cx,
    host: impl ToSocketAddrs,
    mut connect: impl FnMut(SocketAddr) -> Result<T>,
) -> Result<T> {
    with_addresses(cx, host, |list| {
        let (mut last, mut too_slow) = (Error::InvalidInput, None);
        for (&address, left) in list.iter().zip((1..=list.len()).rev()) {
            let outcome = match cx.deadline().finite().filter(|_| left > 1) {
                Some(end) => {
                    let share = (end - cx.now()) / u32::try_from(left).unwrap_or(u32::MAX);
                    cx.timeout(share.max(LEAST_SHARE), || connect(address))
                }
                None => connect(address),
            };
            match outcome {
                Ok(_) | Err(Error::Cancelled) => return outcome,
                Err(Error::TimedOut) => too_slow = too_slow.or(Some(address)),
                Err(error) => last = error,
            }
        }
        too_slow.map_or(Err(last), connect)
    })
}
