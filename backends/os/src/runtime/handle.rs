//! The state that a runtime's threads share, and spawning jobs through it.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicIsize, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::{fmt, mem, ptr};

use cokern::inspect::TaskId;
use cokern::kernel::{Priority, Probe};
use cokern::machine::simulated_caller;
use cokern::stack::MAX_NAME;
use cokern::{Cx, Error, Instant, Rejected, Result};

use super::drain::Drain;
use super::job::{Job, JobHandle, Progress, Settings};
use super::pool::Permit;
use super::queues::{JobQueues, Placement};
use super::watchdog::Watchdog;
use crate::sync::{PermitCounter, lock};
use crate::sys::Origin;

thread_local! {
    /// The runtime that this thread belongs to, and its core number. Null on other threads.
    pub(super) static CURRENT_CORE: Cell<(*const Cores, usize)> =
        const { Cell::new((ptr::null(), 0)) };
}

pub(super) enum Command {
    Start(Job),
    Cancel(TaskId),
    Drain,
}

/// What the threads of a runtime share.
pub(super) struct Cores {
    pub(super) queues: JobQueues<Command>,
    pub(super) activity: Box<[Activity]>,
    /// When a shutdown gives up on the tasks, if ever. Set before the queues are closed.
    pub(super) deadline: OnceLock<Instant>,
    pub(super) drain: Drain,
    /// Checked before each use, since the child of a `fork` has none of the threads.
    pub(super) origin: Origin,
    /// Closed with the runtime. A pool with no running job would otherwise never wake its
    /// submitters.
    pools: Mutex<Vec<Weak<PermitCounter>>>,
    /// The number of jobs that got no stack, less those whose `join` has returned that error.
    pub(super) refused: AtomicIsize,
    /// A simulated runtime has none.
    pub(super) watchdog: Option<Watchdog>,
    /// Counts round-robin, for jobs that are spawned from outside the runtime.
    next_core: AtomicUsize,
}

/// What one core is doing, for other threads: the watchdog, pools, and a shutdown that times out.
#[derive(Default)]
#[repr(align(128))]
pub(super) struct Activity {
    pub(super) jobs: Mutex<BTreeMap<TaskId, Arc<Progress>>>,
    /// For sampling the running task. Set while the core's kernel exists.
    pub(super) probe: Mutex<Option<Probe>>,
    /// It waits in its poller, with no task ready.
    pub(super) idle: AtomicBool,
    /// The address of its kernel, or zero. Simulated cores share a thread, so only this tells them apart.
    pub(super) kernel: AtomicUsize,
}

/// Spawns jobs on a [`Runtime`](super::Runtime), from any task or thread. It does not keep the
/// runtime running.
#[derive(Clone)]
pub struct Handle(pub(super) Arc<Cores>);

impl Handle {
    pub(super) fn new(cores: usize, origin: Origin, is_simulated: bool) -> Result<Self> {
        Ok(Self(Arc::new(Cores {
            queues: JobQueues::new(cores),
            activity: (0..cores).map(|_| Activity::default()).collect(),
            deadline: OnceLock::new(),
            drain: Drain::default(),
            origin,
            pools: Mutex::default(),
            refused: AtomicIsize::new(0),
            watchdog: (!is_simulated).then(Watchdog::new).transpose()?,
            next_core: AtomicUsize::new(0),
        })))
    }

    pub(super) fn is_simulated(&self) -> bool {
        self.0.watchdog.is_none()
    }

    /// The number of cores.
    pub fn cores(&self) -> usize {
        self.0.activity.len()
    }

    /// The core that the caller is on, counted from zero; `None` if it is on none of this runtime's.
    pub fn current_core(&self) -> Option<usize> {
        if self.is_simulated() {
            let own = simulated_caller()?.kernel_address();
            return self
                .0
                .activity
                .iter()
                .position(|core| core.kernel.load(Ordering::Relaxed) == own);
        }
        let (cores, core) = CURRENT_CORE.get();
        ptr::eq(cores, Arc::as_ptr(&self.0)).then_some(core)
    }

    /// Starts making a job with a name, a core, a stack size or a priority of its own.
    pub fn job(&self) -> JobBuilder<'_> {
        JobBuilder { handle: self, core: None, settings: Settings::default(), permit: None }
    }

    /// Spawns a job on any core.
    ///
    /// # Errors
    /// As [`JobBuilder::spawn`].
    pub fn spawn<F, T>(&self, function: F) -> Result<JobHandle<T>, Rejected<F>>
    where
        F: FnOnce(&Cx) -> T + Send + 'static,
        T: Send + 'static,
    {
        self.job().spawn(function)
    }

    /// Arranges for a pool's `permits` to be closed when the runtime is.
    pub(super) fn register_pool(&self, permits: &Arc<PermitCounter>) {
        let mut pools = lock(&self.0.pools);
        if self.0.deadline.get().is_some() {
            return permits.close();
        }
        if pools.len() == pools.capacity() {
            pools.retain(|pool| pool.strong_count() > 0);
        }
        pools.push(Arc::downgrade(permits));
    }

    /// Tells the cores to begin a drain.
    pub(super) fn begin_drain(&self) {
        for core in 0..self.cores() {
            // It is refused only if a core has failed, which has ended the drain.
            let _ = self.0.queues.push(core, Placement::Urgent, (), |()| Command::Drain);
        }
    }

    /// Refuses new jobs, and tells the cores to shut down.
    pub(super) fn close(&self, deadline: Instant) {
        self.0.deadline.get_or_init(|| deadline);
        let pools = mem::take(&mut *lock(&self.0.pools));
        pools.iter().filter_map(Weak::upgrade).for_each(|permits| permits.close());
        self.0.queues.close();
        self.0.drain.end();
    }

    /// Takes the jobs that are still queued on `core`.
    pub(super) fn unstarted(&self, core: usize) -> impl Iterator<Item = Job> {
        self.0.queues.drain(core).into_iter().filter_map(|command| match command {
            Command::Start(job) => Some(job),
            Command::Cancel(_) | Command::Drain => None,
        })
    }
}

impl fmt::Debug for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Handle").field("cores", &self.cores()).finish_non_exhaustive()
    }
}

/// The settings of a new job. Made by [`Handle::job`].
#[derive(Debug)]
#[must_use]
pub struct JobBuilder<'a> {
    handle: &'a Handle,
    core: Option<usize>,
    settings: Settings,
    pub(super) permit: Option<Permit>,
}

impl JobBuilder<'_> {
    /// Names its task, for dumps, the watchdog and shutdown.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.settings.name = name.into();
        self
    }

    /// Lets only `core` start it.
    #[doc(alias = "spawn_on")]
    pub fn core(mut self, core: usize) -> Self {
        self.core = Some(core);
        self
    }

    /// Sets the size of its task's stack.
    pub fn stack_size(mut self, bytes: usize) -> Self {
        self.settings.stack_size = Some(bytes);
        self
    }

    /// Sets its task's priority, which counts once it has started.
    pub fn priority(mut self, priority: Priority) -> Self {
        self.settings.priority = priority;
        self
    }

    /// Queues the job, and does not block. The queue has no limit; a [`Pool`](super::Pool) has.
    ///
    /// Without a chosen core it is queued on the caller's, or on each in turn from elsewhere, and
    /// any idle core may steal it.
    ///
    /// # Errors
    /// Hands `function` back with [`Error::Closed`] once shutdown has begun, [`Error::InvalidInput`]
    /// if there is no such core, [`Error::NameTooLong`] or [`Error::Forked`]. When stacks run out, the job
    /// waits for a task to end. If none that could make room exists, [`join`](JobHandle::join) says so.
    pub fn spawn<F, T>(self, function: F) -> Result<JobHandle<T>, Rejected<F>>
    where
        F: FnOnce(&Cx) -> T + Send + 'static,
        T: Send + 'static,
    {
        let Self { handle, core, settings, permit } = self;
        if let Err(error) = handle.0.origin.check() {
            return Err(Rejected::new(function, error));
        }
        let next = || handle.0.next_core.fetch_add(1, Ordering::Relaxed) % handle.cores();
        let (core, placement) = match core {
            Some(core) => (core, Placement::Pinned),
            None => (handle.current_core().unwrap_or_else(next), Placement::Stealable),
        };
        if core >= handle.cores() {
            return Err(Rejected::new(function, Error::InvalidInput));
        }
        if settings.name.len() > MAX_NAME {
            return Err(Rejected::new(function, Error::NameTooLong));
        }
        let job = JobHandle::new(handle.clone(), settings, permit);
        (handle
            .0
            .queues
            .push(core, placement, function, |function| Command::Start(job.pack(function))))
        .map_err(|value| Rejected::new(value, Error::Closed))?;
        Ok(job)
    }
}
