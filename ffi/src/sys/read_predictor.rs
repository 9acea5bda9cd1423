//! Guesses about the socket that a task keeps reading, to save system calls.
//!
//! Without them, a read that has to wait costs a failed `recv`, an `fcntl` for the flags and a
//! `getsockopt` for the timeout. A wrong guess only delays the call, as preemption might.

use core::cell::Cell;
use core::ffi::c_int;
use core::time::Duration;

use super::calls::FileId;
use super::changes::{some_socket_has_a_low_water_mark, version};
use super::drain_tracker::DrainTracker;
use super::semantics::Semantics;
use crate::status::Result;

/// Every this many reads, try the read first whatever the guess, to find out if data now arrives
/// before it is asked for.
const PROBE_PERIOD: u32 = 128;

/// After this many reads in a row of one socket, skip the check that it is still blocking.
const READS_TO_ASSUME_BLOCKING: u32 = 8;

/// Where a task is in a cycle of requests and replies.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Phase {
    #[default]
    Unknown,
    /// Its last read had to wait.
    WaitedToRead,
    /// Its last read had to wait, and it has written since. The peer needs time to respond, so the
    /// next read will most likely wait too.
    Replied,
}

/// What a call finds out about its descriptor before it waits.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Facts {
    /// `Duration::MAX` for none.
    pub(crate) timeout: Duration,
    pub(crate) file: FileId,
}

/// What a task knows of the socket that it last read.
#[derive(Clone, Copy, Debug, Default)]
struct Socket {
    fd: c_int,
    reads: u32,
    phase: Phase,
    /// As found by the last read that had to wait. They are valid only for calls with the same
    /// semantics, and while [`version`] returns the same number.
    facts: Option<(Facts, (Semantics, usize))>,
}

/// One task's guesses.
#[derive(Debug, Default)]
pub(crate) struct ReadPredictor {
    socket: Cell<Socket>,
    pub(crate) drains: DrainTracker,
}

/// What a read may assume for a short while, instead of asking Linux.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Guess {
    pub(crate) facts: Facts,
    /// A read before waiting would most likely fail with `EAGAIN`.
    pub(crate) will_wait: bool,
    /// It has been blocking for so many reads that `O_NONBLOCK` need not be checked.
    pub(crate) assume_blocking: bool,
}

impl ReadPredictor {
    fn of(&self, fd: c_int) -> Socket {
        Some(self.socket.get())
            .filter(|known| known.fd == fd)
            .unwrap_or(Socket { fd, ..Socket::default() })
    }

    pub(crate) fn guess(&self, fd: c_int, semantics: Semantics) -> Option<Guess> {
        let Socket { reads, phase, facts, .. } = self.of(fd);
        let (facts, _) = facts.filter(|&(_, learnt)| learnt == (semantics, version(fd)))?;
        let probes = reads % PROBE_PERIOD == 0 || some_socket_has_a_low_water_mark();
        Some(Guess {
            facts,
            will_wait: phase == Phase::Replied && !probes,
            assume_blocking: reads >= READS_TO_ASSUME_BLOCKING,
        })
    }

    /// Calls `ask` about the blocking socket `fd`, and remembers the answer. The version is read
    /// first, so that a change in between drops the guess.
    pub(crate) fn learn(
        &self,
        fd: c_int,
        semantics: Semantics,
        ask: impl FnOnce() -> Result<Facts>,
    ) -> Result<Facts> {
        let (learnt, facts) = ((semantics, version(fd)), ask()?);
        self.socket.set(Socket { facts: Some((facts, learnt)), ..self.of(fd) });
        Ok(facts)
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
