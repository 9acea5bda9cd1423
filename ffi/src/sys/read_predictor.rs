//! Guesses that save system calls. A wrong one delays a call, as preemption might.

use core::cell::Cell;
use core::ffi::c_int;
use core::time::Duration;

use super::changes::{some_socket_has_a_low_water_mark, version};
use super::semantics::Semantics;

/// A task that always waits for its replies tries a read first this rarely, to see if it still must.
const PROBE_PERIOD: u32 = 128;

/// After this many reads in a row of one socket, a task takes it to block still.
const READS_TO_ASSUME_BLOCKING: u32 = 8;

/// Where a task is in a cycle of requests and replies.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Phase {
    #[default]
    Unknown,
    WaitedToRead,
    /// It has since written there, so the next read will wait too.
    Replied,
}

/// What a task knows of the socket that it last read.
#[derive(Clone, Copy, Debug, Default)]
struct Socket {
    fd: c_int,
    reads: u32,
    phase: Phase,
    /// Its timeout when a call in that semantics last found it to block, and its version before that.
    timeout: Option<(Duration, (Semantics, usize))>,
}

/// What a task has lately done.
#[derive(Debug, Default)]
pub(crate) struct ReadPredictor {
    socket: Cell<Socket>,
}

/// What to go by, for a while, in place of asking the kernel.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Guess {
    pub(crate) timeout: Duration,
    /// Trying to read before waiting would most likely be in vain.
    pub(crate) will_wait: bool,
    /// It has blocked for so long that it most likely still does.
    pub(crate) assume_blocking: bool,
}

impl ReadPredictor {
    fn of(&self, fd: c_int) -> Socket {
        Some(self.socket.get())
            .filter(|known| known.fd == fd)
            .unwrap_or(Socket { fd, ..Socket::default() })
    }

    pub(crate) fn guess(&self, fd: c_int, semantics: Semantics) -> Option<Guess> {
        let Socket { reads, phase, timeout, .. } = self.of(fd);
        let (timeout, _) = timeout.filter(|&(_, learnt)| learnt == (semantics, version(fd)))?;
        let probes = reads % PROBE_PERIOD == 0 || some_socket_has_a_low_water_mark();
        Some(Guess {
            timeout,
            will_wait: phase == Phase::Replied && !probes,
            assume_blocking: reads >= READS_TO_ASSUME_BLOCKING,
        })
    }

    /// Asks for the read timeout of `fd`, which blocks, and remembers it.
    pub(crate) fn learn_timeout(
        &self,
        fd: c_int,
        semantics: Semantics,
        ask: impl FnOnce() -> Duration,
    ) -> Duration {
        let (learnt, timeout) = ((semantics, version(fd)), ask());
        self.socket.set(Socket { timeout: Some((timeout, learnt)), ..self.of(fd) });
        timeout
    }

    pub(crate) fn note_read(&self, fd: c_int, waited: bool) {
        let (known, phase) =
            (self.of(fd), if waited { Phase::WaitedToRead } else { Phase::Unknown });
        self.socket.set(Socket { reads: known.reads.wrapping_add(1), phase, ..known });
    }

    pub(crate) fn note_write(&self, fd: c_int) {
        if self.of(fd).phase == Phase::WaitedToRead {
            self.socket.set(Socket { phase: Phase::Replied, ..self.of(fd) });
        }
    }

    pub(crate) fn forget(&self) {
        self.socket.take();
    }
}
