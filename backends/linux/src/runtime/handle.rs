//! The way to a runtime's cores, from anywhere.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicIsize, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::time::Instant;
use std::{fmt, mem, ptr};

use cokern::inspect::TaskId;
use cokern::kernel::{Priority, Probe};
use cokern::stack::MAX_NAME;
use cokern::{Cx, Error, Rejected, Result};

use super::board::{Board, Kind};
use super::job::{Job, JobHandle, Progress, Settings};
use super::pool::Place;
use super::watchdog::Watchdog;
use crate::origin::Origin;
use crate::sync::{Semaphore, lock};

thread_local! {
    /// The runtime and the core that this thread is.
    pub(super) static HERE: Cell<(*const Cores, usize)> = const { Cell::new((ptr::null(), 0)) };
}

pub(super) enum Mail {
    Start(Job),
    Cancel(TaskId),
}

/// What the threads of a runtime share.
pub(super) struct Cores {
    pub(super) board: Board<Mail>,
    pub(super) activity: Box<[Activity]>,
    /// Set before the board is closed: when the cores give up on their tasks, if ever.
    pub(super) deadline: OnceLock<Option<Instant>>,
    /// The child of a `fork` has none of the threads.
    pub(super) origin: Origin,
    /// A full pool may have no job left whose end would wake its submitters.
    pools: Mutex<Vec<Weak<Semaphore>>>,
    /// Jobs that could get no stack, and whose handles have not said so.
    pub(super) refused: AtomicIsize,
    pub(super) watchdog: Watchdog,
    turn: AtomicUsize,
}

/// What one core is doing, for when it is too busy to say.
#[derive(Default)]
#[repr(align(128))]
pub(super) struct Activity {
    pub(super) jobs: Mutex<BTreeMap<TaskId, Arc<Progress>>>,
    /// Set while the core has its kernel.
    pub(super) probe: Mutex<Option<Probe>>,
    /// It waits in its poller, with no task ready.
    pub(super) idle: AtomicBool,
}

/// Spawns jobs on a [`Runtime`](super::Runtime), from any task or thread. It does not keep the
/// runtime running.
#[derive(Clone)]
pub struct Handle(pub(super) Arc<Cores>);

impl Handle {
    pub(super) fn new(cores: usize, origin: Origin) -> Result<Self> {
        Ok(Self(Arc::new(Cores {
            board: Board::new(cores),
            activity: (0..cores).map(|_| Activity::default()).collect(),
            deadline: OnceLock::new(),
            origin,
            pools: Mutex::default(),
            refused: AtomicIsize::new(0),
            watchdog: Watchdog::new()?,
            turn: AtomicUsize::new(0),
        })))
    }

    /// The number of cores.
    pub fn cores(&self) -> usize {
        self.0.activity.len()
    }

    /// The core that the caller is on, counted from zero; `None` if it is on none of this runtime's.
    pub fn current_core(&self) -> Option<usize> {
        let (cores, core) = HERE.get();
        ptr::eq(cores, Arc::as_ptr(&self.0)).then_some(core)
    }

    /// Starts making a job with a name, a core, a stack size or a priority of its own.
    pub fn job(&self) -> JobBuilder<'_> {
        JobBuilder { handle: self, core: None, settings: Settings::default(), place: None }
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

    /// Has a pool's `places` closed when the runtime is.
    pub(super) fn enrol(&self, places: &Arc<Semaphore>) {
        let mut pools = lock(&self.0.pools);
        if self.0.deadline.get().is_some() {
            return places.close();
        }
        if pools.len() == pools.capacity() {
            pools.retain(|pool| pool.strong_count() > 0);
        }
        pools.push(Arc::downgrade(places));
    }

    /// Refuses new jobs, and tells the cores to shut down.
    pub(super) fn close(&self, deadline: Option<Instant>) {
        self.0.deadline.get_or_init(|| deadline);
        let pools = mem::take(&mut *lock(&self.0.pools));
        pools.iter().filter_map(Weak::upgrade).for_each(|places| places.close());
        self.0.board.close();
    }

    /// Takes the jobs that are still queued on `core`.
    pub(super) fn unstarted(&self, core: usize) -> impl Iterator<Item = Job> {
        self.0.board.drain(core).into_iter().filter_map(|mail| match mail {
            Mail::Start(job) => Some(job),
            Mail::Cancel(_) => None,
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
    pub(super) place: Option<Place>,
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
        let Self { handle, core, settings, place } = self;
        if let Err(error) = handle.0.origin.check() {
            return Err(Rejected::new(function, error));
        }
        let next = || handle.0.turn.fetch_add(1, Ordering::Relaxed) % handle.cores();
        let (core, kind) = match core {
            Some(core) => (core, Kind::Bound),
            None => (handle.current_core().unwrap_or_else(next), Kind::Loose),
        };
        if core >= handle.cores() {
            return Err(Rejected::new(function, Error::InvalidInput));
        }
        if settings.name.len() > MAX_NAME {
            return Err(Rejected::new(function, Error::NameTooLong));
        }
        let job = JobHandle::new(handle.clone(), settings, place);
        (handle.0.board.post(core, kind, function, |function| Mail::Start(job.pack(function))))
            .map_err(|value| Rejected::new(value, Error::Closed))?;
        Ok(job)
    }
}
