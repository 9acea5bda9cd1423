//! The pool of helper threads.

#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::task::Waker;
use std::time::Duration;
use std::{mem, process};

use cokern::Result;

use crate::sync::lock;
use crate::{mask, threads};

static THREAD_LIMIT: AtomicUsize = AtomicUsize::new(256);
static IDLE_MILLIS: AtomicU64 = AtomicU64::new(10_000);

/// Sets the most helper threads that run at once; 256 at first. Work in progress is not affected.
pub fn set_thread_limit(threads: NonZeroUsize) {
    THREAD_LIMIT.store(threads.get(), Ordering::Relaxed);
    let pool = Pool::get();
    // Work that gets no new thread still has those that are running.
    let _ = pool.staff(&mut lock(&pool.state));
    pool.work_or_settings.notify_all();
}

/// Sets how long a helper thread waits for more work before it ends; ten seconds at first.
pub fn set_idle_timeout(time: Duration) {
    let pool = Pool::get();
    let _state = lock(&pool.state);
    IDLE_MILLIS.store(time.as_millis().try_into().unwrap_or(u64::MAX), Ordering::Relaxed);
    pool.work_or_settings.notify_all();
}

/// The number of helper threads, busy or idle.
pub fn threads() -> usize {
    lock(&Pool::get().state).threads
}

pub(super) type Work<'a> = Box<dyn FnOnce() + Send + 'a>;

struct Job {
    work: Work<'static>,
    done: Arc<AtomicBool>,
    waker: Waker,
}

struct Pool {
    process: u32,
    state: Mutex<State>,
    work_or_settings: Condvar,
}

#[derive(Default)]
struct State {
    /// By order of arrival. Each has a parked task, which bounds their number.
    queue: BTreeMap<u64, Job>,
    submitted: u64,
    threads: usize,
    busy: usize,
}

/// Work that has been submitted.
pub(super) struct Ticket {
    pool: &'static Pool,
    number: u64,
    done: Arc<AtomicBool>,
}

impl Ticket {
    /// Queues `work`. `waker` is woken when it is done.
    pub(super) fn submit(work: Work<'static>, waker: Waker) -> Result<Self> {
        let (pool, done) = (Pool::get(), Arc::new(AtomicBool::new(false)));
        let mut state = lock(&pool.state);
        state.submitted += 1;
        let number = state.submitted;
        state.queue.insert(number, Job { work, done: Arc::clone(&done), waker });
        if let Err(error) = pool.staff(&mut state)
            && state.threads == 0
        {
            let _job = state.queue.remove(&number);
            drop(state);
            return Err(error);
        }
        drop(state);
        pool.work_or_settings.notify_one();
        Ok(Self { pool, number, done })
    }

    /// Whether the work has run, and has been dropped.
    pub(super) fn is_done(&self) -> bool {
        self.done.load(Ordering::Acquire)
    }

    /// Drops the work and returns true, unless it has started.
    pub(super) fn withdraw(&self) -> bool {
        let job = lock(&self.pool.state).queue.remove(&self.number);
        job.is_some()
    }
}

impl Pool {
    /// The child of a `fork` gets a new pool: the old one has no threads there, and may be locked.
    fn get() -> &'static Self {
        static CURRENT: AtomicPtr<Pool> = AtomicPtr::new(std::ptr::null_mut());
        let process = process::id();
        loop {
            let known = CURRENT.load(Ordering::Acquire);
            // SAFETY: a pool that has been published is never freed.
            if let Some(pool) = unsafe { known.as_ref() }.filter(|pool| pool.process == process) {
                return pool;
            }
            let pool = Self { process, state: Mutex::default(), work_or_settings: Condvar::new() };
            let pool = Box::into_raw(Box::new(pool));
            if CURRENT.compare_exchange(known, pool, Ordering::Release, Ordering::Relaxed).is_err()
            {
                // SAFETY: no other thread has seen it.
                drop(unsafe { Box::from_raw(pool) });
            }
        }
    }

    /// Starts threads until all queued work has one, or the limit is reached.
    fn staff(&'static self, state: &mut State) -> Result<()> {
        let wanted = (state.busy + state.queue.len()).min(THREAD_LIMIT.load(Ordering::Relaxed));
        while state.threads < wanted {
            mask::with_signals_blocked(|| threads::spawn("helper", || self.help()))?;
            state.threads += 1;
        }
        Ok(())
    }

    fn help(&self) {
        // The thread that started this one may be pinned.
        let _ = threads::allowed_processors().and_then(|processors| threads::confine(&processors));
        let (mut state, mut idled) = (lock(&self.state), false);
        while state.threads <= THREAD_LIMIT.load(Ordering::Relaxed) {
            if let Some((_, Job { work, done, waker })) = state.queue.pop_first() {
                state.busy += 1;
                drop(state);
                // Only the destructor of a result that nobody waits for can still panic here.
                mem::forget(panic::catch_unwind(AssertUnwindSafe(work)));
                // Free before the task hears, so that its next call starts no second thread.
                lock(&self.state).busy -= 1;
                done.store(true, Ordering::Release);
                waker.wake();
                (state, idled) = (lock(&self.state), false);
            } else if idled {
                break;
            } else {
                let time = Duration::from_millis(IDLE_MILLIS.load(Ordering::Relaxed));
                let waited = self.work_or_settings.wait_timeout(state, time);
                let (guard, timeout) = waited.unwrap_or_else(PoisonError::into_inner);
                (state, idled) = (guard, timeout.timed_out());
            }
        }
        state.threads -= 1;
        // This thread may have been woken for work that it now leaves to another.
        if !state.queue.is_empty() {
            self.work_or_settings.notify_one();
        }
    }
}
