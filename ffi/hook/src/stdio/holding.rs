//! Which streams the parked tasks of this thread hold, and waiting for those.

#![allow(unsafe_code)]

use core::cell::RefCell;
use core::mem::ManuallyDrop;
use std::collections::BTreeMap;

use cokern_ffi::context::inside;

use crate::glibc::stream::{Ends, Stream};
use crate::interpose::{is_in_loader, own_task};
use crate::locks::waiting::{self, Lock};
use crate::owned::Owned;

thread_local! {
    // It has no destructor, so that exit handlers can use it.
    static PARKED: ManuallyDrop<RefCell<BTreeMap<Stream, Ends>>> =
        const { ManuallyDrop::new(RefCell::new(BTreeMap::new())) };
}

#[inline]
pub(super) fn is_held_by_parked_task(stream: Stream) -> bool {
    PARKED.with(|parked| parked.try_borrow().is_ok_and(|parked| parked.contains_key(&stream)))
}

/// Parks until no other task of this thread holds `stream`. Returns false if one does, and the caller
/// cannot park.
#[inline]
pub(super) fn await_turn(stream: Stream) -> bool {
    #[cold]
    fn wait(stream: Stream) -> Option<()> {
        // SAFETY: the task is used only in this call. Even with its hooks off, it must let the holder
        // run.
        let task = unsafe { own_task() }.filter(|_| !is_in_loader())?;
        let lock = Lock { admits_many: true, ..Lock::new("flockfile", stream.as_file().addr()) };
        let mut attempt = || if is_held_by_parked_task(stream) { libc::EBUSY } else { 0 };
        // The task may have yielded as the wait ended.
        while attempt() != 0 {
            task.undiverted(|| lock.acquire(task, &mut attempt));
        }
        Some(())
    }

    !is_held_by_parked_task(stream) || wait(stream).is_some()
}

/// Keeps other tasks out of `stream`, until [`release`] has been called as often.
#[inline]
pub(super) fn hold(task: &Owned<'_>, stream: Stream) {
    let mut streams = task.streams.borrow_mut();
    if streams.len() == streams.capacity() {
        inside(|| streams.reserve(1));
    }
    streams.push(stream);
    task.set_swapping(true);
}

#[inline]
pub(super) fn release(task: &Owned<'_>, stream: Stream) {
    let mut streams = task.streams.borrow_mut();
    if let Some(index) = streams.iter().rposition(|&held| held == stream) {
        streams.remove(index);
    }
}

/// Shuts the others out of the streams of `task`, which is parking.
pub(crate) fn park(task: &Owned<'_>) {
    for &stream in task.streams.borrow().iter() {
        // stdio has linked clean-ups into the thread's list.
        task.libc_state.start_swapping();
        PARKED.with(|parked| {
            _ = parked.borrow_mut().entry(stream).or_insert_with(|| stream.close_windows())
        });
    }
}

pub(crate) fn resume(task: &Owned<'_>) {
    for &stream in task.streams.borrow().iter() {
        if let Some(ends) = PARKED.with(|parked| parked.borrow_mut().remove(&stream)) {
            stream.open_windows(ends);
            // It runs only after this task has parked again, and then looks again.
            waiting::notify_one(stream.as_file().addr());
        }
    }
}

/// Lets go of the streams of tasks that will never run again.
pub(crate) fn release_all() {
    let parked = PARKED.with(|parked| parked.take());
    parked.into_iter().for_each(|(stream, ends)| stream.open_windows(ends));
}
