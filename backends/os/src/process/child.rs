//! A child that has been started.

use std::io::Read;
use std::os::fd::OwnedFd;
use std::process::{self, ExitStatus, Output};
use std::time::Duration;

use cokern::kernel::Wait;
use cokern::net::Socket;
use cokern::{Cx, Error, Failure, Result};

use super::orphans;
use crate::backoff::with_backoff;
use crate::sockets::Kind;
use crate::table::Table;
use crate::{PipeReader, PipeWriter};

/// How long a cancelled call waits for the child that it has killed. One that is stuck in a driver
/// takes longer, and is reaped in the background.
const TIME_TO_DIE: Duration = Duration::from_secs(5);

/// The pipe to a child's standard input. Once the child has gone, writes fail with
/// [`Error::BrokenPipe`].
pub type ChildStdin = PipeWriter;
/// The pipe from a child's standard output.
pub type ChildStdout = PipeReader;
/// The pipe from a child's standard error.
pub type ChildStderr = PipeReader;

/// A child process, as [`std::process::Child`].
///
/// If it is dropped, the child runs on unless it has [`kill_on_drop`](super::Command::kill_on_drop).
/// Either way it is reaped within a second of its end.
#[derive(Debug)]
pub struct Child {
    /// Its input, if that is piped. Drop it to end the input.
    pub stdin: Option<ChildStdin>,
    /// Its output, if that is piped.
    pub stdout: Option<ChildStdout>,
    /// Its errors, if those are piped.
    pub stderr: Option<ChildStderr>,
    process: Process,
}

/// Has the destructor, so that the pipes can be moved out of a [`Child`].
#[derive(Debug)]
struct Process {
    /// `None` only while it is dropped.
    inner: Option<process::Child>,
    id: u32,
    kill_on_drop: bool,
}

impl Process {
    fn get(&mut self) -> &mut process::Child {
        self.inner.as_mut().expect("it has not been dropped")
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // An error means that it is not ours to reap or to kill, as in the child of a `fork`.
        if let Some(mut child) = self.inner.take()
            && matches!(child.try_wait(), Ok(None))
        {
            if self.kill_on_drop {
                let _ = child.kill();
            }
            orphans::reap_later(child);
        }
    }
}

/// Takes over our end of a pipe. The child's end has flags of its own, and stays blocking.
fn adopt<T: From<Socket>>(cx: &Cx, end: Option<impl Into<OwnedFd>>) -> Result<Option<T>> {
    end.map(|fd| Table::adopt(cx, fd, Kind::Pipe)).transpose()
}

/// Parks until a child that has not been reaped ends, if there is a descriptor to spare for that.
#[cfg(linux_calls)]
fn await_end(cx: &Cx, child: &process::Child, wait: &Wait<'_>) {
    use std::os::fd::AsFd;

    use rustix::process::{Pid, PidfdFlags, pidfd_open};
    if let Ok(pidfd) = pidfd_open(Pid::from_child(child), PidfdFlags::empty()) {
        let (source, interest) =
            (crate::sys::source_of(pidfd.as_fd()), cokern::poller::Interest::READABLE);
        // The caller meets a cancellation again, unless the child has ended in time.
        let _ = cx.park_on(wait, &mut [cokern::kernel::Watcher::new(source, interest)]);
    }
}

fn read_to_end(pipe: Option<PipeReader>) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if let Some(mut pipe) = pipe {
        pipe.read_to_end(&mut bytes)?;
    }
    Ok(bytes)
}

/// Reads both at once, since the child may be waiting for room in either.
fn read_both(cx: &Cx, pipes: [Option<PipeReader>; 2]) -> Result<[Vec<u8>; 2]> {
    let [first @ Some(_), second @ Some(_)] = pipes else {
        let [first, second] = pipes;
        return Ok([read_to_end(first)?, read_to_end(second)?]);
    };
    cx.scope(|scope| {
        let reader = cx.task().name("stderr").spawn_scoped(scope, |_| read_to_end(second));
        let reader = reader.map_err(|refused| refused.error)?;
        let first = read_to_end(first).inspect_err(|_| scope.cancel())?;
        match reader.join(cx) {
            Ok(second) => Ok([first, second?]),
            Err(Failure::Error(error)) => Err(error),
            Err(_) => Err(Error::Other),
        }
    })
}

impl Child {
    pub(super) fn new(cx: &Cx, mut child: process::Child, kill_on_drop: bool) -> Result<Self> {
        let pipes = (child.stdin.take(), child.stdout.take(), child.stderr.take());
        // Until the caller has the child, an error must not leave it running.
        let mut process = Process { id: child.id(), inner: Some(child), kill_on_drop: true };
        let (stdin, stdout, stderr) =
            (adopt(cx, pipes.0)?, adopt(cx, pipes.1)?, adopt(cx, pipes.2)?);
        process.kill_on_drop = kill_on_drop;
        Ok(Self { stdin, stdout, stderr, process })
    }

    /// Its process id. Once the child has been waited for, another process may get that.
    pub fn id(&self) -> u32 {
        self.process.id
    }

    /// Sends it `SIGKILL`, unless it has been waited for. It does not block.
    ///
    /// # Errors
    /// The system's, if the child has become another user's.
    pub fn kill(&mut self) -> Result<()> {
        Ok(self.process.get().kill()?)
    }

    /// Its status, if it has ended. It does not block.
    ///
    /// # Errors
    /// `ECHILD` if the program ignores `SIGCHLD`, or has reaped the child in another way.
    pub fn try_wait(&mut self) -> Result<Option<ExitStatus>> {
        Ok(self.process.get().try_wait()?)
    }

    /// Closes [`stdin`](Self::stdin), and blocks until the child has ended.
    ///
    /// # Errors
    /// As [`try_wait`](Self::try_wait) and [any blocking call](Cx#errors-of-blocking-calls). If it is
    /// cancelled or times out, the child runs on, and can be waited for again.
    #[track_caller]
    pub fn wait(&mut self, cx: &Cx) -> Result<ExitStatus> {
        cx.checkpoint("Child::wait")?;
        self.wait_as(cx, Wait::new("Child::wait"))
    }

    /// Closes [`stdin`](Self::stdin), reads [`stdout`](Self::stdout) and [`stderr`](Self::stderr) to
    /// their ends, and blocks until the child has ended.
    ///
    /// # Errors
    /// As [`wait`](Self::wait), or if there is no memory for the output or for a task to read it. After
    /// any error, cancellation included, the child is killed and reaped. Its own children are not.
    #[track_caller]
    pub fn wait_with_output(self, cx: &Cx) -> Result<Output> {
        let wait = Wait::new("Child::wait_with_output");
        self.finish_or_kill(cx, wait, |child| {
            child.stdin = None;
            let [stdout, stderr] = read_both(cx, [child.stdout.take(), child.stderr.take()])?;
            Ok(Output { status: child.wait_as(cx, wait)?, stdout, stderr })
        })
    }

    pub(super) fn wait_as(&mut self, cx: &Cx, wait: Wait<'_>) -> Result<ExitStatus> {
        self.stdin = None;
        if let Some(status) = self.try_wait()? {
            return Ok(status);
        }
        // Linux has an event for it, from 5.3. After that, the first try below succeeds.
        #[cfg(linux_calls)]
        await_end(cx, self.process.get(), &wait);
        with_backoff(cx, &wait, || self.try_wait()?.ok_or(Error::WouldBlock))
    }

    /// Runs `finish`, which waits for the child. If that fails, kills the child and reaps it.
    pub(super) fn finish_or_kill<T>(
        mut self,
        cx: &Cx,
        wait: Wait<'_>,
        finish: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        self.process.kill_on_drop = true;
        finish(&mut self).inspect_err(|_| {
            if self.try_wait() == Ok(None) && self.kill().is_ok() {
                let _ = cx.shield(|| self.wait_as(cx, wait.until(cx.now() + TIME_TO_DIE)));
            }
        })
    }
}
