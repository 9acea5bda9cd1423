//! Waiting on a call's descriptor for as long as the real system call would: `O_NONBLOCK` and the
//! socket's timeouts apply.

#![allow(unsafe_code)]

use core::ffi::c_int;
use core::time::Duration;

use cokern::Instant;
use cokern::kernel::Watcher;
use cokern::poller::{Interest, Source};
use cokern_os::driver::Hint;

use super::backoff::Backoff;
use super::lifecycle::Call;
use super::wait_state::Limit;
use crate::io::parked::Subject;
use crate::status::{Errno, Result};
use crate::sys::{self, AGAIN, Facts, FileId, Semantics, option};

/// How long a wait relies on the predictor's guess before it asks Linux for the real flags and
/// timeout. A wrong guess delays a call by at most this.
const GUESS_LIFETIME: Duration = Duration::from_millis(50);

/// How often a blocked send on a Unix socket tries again. `poll` does not report that the peer has
/// shut down reading; only a send does.
const UNIX_RECHECK_PERIOD: Duration = Duration::from_secs(1);

/// Which way data moves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// From the descriptor.
    In,
    /// To it.
    Out,
}

impl Direction {
    fn interest(self) -> Interest {
        if self == Self::In { Interest::READABLE } else { Interest::WRITABLE }
    }
}

impl Call<'_> {
    /// Whether the real call would wait, rather than fail with `EAGAIN`.
    pub fn blocks(&self) -> bool {
        let blocks = self.wait_state.blocks.get().unwrap_or_else(|| {
            self.semantics == Semantics::Api
                || sys::flags(self.fd()).is_ok_and(|flags| flags & libc::O_NONBLOCK == 0)
        });
        self.wait_state.blocks.set(Some(blocks));
        blocks
    }

    pub(crate) fn has_waited(&self) -> bool {
        self.wait_state.limit.get().is_some()
    }

    /// Whether it has waited for longer than [`GUESS_LIFETIME`]. On a socket that slow, a guess
    /// would expire anyway, and only add system calls.
    pub(crate) fn has_waited_long(&self) -> bool {
        self.wait_state
            .limit
            .get()
            .is_some_and(|limit| !limit.guessed && self.cx().now() - limit.start >= GUESS_LIFETIME)
    }

    pub(crate) fn has_progressed(&self) -> bool {
        self.wait_state.progressed.get()
    }

    pub(crate) fn is_on_unix_socket(&self) -> bool {
        *self.wait_state.is_unix.get_or_init(|| sys::is_unix(self.fd()))
    }

    pub(crate) fn note_progress(&self) {
        self.wait_state.progressed.set(true);
    }

    /// Records that one message or chunk of several has been transferred. As in Linux, the next one
    /// gets the whole timeout again.
    pub fn finish_part(&self) {
        self.note_progress();
        self.wait_state
            .limit
            .update(|limit| limit.map(|limit| Limit { start: self.cx().now(), ..limit }));
    }

    /// Keeps other tasks from running during the call, unless it has to wait.
    pub fn forbid_yield(&self) {
        self.never_yields.set(true);
    }

    /// Whether to skip the first try to read, because the predictor expects `EAGAIN`. If so, the
    /// call takes on the guessed flags and timeout. `is_ordinary` says whether Linux is sure to
    /// accept the arguments.
    pub(crate) fn expects_to_wait(&self, is_ordinary: impl FnOnce() -> bool) -> bool {
        let guess = self.task.predictor.guess(self.fd(), self.semantics);
        let guess =
            guess.filter(|guess| guess.will_wait && !self.never_yields.get() && is_ordinary());
        let Some(guess) = guess.filter(|guess| guess.assume_blocking || self.blocks()) else {
            return false;
        };
        self.wait_state.blocks.set(Some(true));
        self.wait_state.limit.set(Some(Limit {
            start: self.cx().now(),
            facts: guess.facts,
            guessed: true,
        }));
        true
    }

    /// The socket's own timeout; `Duration::MAX` for none, and for other files.
    pub(crate) fn socket_timeout(&self, direction: Direction) -> Duration {
        let name =
            if direction == Direction::In { option::SO_RCVTIMEO } else { option::SO_SNDTIMEO };
        name.get(self.fd())
            .map(|time| Duration::new(time.tv_sec as u64, time.tv_usec as u32 * 1000))
            .ok()
            .filter(|timeout| !timeout.is_zero())
            .unwrap_or(Duration::MAX)
    }

    fn ask_linux(&self, direction: Direction) -> Result<Facts> {
        let ask = || {
            Ok(Facts {
                timeout: self.socket_timeout(direction),
                file: self.on_file(sys::identify)?,
            })
        };
        match direction {
            Direction::In => self.task.predictor.learn(self.fd(), self.semantics, ask),
            Direction::Out => ask(),
        }
    }

    /// The call's limit. Its time starts when this is first asked.
    fn limit(&self, direction: Direction) -> Result<Limit> {
        if let Some(limit) = self.wait_state.limit.get() {
            return Ok(limit);
        }
        let guess = self.task.predictor.guess(self.fd(), self.semantics);
        let guess = guess.filter(|_| direction == Direction::In);
        let facts = guess.map_or_else(|| self.ask_linux(direction), |guess| Ok(guess.facts))?;
        let limit = Limit { start: self.cx().now(), facts, guessed: guess.is_some() };
        self.wait_state.limit.set(Some(limit));
        Ok(limit)
    }

    /// Queues the call behind those that wait for the same file, until [`Call::retry`] returns.
    /// Returns whether it is the first.
    pub(crate) fn is_first_for_file(&self, direction: Direction) -> Result<bool> {
        let file = self.limit(direction)?.facts.file;
        let subject = if file.is_unique { Subject::File(file) } else { Subject::number(self.fd()) };
        Ok(self.join_queue(subject, direction))
    }

    /// Queues the call behind those that wait for the same epoll set. Returns whether it is the
    /// first. If not, it need only [park](Call::park), and is woken when it becomes the first.
    pub fn is_first_for_set(&self) -> bool {
        self.join_queue(Subject::number(self.fd()), Direction::In)
    }

    fn join_queue(&self, subject: Subject, direction: Direction) -> bool {
        let key = (subject, direction.interest());
        // SAFETY: a `Call` never moves, its task outlives it, and the place leaves when dropped.
        unsafe { self.wait_state.queue_place.join(key, &self.hold, self.cx()) }
    }

    /// Lets the next call in its queue watch the descriptor.
    pub fn leave_queue(&self) {
        self.wait_state.queue_place.leave();
    }

    /// Parks until the descriptor may be ready. With a `pause`, it ignores readiness and parks
    /// until that time.
    ///
    /// # Errors
    /// `EAGAIN` if it does not block, or at its timeout; otherwise as [`Call::park`].
    pub fn wait(&self, direction: Direction, pause: Option<Instant>) -> Result {
        if self.fd() < 0 {
            return Err(Errno(libc::EBADF));
        }
        if !self.blocks() {
            return Err(AGAIN);
        }
        let Limit { start, facts: Facts { timeout, file }, guessed } = self.limit(direction)?;
        self.set_restarts(timeout == Duration::MAX && !self.wait_state.progressed.get());
        if pause.is_some() {
            self.leave_queue();
        }
        let watches = pause.is_none() && self.is_first_for_file(direction)?;
        let watchers = &mut [Watcher::new(Source(self.fd() as u64), direction.interest())]
            [..usize::from(watches)];

        let end = start + if guessed { timeout.min(GUESS_LIFETIME) } else { timeout };
        let rechecks = watches && direction == Direction::Out && self.is_on_unix_socket();
        let recheck = pause.or_else(|| rechecks.then(|| self.cx().now() + UNIX_RECHECK_PERIOD));
        let until = recheck.map_or(end, |recheck| recheck.min(end));
        // A hint relies on seeing every close, which takes the hook. For those that it misses, the
        // guess expires.
        let wants_hint = watches && guessed && self.semantics == Semantics::Hooked;
        let drains = &self.task.predictor.drains;
        let hint = drains.begin_wait(self.fd(), wants_hint);
        let woken = if guessed {
            Hint::during(hint, || self.park(watchers, until))
        } else {
            self.park_for_file(file, watchers, until)
        };
        if woken? || until < end {
            return Ok(());
        }
        if !guessed {
            return Err(AGAIN);
        }
        if hint.is_some() && sys::readiness(self.fd(), libc::POLLIN) != 0 {
            drains.distrust(self.fd());
        }
        // The guess has expired. Get the real timeout and flags, and let the caller try again.
        let facts = self.ask_linux(direction)?;
        self.wait_state.limit.set(Some(Limit { start, facts, guessed: false }));
        self.wait_state.blocks.take();
        Ok(())
    }

    /// Calls `f` with the descriptor. If another thread closes that just then, calls `f` again with
    /// the duplicate.
    pub(crate) fn on_file<T>(&self, mut f: impl FnMut(c_int) -> Result<T>) -> Result<T> {
        loop {
            let fd = self.fd();
            match f(fd) {
                Err(Errno(libc::EBADF)) if self.fd() != fd => {}
                result => return result,
            }
        }
    }

    /// Parks, and then fails with `EBADF` if the descriptor names a different file. That happens
    /// after a `close` that bypassed the hook, and the call must not use the new file.
    fn park_for_file(
        &self,
        file: FileId,
        watchers: &mut [Watcher],
        until: Instant,
    ) -> Result<bool> {
        let woken = self.park(watchers, until)?;
        if self.on_file(sys::identify)? == file { Ok(woken) } else { Err(Errno(libc::EBADF)) }
    }

    /// Repeats `attempt`, which does not block, until it gives anything but `EAGAIN`.
    ///
    /// # Errors
    /// Those of `attempt` and of [`Call::wait`].
    pub fn retry<T>(
        &self,
        direction: Direction,
        mut attempt: impl FnMut(c_int) -> Result<T>,
    ) -> Result<T> {
        let (mut backoff, mut paused) = (Backoff::default(), true);
        let result = loop {
            match self.on_file(&mut attempt) {
                Err(AGAIN) => {}
                result => break result,
            }
            paused = !paused && backoff.is_spinning();
            match self.wait(direction, paused.then(|| backoff.next(self.cx()))) {
                Ok(()) => {}
                // Timed out. Try once more: Linux then returns what data there is, even below
                // `SO_RCVLOWAT`.
                Err(AGAIN) if self.blocks() => break attempt(self.fd()),
                Err(error) => break Err(error),
            }
        };
        self.leave_queue();
        result
    }

    /// [`Call::retry`] for a system call that cannot be told not to block: it is made only once
    /// the descriptor is ready, or if it would not block anyway.
    ///
    /// # Errors
    /// As [`Call::retry`].
    pub fn when_ready<T>(
        &self,
        direction: Direction,
        mut attempt: impl FnMut(c_int) -> Result<T>,
    ) -> Result<T> {
        let events = if direction == Direction::In { libc::POLLIN } else { libc::POLLOUT };
        self.retry(direction, |fd| {
            if fd >= 0 && sys::readiness(fd, events) == 0 && self.blocks() {
                Err(AGAIN)
            } else {
                attempt(fd)
            }
        })
    }

    /// Continues a short transfer of `done` bytes until it reaches `wanted`, as a blocking call
    /// does. `attempt` gets the count so far, and returns how many more bytes it moved. An error
    /// just ends the transfer, since the count must be returned.
    pub(crate) fn complete(
        &self,
        mut done: usize,
        wanted: usize,
        mut attempt: impl FnMut(usize) -> Result<usize>,
    ) -> usize {
        while 0 < done && done < wanted && self.blocks() {
            self.note_progress();
            match attempt(done) {
                Ok(more @ 1..) => done += more,
                Err(Errno(libc::EPIPE)) => {
                    self.task.note_raised(libc::SIGPIPE);
                    break;
                }
                _ => break,
            }
        }
        done
    }
}
