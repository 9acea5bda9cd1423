//! Timers that send a signal, and those that are read through a descriptor.

use std::cell::{Cell, RefMut};
use std::time::Duration;

use cokern::Instant;
use cokern::net::Direction;
use libc::EINVAL;

use super::Call;
use super::clocks::{self, MICROSECOND, NANOSECOND};
use crate::state::activity::Watches;
use crate::state::open_file::Object;
use crate::state::signals::{ALARM, LAST_SIGNAL, Signal, SignalTimer};
use crate::state::timer::Timer;
use crate::stop::{Result, Stop, fail, refuse, require};

/// The timer that the `itimerspec` or `itimerval` at `address` describes.
fn read_setting(call: &Call<'_>, address: u64, unit: u64, clock: i32, flags: i32) -> Result<Timer> {
    let [interval, first] = call.memory.read::<[[u64; 2]; 2]>(address)?;
    let (interval, first) = (clocks::decode(interval, unit)?, clocks::decode(first, unit)?);
    let due = match first {
        Duration::ZERO => Instant::NEVER,
        _ if flags & libc::TIMER_ABSTIME != 0 => clocks::when(call, clock, first)?,
        _ => call.cx.now() + first,
    };
    Ok(Timer { due, interval })
}

fn write_setting(call: &Call<'_>, address: u64, unit: u64, timer: Timer) -> Result<u64> {
    let setting = [timer.interval, timer.remaining(call.cx.now())];
    call.memory.write_optional(address, setting.map(|time| clocks::encode(time, unit))).map(|()| 0)
}

fn entry<'a>(call: &Call<'a>, id: i32) -> Result<RefMut<'a, SignalTimer>> {
    call.process.run_timers();
    let mut signals = call.process.signals.borrow_mut();
    if id == ALARM {
        let signal = Some(Signal::new(libc::SIGALRM, libc::SI_KERNEL));
        let off =
            SignalTimer { timer: Timer::OFF, clock: libc::CLOCK_MONOTONIC, signal, overruns: 0 };
        signals.timers.entry(id).or_insert(off);
    }
    RefMut::filter_map(signals, |it| it.timers.get_mut(&id)).or(Err(Stop::Errno(EINVAL)))
}

/// Returns the setting that it had.
fn replace(call: &Call<'_>, id: i32, timer: Timer) -> Result<Timer> {
    if call.thread.id != call.process.id {
        call.process.main_task.wake_by_ref();
    }
    Ok(std::mem::replace(&mut entry(call, id)?.timer, timer))
}

pub(super) fn alarm(call: &Call<'_>) -> Result<u64> {
    let (now, time) = (call.cx.now(), Duration::from_secs((call.args[0] as u32).into()));
    let timer = if time.is_zero() { Timer::OFF } else { Timer { due: now + time, ..Timer::OFF } };
    let left = replace(call, ALARM, timer)?.remaining(now);
    Ok((left + Duration::from_millis(500)).as_secs().max((!left.is_zero()).into()))
}

fn check_real_time(call: &Call<'_>) -> Result<()> {
    match call.int(0) {
        libc::ITIMER_REAL => Ok(()),
        libc::ITIMER_VIRTUAL | libc::ITIMER_PROF => refuse("the timer counts processor time"),
        _ => fail(EINVAL),
    }
}

pub(super) fn set_interval(call: &Call<'_>) -> Result<u64> {
    check_real_time(call)?;
    let timer = read_setting(call, call.args[1], MICROSECOND, libc::CLOCK_MONOTONIC, 0)?;
    write_setting(call, call.args[2], MICROSECOND, replace(call, ALARM, timer)?)
}

pub(super) fn get_interval(call: &Call<'_>) -> Result<u64> {
    check_real_time(call)?;
    write_setting(call, call.args[1], MICROSECOND, entry(call, ALARM)?.timer)
}

pub(super) fn create(call: &Call<'_>) -> Result<u64> {
    let clock = call.int(0);
    clocks::read(call, clock)?;
    let mut signals = call.process.signals.borrow_mut();
    let id = signals.timers.last_key_value().map_or(0, |(last, _)| last + 1);
    let event = call.memory.read_optional::<[i32; 5]>(call.args[1])?;
    let [low, high, number, how, thread] =
        event.unwrap_or([id, 0, libc::SIGALRM, libc::SIGEV_SIGNAL, 0]);
    require(how == libc::SIGEV_NONE || (1..=LAST_SIGNAL).contains(&number), EINVAL)?;
    let signal = (how != libc::SIGEV_NONE).then(|| Signal {
        sender: id,
        value: bytemuck::cast([low, high]),
        thread: (how == libc::SIGEV_THREAD_ID).then_some(thread as u32),
        ..Signal::new(number, libc::SI_TIMER)
    });
    call.memory.write(call.args[2], id)?;
    signals.timers.insert(id, SignalTimer { timer: Timer::OFF, clock, signal, overruns: 0 });
    Ok(0)
}

pub(super) fn set(call: &Call<'_>) -> Result<u64> {
    let clock = entry(call, call.int(0))?.clock;
    let timer = read_setting(call, call.args[2], NANOSECOND, clock, call.int(1))?;
    write_setting(call, call.args[3], NANOSECOND, replace(call, call.int(0), timer)?)
}

pub(super) fn get(call: &Call<'_>) -> Result<u64> {
    write_setting(call, call.args[1], NANOSECOND, entry(call, call.int(0))?.timer)
}

pub(super) fn overruns(call: &Call<'_>) -> Result<u64> {
    Ok(entry(call, call.int(0))?.overruns.min(i32::MAX as u64))
}

pub(super) fn delete(call: &Call<'_>) -> Result<u64> {
    let removed = call.process.signals.borrow_mut().timers.remove(&call.int(0));
    require(removed.is_some(), EINVAL).map(|()| 0)
}

pub(super) fn create_file(call: &Call<'_>) -> Result<u64> {
    let (clock, flags) = (call.int(0), call.int(1));
    clocks::read(call, clock)?;
    require(flags & !(libc::O_CLOEXEC | libc::O_NONBLOCK) == 0, EINVAL)?;
    let object = Object::Timer { timer: Cell::new(Timer::OFF), expirations: Cell::new(0), clock };
    call.process.open(object, flags | libc::O_RDWR)
}

pub(super) fn set_file(call: &Call<'_>) -> Result<u64> {
    let file = call.file(0)?;
    let Object::Timer { timer, expirations, clock } = &file.object else { return fail(EINVAL) };
    let new = read_setting(call, call.args[2], NANOSECOND, *clock, call.int(1))?;
    file.poll(call.process, call.thread, 0, &mut Watches::new())?;
    expirations.set(0);
    file.activity.notify(Direction::Read);
    write_setting(call, call.args[3], NANOSECOND, timer.replace(new))
}

pub(super) fn get_file(call: &Call<'_>) -> Result<u64> {
    let file = call.file(0)?;
    let Object::Timer { timer, .. } = &file.object else { return fail(EINVAL) };
    file.poll(call.process, call.thread, 0, &mut Watches::new())?;
    write_setting(call, call.args[1], NANOSECOND, timer.get())
}
