//! A call in progress: its arguments, its step in the simulation, and its waits.

use std::cell::Cell;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::rc::Rc;

use cokern::kernel::Wait;
use cokern::machine::{Files, LocalSockets};
use cokern::net::Sockets;
use cokern::{Cx, Error, Instant};

use crate::state::activity::Watches;
use crate::state::open_file::{Object, OpenFile};
use crate::state::overlay::Place;
use crate::state::process::{Process, Thread};
use crate::stop::{Result, Stop, fail};
use crate::tracee::{Request, Tracee};

pub(super) struct Call<'a> {
    pub(super) process: &'a Rc<Process>,
    pub(super) thread: &'a Rc<Thread>,
    pub(super) cx: &'a Cx,
    pub(super) memory: &'a Tracee,
    pub(super) name: &'static str,
    pub(super) request: Request,
    pub(super) args: [u64; 6],
    pub(super) has_stepped: Cell<bool>,
    /// It may have let another thread go on.
    pub(super) has_woken: Cell<bool>,
    /// The last path that it has looked up in vain. The disk never hears of that, so cannot trace it.
    pub(super) missing: Cell<Option<PathBuf>>,
}

impl<'a> Call<'a> {
    pub(super) fn new(
        process: &'a Rc<Process>,
        thread: &'a Rc<Thread>,
        name: &'static str,
        request: Request,
    ) -> Self {
        let (cx, memory, args) = (&process.cx, &*process.tracee, request.arguments);
        let (has_stepped, has_woken, missing) = Default::default();
        Self { process, thread, cx, memory, name, request, args, has_stepped, has_woken, missing }
    }

    /// An argument of type `int`, whose upper half is undefined.
    pub(super) fn int(&self, index: usize) -> i32 {
        self.args[index] as i32
    }

    /// Makes the call a step of the run, if it is none yet: a line in the trace, before which other
    /// tasks may run.
    pub(super) fn step(&self) -> Result<()> {
        if !self.has_stepped.replace(true) {
            self.thread.private_calls.set(0);
            self.cx.checkpoint(self.name)?;
        }
        self.check_running()
    }

    /// Another thread may have ended the process while this one let it run.
    pub(super) fn check_running(&self) -> Result<()> {
        if self.process.ending.get().is_none() { Ok(()) } else { Err(Stop::Ended) }
    }

    pub(super) fn wait(&self) -> Wait<'static> {
        Wait::new(self.name)
    }

    /// Adds to its line in the trace, if it has one.
    pub(super) fn describe(&self, detail: impl std::fmt::Display) {
        if self.has_stepped.get() {
            self.process.host.describe(detail);
        }
    }

    /// The host's disk. To use that is a step.
    pub(super) fn disk(&self) -> Result<&'a dyn Files> {
        self.step()?;
        Ok(self.cx.files().ok_or(Error::Unsupported)?)
    }

    pub(super) fn sockets(&self) -> Result<&'a dyn Sockets> {
        Ok(self.cx.sockets()?)
    }

    pub(super) fn local_sockets(&self) -> Result<&'a dyn LocalSockets> {
        Ok(self.cx.process().ok_or(Error::Unsupported)?.local_sockets())
    }

    /// The file of the descriptor in an argument. To use one that can change is a step.
    pub(super) fn file(&self, index: usize) -> Result<Rc<OpenFile>> {
        let file = self.process.file(self.int(index))?;
        if !matches!(file.object, Object::Real(..) | Object::Generated(..) | Object::Directory(..))
        {
            self.step()?;
            self.describe(self.int(index));
        }
        Ok(file)
    }

    pub(super) fn read_path(&self, address: u64) -> Result<PathBuf> {
        Ok(OsString::from_vec(self.memory.read_string(address)?).into())
    }

    /// Where the path at `address` leads, from the directory with the descriptor `base`.
    pub(super) fn place(&self, base: i32, address: u64, follows: bool) -> Result<Place> {
        let path = self.read_path(address)?;
        let base = if path.is_absolute() || base == libc::AT_FDCWD {
            self.process.directory.borrow().clone()
        } else if let Object::Directory(base, _) = &self.process.file(base)?.object {
            base.borrow().clone()
        } else {
            return fail(libc::ENOTDIR);
        };
        let place = self.process.resolve(&base, &path, follows);
        if !place.as_ref().is_ok_and(|place| !place.entry.is_missing()) {
            self.missing.set(Some(path));
        }
        place
    }

    /// Repeats `attempt` until it gives a value, or until `deadline`. Between attempts it waits for what
    /// the last one has put in its `Watches`, or for the thread to be woken. A signal ends it.
    pub(super) fn block<T>(
        &self,
        deadline: Instant,
        mut attempt: impl FnMut(&mut Watches) -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        let Self { process, thread, cx, .. } = *self;
        loop {
            let (next_timer, mut watches) = (process.run_timers(), Watches::new());
            let value = attempt(&mut watches)?;
            if value.is_some() || cx.now() >= deadline {
                return Ok(value);
            } else if process.due_signal(thread).is_some() {
                return Err(Stop::Interrupted);
            }
            self.step()?;
            watches.add_time(deadline);
            if thread.id == process.id {
                watches.add_time(next_timer);
            }
            let wait = self.wait().until(watches.deadline);
            watches.during(thread.id, &cx.waker()?, || park(cx, &wait))?;
            self.check_running()?;
        }
    }

    /// [`Self::block`] for a call that is never made again after a signal.
    pub(super) fn block_once<T>(
        &self,
        deadline: Instant,
        attempt: impl FnMut(&mut Watches) -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        match self.block(deadline, attempt) {
            Err(Stop::Interrupted) => fail(libc::EINTR),
            outcome => outcome,
        }
    }

    /// Repeats `attempt` while that fails with `EAGAIN`, as a blocking call on `file` does.
    pub(super) fn retry<T>(
        &self,
        file: &OpenFile,
        wanted: u32,
        deadline: Instant,
        mut attempt: impl FnMut() -> Result<T>,
    ) -> Result<T> {
        let is_timed = deadline != Instant::NEVER;
        let deadline = if file.has_flag(libc::O_NONBLOCK) { Instant::ZERO } else { deadline };
        let once = |watches: &mut Watches| {
            file.poll(self.process, self.thread, wanted, watches)?;
            match attempt() {
                Err(Stop::Errno(libc::EAGAIN)) => Ok(None),
                outcome => outcome.map(Some),
            }
        };
        let value =
            if is_timed { self.block_once(deadline, once) } else { self.block(deadline, once) };
        value?.ok_or(Stop::Errno(libc::EAGAIN))
    }
}

/// Parks until the task is woken, or until the wait's deadline.
pub(super) fn park(cx: &Cx, wait: &Wait<'_>) -> Result<()> {
    let mut has_parked = false;
    match cx.park_until(wait, || std::mem::replace(&mut has_parked, true).then_some(())) {
        Ok(()) | Err(Error::TimedOut) if cx.closes_by().is_none() => Ok(()),
        _ => Err(Stop::Cancelled),
    }
}
