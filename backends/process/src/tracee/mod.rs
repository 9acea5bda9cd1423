//! The real process: starting it, hearing of its calls, and steering its threads. Nothing here knows
//! of the simulator.
//!
//! A call arrives as a seccomp notification, which is the quickest way. ptrace is for what needs a
//! thread's registers: signals, new threads, `exec` and `rdtsc`.

mod affinity;
mod filter;
mod image;
mod memory;
mod spawn;
mod statuses;
mod sys;
mod thread;

use std::cell::{Cell, Ref, RefCell};
use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, ExitStatus};
use std::rc::Rc;

use libc::pid_t;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;

use crate::stop::{Result, Stop};
use affinity::Pin;
pub(crate) use filter::Filter;
pub(crate) use spawn::STACK_SIZE;
use statuses::Statuses;
pub(crate) use sys::SignalInfo;
pub(crate) use thread::{Event, RealThread, Request};

/// Why a thread has come to a halt.
#[derive(Clone, Copy)]
enum Halt {
    /// In a caught call, which has this id.
    Call(u64, Request),
    /// For ptrace, with this signal and, in the bits above it, this event.
    Traced(i32),
    Ended,
}

pub(crate) struct Tracee {
    id: pid_t,
    child: RefCell<Child>,
    /// `None` once the process has been reaped.
    statuses: RefCell<Option<Statuses>>,
    /// `None` until the filter is in place, and once the process has been reaped.
    listener: RefCell<Option<OwnedFd>>,
    /// What has been heard, and not yet asked for.
    halts: RefCell<BTreeMap<pid_t, Halt>>,
    pin: Cell<Option<Rc<Pin>>>,
}

impl Tracee {
    /// Starts a program. Its first thread is stopped before its first instruction.
    pub(crate) fn start(command: Command, filter: &Filter) -> io::Result<RealThread> {
        let pin = Cell::new(Pin::share());
        let child = spawn::spawn(command)?;
        let (id, child, (statuses, listener, halts)) =
            (child.id() as pid_t, RefCell::new(child), Default::default());
        let tracee = Rc::new(Self { id, child, statuses, listener, halts, pin });
        tracee.statuses.replace(Some(Statuses::watch(id)?));
        let thread = RealThread::new(tracee, id);
        thread.confine(filter)?;
        Ok(thread)
    }

    /// Its real id.
    pub(crate) fn id(&self) -> pid_t {
        self.id
    }

    /// Kills it, unless it has ended, and returns how it did.
    pub(crate) fn kill(&self) -> ExitStatus {
        // Unpinned first, so that the wait below lets the system move this thread to an idle processor.
        self.pin.take();
        let mut child = self.child.borrow_mut();
        _ = child.kill();
        self.statuses.take().into_iter().for_each(Statuses::finish);
        self.listener.take();
        child.wait().unwrap_or(ExitStatus::from_raw(libc::SIGKILL))
    }

    /// Once it has been reaped, its ids may be another process's.
    fn check_alive(&self) -> Result<()> {
        if self.statuses.borrow().is_some() { Ok(()) } else { Err(Stop::Ended) }
    }

    fn listener(&self) -> Result<Ref<'_, OwnedFd>> {
        Ref::filter_map(self.listener.borrow(), Option::as_ref).or(Err(Stop::Ended))
    }

    /// Waits until `thread` comes to a halt.
    fn await_halt(&self, thread: pid_t) -> Result<Halt> {
        self.check_alive()?;
        if let Some(halt) = self.halts.borrow_mut().remove(&thread) {
            return Ok(halt);
        }
        loop {
            match self.next_halt()? {
                (halted, halt) if halted == thread => return Ok(halt),
                (other, halt) => _ = self.halts.borrow_mut().insert(other, halt),
            }
        }
    }

    fn next_halt(&self) -> Result<(pid_t, Halt)> {
        let statuses = self.statuses.borrow();
        let statuses = statuses.as_ref().ok_or(Stop::Ended)?;
        while let Ok(listener) = self.listener() {
            let mut sources = [statuses.descriptor(), listener.as_fd()]
                .map(|source| PollFd::from_borrowed_fd(source, PollFlags::IN));
            match poll(&mut sources, None) {
                Err(Errno::INTR) => continue,
                outcome => outcome.map_err(io::Error::from)?,
            };
            if !sources[0].revents().is_empty() || !sources[1].revents().contains(PollFlags::IN) {
                break;
            }
            match sys::receive(listener.as_fd()) {
                Ok(call) => {
                    return Ok((call.pid as _, Halt::Call(call.id, Request::new(&call.data))));
                }
                // A signal has taken the thread out of its call.
                Err(error) if error.raw_os_error() == Some(libc::ENOENT) => {}
                Err(error) => return Err(error.into()),
            }
        }
        match statuses.take().ok_or(Stop::Ended)? {
            (thread, status) if libc::WIFSTOPPED(status) => Ok((thread, Halt::Traced(status >> 8))),
            (thread, status) if libc::WIFEXITED(status) => Ok((thread, Halt::Ended)),
            // A signal that ends one thread ends all.
            _ => Err(Stop::Ended),
        }
    }
}

impl Drop for Tracee {
    fn drop(&mut self) {
        self.kill();
    }
}
