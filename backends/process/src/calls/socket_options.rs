//! The options of sockets.

use cokern::net::{Direction, SocketOption};
use libc::{EINVAL, ENOPROTOOPT, IPPROTO_IP, IPPROTO_IPV6, IPPROTO_TCP, SOL_SOCKET};

use super::Call;
use super::clocks::{self, MICROSECOND};
use super::sockets::socket_of;
use crate::state::activity::Watches;
use crate::state::process::USER;
use crate::state::socket::{Phase, Socket};
use crate::stop::{Result, Stop, fail, refuse, require};

/// What `SO_SNDBUF` and `SO_RCVBUF` give before the network has a socket, and the least that they can be.
const USUAL_BUFFER: i32 = 64 << 10;
const SMALLEST_BUFFER: i32 = 2304;
const LARGEST_BUFFER: i32 = 416 << 10;

/// For an option that is a number: its default, and what the network calls it. One that the network does
/// not know is only remembered, since it would change nothing but timing.
fn number_option(level: i32, name: i32) -> Option<(i32, Option<SocketOption>)> {
    use libc::*;
    Some(match (level, name) {
        (SOL_SOCKET, SO_KEEPALIVE) => (0, Some(SocketOption::KeepAlive)),
        (SOL_SOCKET, SO_BROADCAST) => (0, Some(SocketOption::Broadcast)),
        (SOL_SOCKET, SO_RCVBUF) => (USUAL_BUFFER, Some(SocketOption::RecvBufferSize)),
        (SOL_SOCKET, SO_SNDBUF) => (USUAL_BUFFER, Some(SocketOption::SendBufferSize)),
        (SOL_SOCKET, SO_REUSEADDR | SO_REUSEPORT | SO_PRIORITY | SO_OOBINLINE | SO_DONTROUTE) => {
            (0, None)
        }
        (IPPROTO_TCP, TCP_NODELAY) => (0, Some(SocketOption::NoDelay)),
        (IPPROTO_TCP, TCP_KEEPIDLE) => (7200, None),
        (IPPROTO_TCP, TCP_KEEPINTVL) => (75, None),
        (IPPROTO_TCP, TCP_KEEPCNT) => (9, None),
        (IPPROTO_TCP, TCP_MAXSEG) => (1448, None),
        (IPPROTO_TCP, TCP_SYNCNT) => (6, None),
        (IPPROTO_TCP, TCP_QUICKACK) => (1, None),
        (
            IPPROTO_TCP,
            TCP_CORK | TCP_DEFER_ACCEPT | TCP_FASTOPEN | TCP_USER_TIMEOUT | TCP_NOTSENT_LOWAT,
        ) => (0, None),
        (IPPROTO_IP, IP_TTL) | (IPPROTO_IPV6, IPV6_UNICAST_HOPS) => (64, None),
        (IPPROTO_IP, IP_MULTICAST_TTL | IP_MULTICAST_LOOP | IP_MTU_DISCOVER) => (1, None),
        (IPPROTO_IP, IP_TOS | IP_RECVERR | IP_BIND_ADDRESS_NO_PORT) => (0, None),
        (IPPROTO_IPV6, IPV6_MULTICAST_HOPS | IPV6_MULTICAST_LOOP | IPV6_MTU_DISCOVER) => (1, None),
        (IPPROTO_IPV6, IPV6_V6ONLY | IPV6_TCLASS | IPV6_RECVERR) => (0, None),
        _ => return None,
    })
}

fn check_level(socket: &Socket, level: i32) -> Result<()> {
    match level {
        SOL_SOCKET => Ok(()),
        _ if socket.is_local() => fail(libc::EOPNOTSUPP),
        IPPROTO_TCP => require(socket.is_stream, ENOPROTOOPT),
        IPPROTO_IPV6 => require(socket.family == libc::AF_INET6, ENOPROTOOPT),
        _ => Ok(()),
    }
}

fn timeout_direction(name: i32) -> usize {
    (if name == libc::SO_RCVTIMEO { Direction::Read } else { Direction::Write }) as usize
}

/// Tells the network's socket, if there is one yet, of the options that it knows.
pub(super) fn apply(call: &Call<'_>, socket: &Socket) -> Result<()> {
    let Some(id) = socket.id.get() else { return Ok(()) };
    for (&(level, name), value) in &*socket.options.borrow() {
        if let Some((_, Some(option))) = number_option(level, name) {
            call.sockets()?.set_option(call.cx, id, option, *value as u32)?;
        }
    }
    let resets = socket.linger.get() == Some(0);
    Ok(call.sockets()?.set_option(call.cx, id, SocketOption::ResetOnClose, resets.into())?)
}

pub(super) fn set(call: &Call<'_>) -> Result<u64> {
    let (file, level, name, address) = (call.file(0)?, call.int(1), call.int(2), call.args[3]);
    let socket = socket_of(&file)?;
    let needs = |size| require(call.int(4) >= size, EINVAL);
    check_level(socket, level)?;
    match (level, name) {
        (SOL_SOCKET, libc::SO_RCVTIMEO | libc::SO_SNDTIMEO) => {
            needs(16)?;
            let time = clocks::decode(call.memory.read(address)?, MICROSECOND);
            socket.timeouts[timeout_direction(name)].set(time.or(fail(libc::EDOM))?);
        }
        (SOL_SOCKET, libc::SO_LINGER) => {
            needs(8)?;
            let [is_on, seconds] = call.memory.read::<[i32; 2]>(address)?;
            socket.linger.set((is_on != 0).then_some(seconds));
        }
        (IPPROTO_IP, libc::IP_ADD_MEMBERSHIP) | (IPPROTO_IPV6, libc::IPV6_ADD_MEMBERSHIP) => {
            return refuse("the network has no multicast");
        }
        _ => {
            number_option(level, name).ok_or(Stop::Errno(ENOPROTOOPT))?;
            needs(4)?;
            let value = match (level, name, call.memory.read::<i32>(address)?) {
                // Linux doubles it, for its own bookkeeping.
                (SOL_SOCKET, libc::SO_RCVBUF | libc::SO_SNDBUF, size) => {
                    size.saturating_mul(2).clamp(SMALLEST_BUFFER, LARGEST_BUFFER)
                }
                (SOL_SOCKET, libc::SO_PRIORITY, value) => value,
                (SOL_SOCKET, _, flag) | (IPPROTO_TCP, libc::TCP_NODELAY, flag) => {
                    (flag != 0).into()
                }
                (_, _, value) => value,
            };
            socket.options.borrow_mut().insert((level, name), value);
        }
    }
    apply(call, socket).map(|()| 0)
}

pub(super) fn get(call: &Call<'_>) -> Result<u64> {
    let (file, level, name) = (call.file(0)?, call.int(1), call.int(2));
    let socket = socket_of(&file)?;
    check_level(socket, level)?;
    let numbers = match (level, name) {
        (SOL_SOCKET, libc::SO_ERROR) => {
            socket.poll(call.process, &mut Watches::new())?;
            let error = socket.id.get().map(|id| call.process.host.take_error(id)).transpose()?;
            vec![error.flatten().map_or(0, cokern::Error::errno)]
        }
        (SOL_SOCKET, libc::SO_TYPE) if socket.is_stream => vec![libc::SOCK_STREAM],
        (SOL_SOCKET, libc::SO_TYPE) => vec![libc::SOCK_DGRAM],
        (SOL_SOCKET, libc::SO_DOMAIN) => vec![socket.family],
        (SOL_SOCKET, libc::SO_PROTOCOL) if socket.is_local() => vec![0],
        (SOL_SOCKET, libc::SO_PROTOCOL) if socket.is_stream => vec![IPPROTO_TCP],
        (SOL_SOCKET, libc::SO_PROTOCOL) => vec![libc::IPPROTO_UDP],
        (SOL_SOCKET, libc::SO_ACCEPTCONN) => vec![(socket.phase.get() == Phase::Listening).into()],
        (SOL_SOCKET, libc::SO_PEERCRED) => [call.process.id, USER, USER].map(|id| id as i32).into(),
        (SOL_SOCKET, libc::SO_LINGER) => {
            socket.linger.get().map_or([0, 0], |time| [1, time]).into()
        }
        (SOL_SOCKET, libc::SO_RCVTIMEO | libc::SO_SNDTIMEO) => {
            let time = clocks::encode(socket.timeouts[timeout_direction(name)].get(), MICROSECOND);
            bytemuck::cast_slice(&time).to_vec()
        }
        _ => vec![match (number_option(level, name), socket.id.get()) {
            (Some((_, Some(option))), Some(id)) => {
                call.sockets()?.option(call.cx, id, option)? as i32
            }
            (Some((default, _)), _) => {
                *socket.options.borrow().get(&(level, name)).unwrap_or(&default)
            }
            (None, _) => return fail(ENOPROTOOPT),
        }],
    };
    let (bytes, room) =
        (bytemuck::cast_slice::<_, u8>(&numbers), call.memory.read::<i32>(call.args[4])?);
    require(room >= 0, EINVAL)?;
    let bytes = &bytes[..bytes.len().min(room as usize)];
    call.memory.write_bytes(call.args[3], bytes)?;
    call.memory.write(call.args[4], bytes.len() as i32).map(|()| 0)
}
