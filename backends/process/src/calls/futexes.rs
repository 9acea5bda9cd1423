//! Futexes. Only one thread runs at a time, so to compare a word and then wait is atomic.

use std::rc::Rc;

use cokern::Instant;
use libc::{EAGAIN, EINVAL, ENOSYS};

use super::{Call, clocks};
use crate::state::process::FutexWaiter;
use crate::stop::{Result, Stop, fail, require};

const ANY: u32 = u32::MAX;

pub(super) fn operate(call: &Call<'_>) -> Result<u64> {
    let [address, _, _, fourth, other, last] = call.args;
    let (count, is_realtime) = (call.int(2), call.int(1) & libc::FUTEX_CLOCK_REALTIME != 0);
    require(address.is_multiple_of(4), EINVAL)?;
    match call.int(1) & libc::FUTEX_CMD_MASK {
        libc::FUTEX_WAIT => wait(call, ANY, clocks::after(call, fourth, clocks::NANOSECOND)?),
        libc::FUTEX_WAIT_BITSET | libc::FUTEX_WAKE_BITSET if last as u32 == 0 => fail(EINVAL),
        libc::FUTEX_WAIT_BITSET => {
            let clock = if is_realtime { libc::CLOCK_REALTIME } else { libc::CLOCK_MONOTONIC };
            let time = clocks::read_optional(call, fourth, clocks::NANOSECOND)?;
            let deadline = time.map(|time| clocks::when(call, clock, time)).transpose()?;
            wait(call, last as u32, deadline.unwrap_or(Instant::NEVER))
        }
        libc::FUTEX_WAKE => Ok(wake(call, address, ANY, count.max(1))),
        libc::FUTEX_WAKE_BITSET => Ok(wake(call, address, last as u32, count.max(1))),
        libc::FUTEX_CMP_REQUEUE if call.memory.read::<u32>(address)? != last as u32 => fail(EAGAIN),
        libc::FUTEX_REQUEUE | libc::FUTEX_CMP_REQUEUE => {
            let woken = wake(call, address, ANY, count);
            let mut waiters = call.process.futex_waiters.borrow_mut();
            let moved =
                waiters.iter_mut().filter(|it| it.address == address).take(fourth as u32 as usize);
            Ok(moved.fold(woken, |count, waiter| {
                waiter.address = other;
                count + 1
            }))
        }
        libc::FUTEX_WAKE_OP => {
            let holds = change_word(call, other, last as u32)?;
            let woken = wake(call, address, ANY, count.max(1));
            Ok(woken + if holds { wake(call, other, ANY, call.int(3).max(1)) } else { 0 })
        }
        // As a kernel without priority inheritance.
        _ => fail(ENOSYS),
    }
}

fn wait(call: &Call<'_>, bits: u32, deadline: Instant) -> Result<u64> {
    let (address, waiters) = (call.args[0], &call.process.futex_waiters);
    call.describe("wait");
    require(call.memory.read::<i32>(address)? == call.int(2), EAGAIN)?;
    waiters.borrow_mut().push(FutexWaiter { address, bits, thread: Rc::clone(call.thread) });
    let is_own = |waiter: &FutexWaiter| waiter.thread.id == call.thread.id;
    let woken = call.block(deadline, |_| Ok((!waiters.borrow().iter().any(is_own)).then_some(0)));
    waiters.borrow_mut().retain(|waiter| !is_own(waiter));
    match woken {
        Err(Stop::Interrupted) if deadline != Instant::NEVER => fail(libc::EINTR),
        woken => woken?.ok_or(Stop::Errno(libc::ETIMEDOUT)),
    }
}

/// Wakes up to `most` of those that wait at `address` for one of `bits`, and returns how many.
pub(super) fn wake(call: &Call<'_>, address: u64, bits: u32, most: i32) -> u64 {
    let mut waiters = call.process.futex_waiters.borrow_mut();
    let matching = waiters.extract_if(.., |it| it.address == address && it.bits & bits != 0);
    let count = matching.take(most.max(0) as usize).map(|waiter| waiter.thread.wake()).count();
    call.describe(format_args!("wakes {count}"));
    // Even if none waited, the word has just changed, and another thread may be about to read it.
    call.has_woken.set(true);
    count as u64
}

/// Changes the word at `address` as `FUTEX_WAKE_OP` encodes it, and returns whether its test holds.
fn change_word(call: &Call<'_>, address: u64, code: u32) -> Result<bool> {
    let signed = |shift: u32| (code as i32) << shift >> 20;
    let operand = if code >> 31 == 0 { signed(8) } else { 1 << (signed(8) & 31) };
    let (old, bound) = (call.memory.read::<i32>(address)?, signed(20));
    let results =
        [operand, old.wrapping_add(operand), old | operand, old & !operand, old ^ operand];
    let tests = [old == bound, old != bound, old < bound, old <= bound, old > bound, old >= bound];
    let chosen = results.get(code as usize >> 28 & 7).zip(tests.get(code as usize >> 24 & 15));
    let (new, holds) = chosen.ok_or(Stop::Errno(ENOSYS))?;
    call.memory.write(address, *new).map(|()| *holds)
}
