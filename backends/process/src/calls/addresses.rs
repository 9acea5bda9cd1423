//! Socket addresses, to and from the program's `sockaddr`.

use std::ffi::OsStr;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::unix::ffi::OsStrExt;

use cokern::machine::LocalAddress;
use libc::{AF_INET, AF_INET6, AF_UNIX, EAFNOSUPPORT, EINVAL};

use super::Call;
use crate::stop::{Result, fail, require};

/// The size of a `sockaddr_storage`.
const LONGEST: u32 = 128;

pub(super) enum Address {
    Ip(SocketAddr),
    Local(LocalAddress),
    /// `AF_UNSPEC`.
    Unspecified,
}

impl Address {
    /// What a socket of `family` has before it is bound.
    pub(super) fn any(family: i32) -> Self {
        match family {
            AF_INET => Self::Ip((Ipv4Addr::UNSPECIFIED, 0).into()),
            AF_INET6 => Self::Ip((Ipv6Addr::UNSPECIFIED, 0).into()),
            _ => Self::Local(LocalAddress::Unnamed),
        }
    }

    /// An address for a socket of `family`. A path comes out resolved.
    pub(super) fn read(call: &Call<'_>, family: i32, address: u64, length: u32) -> Result<Self> {
        require((2..=LONGEST).contains(&length), EINVAL)?;
        let mut bytes = [0; LONGEST as usize];
        call.memory.read_into(address, &mut bytes[..length as usize])?;
        let [low, high, port_high, port_low, a, b, c, d, rest @ ..] = bytes;
        let (port, name) = (u16::from_be_bytes([port_high, port_low]), &bytes[2..length as usize]);
        Ok(match (i32::from(u16::from_ne_bytes([low, high])), family) {
            (libc::AF_UNSPEC, _) => Self::Unspecified,
            (AF_INET, AF_INET | AF_INET6) if length >= 16 => Self::Ip(([a, b, c, d], port).into()),
            (AF_INET6, AF_INET6) if length >= 24 => {
                Self::Ip((std::array::from_fn::<u8, 16, _>(|index| rest[index]), port).into())
            }
            (AF_UNIX, AF_UNIX) => Self::Local(local(call, name)?),
            (given, _) if given == family || family == AF_UNIX => return fail(EINVAL),
            _ => return fail(EAFNOSUPPORT),
        })
    }

    fn bytes(&self) -> Vec<u8> {
        let join = |family: i32, parts: &[&[u8]]| {
            [&(family as u16).to_ne_bytes(), &parts.concat()[..]].concat()
        };
        match self {
            Self::Ip(SocketAddr::V4(it)) => {
                join(AF_INET, &[&it.port().to_be_bytes(), &it.ip().octets(), &[0; 8]])
            }
            Self::Ip(SocketAddr::V6(it)) => {
                join(AF_INET6, &[&it.port().to_be_bytes(), &[0; 4], &it.ip().octets(), &[0; 4]])
            }
            Self::Local(LocalAddress::Unnamed) => join(AF_UNIX, &[]),
            Self::Local(LocalAddress::Path(path)) => {
                join(AF_UNIX, &[path.as_os_str().as_bytes(), &[0]])
            }
            Self::Local(LocalAddress::Abstract(name)) => join(AF_UNIX, &[&[0], name]),
            Self::Unspecified => Vec::new(),
        }
    }

    /// Writes it to `address`, unless that is null, as [`write_sized`] does.
    pub(super) fn write(&self, call: &Call<'_>, address: u64, length_at: u64) -> Result<()> {
        if address == 0 { Ok(()) } else { write_sized(call, &self.bytes(), address, length_at) }
    }
}

/// Writes as much of `bytes` as the length at `length_at` allows, and makes that their whole length.
fn write_sized(call: &Call<'_>, bytes: &[u8], address: u64, length_at: u64) -> Result<()> {
    let room = call.memory.read::<i32>(length_at)?;
    require(room >= 0, EINVAL)?;
    call.memory.write_bytes(address, &bytes[..bytes.len().min(room as usize)])?;
    call.memory.write(length_at, bytes.len() as i32)
}

fn local(call: &Call<'_>, name: &[u8]) -> Result<LocalAddress> {
    Ok(match name {
        [] => LocalAddress::Unnamed,
        [0, name @ ..] => LocalAddress::Abstract(name.to_vec()),
        _ => {
            let path = OsStr::from_bytes(name.split(|byte| *byte == 0).next().unwrap_or(name));
            let base = call.process.directory.borrow().clone();
            LocalAddress::Path(call.process.resolve(&base, path.as_ref(), true)?.path)
        }
    })
}
