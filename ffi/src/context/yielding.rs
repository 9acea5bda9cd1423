//! `cokern_yield`. With many tasks, each look at one's record misses the cache. So a yield that has
//! found nothing unusual there says so in the thread, and passes that on from one yield to the next.

#![allow(unsafe_code)]

use core::mem::{ManuallyDrop, transmute_copy};

use cokern::{Cx, Error};

use super::float::Effort;
use super::frame::{blocking, with_task};
use super::thread::{Plain, Thread, switching_with};
use crate::status::{Errno, Result};

#[inline(always)]
pub(crate) fn yield_now() -> Result {
    let thread = Thread::get();
    let plain = thread.plain.get();
    if plain.frame != thread.frame.get() || thread.is_swapping() {
        return yield_and_look();
    }
    // SAFETY: it is a copy of the calling task's, which outlives this call.
    let cx: ManuallyDrop<Cx> = unsafe { transmute_copy(&plain.cx) };
    let yielded = switching_with(Effort::Quick, || {
        let yielded = cx.yield_now();
        if thread.is_swapping() {
            // SAFETY: it is the caller's frame.
            unsafe { resume(plain.frame) };
        }
        yielded
    });
    // Nothing changes a task's record while it is parked.
    thread.plain.set(plain);
    yielded.map_err(errno)
}

#[cold]
fn errno(error: Error) -> Errno {
    error.into()
}

/// # Safety
/// `_frame` is live.
#[cold]
unsafe fn resume(_frame: *const ()) {
    #[cfg(target_os = "linux")]
    // SAFETY: as the caller promises.
    unsafe { &*_frame.cast::<super::Frame>() }.task().inspect(|task| task.tell_resumed());
}

#[cold]
#[inline(never)]
fn yield_and_look() -> Result {
    const _: () = assert!(size_of::<Cx>() == size_of::<*const ()>());
    blocking(|cx| cx.yield_now())?;
    with_task(|task| {
        if task.is_plain() {
            // SAFETY: the sizes are equal, and the copy is never dropped.
            let (thread, cx) = (Thread::get(), unsafe { transmute_copy(&task.cx) });
            thread.plain.set(Plain { frame: thread.frame.get(), cx });
        }
        Ok(())
    })
}
