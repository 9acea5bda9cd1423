//! Reading the host's clocks, and sleeping.

use std::time::Duration;

use cokern::Instant;
use libc::EINVAL;

use super::Call;
use crate::stop::{Result, Stop, fail, require};

/// The unit of the second field of a `timespec`, and of a `timeval`.
pub(super) const NANOSECOND: u64 = 1;
pub(super) const MICROSECOND: u64 = 1_000;
/// What the monotonic clock shows when a run begins. Programs take zero to mean "never".
const UPTIME: Duration = Duration::from_secs(1_000);
const TICKS_A_SECOND: u128 = 100;

pub(super) fn decode([seconds, fraction]: [u64; 2], unit: u64) -> Result<Duration> {
    require(seconds as i64 >= 0 && fraction < 1_000_000_000 / unit, EINVAL)?;
    Ok(Duration::new(seconds, (fraction * unit) as u32))
}

pub(super) fn encode(time: Duration, unit: u64) -> [u64; 2] {
    [time.as_secs(), u64::from(time.subsec_nanos()) / unit]
}

pub(super) fn read_optional(call: &Call<'_>, address: u64, unit: u64) -> Result<Option<Duration>> {
    call.memory.read_optional(address)?.map(|time| decode(time, unit)).transpose()
}

/// When the time limit at `address` is up. A null pointer is none.
pub(super) fn after(call: &Call<'_>, address: u64, unit: u64) -> Result<Instant> {
    Ok(read_optional(call, address, unit)?.map_or(Instant::NEVER, |limit| call.cx.now() + limit))
}

/// A negative limit is none.
pub(super) fn after_milliseconds(call: &Call<'_>, limit: i32) -> Instant {
    u64::try_from(limit)
        .map_or(Instant::NEVER, |limit| call.cx.now() + Duration::from_millis(limit))
}

/// When `clock` will show `time`, unless it jumps.
pub(super) fn when(call: &Call<'_>, clock: i32, time: Duration) -> Result<Instant> {
    Ok(call.cx.now() + time.saturating_sub(read(call, clock)?))
}

pub(super) fn read(call: &Call<'_>, clock: i32) -> Result<Duration> {
    let now = call.cx.now();
    match clock {
        libc::CLOCK_REALTIME | libc::CLOCK_REALTIME_COARSE | libc::CLOCK_TAI => {
            Ok(call.cx.unix_time()?)
        }
        libc::CLOCK_MONOTONIC
        | libc::CLOCK_MONOTONIC_RAW
        | libc::CLOCK_MONOTONIC_COARSE
        | libc::CLOCK_BOOTTIME => Ok(UPTIME + now.duration_since(Instant::ZERO)),
        // Computing takes no virtual time. If these stood still, a loop that waits for them would not end.
        libc::CLOCK_PROCESS_CPUTIME_ID | libc::CLOCK_THREAD_CPUTIME_ID | ..0 => {
            Ok(now.duration_since(call.process.started))
        }
        _ => fail(EINVAL),
    }
}

pub(super) fn get_time(call: &Call<'_>) -> Result<u64> {
    call.memory.write(call.args[1], encode(read(call, call.int(0))?, NANOSECOND)).map(|()| 0)
}

pub(super) fn resolution(call: &Call<'_>) -> Result<u64> {
    read(call, call.int(0))?;
    call.memory.write_optional(call.args[1], [0, NANOSECOND]).map(|()| 0)
}

pub(super) fn time_of_day(call: &Call<'_>) -> Result<u64> {
    call.memory.write_optional(call.args[0], encode(call.cx.unix_time()?, MICROSECOND))?;
    call.memory.write_optional(call.args[1], [0_i32; 2]).map(|()| 0)
}

pub(super) fn seconds(call: &Call<'_>) -> Result<u64> {
    let seconds = call.cx.unix_time()?.as_secs();
    call.memory.write_optional(call.args[0], seconds).map(|()| seconds)
}

pub(super) fn process_times(call: &Call<'_>) -> Result<u64> {
    let ticks = |clock| read(call, clock).map(|it| (it.as_millis() * TICKS_A_SECOND / 1000) as u64);
    call.memory.write_optional(call.args[0], [ticks(libc::CLOCK_PROCESS_CPUTIME_ID)?, 0, 0, 0])?;
    ticks(libc::CLOCK_MONOTONIC)
}

pub(super) fn usage(call: &Call<'_>) -> Result<u64> {
    let mut usage = [0; 18];
    match call.int(0) {
        libc::RUSAGE_SELF | libc::RUSAGE_THREAD => {
            let time = read(call, libc::CLOCK_PROCESS_CPUTIME_ID)?;
            usage[..2].copy_from_slice(&encode(time, MICROSECOND));
        }
        libc::RUSAGE_CHILDREN => {}
        _ => return fail(EINVAL),
    }
    call.memory.write(call.args[1], usage).map(|()| 0)
}

pub(super) fn sleep(call: &Call<'_>, clock: i32, flags: i32, time: u64, left: u64) -> Result<u64> {
    let time = decode(call.memory.read(time)?, NANOSECOND)?;
    let is_absolute = flags & libc::TIMER_ABSTIME != 0;
    let deadline = when(call, clock, time)?;
    let deadline = if is_absolute { deadline } else { call.cx.now() + time };
    if !is_absolute {
        call.describe(format_args!("{time:?}"));
    }
    let outcome = call.block_once(deadline, |_| Ok(None::<()>));
    if outcome == Err(Stop::Errno(libc::EINTR)) && !is_absolute {
        call.memory
            .write_optional(left, encode(deadline.duration_since(call.cx.now()), NANOSECOND))?;
    }
    outcome.map(|_| 0)
}
