//! Reading and writing any kind of descriptor.

use std::io::SeekFrom;
use std::os::unix::fs::FileExt;

use cokern::Instant;
use cokern::net::Direction;
use libc::{EAGAIN, EBADF, EINVAL, ESPIPE};

use super::{Call, messages, signals};
use crate::state::activity::{IN, OUT};
use crate::state::generated::Device;
use crate::state::open_file::{Object, OpenFile};
use crate::state::overlay::real_error;
use crate::stop::{Result, Stop, fail, require};

/// One call moves at most this much, as on Linux it moves at most 2 GiB.
const MOST_BYTES: u64 = 1 << 30;
/// One read of a pipe or a socket gets at most this much, which is more than any datagram.
pub(super) const MOST_RECEIVED: usize = 256 << 10;
const MOST_BUFFERS: u64 = 1024;

/// The address and the length of each of the program's buffers.
pub(super) struct Buffers(Vec<[u64; 2]>);

impl Buffers {
    pub(super) fn one(address: u64, length: u64) -> Self {
        Self(vec![[address, length]])
    }

    /// From an array of `iovec`.
    pub(super) fn read(call: &Call<'_>, address: u64, count: u64) -> Result<Self> {
        require(count <= MOST_BUFFERS, EINVAL)?;
        let buffers = call.memory.read_array::<[u64; 2]>(address, count as usize)?;
        require(buffers.iter().all(|[_, length]| *length as i64 >= 0), EINVAL)
            .map(|()| Self(buffers))
    }

    pub(super) fn len(&self) -> usize {
        self.0.iter().map(|[_, length]| MOST_BYTES.min(*length)).sum::<u64>().min(MOST_BYTES)
            as usize
    }

    pub(super) fn gather(&self, call: &Call<'_>) -> Result<Vec<u8>> {
        let mut bytes = vec![0; self.len()];
        let mut rest = &mut bytes[..];
        for [address, length] in &self.0 {
            let (piece, after) = rest.split_at_mut(rest.len().min(*length as usize));
            call.memory.read_into(*address, piece)?;
            rest = after;
        }
        Ok(bytes)
    }

    /// Returns how many of `bytes` have fitted.
    pub(super) fn scatter(&self, call: &Call<'_>, bytes: &[u8]) -> Result<u64> {
        let mut rest = bytes;
        for [address, length] in &self.0 {
            let (piece, after) = rest.split_at(rest.len().min(*length as usize));
            if !piece.is_empty() {
                call.memory.write_bytes(*address, piece)?;
            }
            rest = after;
        }
        Ok((bytes.len() - rest.len()) as u64)
    }
}

/// The buffer of `read` and its like.
pub(super) fn single(call: &Call<'_>) -> Buffers {
    Buffers::one(call.args[1], call.args[2])
}

/// The buffers of `readv` and its like.
pub(super) fn vector(call: &Call<'_>) -> Result<Buffers> {
    Buffers::read(call, call.args[1], call.int(2) as u64)
}

fn check_access(file: &OpenFile, direction: Direction, offset: Option<u64>) -> Result<()> {
    require(offset.is_none_or(|offset| offset as i64 >= 0), EINVAL)?;
    require(offset.is_none() || file.is_file(), ESPIPE)?;
    require(file.allows(direction), EBADF)
}

pub(super) fn read(call: &Call<'_>, buffers: &Buffers, offset: Option<u64>) -> Result<u64> {
    let file = call.file(0)?;
    check_access(&file, Direction::Read, offset)?;
    if let Object::Socket(socket) = &file.object {
        return buffers.scatter(call, &messages::receive(call, &file, socket, buffers.len(), 0)?.0);
    }
    let mut bytes =
        vec![0; if file.is_file() { buffers.len() } else { buffers.len().min(MOST_RECEIVED) }];
    let count = if file.is_file() {
        read_file(call, &file, &mut bytes, offset)?
    } else {
        call.retry(&file, IN, Instant::NEVER, || try_read(call, &file, &mut bytes))?
    };
    buffers.scatter(call, &bytes[..count])
}

/// Reads what is always ready.
pub(super) fn read_file(
    call: &Call<'_>,
    file: &OpenFile,
    bytes: &mut [u8],
    offset: Option<u64>,
) -> Result<usize> {
    let start = offset.unwrap_or(file.position.get());
    let count = match &file.object {
        Object::Disk(id, _) => {
            return Ok(call.disk()?.read(call.cx, *id, bytes, offset, &call.wait())?);
        }
        Object::Real(real, _) => real.read_at(bytes, start).map_err(real_error)?,
        Object::Generated(text, _) => {
            let rest = text.get(start as usize..).unwrap_or_default();
            bytes.iter_mut().zip(rest).map(|(to, from)| *to = *from).count()
        }
        Object::Device(Device::Null) => return Ok(0),
        Object::Device(Device::Random) => {
            return Ok(call.cx.fill_random(bytes).map(|()| bytes.len())?);
        }
        Object::Device(_) => {
            bytes.fill(0);
            return Ok(bytes.len());
        }
        Object::Directory(..) => return fail(libc::EISDIR),
        _ => return fail(EINVAL),
    };
    file.position.update(|position| position + offset.map_or(count as u64, |_| 0));
    Ok(count)
}

fn try_read(call: &Call<'_>, file: &OpenFile, bytes: &mut [u8]) -> Result<usize> {
    let (counter, is_semaphore) = match &file.object {
        Object::Pipe(_) if bytes.is_empty() => return Ok(0),
        Object::Pipe(id) => return Ok(call.sockets()?.try_recv(call.cx, *id, bytes)?),
        Object::Signals(set) => return signals::read_file(call, set.get(), bytes),
        Object::Counter { value, is_semaphore } => (value, *is_semaphore),
        Object::Timer { expirations, .. } => (expirations, false),
        _ => return fail(EINVAL),
    };
    let word = bytes.first_chunk_mut().ok_or(Stop::Errno(EINVAL))?;
    require(counter.get() > 0, EAGAIN)?;
    let taken = if is_semaphore { 1 } else { counter.get() };
    counter.update(|value| value - taken);
    file.activity.notify(Direction::Write);
    *word = taken.to_ne_bytes();
    Ok(word.len())
}

pub(super) fn write(call: &Call<'_>, buffers: &Buffers, offset: Option<u64>) -> Result<u64> {
    let file = call.file(0)?;
    check_access(&file, Direction::Write, offset)?;
    write_bytes(call, &file, &buffers.gather(call)?, offset).map(|count| count as u64)
}

fn write_bytes(
    call: &Call<'_>,
    file: &OpenFile,
    bytes: &[u8],
    offset: Option<u64>,
) -> Result<usize> {
    match &file.object {
        Object::Socket(socket) => messages::send(call, file, socket, bytes, None, 0),
        Object::Pipe(id) => messages::send_stream(call, file, *id, bytes, Instant::NEVER, 0),
        Object::Disk(id, _) => Ok(call.disk()?.write(call.cx, *id, bytes, offset, &call.wait())?),
        Object::Output(stream) => {
            call.process.host.moved(bytes);
            call.process.output.borrow_mut().write(*stream, bytes)?;
            Ok(bytes.len())
        }
        Object::Device(Device::Full) => fail(libc::ENOSPC),
        Object::Device(_) => Ok(bytes.len()),
        Object::Counter { value, .. } => {
            let added = bytes.first_chunk().map(|word| u64::from_ne_bytes(*word));
            let added = added.filter(|added| *added < u64::MAX).ok_or(Stop::Errno(EINVAL))?;
            call.retry(file, OUT, Instant::NEVER, || {
                require(added < u64::MAX - value.get(), EAGAIN)
            })?;
            value.update(|value| value + added);
            file.activity.notify(Direction::Read);
            call.has_woken.set(true);
            Ok(size_of_val(&added))
        }
        _ => fail(EINVAL),
    }
}

pub(super) fn send_file(call: &Call<'_>) -> Result<u64> {
    let (to, from, given) =
        (call.file(0)?, call.file(1)?, call.memory.read_optional(call.args[2])?);
    require(from.is_file(), EINVAL)?;
    check_access(&from, Direction::Read, given)?;
    check_access(&to, Direction::Write, None)?;
    let start =
        given.map_or_else(|| super::files::seek_file(call, &from, SeekFrom::Current(0)), Ok)?;
    let mut bytes = vec![0; MOST_RECEIVED.min(call.args[3] as usize)];
    let count = read_file(call, &from, &mut bytes, Some(start))?;
    let count = write_bytes(call, &to, &bytes[..count], None)? as u64;
    match given {
        Some(_) => call.memory.write(call.args[2], start + count)?,
        None => _ = super::files::seek_file(call, &from, SeekFrom::Start(start + count))?,
    }
    Ok(count)
}
