//! Closing, duplicating and configuring descriptors; and making pipes and counters.

use std::cell::Cell;
use std::io::SeekFrom;

use cokern::machine::LocalKind;
use libc::{EBADF, EINVAL, O_CLOEXEC, O_NONBLOCK};

use super::{Call, files, status};
use crate::state::open_file::{Object, OpenFile};
use crate::stop::{Result, fail, refuse, require};

/// What `F_SETFL` can change.
const CHANGEABLE: i32 = libc::O_APPEND | O_NONBLOCK | libc::O_NOATIME | libc::O_DIRECT;
const PIPE_SIZE: u64 = 64 << 10;

pub(super) fn close(call: &Call<'_>) -> Result<u64> {
    call.has_woken.set(!call.file(0)?.is_file());
    call.process.descriptors.borrow_mut().close(call.int(0)).map(|()| 0)
}

pub(super) fn close_range(call: &Call<'_>) -> Result<u64> {
    let range = call.args[0] as u32..=call.args[1] as u32;
    let only_marks = call.args[2] as u32 & libc::CLOSE_RANGE_CLOEXEC != 0;
    require(!range.is_empty(), EINVAL)?;
    call.process.descriptors.borrow_mut().retain(|number, descriptor| {
        descriptor.closes_on_exec |= range.contains(&(number as u32));
        only_marks || !range.contains(&(number as u32))
    });
    Ok(0)
}

pub(super) fn duplicate(call: &Call<'_>) -> Result<u64> {
    call.process.install(call.file(0)?, 0)
}

/// `dup3` has `flags`, and `dup2` has none.
pub(super) fn duplicate_to(call: &Call<'_>, flags: Option<i32>) -> Result<u64> {
    let (file, number) = (call.file(0)?, call.int(1));
    require(flags.is_none_or(|flags| flags & !O_CLOEXEC == 0 && number != call.int(0)), EINVAL)?;
    require((number as u64) < call.process.limit(libc::RLIMIT_NOFILE)[0], EBADF)?;
    if number != call.int(0) {
        call.process.descriptors.borrow_mut().set(number, file, flags == Some(O_CLOEXEC));
    }
    Ok(number as u64)
}

fn set_closes_on_exec(call: &Call<'_>, closes: bool) -> Result<u64> {
    call.process.descriptors.borrow_mut().entry(call.int(0))?.closes_on_exec = closes;
    Ok(0)
}

fn set_flags(file: &OpenFile, which: i32, flags: i32) -> u64 {
    file.flags.update(|old| old & !which | flags & which);
    0
}

pub(super) fn control(call: &Call<'_>) -> Result<u64> {
    let (file, value, descriptors) = (call.file(0)?, call.int(2), &call.process.descriptors);
    match call.int(1) {
        command @ (libc::F_DUPFD | libc::F_DUPFD_CLOEXEC) => {
            require((value as u64) < call.process.limit(libc::RLIMIT_NOFILE)[0], EINVAL)?;
            let number = call.process.free_descriptor(value)?;
            descriptors.borrow_mut().set(number, file, command == libc::F_DUPFD_CLOEXEC);
            Ok(number as u64)
        }
        libc::F_GETFD => Ok(descriptors.borrow_mut().entry(call.int(0))?.closes_on_exec.into()),
        libc::F_SETFD => set_closes_on_exec(call, value & libc::FD_CLOEXEC != 0),
        libc::F_GETFL => Ok(file.flags.get() as u64),
        libc::F_SETFL if value & libc::O_ASYNC != 0 => refuse("it asks for `O_ASYNC`"),
        libc::F_SETFL => {
            if let Object::Disk(id, _) = file.object {
                call.process.host.set_append(id, value & libc::O_APPEND != 0)?;
            }
            Ok(set_flags(&file, CHANGEABLE, value))
        }
        // A process never conflicts with its own record locks, and its host has no other.
        libc::F_GETLK => call.memory.write(call.args[2], libc::F_UNLCK as i16).map(|()| 0),
        libc::F_SETLK | libc::F_SETLKW => call.memory.read::<[u64; 4]>(call.args[2]).map(|_| 0),
        libc::F_GETPIPE_SZ | libc::F_SETPIPE_SZ if !matches!(file.object, Object::Pipe(_)) => {
            fail(EBADF)
        }
        libc::F_SETPIPE_SZ if value as u64 > PIPE_SIZE => fail(libc::EPERM),
        libc::F_GETPIPE_SZ | libc::F_SETPIPE_SZ => Ok(PIPE_SIZE),
        // As a kernel that is too old for them.
        libc::F_OFD_GETLK..=libc::F_OFD_SETLKW | libc::F_ADD_SEALS | libc::F_GET_SEALS => {
            fail(EINVAL)
        }
        command => refuse(format!("it has the command {command}")),
    }
}

pub(super) fn device_control(call: &Call<'_>) -> Result<u64> {
    let file = call.file(0)?;
    match libc::Ioctl::from(call.args[1] as u32) {
        libc::FIOCLEX => set_closes_on_exec(call, true),
        libc::FIONCLEX => set_closes_on_exec(call, false),
        libc::FIONBIO => {
            let is_on = call.memory.read::<i32>(call.args[2])? != 0;
            Ok(set_flags(&file, O_NONBLOCK, if is_on { O_NONBLOCK } else { 0 }))
        }
        libc::FIONREAD => {
            call.memory.write(call.args[2], available(call, &file)? as i32).map(|()| 0)
        }
        // Nothing is a terminal, or any other device with requests of its own.
        _ => fail(libc::ENOTTY),
    }
}

fn available(call: &Call<'_>, file: &OpenFile) -> Result<u64> {
    let id = match &file.object {
        Object::Pipe(id) => Some(*id),
        Object::Socket(socket) => socket.id.get(),
        Object::Disk(..) | Object::Real(..) | Object::Generated(..) => {
            let position = files::seek_file(call, file, SeekFrom::Current(0))?;
            return Ok(status::of_file(call, file)?.length.saturating_sub(position));
        }
        _ => return fail(libc::ENOTTY),
    };
    id.map_or(Ok(0), |id| Ok(call.process.host.socket_state(id)?.available as u64))
}

/// Gives two files their descriptors, and writes those to `address`; or does neither.
pub(super) fn install_pair(
    call: &Call<'_>,
    files: [std::rc::Rc<OpenFile>; 2],
    flags: i32,
    address: u64,
) -> Result<u64> {
    let first = call.process.free_descriptor(0)?;
    call.memory.write(address, [first, call.process.free_descriptor(first + 1)?])?;
    files.into_iter().try_for_each(|file| call.process.install(file, flags).map(drop)).map(|()| 0)
}

pub(super) fn pipe(call: &Call<'_>, flags: i32) -> Result<u64> {
    require(flags & !(O_CLOEXEC | O_NONBLOCK) == 0, EINVAL)?;
    let end = |id, mode| {
        let file = OpenFile::new(call.process, Object::Pipe(id), mode | flags & O_NONBLOCK);
        file.observe(call.process, id).map(|()| file)
    };
    let [reader, writer] = call.local_sockets()?.pair(LocalKind::Pipe)?;
    let ends = [end(reader, libc::O_RDONLY)?, end(writer, libc::O_WRONLY)?];
    install_pair(call, ends, flags, call.args[0])
}

pub(super) fn counter(call: &Call<'_>, flags: i32) -> Result<u64> {
    require(flags & !(O_CLOEXEC | O_NONBLOCK | libc::EFD_SEMAPHORE) == 0, EINVAL)?;
    let (value, is_semaphore) =
        (Cell::new((call.args[0] as u32).into()), flags & libc::EFD_SEMAPHORE != 0);
    call.process
        .open(Object::Counter { value, is_semaphore }, flags & !libc::EFD_SEMAPHORE | libc::O_RDWR)
}
