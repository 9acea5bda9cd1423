//! One start of the program.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::ExitStatus;
use std::rc::Rc;
use std::task::Waker;

use cokern::net::Direction;
use cokern::{Cx, Instant, JoinHandle};
use cokern_mock::{Guest, HostAccess};

use super::activity::Activity;
use super::descriptors::Descriptors;
use super::open_file::{Object, OpenFile};
use super::output::Output;
use super::signals::{Effect, LAST_SIGNAL, Signal, Signals, bit};
use crate::stop::Result;
use crate::tracee::{RealThread, STACK_SIZE, Tracee};

/// The id of its user, and of its group.
pub(crate) const USER: u32 = 1000;
/// How many processors it is told of.
pub(crate) const PROCESSORS: u32 = 2;
pub(crate) const MEMORY: u64 = 8 << 30;
/// Each start has another id, which is this many times its number.
const ID_STEP: u32 = 100;

pub(crate) struct Process {
    pub(crate) cx: Cx,
    pub(crate) host: HostAccess,
    pub(crate) tracee: Rc<Tracee>,
    pub(crate) id: u32,
    pub(crate) started: Instant,
    pub(crate) executable: RefCell<PathBuf>,
    pub(crate) output: Rc<RefCell<Output>>,

    pub(crate) descriptors: RefCell<Descriptors>,
    pub(crate) directory: RefCell<PathBuf>,
    pub(crate) umask: Cell<u32>,
    /// The soft and the hard limit of each resource that has one.
    pub(crate) limits: RefCell<BTreeMap<u32, [u64; 2]>>,
    opened: Cell<u64>,

    /// Those that have not exited, by id.
    pub(crate) threads: RefCell<BTreeMap<u32, Rc<Thread>>>,
    pub(crate) last_thread: Cell<u32>,
    /// The tasks that serve all threads but the first.
    pub(crate) tasks: RefCell<Vec<JoinHandle<()>>>,
    /// Wakes the task that serves the first thread, which also attends to timers and to the end.
    pub(crate) main_task: Waker,
    /// In order of arrival.
    pub(crate) futex_waiters: RefCell<Vec<FutexWaiter>>,

    pub(crate) signals: RefCell<Signals>,
    pub(crate) signal_activity: Rc<Activity>,
    /// The test has sent it a signal, perhaps to make it exit.
    pub(crate) was_signalled: Cell<bool>,
    /// What `rdtsc` gave last.
    pub(crate) counter: Cell<u64>,
    pub(crate) ending: OnceCell<Ending>,
}

pub(crate) struct Thread {
    pub(crate) id: u32,
    pub(crate) real: RealThread,
    /// Empty until its task has started.
    pub(crate) waker: OnceCell<Waker>,
    pub(crate) name: Cell<[u8; 16]>,
    /// A copy of its real signal mask.
    pub(crate) mask: Cell<u64>,
    /// The address and the value of the mask that stands in for that during its call, as in `ppoll`.
    pub(crate) wait_mask: Cell<Option<(u64, u64)>>,
    /// The futex that is cleared and woken when it exits, or zero.
    pub(crate) exit_futex: Cell<u64>,
    /// How much it has done since it last let other tasks run.
    pub(crate) private_calls: Cell<u32>,
}

pub(crate) struct FutexWaiter {
    pub(crate) address: u64,
    pub(crate) bits: u32,
    pub(crate) thread: Rc<Thread>,
}

pub(crate) enum Ending {
    Exited(ExitStatus),
    /// With what it did that cannot be simulated.
    Refused(String),
    Cancelled,
}

impl Thread {
    pub(crate) fn new(id: u32, real: RealThread) -> Self {
        let (waker, name, mask, wait_mask, exit_futex, private_calls) = Default::default();
        Self { id, real, waker, name, mask, wait_mask, exit_futex, private_calls }
    }

    pub(crate) fn wake(&self) {
        self.waker.get().inspect(|waker| waker.wake_by_ref());
    }

    pub(crate) fn blocks(&self, signal: i32) -> bool {
        self.wait_mask.get().map_or(self.mask.get(), |(_, mask)| mask) & bit(signal) != 0
    }
}

impl Process {
    /// The caller is the host's first task.
    pub(crate) fn new(
        cx: &Cx,
        host: HostAccess,
        tracee: Rc<Tracee>,
        output: Rc<RefCell<Output>>,
    ) -> Result<Self> {
        let id = ID_STEP * host.start_number();
        let limits = [
            (libc::RLIMIT_STACK, [STACK_SIZE, u64::MAX]),
            (libc::RLIMIT_CORE, [0, u64::MAX]),
            (libc::RLIMIT_NOFILE, [1024, 65_536]),
        ];
        Ok(Self {
            cx: cx.clone(),
            host,
            tracee,
            id,
            started: cx.now(),
            executable: RefCell::default(),
            output,
            descriptors: RefCell::default(),
            directory: RefCell::new("/".into()),
            umask: Cell::new(0o022),
            limits: RefCell::new(limits.into()),
            opened: Cell::new(0),
            threads: RefCell::default(),
            last_thread: Cell::new(id),
            tasks: RefCell::default(),
            main_task: cx.waker()?,
            futex_waiters: RefCell::default(),
            signals: RefCell::default(),
            signal_activity: Rc::default(),
            was_signalled: Cell::new(false),
            counter: Cell::new(0),
            ending: OnceCell::new(),
        })
    }

    pub(crate) fn next_serial(&self) -> u64 {
        self.opened.replace(self.opened.get() + 1) + 1
    }

    pub(crate) fn limit(&self, resource: u32) -> [u64; 2] {
        self.limits.borrow().get(&resource).copied().unwrap_or([u64::MAX; 2])
    }

    pub(crate) fn free_descriptor(&self, least: i32) -> Result<i32> {
        self.descriptors.borrow().free(least, self.limit(libc::RLIMIT_NOFILE)[0])
    }

    pub(crate) fn file(&self, number: i32) -> Result<Rc<OpenFile>> {
        Ok(Rc::clone(&self.descriptors.borrow_mut().entry(number)?.file))
    }

    /// Gives `file` the lowest descriptor that is free.
    pub(crate) fn install(&self, file: Rc<OpenFile>, flags: i32) -> Result<u64> {
        let number = self.free_descriptor(0)?;
        self.descriptors.borrow_mut().set(number, file, flags & libc::O_CLOEXEC != 0);
        Ok(number as u64)
    }

    /// Makes a file of `object`, and installs it.
    pub(crate) fn open(&self, object: Object, flags: i32) -> Result<u64> {
        self.install(OpenFile::new(self, object, flags & !libc::O_CLOEXEC), flags)
    }

    /// Makes `signal` pending, and wakes the threads that may be waiting for it.
    pub(crate) fn raise(&self, signal: Signal) {
        let (mut signals, threads) = (self.signals.borrow_mut(), self.threads.borrow());
        let is_target = |thread: &&Rc<Thread>| signal.thread.is_none_or(|id| id == thread.id);
        let is_blocked =
            threads.values().find(is_target).is_some_and(|it| it.blocks(signal.number));
        if is_blocked || signals.effect(signal.number) != Effect::Ignored {
            signals.push(signal);
            self.signal_activity.notify(Direction::Read);
            threads.values().filter(is_target).for_each(|thread| thread.wake());
        }
    }

    /// The index of the pending signal that `thread` is to take next. As on Linux, one for the whole
    /// process goes to the first thread unless that blocks it.
    pub(crate) fn due_signal(&self, thread: &Thread) -> Option<usize> {
        let first_takes = |number| {
            let threads = self.threads.borrow();
            thread.id != self.id && threads.get(&self.id).is_some_and(|first| !first.blocks(number))
        };
        self.signals.borrow().find(thread.id, |signal| {
            !thread.blocks(signal.number)
                && (signal.thread.is_some() || !first_takes(signal.number))
        })
    }

    /// Raises the signals of the timers that have expired. Returns when the next one does.
    pub(crate) fn run_timers(&self) -> Instant {
        let (mut expired, mut next) = (Vec::new(), Instant::NEVER);
        for entry in self.signals.borrow_mut().timers.values_mut() {
            if let count @ 1.. = entry.timer.expire(self.cx.now()) {
                entry.overruns = count - 1;
                expired.extend(entry.signal);
            }
            next = next.min(entry.timer.due);
        }
        expired.into_iter().for_each(|signal| self.raise(signal));
        next
    }

    /// Ends the process, unless it has ended.
    pub(crate) fn end(&self, ending: Ending) {
        if self.ending.set(ending).is_ok() {
            self.tracee.kill();
            self.tasks.borrow().iter().for_each(JoinHandle::cancel);
            self.descriptors.take();
            self.main_task.wake_by_ref();
        }
    }
}

impl Guest for Process {
    fn signal(&self, number: i32) -> bool {
        if !(1..=LAST_SIGNAL).contains(&number) {
            return number == 0;
        }
        let effect = self.signals.borrow().effect(number);
        let is_awaited = self.threads.borrow().values().all(|thread| thread.blocks(number));
        let is_caught = is_awaited || matches!(effect, Effect::Handled | Effect::Ignored);
        if is_caught {
            self.was_signalled.set(true);
            self.raise(Signal::new(number, libc::SI_USER));
        }
        is_caught
    }

    fn kill(&self) {
        self.tracee.kill();
        // Its tasks stay until the run is over, but the real files that it has open need not.
        self.descriptors.take();
    }
}
