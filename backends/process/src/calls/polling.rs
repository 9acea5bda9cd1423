//! Waiting for several descriptors: `poll`, `select` and `epoll`.

use cokern::Instant;
use cokern::net::Direction;
use libc::EINVAL;

use super::clocks::{self, NANOSECOND};
use super::{Call, signals};
use crate::state::activity::{ERROR, Events, HANG_UP, IN, OUT};
use crate::state::epoll::Epoll;
use crate::state::open_file::Object;
use crate::stop::{Result, fail, require};

/// What counts for each of the sets of `select`, and what to wait for.
const SELECTED: [Events; 3] = [IN | HANG_UP | ERROR, OUT | ERROR, libc::EPOLLPRI as Events];

fn descriptor_limit(call: &Call<'_>) -> u64 {
    call.process.limit(libc::RLIMIT_NOFILE)[0]
}

fn write_time_left(call: &Call<'_>, address: u64, deadline: Instant, unit: u64) {
    // Linux too overlooks a limit that it cannot write to.
    _ = call
        .memory
        .write_optional(address, clocks::encode(deadline.duration_since(call.cx.now()), unit));
}

pub(super) fn poll(call: &Call<'_>, deadline: Instant) -> Result<u64> {
    let (address, count) = (call.args[0], call.args[1] as u32);
    require(u64::from(count) <= descriptor_limit(call), EINVAL)?;
    // A descriptor; and the events that are wanted, below those that have happened.
    let mut entries = call.memory.read_array::<[u32; 2]>(address, count as usize)?;
    let ready = call.block_once(deadline, |watches| {
        let mut ready = 0;
        for [number, events] in &mut entries {
            let wanted = *events & 0xFFFF;
            let happened = match call.process.file(*number as i32) {
                Ok(file) => file.poll(call.process, call.thread, wanted, watches)?,
                Err(_) if (*number as i32) < 0 => 0,
                Err(_) => libc::POLLNVAL as Events,
            };
            *events = wanted | happened << 16;
            ready += u64::from(happened != 0);
        }
        Ok((ready > 0).then_some(ready))
    });
    call.memory.write_bytes(address, bytemuck::cast_slice(&entries))?;
    Ok(ready?.unwrap_or(0))
}

pub(super) fn poll_with_mask(call: &Call<'_>) -> Result<u64> {
    let deadline = clocks::after(call, call.args[2], NANOSECOND)?;
    signals::use_mask(call, call.args[3], call.args[4])?;
    let outcome = poll(call, deadline);
    write_time_left(call, call.args[2], deadline, NANOSECOND);
    outcome
}

pub(super) fn select(call: &Call<'_>, unit: u64) -> Result<u64> {
    require(call.int(0) >= 0, EINVAL)?;
    let count = (call.int(0) as u64).min(descriptor_limit(call)) as usize;
    let (deadline, words) = (clocks::after(call, call.args[4], unit)?, count.div_ceil(64));
    let mut wanted = Vec::new();
    for set in (0..3).filter(|set| call.args[1 + set] != 0) {
        let bits = call.memory.read_array::<u64>(call.args[1 + set], words)?;
        for number in (0..count).filter(|number| bits[number / 64] >> (number % 64) & 1 != 0) {
            wanted.push((set, number, call.process.file(number as i32)?));
        }
    }
    let ready = call.block_once(deadline, |watches| {
        let mut ready = Vec::new();
        for (set, number, file) in &wanted {
            if file.poll(call.process, call.thread, SELECTED[*set], watches)? & SELECTED[*set] != 0
            {
                ready.push((*set, *number));
            }
        }
        Ok(Some(ready).filter(|ready| !ready.is_empty()))
    });
    write_time_left(call, call.args[4], deadline, unit);
    let (ready, mut sets) = (ready?.unwrap_or_default(), [(); 3].map(|()| vec![0_u64; words]));
    ready.iter().for_each(|(set, number)| sets[*set][number / 64] |= 1 << (number % 64));
    for (address, bits) in call.args[1..].iter().zip(sets).filter(|(address, _)| **address != 0) {
        call.memory.write_bytes(*address, bytemuck::cast_slice(&bits))?;
    }
    Ok(ready.len() as u64)
}

pub(super) fn select_with_mask(call: &Call<'_>) -> Result<u64> {
    let [mask, size] = call.memory.read_optional(call.args[5])?.unwrap_or([0; 2]);
    signals::use_mask(call, mask, size)?;
    select(call, NANOSECOND)
}

pub(super) fn create(call: &Call<'_>, flags: i32) -> Result<u64> {
    require(flags & !libc::EPOLL_CLOEXEC == 0, EINVAL)?;
    call.process.open(Object::Epoll(Epoll::default()), flags | libc::O_RDWR)
}

pub(super) fn create_with_size(call: &Call<'_>) -> Result<u64> {
    require(call.int(0) > 0, EINVAL)?;
    create(call, 0)
}

pub(super) fn control(call: &Call<'_>) -> Result<u64> {
    let (own, file, operation) = (call.file(0)?, call.file(2)?, call.int(1));
    require(!file.is_file(), libc::EPERM)?;
    let (Object::Epoll(epoll), false) = (&own.object, own.serial == file.serial) else {
        return fail(EINVAL);
    };
    if let Object::Epoll(inner) = &file.object {
        require(!inner.reaches(epoll), libc::ELOOP)?;
    }
    let is_removal = operation == libc::EPOLL_CTL_DEL;
    let [events, low, high] =
        if is_removal { [0_u32; 3] } else { call.memory.read(call.args[3])? };
    epoll.control(operation, call.int(2), &file, (events, bytemuck::cast([low, high])))?;
    own.activity.notify(Direction::Read);
    Ok(0)
}

pub(super) fn wait(call: &Call<'_>, deadline: Instant) -> Result<u64> {
    let (own, most) = (call.file(0)?, call.int(2));
    let (Object::Epoll(epoll), 1..) = (&own.object, most) else { return fail(EINVAL) };
    let ready = call.block_once(deadline, |watches| {
        watches.add(&own.activity, IN);
        Ok(Some(epoll.ready(call.process, call.thread, watches)?).filter(|it| !it.is_empty()))
    })?;
    let reported = ready.into_iter().flatten().take(most as usize).map(|(key, events)| {
        let [low, high] = bytemuck::cast(epoll.report(key));
        [events, low, high]
    });
    let reported = Vec::from_iter(reported);
    if !reported.is_empty() {
        call.memory.write_bytes(call.args[1], bytemuck::cast_slice(&reported))?;
    }
    Ok(reported.len() as u64)
}

pub(super) fn wait_with_mask(call: &Call<'_>, deadline: Instant) -> Result<u64> {
    signals::use_mask(call, call.args[4], call.args[5])?;
    wait(call, deadline)
}
