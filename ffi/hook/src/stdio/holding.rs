//! Keeping everyone out of the streams that a parked task holds.
//!
//! glibc's lock cannot do that. It would let in the other tasks of the thread, and block the whole of
//! any other thread. So a task that parks marks the stream, closes its windows and releases that lock.
//! Whoever gets it next comes through the stream's table, finds the mark, and waits here.

#![allow(unsafe_code)]

use core::sync::atomic::{AtomicBool, Ordering::Relaxed, Ordering::SeqCst};

use cokern_ffi::context::inside;

use crate::glibc::stream::{self, Stream};
use crate::interpose::{is_in_loader, own_task};
use crate::locks::waiting::{self, Lock};
use crate::owned::{Hold, Owned, residents};

/// Our bits among a stream's spare flags.
const HELD: i32 = 1 << 22;
const BLOCKS_A_THREAD: i32 = 1 << 23;

/// `exit` is about to flush the streams, which must not wait for a task that reads one.
static IS_EXITING: AtomicBool = AtomicBool::new(false);

#[used]
#[unsafe(link_section = ".fini_array")]
static AT_EXIT: extern "C" fn() = {
    extern "C" fn at_exit() {
        IS_EXITING.store(true, Relaxed);
    }
    at_exit
};

#[inline]
pub(super) fn is_exiting() -> bool {
    IS_EXITING.load(Relaxed)
}

#[inline]
pub(super) fn is_held_by_parked_task(stream: Stream) -> bool {
    stream.spare_flags().load(SeqCst) & HELD != 0 && !is_exiting()
}

/// The addresses at which tasks wait for their turn, wait to close it, are counted until their turn
/// has come, and wait for glibc's lock.
fn addresses(stream: Stream) -> [usize; 4] {
    [0, 1, 2, 3].map(|offset| stream.as_file().addr() + offset)
}

/// Waits until no parked task holds `stream`. Returns false if one of this thread does, and the caller
/// cannot park.
#[inline]
pub(super) fn await_turn(stream: Stream) -> bool {
    #[cold]
    fn wait(stream: Stream) -> bool {
        let [turns, closers, count, _] = addresses(stream);
        let lock = Lock { counted_at: Some(count), ..Lock::new("flockfile", turns) };
        let has_turn = wait_while(stream, lock, || is_held_by_parked_task(stream));
        waiting::notify_one(closers);
        has_turn
    }

    !is_held_by_parked_task(stream) || wait(stream)
}

/// [`await_turn`], and also until no task waits for `stream`. One in `fflush(NULL)` may be doing so.
pub(super) fn await_last_turn(stream: Stream) -> bool {
    let [_, closers, count, _] = addresses(stream);
    let is_in_use = || is_held_by_parked_task(stream) || waiting::has_waiter(count);
    !is_in_use() || wait_while(stream, Lock::new("fclose", closers), is_in_use)
}

fn wait_while(stream: Stream, lock: Lock, is_busy: impl Fn() -> bool) -> bool {
    // SAFETY: the tasks are used only in this call. Even with its hooks off, a task must let the holder
    // run.
    let (task, holder) = unsafe {
        let holds = |task: &Owned<'_>| {
            task.closed_streams
                .try_borrow()
                .is_ok_and(|closed| closed.iter().any(|held| held.0 == stream))
        };
        let task = own_task().filter(|_| !is_in_loader());
        (task, task.is_none().then(|| residents::find(holds)).flatten())
    };
    while holder.is_none() && is_busy() {
        let Some(task) = task else {
            block_once(stream);
            continue;
        };
        // stdio has linked clean-ups into the thread's list.
        task.keep_libc_state();
        let (depth, lock) = (stream.unlock_fully(), Lock { admits_many: true, ..lock });
        task.undiverted(|| lock.acquire(task, &mut || if is_busy() { libc::EBUSY } else { 0 }));
        if depth > 0 {
            lock_for(task, stream, lock.counted_at);
            stream.lock_again(depth - 1);
        }
    }
    holder.is_none()
}

/// Takes glibc's lock. A thread that has it releases it where no hook sees that, so the task polls.
pub(super) fn lock_for(task: &Owned<'_>, stream: Stream, counted_at: Option<usize>) {
    let lock = Lock::new("flockfile", addresses(stream)[3]);
    let mut attempt = || if stream.try_lock() { 0 } else { libc::EBUSY };
    if attempt() != 0 {
        task.undiverted(|| {
            Lock { is_polled: true, counted_at, ..lock }.acquire(task, &mut attempt)
        });
    }
}

/// Blocks the thread until the holder of `stream` resumes, or else briefly.
fn block_once(stream: Stream) {
    const LONGEST: [usize; 2] = [0, 50_000_000];
    let word = stream.spare_flags();
    let (flags, depth) =
        (word.fetch_or(BLOCKS_A_THREAD, SeqCst) | BLOCKS_A_THREAD, stream.unlock_fully());
    // SAFETY: both pointers are valid.
    inside(|| unsafe { libc::syscall(libc::SYS_futex, word, libc::FUTEX_WAIT, flags, &LONGEST) });
    stream.lock_again(depth);
}

/// Keeps other tasks out of a stream, until [`release`].
#[inline]
pub(super) fn hold(task: &Owned<'_>, hold: Hold) {
    let mut holds = task.streams.borrow_mut();
    if holds.len() == holds.capacity() {
        inside(|| holds.reserve(1));
    }
    holds.push(hold);
    task.set_swapping(true);
}

/// Returns whether the task had that hold.
#[inline]
pub(super) fn release(task: &Owned<'_>, hold: Hold) -> bool {
    let mut holds = task.streams.borrow_mut();
    holds.iter().rposition(|&other| other == hold).map(|index| holds.remove(index)).is_some()
}

/// Shuts the others out of the streams of `task`, which is parking.
pub(crate) fn park(task: &Owned<'_>) {
    for &Hold { stream, .. } in task.streams.borrow().iter() {
        // stdio has linked clean-ups into the thread's list.
        task.libc_state.start_swapping();
        let mut closed = task.closed_streams.borrow_mut();
        if closed.iter().all(|held| held.0 != stream) {
            stream.spare_flags().fetch_or(HELD, SeqCst);
            closed.push((stream, stream.close_windows(), stream.unlock_fully()));
        }
    }
}

pub(crate) fn resume(task: &Owned<'_>) {
    for (stream, ends, depth) in task.closed_streams.borrow_mut().drain(..) {
        stream.lock_again(depth);
        // `exit` may have changed its buffer.
        if !is_exiting() {
            stream.open_windows(ends);
        }
        let word = stream.spare_flags();
        if word.fetch_and(!(HELD | BLOCKS_A_THREAD), SeqCst) & BLOCKS_A_THREAD != 0 {
            // SAFETY: the pointer is valid.
            unsafe { libc::syscall(libc::SYS_futex, word, libc::FUTEX_WAKE, i32::MAX) };
        }
        // Each looks again when it runs.
        addresses(stream)[..2].iter().for_each(|&address| _ = waiting::notify_one(address));
    }
}

/// Removes the marks in the child of a `fork`, where their tasks never run.
///
/// # Safety
/// This is such a child.
pub(crate) unsafe fn forget_holders() {
    // SAFETY: as the caller promises.
    unsafe { stream::for_each_open(|stream| _ = stream.spare_flags().fetch_and(!HELD, SeqCst)) };
}
