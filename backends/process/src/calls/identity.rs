//! What the process is told of itself and of its machine, and its random bytes.

use libc::{EINVAL, EPERM};

use super::{Call, clocks};
use crate::state::process::{MEMORY, PROCESSORS, USER};
use crate::stop::{Result, refuse, require};

/// As on Linux, a longer request gets only this much.
const MOST_RANDOM: u64 = (32 << 20) - 1;
const RESOURCES: u64 = 16;

pub(super) fn random(call: &Call<'_>) -> Result<u64> {
    let mut bytes = vec![0; call.args[1].min(MOST_RANDOM) as usize];
    call.cx.fill_random(&mut bytes)?;
    call.memory.write_bytes(call.args[0], &bytes).map(|()| bytes.len() as u64)
}

pub(super) fn all_ids(call: &Call<'_>) -> Result<u64> {
    call.args[..3].iter().try_for_each(|address| call.memory.write(*address, USER)).map(|()| 0)
}

/// The user has no privileges.
pub(super) fn set_ids(call: &Call<'_>, count: usize) -> Result<u64> {
    require((0..count).all(|index| [-1, USER as i32].contains(&call.int(index))), EPERM).map(|()| 0)
}

/// It has none.
pub(super) fn capabilities(call: &Call<'_>) -> Result<u64> {
    const VERSION: u32 = 0x2008_0522;
    if call.memory.read::<u32>(call.args[0])? != VERSION {
        call.memory.write(call.args[0], VERSION)?;
        require(call.args[1] == 0, EINVAL)?;
    }
    call.memory.write_optional(call.args[1], [0_u32; 6]).map(|()| 0)
}

pub(super) fn processors(call: &Call<'_>) -> Result<u64> {
    require(call.int(1) >= 8 && call.int(1) % 8 == 0, EINVAL)?;
    call.memory.write(call.args[2], (1_u64 << PROCESSORS) - 1).map(|()| 8)
}

pub(super) fn processor(call: &Call<'_>) -> Result<u64> {
    call.args[..2]
        .iter()
        .try_for_each(|address| call.memory.write_optional(*address, 0_u32))
        .map(|()| 0)
}

pub(super) fn system_name(call: &Call<'_>) -> Result<u64> {
    let fields = ["Linux", call.process.host.name(), "6.1.0", "#1 SMP cokern", "x86_64", "(none)"];
    let padded = fields.map(|text| {
        let mut field = [0_u8; 65];
        field[..64].iter_mut().zip(text.bytes()).for_each(|(to, from)| *to = from);
        field
    });
    call.memory.write(call.args[0], padded).map(|()| 0)
}

pub(super) fn system_information(call: &Call<'_>) -> Result<u64> {
    let uptime = clocks::read(call, libc::CLOCK_BOOTTIME)?.as_secs();
    // Loads, memory, swap, the count of processes, high memory, and the unit of memory.
    let information = [uptime, 0, 0, 0, MEMORY, MEMORY, 0, 0, 0, 0, 1, 0, 0, 1];
    call.memory.write(call.args[0], information).map(|()| 0)
}

/// Only the limit on descriptors is enforced.
pub(super) fn limit(call: &Call<'_>, resource: u64, new: u64, old: u64) -> Result<u64> {
    let resource = resource as u32;
    require(u64::from(resource) < RESOURCES, EINVAL)?;
    let before = call.process.limit(resource);
    if let Some([soft, hard]) = call.memory.read_optional::<[u64; 2]>(new)? {
        require(soft <= hard, EINVAL)?;
        require(hard <= before[1], EPERM)?;
        call.process.limits.borrow_mut().insert(resource, [soft, hard]);
    }
    call.memory.write_optional(old, before).map(|()| 0)
}

pub(super) fn control(call: &Call<'_>) -> Result<u64> {
    match call.int(0) {
        libc::PR_SET_NAME => {
            let (text, mut name) = (call.memory.read_string(call.args[1])?, [0; 16]);
            name[..15].iter_mut().zip(text).for_each(|(to, from)| *to = from);
            call.thread.name.set(name);
            Ok(0)
        }
        libc::PR_GET_NAME => call.memory.write(call.args[1], call.thread.name.get()).map(|()| 0),
        // It has no parent that could die, dumps no core, and its timers are exact.
        libc::PR_SET_PDEATHSIG
        | libc::PR_SET_DUMPABLE
        | libc::PR_SET_TIMERSLACK
        | libc::PR_SET_NO_NEW_PRIVS
        | libc::PR_SET_THP_DISABLE
        | libc::PR_GET_THP_DISABLE => Ok(0),
        libc::PR_GET_DUMPABLE | libc::PR_GET_NO_NEW_PRIVS => Ok(1),
        // As a kernel without names for mappings, and without capabilities to ask about.
        libc::PR_SET_VMA | libc::PR_CAPBSET_READ => crate::stop::fail(EINVAL),
        option => refuse(format!("it has the option {option}")),
    }
}
