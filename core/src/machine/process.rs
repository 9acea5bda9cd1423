//! The threads and signals of a simulated process.
//!
//! A simulated *thread* is a kernel of its own on the simulator's one real thread. A call that would
//! block the thread parks the calling task, and the simulator holds that kernel's other tasks back.

use core::cell::Cell;
use core::task::Waker;
use core::time::Duration;
use std::boxed::Box;
use std::sync::Weak;

use super::LocalSockets;
use crate::base::{Failure, Instant, Result, SimulatedRun};
use crate::kernel::{Cx, Kernel, Probe, Wait};

std::thread_local!(static CALLER: Cell<fn() -> Option<Cx>> = const { Cell::new(|| None) });

/// The kernel of the simulated task that is running on this thread, for calls that take no `Cx`.
#[inline]
pub fn simulated_caller() -> Option<Cx> {
    if SimulatedRun::has_been_any() { CALLER.get()() } else { None }
}

/// Makes `find` answer [`simulated_caller`] on this thread.
pub fn set_simulated_caller(find: fn() -> Option<Cx>) {
    CALLER.set(find);
}

/// The [number](SimulatedRun::number) of the simulated run that this thread is in.
#[inline]
pub fn simulated_run() -> Option<u64> {
    SimulatedRun::current().map(|run| run.number)
}

/// Is offered each signal by number, and returns whether it catches that one.
pub type SignalHandler = dyn Fn(i32) -> bool + Send + Sync;

/// What a core's thread runs.
pub type CoreFunction = Box<dyn FnOnce(&mut dyn KernelLoop)>;

/// One start of a simulated host.
#[allow(clippy::missing_errors_doc)]
pub trait Process {
    /// Runs `body` as the first task of a new thread.
    fn start_thread(&self, name: &str, body: Box<dyn FnOnce(&Cx)>) -> Result<()>;

    /// Makes a kernel, and starts a thread on which `drive` stands in for that kernel's loop.
    fn start_core(&self, name: &str, stack_size: Option<usize>, drive: CoreFunction) -> Result<()>;

    /// Lets other threads run before the calling thread goes on with `operation`.
    #[track_caller]
    fn switch_threads(&self, cx: &Cx, operation: &'static str);

    /// Blocks the calling thread until `done`, which is asked again when the task's waker is used.
    /// It fails at the wait's deadline, or with `Cancelled` if nothing else would end the run.
    fn block_thread(&self, cx: &Cx, wait: Wait<'_>, done: &mut dyn FnMut() -> bool) -> Result<()>;

    /// Offers the process's signals to `handler` for as long as that lives.
    fn catch_signals(&self, handler: Weak<SignalHandler>);

    /// Its pipes and Unix sockets.
    fn local_sockets(&self) -> &dyn LocalSockets;
}

/// What a core's thread does with its kernel. Each method is as in [`Kernel`].
#[allow(missing_docs, clippy::missing_errors_doc)]
pub trait KernelLoop {
    fn cx(&self) -> &Cx;
    fn waker(&self) -> Waker;
    /// `None` where no other thread can sample it.
    fn probe(&self) -> Option<Probe>;
    fn turn(&mut self, latest: Instant, awake: &mut dyn FnMut()) -> Result<()>;
    fn close_by(&mut self, deadline: Instant);
    fn shutdown(&mut self, grace: Duration) -> Result<(), Failure>;
    fn end_tasks(&mut self);
}

impl<P> KernelLoop for Kernel<P> {
    fn cx(&self) -> &Cx {
        self.cx()
    }

    fn waker(&self) -> Waker {
        self.waker()
    }

    fn probe(&self) -> Option<Probe> {
        Some(self.probe())
    }

    #[inline]
    fn turn(&mut self, latest: Instant, awake: &mut dyn FnMut()) -> Result<()> {
        self.turn(latest, awake)
    }

    fn close_by(&mut self, deadline: Instant) {
        self.close_by(deadline);
    }

    fn shutdown(&mut self, grace: Duration) -> Result<(), Failure> {
        self.shutdown(grace)
    }

    fn end_tasks(&mut self) {
        self.end_tasks();
    }
}
