//! Waiting on a call's descriptor for as long as the kernel would have.

use core::cell::{Cell, OnceCell};
use core::ffi::c_int;
use core::time::Duration;

use cokern::Instant;
use cokern::kernel::Watcher;
use cokern::poller::{Interest, Source};

use super::{AGAIN, Backoff, Call, Manner, option};
use crate::status::{Errno, Result};

/// How long a wait goes by a guess before it asks the kernel.
const TRUST: Duration = Duration::from_millis(50);

/// How often a blocked send looks whether a Unix socket's peer has stopped reading, which `poll`
/// does not show.
const UNIX_PERIOD: Duration = Duration::from_secs(1);

/// Which way data moves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// From the descriptor.
    In,
    /// To it.
    Out,
}

#[derive(Clone, Copy, Debug)]
struct Limit {
    start: Instant,
    /// `Duration::MAX` for none.
    timeout: Duration,
    guessed: bool,
}

/// What a call has found out about how long it may wait.
#[derive(Debug, Default)]
pub(super) struct Patience {
    blocks: Cell<Option<bool>>,
    limit: Cell<Option<Limit>>,
    /// The device and inode that it waits on, once it has asked the kernel.
    file: Cell<Option<(libc::dev_t, libc::ino64_t)>>,
    is_unix: OnceCell<bool>,
    /// It has moved some data, which it returns after any signal.
    progressed: Cell<bool>,
}

impl Call<'_> {
    /// Whether the real call would wait, or else fail with `EAGAIN`.
    pub fn blocks(&self) -> bool {
        let blocks = self.patience.blocks.get().unwrap_or_else(|| {
            self.manner == Manner::Api
                || super::flags(self.fd()).is_ok_and(|flags| flags & libc::O_NONBLOCK == 0)
        });
        self.patience.blocks.set(Some(blocks));
        blocks
    }

    pub(super) fn has_waited(&self) -> bool {
        self.patience.limit.get().is_some()
    }

    /// Whether it has waited for longer than a guess lasts, so that one would only add calls.
    pub(super) fn has_waited_long(&self) -> bool {
        self.patience
            .limit
            .get()
            .is_some_and(|limit| !limit.guessed && self.cx().now() - limit.start >= TRUST)
    }

    pub(super) fn has_progressed(&self) -> bool {
        self.patience.progressed.get()
    }

    pub(super) fn is_on_unix_socket(&self) -> bool {
        *self.patience.is_unix.get_or_init(|| super::is_unix(self.fd()))
    }

    pub(super) fn note_progress(&self) {
        self.patience.progressed.set(true);
    }

    /// One part of several is through. The next gets the whole timeout again.
    pub fn note_part(&self) {
        self.note_progress();
        self.patience
            .limit
            .update(|limit| limit.map(|limit| Limit { start: self.cx().now(), ..limit }));
    }

    /// Gives up after `timeout`, in place of the socket's own.
    pub(super) fn set_timeout(&self, timeout: Duration) {
        self.patience.limit.set(Some(Limit { start: self.cx().now(), timeout, guessed: false }));
    }

    /// Whether to wait before the first try to read, which the task's habits may suggest.
    pub(super) fn expects_to_wait(&self) -> bool {
        let guess = self.task.habits.guess(self.fd(), self.manner);
        let Some(guess) =
            guess.filter(|guess| guess.will_wait && (guess.familiar || self.blocks()))
        else {
            return false;
        };
        self.patience.blocks.set(Some(true));
        self.patience.limit.set(Some(Limit {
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
            Direction::In => {
                self.task.habits.learn_timeout(self.fd(), self.manner, || ask(libc::SO_RCVTIMEO))
            }
            Direction::Out => ask(libc::SO_SNDTIMEO),
        }
    }

    /// Parks until the descriptor may be ready or, given a `pause`, just until then.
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
        let mut limit = self.patience.limit.get().unwrap_or_else(|| {
            let guess = self
                .task
                .habits
                .guess(self.fd(), self.manner)
                .map(|guess| guess.timeout)
                .filter(|_| direction == Direction::In);
            let timeout = guess.unwrap_or_else(|| self.socket_timeout(direction));
            Limit { start: self.cx().now(), timeout, guessed: guess.is_some() }
        });
        self.patience.limit.set(Some(limit));
        self.set_restarts(limit.timeout == Duration::MAX && !self.patience.progressed.get());

        let end =
            limit.start + if limit.guessed { limit.timeout.min(TRUST) } else { limit.timeout };
        let interest =
            if direction == Direction::In { Interest::READABLE } else { Interest::WRITABLE };
        let watchers =
            &mut [Watcher::new(Source(self.fd() as u64), interest)][..usize::from(pause.is_none())];
        let looks = direction == Direction::Out && self.is_on_unix_socket();
        let look = pause.or_else(|| looks.then(|| self.cx().now() + UNIX_PERIOD));
        let until = look.map_or(end, |look| look.min(end));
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
        (limit.timeout, limit.guessed) = (self.socket_timeout(direction), false);
        self.patience.limit.set(Some(limit));
        self.patience.blocks.take();
        Ok(())
    }

    /// Calls `f` with the descriptor, and again if another thread has closed that under it.
    fn on_file<T>(&self, mut f: impl FnMut(c_int) -> Result<T>) -> Result<T> {
        loop {
            let fd = self.fd();
            match f(fd) {
                Err(Errno(libc::EBADF)) if self.fd() != fd => {}
                result => return result,
            }
        }
    }

    /// Parks, and fails if the descriptor has meanwhile been closed unseen, so that the call cannot
    /// go on with another's file.
    fn park_for_file(&self, watchers: &mut [Watcher], until: Instant) -> Result<bool> {
        let identify = || self.on_file(super::describe).map(|file| (file.st_dev, file.st_ino));
        let file = self.patience.file.get().map_or_else(identify, Ok)?;
        self.patience.file.set(Some(file));
        let woken = self.park(watchers, until)?;
        if identify()? == file { Ok(woken) } else { Err(Errno(libc::EBADF)) }
    }

    /// Repeats `attempt`, which does not block, until it gives anything but `EAGAIN`.
    ///
    /// # Errors
    /// Those of `attempt` and of [`Call::wait`].
    pub fn persist<T>(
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
                // What is too little to end a wait still counts at the timeout.
                Err(AGAIN) if self.blocks() => return attempt(self.fd()),
                waited => waited?,
            }
        }
    }

    /// [`Call::persist`] for a system call that cannot be told not to block: it is made only once
    /// the descriptor is ready, or if it would not block anyway.
    ///
    /// # Errors
    /// As [`Call::persist`].
    pub fn when_ready<T>(
        &self,
        direction: Direction,
        mut attempt: impl FnMut(c_int) -> Result<T>,
    ) -> Result<T> {
        let events = if direction == Direction::In { libc::POLLIN } else { libc::POLLOUT };
        self.persist(direction, |fd| {
            if fd >= 0 && super::readiness(fd, events) == 0 && self.blocks() {
                Err(AGAIN)
            } else {
                attempt(fd)
            }
        })
    }

    /// Goes on after `done` bytes until there are `wanted`, as a blocking call does. `attempt` gets
    /// the number so far, and returns how many more it moved. Any failure just ends the transfer.
    pub(super) fn complete(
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

/// The buffers of a transfer, which the kernel has found readable.
pub(super) struct Buffers<'a>(pub(super) &'a [libc::iovec]);

impl Buffers<'_> {
    /// The most that Linux moves in one call, with pages of 4 KiB.
    const MOST: usize = 0x7FFF_F000;

    /// # Safety
    /// A system call has just accepted the list.
    pub(super) unsafe fn new(list: *const libc::iovec, count: usize) -> Self {
        // SAFETY: as the caller promises.
        Self(if count == 0 { &[] } else { unsafe { core::slice::from_raw_parts(list, count) } })
    }

    pub(super) fn len(&self) -> usize {
        self.0
            .iter()
            .fold(0_usize, |sum, buffer| sum.saturating_add(buffer.iov_len))
            .min(Self::MOST)
    }

    /// Calls `f` with buffers that start after the first `done` bytes: all the rest, or else the
    /// rest of one.
    pub(super) fn after<T>(&self, mut done: usize, f: impl FnOnce(&[libc::iovec]) -> T) -> T {
        let mut rest = self.0;
        while let Some((first, others)) =
            rest.split_first().filter(|(first, _)| first.iov_len <= done)
        {
            (done, rest) = (done - first.iov_len, others);
        }
        match rest.first().filter(|_| done > 0) {
            Some(first) => {
                f(&[super::buffer(first.iov_base.wrapping_byte_add(done), first.iov_len - done)])
            }
            None => f(rest),
        }
    }
}
