//! What the hook has seen any thread do to descriptors, so that stale guesses are dropped.

use core::cell::Cell;
use core::ffi::c_int;
use core::ops::RangeInclusive;
use core::sync::atomic::{AtomicBool, AtomicI32, AtomicUsize, Ordering::Relaxed};

/// Counts the changes of any descriptor's flags or timeouts.
static CHANGES: AtomicUsize = AtomicUsize::new(0);
/// Counts the closes of each descriptor. Those that share a slot just lose a guess now and then.
static CLOSES: [AtomicUsize; 1024] = [const { AtomicUsize::new(0) }; 1024];
/// The descriptors on which this process has called `listen`, or -1. One that has been displaced is
/// merely taken to be shared.
static LISTENERS: [AtomicI32; 64] = [const { AtomicI32::new(-1) }; 64];
static LOW_WATER_MARKS: AtomicBool = AtomicBool::new(false);
static LINGERING: AtomicBool = AtomicBool::new(false);

thread_local! {
    static IGNORING_CHANGES: Cell<bool> = const { Cell::new(false) };
}

/// Records that some descriptor's flags or timeouts have changed, which drops every guess.
pub fn note_change() {
    if !IGNORING_CHANGES.get() {
        CHANGES.fetch_add(1, Relaxed);
    }
}

/// Runs `f`, whose changes of flags are not recorded because it undoes them itself.
pub(crate) fn ignoring_changes<T>(f: impl FnOnce() -> T) -> T {
    IGNORING_CHANGES.set(true);
    let value = f();
    IGNORING_CHANGES.set(false);
    value
}

pub(crate) fn note_close(closed: RangeInclusive<c_int>) {
    for listener in closed.clone().take(LISTENERS.len()).map(listener_slot) {
        if closed.contains(&listener.load(Relaxed)) {
            listener.store(-1, Relaxed);
        }
    }
    for fd in closed.take(CLOSES.len()) {
        CLOSES[fd as usize % CLOSES.len()].fetch_add(1, Relaxed);
    }
}

/// A number that changes when `fd` may have been closed.
pub(crate) fn closes(fd: c_int) -> usize {
    CLOSES[fd as usize % CLOSES.len()].load(Relaxed)
}

/// A number that changes when `fd` may have been closed, or had its flags or timeouts changed.
pub(super) fn version(fd: c_int) -> usize {
    CHANGES.load(Relaxed).wrapping_add(closes(fd))
}

/// Records that the socket-level option `name` has been set to `value` on some socket.
pub fn note_option(name: c_int, value: &[u8]) {
    // `SO_RCVTIMEO_NEW` and `SO_SNDTIMEO_NEW`, which take 64-bit times.
    const WIDE_TIMEOUTS: [c_int; 2] = [66, 67];
    let number = |index: usize| {
        value.as_chunks().0.get(index).map_or(0, |&bytes| c_int::from_ne_bytes(bytes))
    };
    match name {
        libc::SO_RCVLOWAT if number(0) > 1 => LOW_WATER_MARKS.store(true, Relaxed),
        libc::SO_LINGER if number(0) != 0 && number(1) != 0 => LINGERING.store(true, Relaxed),
        _ if [[libc::SO_RCVTIMEO, libc::SO_SNDTIMEO], WIDE_TIMEOUTS]
            .as_flattened()
            .contains(&name) =>
        {
            note_change();
        }
        _ => {}
    }
}

/// Whether `SO_LINGER` has ever been set.
pub fn some_socket_lingers() -> bool {
    LINGERING.load(Relaxed)
}

/// Whether `SO_RCVLOWAT` has ever been set.
pub(crate) fn some_socket_has_a_low_water_mark() -> bool {
    LOW_WATER_MARKS.load(Relaxed)
}

fn listener_slot(fd: c_int) -> &'static AtomicI32 {
    &LISTENERS[fd as usize % LISTENERS.len()]
}

/// Records that this process has called `listen` on `fd`.
pub fn note_listen(fd: c_int) {
    listener_slot(fd).store(fd, Relaxed);
}

/// If not, the listener may have come from another process.
pub(crate) fn has_listened(fd: c_int) -> bool {
    listener_slot(fd).load(Relaxed) == fd
}
