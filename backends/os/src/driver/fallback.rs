//! I/O on a blocking descriptor that does not support `RWF_NOWAIT`: reopen it, or use a helper
//! thread.

use std::collections::VecDeque;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{mem, thread};

use cokern::kernel::Wait;
use cokern::net::Direction::{self, Read, Write};
use cokern::sync::Signal;
use cokern::{Cx, Error, Result, report};
use rustix::fs::{self, Mode, OFlags};
use rustix::io;

use super::{Kind, above_standard_streams, os};
use crate::blocking::{run_to_end, start_detached};
use crate::sync::lock;
use crate::sys::sigpipe::without_sigpipe;

/// How long a new call is shielded from cancellation. On a ready descriptor it ends well within
/// this, unless it blocks after all.
const SHIELD_TIME: Duration = Duration::from_millis(100);
/// The most that a helper reads or writes at once.
const PIECE: usize = 64 << 10;
/// What a writable terminal has room for, so that the write ends before its task can give up. Linux promises
/// only one byte, but its drivers make room in larger steps.
const TERMINAL_PIECE: usize = 256;

#[derive(Debug)]
pub(super) enum Fallback {
    /// The same pipe or terminal, opened again with `O_NONBLOCK`, which then affects nobody else.
    Reopened(OwnedFd),
    HelperIo(Arc<HelperIo>),
}

impl Fallback {
    pub(super) fn of(fd: BorrowedFd<'_>, kind: Kind) -> Result<Self> {
        if let Some(own) = reopen(fd, kind) {
            return Ok(Self::Reopened(own));
        }
        let (fd, closed, calls) = (fd.try_clone_to_owned()?, false.into(), Default::default());
        Ok(Self::HelperIo(Arc::new(HelperIo { fd, kind, closed, calls })))
    }
}

impl Drop for Fallback {
    fn drop(&mut self) {
        if let Self::HelperIo(helper) = self {
            match &*lock(&helper.calls[Write as usize].stage) {
                Stage::Running => report(format_args!(
                    "a device was closed before it took the last write, which is lost if the process ends first"
                )),
                Stage::Ended(Err(error)) => {
                    report(format_args!("the last write to a device failed: {error}"))
                }
                _ => {}
            }
            helper.closed.store(true, Ordering::Relaxed);
            helper.calls.iter().for_each(|call| call.ended.raise());
        }
    }
}

/// Reopens a pipe or a pseudo-terminal. Other devices react to an open: a serial port raises its
/// modem lines.
fn reopen(fd: BorrowedFd<'_>, kind: Kind) -> Option<OwnedFd> {
    let (flags, device) = (fs::fcntl_getfl(fd).ok()?, fs::fstat(fd).ok()?.st_rdev);
    // Majors 136 to 143 are pty slaves (Linux's devices.txt). A pipe cannot be reopened with
    // `O_DIRECT`.
    let is_pty_slave = kind == Kind::Terminal && (136..=143).contains(&fs::major(device));
    let is_plain_pipe = kind == Kind::Pipe && !flags.contains(OFlags::DIRECT);
    let flags = flags & OFlags::RWMODE | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let path = format!("/proc/thread-self/fd/{}", fd.as_raw_fd());
    let own = (is_pty_slave || is_plain_pipe).then(|| fs::open(path, flags, Mode::empty()))?;
    above_standard_streams(own.ok()?).ok()
}

pub(super) fn is_pty_master(fd: BorrowedFd<'_>) -> bool {
    fs::fstat(fd).is_ok_and(|about| about.st_rdev == fs::makedev(5, 2))
}

/// Makes blocking calls on a helper thread. A call on a device has its own buffer, so that a task
/// can give up on it; the next call in that direction collects its result.
#[derive(Debug)]
pub(super) struct HelperIo {
    /// A duplicate, which stays open for as long as a helper needs it.
    fd: OwnedFd,
    kind: Kind,
    closed: AtomicBool,
    /// By direction.
    calls: [Call; 2],
}

#[derive(Debug, Default)]
struct Call {
    stage: Mutex<Stage>,
    ended: Signal,
}

#[derive(Debug, Default)]
enum Stage {
    #[default]
    Idle,
    Running,
    /// For a read, it holds the bytes that no task has taken yet.
    Ended(Result<VecDeque<u8>>),
}

impl HelperIo {
    /// Whether an earlier call is still running, or has a result waiting.
    pub(super) fn has_begun(&self, direction: Direction) -> bool {
        !matches!(*lock(&self.calls[direction as usize].stage), Stage::Idle)
    }

    /// Whether an earlier call has a result waiting, or `None` if there is no such call.
    pub(super) fn has_ended(&self, direction: Direction) -> Option<bool> {
        match *lock(&self.calls[direction as usize].stage) {
            Stage::Idle => None,
            Stage::Running => Some(false),
            Stage::Ended(_) => Some(true),
        }
    }

    pub(super) fn read(
        self: Arc<Self>,
        cx: &Cx,
        buffer: &mut [u8],
        wait: &Wait<'_>,
    ) -> Result<usize> {
        if self.kind == Kind::Disk {
            return run_to_end(cx, wait, || io::read(&self.fd, buffer))?.map_err(os);
        }
        if !self.has_begun(Read) {
            let mut room = vec![0; buffer.len().min(PIECE)];
            self.start(cx, Read, move |fd| {
                let count = io::read(fd, &mut room[..]).map_err(os)?;
                room.truncate(count);
                Ok(room.into())
            })?;
        }
        let mut bytes = self.finish(cx, Read, wait)??;
        let count = buffer.len().min(bytes.len());
        buffer.iter_mut().zip(bytes.drain(..count)).for_each(|(to, from)| *to = from);
        if !bytes.is_empty() {
            *lock(&self.calls[Read as usize].stage) = Stage::Ended(Ok(bytes));
        }
        Ok(count)
    }

    pub(super) fn write(self: Arc<Self>, cx: &Cx, data: &[u8], wait: &Wait<'_>) -> Result<usize> {
        if self.has_begun(Write) {
            self.finish(cx, Write, wait)??;
        }
        if self.kind == Kind::Disk || thread::panicking() {
            return run_to_end(cx, wait, || write(&self.fd, data))?;
        }
        let most = if self.kind == Kind::Terminal { TERMINAL_PIECE } else { PIECE };
        let piece = data[..data.len().min(most)].to_vec();
        let count = piece.len();
        self.start(cx, Write, move |fd| {
            let mut rest = &piece[..];
            while !rest.is_empty() {
                let count = Some(write(fd, rest)?).filter(|&count| count > 0);
                rest = &rest[count.ok_or(Error::BrokenPipe)?..];
            }
            Ok(VecDeque::new())
        })?;
        // If the task gives up, the bytes still go out, as from a buffer. A close reports them otherwise.
        self.finish(cx, Write, wait).map_or(Ok(count), |outcome| outcome.map(|_| count))
    }

    fn start(
        self: &Arc<Self>,
        cx: &Cx,
        direction: Direction,
        work: impl FnOnce(&OwnedFd) -> Result<VecDeque<u8>> + Send + 'static,
    ) -> Result<()> {
        let (helper, call) = (Arc::clone(self), &self.calls[direction as usize]);
        // Hold the lock until `Running` is stored, or that could overwrite the helper's result.
        let mut stage = lock(&call.stage);
        start_detached(move || {
            let (outcome, call) = (work(&helper.fd), &helper.calls[direction as usize]);
            *lock(&call.stage) = Stage::Ended(outcome);
            call.ended.raise();
        })?;
        *stage = Stage::Running;
        drop(stage);
        let _ = cx.shield(|| cx.timeout(SHIELD_TIME, || self.wait(cx, call)));
        Ok(())
    }

    /// Waits for the call in progress. The outer error is the wait's, and the inner one the call's.
    fn finish(
        &self,
        cx: &Cx,
        direction: Direction,
        wait: &Wait<'_>,
    ) -> Result<Result<VecDeque<u8>>> {
        let call = &self.calls[direction as usize];
        cx.timeout_at(wait.deadline(), || self.wait(cx, call))?;
        match mem::take(&mut *lock(&call.stage)) {
            Stage::Ended(outcome) => Ok(outcome),
            _ => Err(Error::Closed),
        }
    }

    fn wait(&self, cx: &Cx, call: &Call) -> Result<()> {
        while matches!(*lock(&call.stage), Stage::Running) && !self.closed.load(Ordering::Relaxed) {
            call.ended.wait(cx)?;
        }
        Ok(())
    }
}

fn write(fd: &OwnedFd, data: &[u8]) -> Result<usize> {
    without_sigpipe(|| io::write(fd, data)).map_err(os)
}
