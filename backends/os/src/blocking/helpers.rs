//! The pools of helper threads.

#![allow(unsafe_code)]

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::mem;
use std::num::NonZeroUsize;
use std::panic::{self, AssertUnwindSafe};
use std::rc::Rc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::task::Waker;
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use cokern::{Cx, Error, Result};

use crate::sync::lock;
use crate::sys::PerProcess;
use crate::{sys, threads};

static THREAD_LIMIT: AtomicUsize = AtomicUsize::new(256);
static IDLE_MILLIS: AtomicU64 = AtomicU64::new(10_000);

/// Selects a pool. Each has its own threads and limit, so that work which hangs in one cannot
/// starve the others.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// The closures of `unblock`.
    Closures,
    Files,
    /// Host name lookups.
    Names,
    /// Calls that wait for another process: those on a device, or a close that lingers.
    Peers,
    /// Starting a child process.
    Children,
}

/// Starting a child takes mostly processor time, so a burst of them gains nothing from more threads.
const MOST_THREADS_FOR_CHILDREN: usize = 4;

/// Sets the most helper threads that run closures at once; 256 at first. Files, host names and
/// devices each have as many again, and starting child processes has four. Work in progress is not affected.
pub fn set_thread_limit(threads: NonZeroUsize) {
    THREAD_LIMIT.store(threads.get(), Ordering::Relaxed);
    for pool in Pool::all() {
        let mut state = lock(&pool.state);
        // If no thread can be started, the running ones get to the queued work later.
        let _ = pool.start_threads(&mut state);
        state.idle.iter().for_each(Thread::unpark);
    }
}

/// Sets how long a helper thread waits for more work before it ends; ten seconds at first.
pub fn set_idle_timeout(time: Duration) {
    IDLE_MILLIS.store(time.as_millis().try_into().unwrap_or(u64::MAX), Ordering::Relaxed);
    Pool::all().iter().for_each(|pool| lock(&pool.state).idle.iter().for_each(Thread::unpark));
}

/// The number of helper threads, busy or idle.
pub fn threads() -> usize {
    Pool::all().iter().map(|pool| lock(&pool.state).threads).sum()
}

pub(super) type Work<'a> = Box<dyn FnOnce() + Send + 'a>;

struct Job {
    work: Work<'static>,
    progress: Arc<Progress>,
}

/// What a job and its [`WorkHandle`] share.
struct Progress {
    done: AtomicBool,
    awaits_tasks: AtomicBool,
    waker: Mutex<Option<Waker>>,
}

thread_local! {
    /// The job that this helper thread is running.
    static CURRENT_JOB: RefCell<Weak<Progress>> = const { RefCell::new(Weak::new()) };
}

/// Runs `f`, which waits for tasks to end. On a helper thread it flags the current job meanwhile,
/// so that a shutdown does not wait for that job in turn, which would deadlock.
pub(crate) fn while_awaiting_tasks<T>(f: impl FnOnce() -> T) -> T {
    let job = CURRENT_JOB.try_with(|job| job.borrow().upgrade()).ok().flatten();
    let mark = |on| job.iter().for_each(|job| job.awaits_tasks.store(on, Ordering::Relaxed));
    mark(true);
    let value = f();
    mark(false);
    value
}

#[derive(Default)]
struct Pool {
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// In order of arrival. Each job has a parked task or a descriptor, which bounds the length.
    queue: BTreeMap<u64, Job>,
    submitted: u64,
    threads: usize,
    busy: usize,
    /// Its threads are few and never exit: to `PR_SET_PDEATHSIG`, each is the parent of the children
    /// that it has started.
    starts_children: bool,
    /// Longest idle first. Work goes to the last, so that spare threads time out and exit.
    idle: VecDeque<Thread>,
}

/// Work that has been submitted.
pub(super) struct WorkHandle {
    place: Place,
    progress: Arc<Progress>,
}

/// Where work lies until it starts.
enum Place {
    Pool(&'static Pool, u64),
    /// With the simulated thread that has been started for it.
    Simulated(Rc<Cell<Option<Work<'static>>>>),
}

/// Makes sure that work is gone after its start has failed or panicked, since it may borrow.
struct Withdraw<'a>(&'a WorkHandle);

impl Drop for Withdraw<'_> {
    fn drop(&mut self) {
        if !self.0.withdraw() && !self.0.is_done() {
            cokern::report(format_args!("a simulated thread runs although its start has failed"));
            std::process::abort();
        }
    }
}

impl Progress {
    fn new(waker: Waker) -> Arc<Self> {
        let (done, awaits_tasks) = Default::default();
        Arc::new(Self { done, awaits_tasks, waker: Mutex::new(Some(waker)) })
    }

    fn finish(&self) {
        self.done.store(true, Ordering::Release);
        let waker = lock(&self.waker).take();
        waker.into_iter().for_each(Waker::wake);
    }
}

/// Only the destructor of a result that nobody waits for can still panic here.
fn run(work: Work<'_>) {
    mem::forget(panic::catch_unwind(AssertUnwindSafe(work)));
}

impl WorkHandle {
    /// Queues `work` for the calling task, which is woken when it is done. In a simulation it gets a
    /// simulated thread, unless it would reach the real machine on cokern's behalf.
    pub(super) fn submit(cx: &Cx, purpose: Purpose, work: Work<'static>) -> Result<Self> {
        let Some(process) = cx.process() else {
            return Self::submit_to_pool(purpose, work, cx.waker()?);
        };
        if purpose != Purpose::Closures {
            return Err(Error::Unsupported);
        }
        let (progress, work) = (Progress::new(cx.waker()?), Rc::new(Cell::new(Some(work))));
        let handle =
            Self { place: Place::Simulated(Rc::clone(&work)), progress: Arc::clone(&progress) };
        let helper = move |_: &Cx| work.take().map(run).map_or((), |()| progress.finish());
        let unless_started = Withdraw(&handle);
        process.start_thread("helper", Box::new(helper))?;
        mem::forget(unless_started);
        Ok(handle)
    }

    /// Queues `work`. `waker` is woken when it is done.
    pub(super) fn submit_to_pool(
        purpose: Purpose,
        work: Work<'static>,
        waker: Waker,
    ) -> Result<Self> {
        let progress = Progress::new(waker);
        let pool = &Pool::all()[purpose as usize];
        let mut state = lock(&pool.state);
        state.submitted += 1;
        let number = state.submitted;
        state.queue.insert(number, Job { work, progress: Arc::clone(&progress) });
        if let Err(error) = pool.start_threads(&mut state)
            && state.threads == 0
        {
            let _job = state.queue.remove(&number);
            drop(state);
            return Err(error);
        }
        let idle = state.idle.pop_back();
        drop(state);
        idle.inspect(Thread::unpark);
        Ok(Self { place: Place::Pool(pool, number), progress })
    }

    /// [`submit`](Self::submit) for work that borrows.
    ///
    /// # Safety
    /// What `work` borrows stays valid until [`is_done`](Self::is_done) or
    /// [`withdraw`](Self::withdraw) has returned true. After an error, `work` has been dropped.
    pub(super) unsafe fn submit_borrowed(
        cx: &Cx,
        purpose: Purpose,
        work: Work<'_>,
    ) -> Result<Self> {
        // SAFETY: those two return true only once the work has been dropped.
        Self::submit(cx, purpose, unsafe { mem::transmute::<Work<'_>, Work<'static>>(work) })
    }

    /// Whether the work has run, and has been dropped.
    pub(super) fn is_done(&self) -> bool {
        self.progress.done.load(Ordering::Acquire)
    }

    /// Whether the work is inside [`while_awaiting_tasks`].
    pub(super) fn awaits_tasks(&self) -> bool {
        self.progress.awaits_tasks.load(Ordering::Relaxed)
    }

    /// Replaces the waker. Check [`is_done`](Self::is_done) afterwards: the old one may have had
    /// the wake.
    pub(super) fn set_waker(&self, waker: Waker) {
        let _earlier = lock(&self.progress.waker).replace(waker);
    }

    /// Drops the work and returns true, unless it has started.
    pub(super) fn withdraw(&self) -> bool {
        let work = match &self.place {
            Place::Pool(pool, number) => lock(&pool.state).queue.remove(number).map(|job| job.work),
            Place::Simulated(work) => work.take(),
        };
        work.is_some()
    }
}

impl Pool {
    /// Indexed by [`Purpose`]. The child of a `fork` gets new pools: the parent's have no threads
    /// there, and may be locked.
    fn all() -> &'static [Self; 5] {
        static POOLS: PerProcess<[Pool; 5]> = PerProcess::new();
        POOLS.get_or_init(|| {
            let pools = <[Pool; 5]>::default();
            lock(&pools[Purpose::Children as usize].state).starts_children = true;
            pools
        })
    }

    /// Starts threads until all queued work has one, or the limit is reached.
    fn start_threads(&'static self, state: &mut State) -> Result<()> {
        let wanted = (state.busy + state.queue.len()).min(state.limit());
        while state.threads < wanted {
            sys::with_signals_blocked(|| threads::spawn("helper", || self.run_helper()))?;
            state.threads += 1;
        }
        Ok(())
    }

    fn run_helper(&self) {
        // Affinity is inherited, and the thread that started this one may be pinned to a processor.
        let _ = threads::unpin();
        let mut state = lock(&self.state);
        while !state.is_over_limit() {
            let Some((_, Job { work, progress })) = state.queue.pop_first() else {
                let wanted;
                (state, wanted) = self.wait_for_work(state);
                if wanted {
                    continue;
                }
                break;
            };
            state.busy += 1;
            drop(state);
            CURRENT_JOB.set(Arc::downgrade(&progress));
            run(work);
            // Become idle before waking the task, so that its next call reuses this thread.
            state = lock(&self.state);
            state.busy -= 1;
            state.idle.push_back(thread::current());
            drop(state);
            progress.finish();
            state = lock(&self.state);
            state.stop_idling();
        }
        state.threads -= 1;
        // This thread may have been woken for a job that it will not run, so wake another.
        if !state.queue.is_empty() {
            state.idle.pop_back().inspect(Thread::unpark);
        }
    }

    /// Waits for work, and returns whether some has come.
    fn wait_for_work<'a>(
        &'a self,
        mut state: MutexGuard<'a, State>,
    ) -> (MutexGuard<'a, State>, bool) {
        let since = Instant::now();
        loop {
            let left = state.idle_timeout().saturating_sub(since.elapsed());
            if !state.queue.is_empty() || state.is_over_limit() || left.is_zero() {
                let wanted = !state.queue.is_empty();
                return (state, wanted);
            }
            state.idle.push_back(thread::current());
            drop(state);
            thread::park_timeout(left);
            state = lock(&self.state);
            state.stop_idling();
        }
    }
}

impl State {
    fn limit(&self) -> usize {
        if self.starts_children {
            MOST_THREADS_FOR_CHILDREN
        } else {
            THREAD_LIMIT.load(Ordering::Relaxed)
        }
    }

    fn idle_timeout(&self) -> Duration {
        let configured = Duration::from_millis(IDLE_MILLIS.load(Ordering::Relaxed));
        if self.starts_children { Duration::MAX } else { configured }
    }

    fn is_over_limit(&self) -> bool {
        self.threads > self.limit()
    }

    /// Takes the calling thread out of `idle`, unless whoever woke it has.
    fn stop_idling(&mut self) {
        let own = thread::current().id();
        if let Some(index) = self.idle.iter().rposition(|thread| thread.id() == own) {
            self.idle.remove(index);
        }
    }
}
