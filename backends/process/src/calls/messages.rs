//! Sending and receiving on sockets.

use cokern::machine::LocalAddress;
use cokern::net::{Direction, SocketId};
use cokern::{Error, Instant};
use libc::{EAGAIN, ENOTCONN, EPIPE, MSG_DONTWAIT, MSG_PEEK, MSG_TRUNC};

use super::addresses::Address;
use super::io::{Buffers, MOST_RECEIVED};
use super::sockets::{datagram_id, socket_of};
use super::{Call, signals};
use crate::state::activity::{IN, OUT};
use crate::state::open_file::OpenFile;
use crate::state::socket::{Phase, Socket};
use crate::stop::{Result, Stop, fail, refuse, require};

/// Offsets into a `msghdr`, and its size.
const NAME_LENGTH_AT: u64 = 8;
const CONTROL_LENGTH_AT: u64 = 40;
const FLAGS_AT: u64 = 48;
const HEADER_SIZE: u64 = 56;
const MOST_MESSAGES: u64 = 1024;

fn deadline(call: &Call<'_>, socket: &Socket, direction: Direction, flags: i32) -> Result<Instant> {
    if flags & libc::MSG_OOB != 0 {
        return refuse("the network has no urgent data");
    }
    Ok(if flags & MSG_DONTWAIT == 0 {
        socket.deadline(direction, call.cx.now())
    } else {
        Instant::ZERO
    })
}

/// `None` unless it is connected, or is connecting.
fn stream_id(socket: &Socket) -> Option<SocketId> {
    socket
        .id
        .get()
        .filter(|_| matches!(socket.phase.get(), Phase::Connected | Phase::Connecting(_)))
}

/// The outcome of a call of the network's that was given no time to wait.
fn at_once<T>(outcome: cokern::Result<T>) -> Result<T> {
    Ok(outcome.map_err(|error| if error == Error::TimedOut { Error::WouldBlock } else { error })?)
}

/// Writes to a stream or a pipe. As on Linux, a call that may wait sends everything.
pub(super) fn send_stream(
    call: &Call<'_>,
    file: &OpenFile,
    id: SocketId,
    bytes: &[u8],
    deadline: Instant,
    flags: i32,
) -> Result<usize> {
    let (mut sent, may_wait) = (0, !file.has_flag(libc::O_NONBLOCK) && flags & MSG_DONTWAIT == 0);
    while sent < bytes.len() && (sent == 0 || may_wait) {
        let outcome = call.retry(file, OUT, deadline, || {
            let state = call.process.host.socket_state(id)?;
            require(!state.is_connecting, EAGAIN)?;
            // An error is left for the next call, so that this one can say how far it got.
            require(sent == 0 || !state.has_error, EPIPE)?;
            Ok(call.sockets()?.try_send(call.cx, id, &bytes[sent..])?)
        });
        match outcome {
            Ok(count) => sent += count,
            Err(Stop::Errno(_) | Stop::Interrupted) if sent > 0 => break,
            Err(Stop::Errno(EPIPE)) if flags & libc::MSG_NOSIGNAL == 0 => {
                signals::raise_broken_pipe(call);
                return fail(EPIPE);
            }
            Err(stop) => return Err(stop),
        }
    }
    // A program takes a short write to mean a full buffer, and may wait for an edge when there is room.
    if sent < bytes.len() {
        file.activity.notify(Direction::Write);
    }
    call.has_woken.set(true);
    Ok(sent)
}

pub(super) fn send(
    call: &Call<'_>,
    file: &OpenFile,
    socket: &Socket,
    bytes: &[u8],
    target: Option<Address>,
    flags: i32,
) -> Result<usize> {
    let deadline = deadline(call, socket, Direction::Write, flags)?;
    if socket.is_stream {
        return match stream_id(socket) {
            Some(id) => send_stream(call, file, id, bytes, deadline, flags),
            None if socket.is_local() => fail(ENOTCONN),
            None => {
                if flags & libc::MSG_NOSIGNAL == 0 {
                    signals::raise_broken_pipe(call);
                }
                fail(EPIPE)
            }
        };
    }
    let (id, cx) = (datagram_id(call, file, socket)?, call.cx);
    call.has_woken.set(true);
    match &target {
        Some(Address::Local(target)) => call.retry(file, OUT, deadline, || {
            let now = call.wait().until(Instant::ZERO);
            at_once(call.local_sockets()?.send_to(cx, id, bytes, target, &now))
        }),
        Some(Address::Ip(target)) => {
            Ok(call.sockets()?.try_send_to(cx, id, bytes, Some(*target))?)
        }
        _ => call.retry(file, OUT, deadline, || Ok(call.sockets()?.try_send(cx, id, bytes)?)),
    }
}

/// Up to `length` bytes of a stream, or a whole datagram and its sender.
pub(super) fn receive(
    call: &Call<'_>,
    file: &OpenFile,
    socket: &Socket,
    length: usize,
    flags: i32,
) -> Result<(Vec<u8>, Address)> {
    let deadline = deadline(call, socket, Direction::Read, flags)?;
    require(flags & libc::MSG_ERRQUEUE == 0, EAGAIN)?;
    if !socket.is_stream {
        let id = datagram_id(call, file, socket)?;
        return call.retry(file, IN, deadline, || try_datagram(call, socket, id, flags));
    }
    let (id, mut bytes) = (stream_id(socket).ok_or(Stop::Errno(ENOTCONN))?, Vec::new());
    let wants_all = flags & (libc::MSG_WAITALL | MSG_PEEK) == libc::MSG_WAITALL;
    while bytes.len() < length && (bytes.is_empty() || wants_all) {
        let most = (length - bytes.len()).min(MOST_RECEIVED);
        match call.retry(file, IN, deadline, || try_stream(call, file, id, most, flags)) {
            Ok(more) if more.is_empty() => break,
            Ok(more) => bytes.extend(more),
            Err(Stop::Errno(_) | Stop::Interrupted) if !bytes.is_empty() => break,
            Err(stop) => return Err(stop),
        }
    }
    Ok((bytes, Address::Unspecified))
}

fn try_stream(
    call: &Call<'_>,
    file: &OpenFile,
    id: SocketId,
    most: usize,
    flags: i32,
) -> Result<Vec<u8>> {
    let (state, sockets) = (call.process.host.socket_state(id)?, call.sockets()?);
    require(state.is_readable, EAGAIN)?;
    let mut bytes = vec![0; most.min(state.available).max(1)];
    let count = match flags & MSG_PEEK {
        0 => sockets.try_recv(call.cx, id, &mut bytes)?,
        _ => at_once(sockets.peek(call.cx, id, &mut bytes, &call.wait().until(Instant::ZERO)))?,
    };
    // A program takes a short read to mean that there is no more, and may wait for an edge.
    if count < most.min(state.available) {
        file.activity.notify(Direction::Read);
    }
    bytes.truncate(count);
    Ok(bytes)
}

fn try_datagram(
    call: &Call<'_>,
    socket: &Socket,
    id: SocketId,
    flags: i32,
) -> Result<(Vec<u8>, Address)> {
    let (state, sockets) = (call.process.host.socket_state(id)?, call.sockets()?);
    require(state.is_readable, EAGAIN)?;
    let (mut bytes, cx, now) =
        (vec![0; state.available], call.cx, call.wait().until(Instant::ZERO));
    let local = |(count, sender)| match sender {
        LocalAddress::Unnamed => (count, Address::Unspecified),
        sender => (count, Address::Local(sender)),
    };
    let ip = |(count, sender)| (count, Address::Ip(sender));
    let (count, sender) = at_once(match (socket.is_local(), flags & MSG_PEEK != 0) {
        (true, false) => call.local_sockets()?.recv_from(cx, id, &mut bytes, None).map(local),
        (true, true) => {
            sockets.peek(cx, id, &mut bytes, &now).map(|count| (count, Address::Unspecified))
        }
        (false, false) => sockets.try_recv_from(cx, id, &mut bytes).map(ip),
        (false, true) => sockets.peek_from(cx, id, &mut bytes, &now).map(ip),
    })?;
    bytes.truncate(count);
    Ok((bytes, sender))
}

fn send_buffers(
    call: &Call<'_>,
    buffers: &Buffers,
    (target, length): (u64, u32),
    flags: i32,
) -> Result<u64> {
    let file = call.file(0)?;
    let socket = socket_of(&file)?;
    let has_target = target != 0 && length != 0 && !socket.is_stream;
    let target =
        has_target.then(|| Address::read(call, socket.family, target, length)).transpose()?;
    send(call, &file, socket, &buffers.gather(call)?, target, flags).map(|count| count as u64)
}

/// Returns the call's result, and whether a datagram was cut short.
fn receive_buffers(
    call: &Call<'_>,
    buffers: &Buffers,
    (sender, length_at): (u64, u64),
    flags: i32,
) -> Result<(u64, bool)> {
    let file = call.file(0)?;
    let (bytes, address) = receive(call, &file, socket_of(&file)?, buffers.len(), flags)?;
    let (whole, fitted) = (bytes.len() as u64, buffers.scatter(call, &bytes)?);
    address.write(call, sender, length_at)?;
    Ok((if flags & MSG_TRUNC == 0 { fitted } else { whole }, fitted < whole))
}

pub(super) fn send_to(call: &Call<'_>) -> Result<u64> {
    let [_, address, length, _, target, target_length] = call.args;
    send_buffers(call, &Buffers::one(address, length), (target, target_length as u32), call.int(3))
}

pub(super) fn receive_from(call: &Call<'_>) -> Result<u64> {
    let [_, address, length, _, sender, length_at] = call.args;
    Ok(receive_buffers(call, &Buffers::one(address, length), (sender, length_at), call.int(3))?.0)
}

pub(super) fn send_message(call: &Call<'_>, header: u64, flags: i32) -> Result<u64> {
    let [target, length, buffers, count, _, control_length] =
        call.memory.read::<[u64; 6]>(header)?;
    if control_length != 0 {
        return refuse("the message has ancillary data, such as a descriptor");
    }
    send_buffers(call, &Buffers::read(call, buffers, count)?, (target, length as u32), flags)
}

pub(super) fn receive_message(call: &Call<'_>, header: u64, flags: i32) -> Result<u64> {
    let [sender, _, buffers, count] = call.memory.read::<[u64; 4]>(header)?;
    let buffers = Buffers::read(call, buffers, count)?;
    let (result, is_cut) =
        receive_buffers(call, &buffers, (sender, header + NAME_LENGTH_AT), flags)?;
    call.memory.write(header + CONTROL_LENGTH_AT, 0_u64)?;
    call.memory.write(header + FLAGS_AT, if is_cut { MSG_TRUNC } else { 0 }).map(|()| result)
}

/// `sendmmsg` or `recvmmsg`, as a loop of `one`.
pub(super) fn several(call: &Call<'_>, one: fn(&Call<'_>, u64, i32) -> Result<u64>) -> Result<u64> {
    let (count, mut flags) = (u64::from(call.args[2] as u32).min(MOST_MESSAGES), call.int(3));
    for index in 0..count {
        // Each header is followed by its result.
        let header = call.args[1].wrapping_add(index * (HEADER_SIZE + 8));
        match one(call, header, flags) {
            Ok(length) => call.memory.write(header + HEADER_SIZE, length as u32)?,
            Err(Stop::Errno(_) | Stop::Interrupted) if index > 0 => return Ok(index),
            Err(stop) => return Err(stop),
        }
        flags |= if flags & libc::MSG_WAITFORONE == 0 { 0 } else { MSG_DONTWAIT };
    }
    Ok(count)
}
