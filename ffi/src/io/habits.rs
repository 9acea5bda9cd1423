//! Guesses that save system calls. A wrong one delays a call, as preemption might.

use core::cell::Cell;
use core::ffi::c_int;
use core::ops::RangeInclusive;
use core::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use core::time::Duration;

use super::Manner;

/// Counts the changes of any descriptor's flags or timeouts.
static CHANGES: AtomicUsize = AtomicUsize::new(0);
/// Counts the closes of each number, give or take the table's length.
static CLOSES: [AtomicUsize; 1024] = [const { AtomicUsize::new(0) }; 1024];
static LOW_WATER_MARKS: AtomicBool = AtomicBool::new(false);
static LINGERING: AtomicBool = AtomicBool::new(false);

thread_local! {
    static FLEETING: Cell<bool> = const { Cell::new(false) };
}

/// A task that always waits for its replies tries a read first this rarely, to see if it still must.
const PROBE_PERIOD: u32 = 128;

/// After this many reads in a row of one socket, a task takes it to block still.
const FAMILIAR: u32 = 8;

/// Hears that some descriptor's flags or timeouts have changed.
pub fn note_change() {
    if !FLEETING.get() {
        CHANGES.fetch_add(1, Relaxed);
    }
}

/// Runs `f`, which undoes the changes that it makes.
pub(super) fn fleeting<T>(f: impl FnOnce() -> T) -> T {
    FLEETING.set(true);
    let value = f();
    FLEETING.set(false);
    value
}

pub(super) fn note_close(closed: RangeInclusive<c_int>) {
    for fd in closed.take(CLOSES.len()) {
        CLOSES[fd as usize % CLOSES.len()].fetch_add(1, Relaxed);
    }
}

/// A number that changes whenever what is known of `fd` may have.
fn version(fd: c_int) -> usize {
    CHANGES.load(Relaxed).wrapping_add(CLOSES[fd as usize % CLOSES.len()].load(Relaxed))
}

/// Hears that the socket-level option `name` has been set to `value` somewhere in the process.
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
pub(super) fn some_socket_has_a_low_water_mark() -> bool {
    LOW_WATER_MARKS.load(Relaxed)
}

/// Where a task is in a cycle of requests and replies.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Rhythm {
    #[default]
    Unknown,
    WaitedToRead,
    /// It has since written there, so the next read will wait too.
    Answered,
}

/// What a task knows of the socket that it last read.
#[derive(Clone, Copy, Debug, Default)]
struct Socket {
    fd: c_int,
    reads: u32,
    rhythm: Rhythm,
    /// Its timeout when a call in that manner last found it to block, and its version before that.
    timeout: Option<(Duration, (Manner, usize))>,
}

/// What a task has lately done.
#[derive(Debug, Default)]
pub(crate) struct Habits {
    socket: Cell<Socket>,
    /// Calls since it last parked.
    pub(super) streak: Cell<u8>,
}

/// What to go by, for a while, in place of asking the kernel.
#[derive(Clone, Copy, Debug)]
pub(super) struct Guess {
    pub(super) timeout: Duration,
    /// Trying to read before waiting would most likely be in vain.
    pub(super) will_wait: bool,
    /// It has blocked for so long that it most likely still does.
    pub(super) familiar: bool,
}

impl Habits {
    fn of(&self, fd: c_int) -> Socket {
        Some(self.socket.get())
            .filter(|known| known.fd == fd)
            .unwrap_or(Socket { fd, ..Socket::default() })
    }

    pub(super) fn guess(&self, fd: c_int, manner: Manner) -> Option<Guess> {
        let Socket { reads, rhythm, timeout, .. } = self.of(fd);
        let (timeout, _) = timeout.filter(|&(_, learnt)| learnt == (manner, version(fd)))?;
        let probes = reads % PROBE_PERIOD == 0 || some_socket_has_a_low_water_mark();
        Some(Guess {
            timeout,
            will_wait: rhythm == Rhythm::Answered && !probes,
            familiar: reads >= FAMILIAR,
        })
    }

    /// Asks for the read timeout of `fd`, which blocks, and remembers it.
    pub(super) fn learn_timeout(
        &self,
        fd: c_int,
        manner: Manner,
        ask: impl FnOnce() -> Duration,
    ) -> Duration {
        let (learnt, timeout) = ((manner, version(fd)), ask());
        self.socket.set(Socket { timeout: Some((timeout, learnt)), ..self.of(fd) });
        timeout
    }

    pub(super) fn has_read(&self, fd: c_int, waited: bool) {
        let (known, rhythm) =
            (self.of(fd), if waited { Rhythm::WaitedToRead } else { Rhythm::Unknown });
        self.socket.set(Socket { reads: known.reads.wrapping_add(1), rhythm, ..known });
    }

    pub(super) fn has_written(&self, fd: c_int) {
        if self.of(fd).rhythm == Rhythm::WaitedToRead {
            self.socket.set(Socket { rhythm: Rhythm::Answered, ..self.of(fd) });
        }
    }

    pub(super) fn forget(&self) {
        self.socket.take();
    }
}
