//! `syscall(SYS_futex, …)`, on which C++, Rust and many libraries build their own waits.

#![allow(unsafe_code)]

use core::ffi::{c_int, c_long};
use core::sync::atomic::{AtomicU32, Ordering::SeqCst, fence};
use std::fs::File;
use std::os::unix::fs::FileExt;

use cokern_ffi::io::Call;
use cokern_ffi::status::{Errno, Result};
use cokern_ffi::sys::{AGAIN, checked};
use libc::{
    FUTEX_CMP_REQUEUE, FUTEX_REQUEUE, FUTEX_WAIT, FUTEX_WAIT_BITSET, FUTEX_WAKE, FUTEX_WAKE_BITSET,
    FUTEX_WAKE_OP,
};

use crate::interpose::{is_hooked, only_if, or_errno, run_call, waiting_task};
use crate::locks::table::{self, ALL_BITS, Place, Waiter};
use crate::locks::waiting;
use crate::time::{self, Deadline, Time};

/// A call of `futex`, whose timeout is a `T`. `real` makes it, with a value of our choice. Returns
/// `None` to pass it through.
///
/// # Safety
/// The contract of that system call.
#[inline]
pub(crate) unsafe fn futex<T: Time>(
    [address, operation, value, timeout, second, bits]: [usize; 6],
    real: impl Fn(usize) -> c_long,
) -> Option<c_long> {
    let (operation, command) = (operation as c_int, operation as c_int & libc::FUTEX_CMD_MASK);
    let bits = if [FUTEX_WAIT_BITSET, FUTEX_WAKE_BITSET].contains(&command) {
        bits as u32
    } else {
        ALL_BITS
    };
    // Linux reports the bad arguments.
    only_if(address != 0 && address % 4 == 0 && bits != 0 && !table::is_own(address))?;
    match command {
        FUTEX_WAIT | FUTEX_WAIT_BITSET => {
            only_if(is_hooked())?;
            // SAFETY: as the caller promises.
            let (word, timeout) = unsafe {
                let word = AtomicU32::from_ptr(core::ptr::with_exposed_provenance_mut(address));
                (word, time::timeout(core::ptr::with_exposed_provenance::<T>(timeout))?)
            };
            let deadline = match (command, operation & libc::FUTEX_CLOCK_REALTIME) {
                (FUTEX_WAIT, 0) => Deadline::after(timeout),
                (FUTEX_WAIT, _) => return None,
                (_, 0) => Deadline::at(libc::CLOCK_MONOTONIC, timeout),
                (_, _) => Deadline::at(libc::CLOCK_REALTIME, timeout),
            };
            // SAFETY: the task is used only in this call, and a wait is safe on any thread.
            let waited = run_call(unsafe { waiting_task() }?, "futex", -1, false, |call| unsafe {
                call.set_restarts(deadline.is_never());
                if word.load(SeqCst) != value as u32 {
                    Err(AGAIN)
                } else if operation & libc::FUTEX_PRIVATE_FLAG == 0 && may_be_shared(address) {
                    call.cx().shield(|| call.offload_call(|| checked(real(value))))
                } else {
                    wait(call, word, value as u32, bits, deadline)
                }
            });
            Some(or_errno::<isize>(waited) as c_long)
        }
        FUTEX_WAKE | FUTEX_WAKE_BITSET => {
            // Linux orders the caller's store before its look at the waiters, and so must we.
            fence(SeqCst);
            let most = (value as c_int).max(1) as usize;
            let tasks =
                Some(waiting::notify_some(address, bits, most)).filter(|&count| count > 0)?;
            Some(tasks as c_long + if tasks < most { real(most - tasks).max(0) } else { 0 })
        }
        // Waking more than was asked for is harmless, since any wait may end spuriously.
        FUTEX_REQUEUE | FUTEX_CMP_REQUEUE | FUTEX_WAKE_OP => {
            let threads = Some(real(value)).filter(|&count| count >= 0);
            let wake = |address| waiting::notify_all(address) as c_long;
            let others = || if command == FUTEX_WAKE_OP { wake(second) } else { 0 };
            Some(threads.map_or(-1, |threads| threads + wake(address) + others()))
        }
        _ => None,
    }
}

fn wait(
    call: &Call<'_>,
    word: &AtomicU32,
    value: u32,
    bits: u32,
    deadline: Deadline,
) -> Result<usize> {
    call.heed_signals()?;
    let park = |waiter: &Waiter| {
        if word.load(SeqCst) != value {
            return Err(AGAIN);
        }
        while !waiter.park(call, deadline.pending(call.cx()).ok_or(Errno(libc::ETIMEDOUT))?)? {}
        Ok(0)
    };
    match Waiter::while_queued(call, (word.as_ptr().addr(), bits), Place::Last, park) {
        (_, true) => Ok(0),
        (result, false) => result,
    }
}

/// Whether another process might map `address` and wake it, which we would not see. Many waits lack
/// `FUTEX_PRIVATE_FLAG` only because their authors cannot know.
fn may_be_shared(address: usize) -> bool {
    /// In an entry of `pagemap`: the page is in memory, and it is a file's or shared.
    const PRESENT: u64 = 1 << 63;
    const SHARED: u64 = 1 << 61;

    // SAFETY: takes no pointer.
    let page = address / unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
    let mut entry = [0; 8];
    let read = File::open("/proc/self/pagemap")
        .and_then(|map| map.read_exact_at(&mut entry, page as u64 * 8));
    read.is_err() || u64::from_ne_bytes(entry) & (PRESENT | SHARED) != PRESENT
}
