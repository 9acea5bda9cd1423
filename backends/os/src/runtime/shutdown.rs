//! Owning a runtime's threads, and ending them.

use std::collections::BTreeMap;
use std::ops::Deref;
use std::sync::atomic::Ordering;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{mem, thread};

use cokern::kernel::Drained;
use cokern::machine::simulated_caller;
use cokern::{Cx, Error, Result};

use super::Handle;
use super::job::{Body, Job, discard};
use super::report::{Report, ShutdownError};
use crate::blocking::while_awaiting_tasks;
use crate::sync::{Caller, Receiver};
use crate::threads;

/// How long after the deadline a shutdown still waits for a core's report.
const TIME_TO_REPORT: Duration = Duration::from_secs(1);
/// The least time that the tasks get to clean up, once a drain has cancelled them.
const LEAST_CLEAN_UP: Duration = Duration::from_secs(1);

/// One kernel on each of several threads. It dereferences to its [`Handle`], to spawn jobs.
///
/// Dropping it is a [`shutdown`](Runtime::shutdown) with no time limit, whose failure is reported on
/// standard error.
#[derive(Debug)]
pub struct Runtime {
    handle: Handle,
    /// By core number. A simulated core has no thread to join.
    threads: BTreeMap<usize, Option<thread::JoinHandle<()>>>,
    reports: Receiver<Report>,
    pub(super) watchdog: Option<thread::JoinHandle<()>>,
}

impl Runtime {
    pub(super) fn new(handle: Handle, reports: Receiver<Report>) -> Self {
        Self { handle, threads: BTreeMap::new(), reports, watchdog: None }
    }

    pub(super) fn add_core(&mut self, thread: Option<thread::JoinHandle<()>>) {
        self.threads.insert(self.threads.len(), thread);
    }

    /// The handle, which can be cloned and sent.
    pub fn handle(&self) -> &Handle {
        &self.handle
    }

    /// [Begins a drain](cokern::Cx::begin_drain) on each core, waits until no task or job is left or
    /// `grace` is over, and then [shuts down](Runtime::shutdown). Until then jobs are still accepted,
    /// since a request in flight may need one. The tasks that are cancelled have as long again to clean
    /// up, and at least a second.
    ///
    /// It blocks the calling thread.
    ///
    /// # Errors
    /// As [`shutdown`](Runtime::shutdown). One of the runtime's own cores cannot wait for itself: there
    /// the [`failure`](ShutdownError::failure) is [`Error::WrongContext`] at once, and the drain goes on
    /// in the background, and reports on standard error.
    pub fn drain(mut self, grace: Duration) -> Result<Drained, ShutdownError> {
        if self.handle.0.origin.check().is_ok() {
            if let Some(core) = self.handle.current_core() {
                return Err(self.drain_in_background(core, grace));
            }
            self.handle.begin_drain();
            while_awaiting_tasks(|| self.handle.0.drain.wait(self.time_to_wait(grace)));
        }
        self.stop(grace.max(LEAST_CLEAN_UP))?;
        let mut drained = Drained::default();
        drained.cancelled = self.handle.0.drain.cancelled.load(Ordering::Relaxed);
        Ok(drained)
    }

    fn drain_in_background(self, core: usize, grace: Duration) -> ShutdownError {
        let started = start_thread("drain", move || match self.drain(grace) {
            Ok(Drained { cancelled: 0, .. }) => {}
            Ok(Drained { cancelled, .. }) => {
                cokern::report(format_args!("tasks that a drain has cancelled: {cancelled}"));
            }
            Err(error) => cokern::report(format_args!("{error}")),
        });
        let report = Report::of_own_drain(core, started.err().unwrap_or(Error::WrongContext));
        ShutdownError { reports: vec![report], refused: 0 }
    }

    /// Refuses new jobs, cancels every task, and gives the tasks `grace` to end. Jobs that are queued
    /// still run, cancelled from the start. Use [`Cx::shield`](cokern::Cx::shield) for what a task must finish,
    /// or [`drain`](Runtime::drain) to let all finish.
    ///
    /// It blocks the calling thread, for at most a second longer than `grace`. Called on one of the
    /// runtime's own cores, it does not wait for that core, which reports on standard error.
    ///
    /// # Errors
    /// The tasks that remain, which are then treated as by a [dropped kernel](cokern::Kernel#dropping);
    /// jobs that never ran; or the failure of a core's poller, which has shut the whole runtime down.
    pub fn shutdown(mut self, grace: Duration) -> Result<(), ShutdownError> {
        self.stop(grace)
    }

    /// Simulated cores run only while the test waits for the simulation, so it must not wait for them.
    fn time_to_wait(&self, limit: Duration) -> Duration {
        if self.handle.is_simulated() && simulated_caller().is_none() {
            Duration::ZERO
        } else {
            limit
        }
    }

    fn stop(&mut self, grace: Duration) -> Result<(), ShutdownError> {
        while_awaiting_tasks(|| self.stop_cores(grace))
    }

    fn stop_cores(&mut self, grace: Duration) -> Result<(), ShutdownError> {
        let (start, mut threads, watchdog) =
            (threads::now(), mem::take(&mut self.threads), self.watchdog.take());
        if self.handle.0.origin.check().is_err() {
            // The threads exist only in the parent, so they must be neither joined nor detached.
            mem::forget((threads, watchdog));
            return Ok(());
        }
        self.handle.close(start + grace);
        self.handle.current_core().and_then(|core| threads.remove(&core));
        let left = || {
            self.time_to_wait(
                grace.saturating_add(TIME_TO_REPORT).saturating_sub(threads::now() - start),
            )
        };
        let (mut reports, mut ending) = (Vec::new(), Vec::new());
        while !threads.is_empty()
            && let Ok(report) = self.reports.recv(Caller::thread_for(left()))
        {
            ending.extend(threads.remove(&report.core).flatten());
            reports.push(report);
        }
        self.handle.0.watchdog.iter().for_each(|watchdog| watchdog.stop());
        ending.extend(watchdog.filter(|thread| thread.thread().id() != thread::current().id()));
        let mut unstarted = Vec::new();
        for core in threads.into_keys() {
            let before = unstarted.len();
            unstarted.extend(self.handle.unstarted(core).map(Job::abandon));
            reports.push(Report::of_unresponsive(core, &self.handle, unstarted.len() - before));
        }
        match self.handle.is_simulated() {
            true => unstarted.into_iter().for_each(discard),
            false => clean_up(unstarted, ending, left()),
        }
        reports.retain(|report| !report.text.is_empty());
        reports.sort_by_key(|report| report.core);
        let refused = self.handle.0.refused.swap(0, Ordering::Relaxed).max(0) as usize;
        if reports.is_empty() && refused == 0 {
            Ok(())
        } else {
            Err(ShutdownError { reports, refused })
        }
    }
}

/// Starts a thread that is never joined: a simulated one, on a simulated host.
fn start_thread(name: &str, work: impl FnOnce() + Send + 'static) -> Result<()> {
    match simulated_caller().as_ref().and_then(Cx::process) {
        Some(process) => process.start_thread(name, Box::new(|_| work())),
        None => threads::spawn(name, work).map(drop),
    }
}

/// Drops jobs and joins threads on a new thread, and waits at most `limit` for that: both run user
/// destructors, which may block.
fn clean_up(jobs: Vec<Body>, threads: Vec<thread::JoinHandle<()>>, limit: Duration) {
    if jobs.is_empty() && threads.is_empty() {
        return;
    }
    let (working, done) = mpsc::channel::<()>();
    let work = move || {
        jobs.into_iter().for_each(discard);
        threads.into_iter().for_each(|thread| drop(thread.join()));
        drop(working);
    };
    if let Ok(thread) = threads::spawn("clean-up", work)
        && done.recv_timeout(limit) == Err(RecvTimeoutError::Disconnected)
    {
        let _ = thread.join();
    }
}

impl Deref for Runtime {
    type Target = Handle;

    fn deref(&self) -> &Handle {
        &self.handle
    }
}

impl Drop for Runtime {
    fn drop(&mut self) {
        if let Err(error) = self.stop(Duration::MAX) {
            cokern::report(format_args!("{error}"));
        }
    }
}
