//! Waiting on a call's descriptor for as long as the real system call would: `O_NONBLOCK` and the
//! socket's timeouts apply.

use core::ffi::c_int;
use core::time::Duration;

use cokern::Instant;
use cokern::kernel::Watcher;
use cokern::poller::{Interest, Source};

use super::backoff::Backoff;
use super::lifecycle::Call;
use super::wait_state::Limit;
use crate::status::{Errno, Result};
use crate::sys::{self, AGAIN, Semantics, option};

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

    /// Gives up after `timeout`, in place of the socket's own.
    pub(crate) fn set_timeout(&self, timeout: Duration) {
        self.wait_state.limit.set(Some(Limit { start: self.cx().now(), timeout, guessed: false }));
    }

    /// Whether to skip the first try to read, because the predictor expects `EAGAIN`. If so, the
    /// call takes on the guessed flags and timeout.
    pub(crate) fn expects_to_wait(&self) -> bool {
        let guess = self.task.predictor.guess(self.fd(), self.semantics);
        let Some(guess) =
            guess.filter(|guess| guess.will_wait && (guess.assume_blocking || self.blocks()))
        else {
            return false;
        };
        self.wait_state.blocks.set(Some(true));
        self.wait_state.limit.set(Some(Limit {
            start: self.cx().now(),
            timeout: guess.timeout,
            guessed: true,
        }));
        true
    }

    fn socket_timeout(&self, direction: Direction) -> Duration {
        let ask = |name| {
            option::<libc::timeval>(self.fd(), name)
                .map(|time| Duration::new(time.tv_sec as u64, time.tv_usec as u32 * 1000))
                .ok()
                .filter(|timeout| !timeout.is_zero())
                .unwrap_or(Duration::MAX)
        };
        match direction {
            Direction::In => self
                .task
                .predictor
                .learn_timeout(self.fd(), self.semantics, || ask(libc::SO_RCVTIMEO)),
            Direction::Out => ask(libc::SO_SNDTIMEO),
        }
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
        let mut limit = self.wait_state.limit.get().unwrap_or_else(|| {
            let guess = self
                .task
                .predictor
                .guess(self.fd(), self.semantics)
                .map(|guess| guess.timeout)
                .filter(|_| direction == Direction::In);
            let timeout = guess.unwrap_or_else(|| self.socket_timeout(direction));
            Limit { start: self.cx().now(), timeout, guessed: guess.is_some() }
        });
        self.wait_state.limit.set(Some(limit));
        self.set_restarts(limit.timeout == Duration::MAX && !self.wait_state.progressed.get());

        let end = limit.start
            + if limit.guessed { limit.timeout.min(GUESS_LIFETIME) } else { limit.timeout };
        let interest =
            if direction == Direction::In { Interest::READABLE } else { Interest::WRITABLE };
        let watchers =
            &mut [Watcher::new(Source(self.fd() as u64), interest)][..usize::from(pause.is_none())];
        let rechecks = direction == Direction::Out && self.is_on_unix_socket();
        let recheck = pause.or_else(|| rechecks.then(|| self.cx().now() + UNIX_RECHECK_PERIOD));
        let until = recheck.map_or(end, |recheck| recheck.min(end));
        let woken = if limit.guessed {
            self.park(watchers, until)
        } else {
            self.park_for_file(watchers, until)
        };
        if woken? || until < end {
            return Ok(());
        }
        if !limit.guessed {
            return Err(AGAIN);
        }
        // The guess has expired. Get the real timeout and flags, and let the caller try again.
        (limit.timeout, limit.guessed) = (self.socket_timeout(direction), false);
        self.wait_state.limit.set(Some(limit));
        self.wait_state.blocks.take();
        Ok(())
    }

    /// Calls `f` with the descriptor. If another thread closes that just then, calls `f` again with
    /// the duplicate.
    fn on_file<T>(&self, mut f: impl FnMut(c_int) -> Result<T>) -> Result<T> {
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
    fn park_for_file(&self, watchers: &mut [Watcher], until: Instant) -> Result<bool> {
        let identify = || self.on_file(sys::describe).map(|file| (file.st_dev, file.st_ino));
        let file = self.wait_state.file.get().map_or_else(identify, Ok)?;
        self.wait_state.file.set(Some(file));
        let woken = self.park(watchers, until)?;
        if identify()? == file { Ok(woken) } else { Err(Errno(libc::EBADF)) }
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
        loop {
            match self.on_file(&mut attempt) {
                Err(AGAIN) => {}
                result => return result,
            }
            paused = !paused && backoff.is_spinning();
            match self.wait(direction, paused.then(|| backoff.next(self.cx()))) {
                // Timed out. Try once more: Linux then returns what data there is, even below
                // `SO_RCVLOWAT`.
                Err(AGAIN) if self.blocks() => return attempt(self.fd()),
                waited => waited?,
            }
        }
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
                _ => break,
            }
        }
        done
    }
}
