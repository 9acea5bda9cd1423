//! Starting a runtime.

use std::num::NonZeroUsize;
use std::sync::{Arc, mpsc};
use std::time::Duration;
use std::{fmt, mem, panic, ptr, thread};

use cokern::machine::{KernelLoop, Process, simulated_caller};
use cokern::{Cx, Error, Kernel, Poller};

use super::handle::CURRENT_CORE;
use super::job::discard;
use super::worker::Worker;
use super::{Handle, Runtime, Stall};
use crate::sys::{Origin, affinity};
use crate::{sync, threads};

const MOST_CORES: usize = 8192;
/// The same on every machine, so that a seed is too.
const SIMULATED_CORES: usize = 2;

/// The watchdog's default: long enough that few tasks compute for this long on purpose.
const STALL_LIMIT: Duration = Duration::from_secs(4);

/// The settings of a new [`Runtime`].
#[must_use]
pub struct RuntimeBuilder {
    cores: Option<usize>,
    pin: bool,
    stall_limit: Duration,
    report_stall: Box<dyn FnMut(&Stall) + Send>,
}

impl Runtime {
    /// Starts making a runtime.
    pub fn builder() -> RuntimeBuilder {
        let report_stall = Box::new(|stall: &Stall| {
            cokern::report(format_args!(
                "{stall}: it has not blocked or yielded, and no other task there can run"
            ));
        });
        RuntimeBuilder { cores: None, pin: false, stall_limit: STALL_LIMIT, report_stall }
    }
}

impl RuntimeBuilder {
    /// Sets the number of cores, from 1 to 8,192. Otherwise it is
    /// [`available_parallelism`](thread::available_parallelism), or two in a simulation.
    pub fn cores(self, cores: usize) -> Self {
        Self { cores: Some(cores), ..self }
    }

    /// Keeps each core on one of the processors that the process may use, in order, and round again
    /// if there are more cores than those. Linux passes that on to a thread or a process that a task
    /// starts, so start those inside [`unblock`](crate::unblock). On systems other than Linux and Windows,
    /// [`start`](Self::start) then fails with [`Error::Unsupported`].
    pub fn pin(self, pin: bool) -> Self {
        Self { pin, ..self }
    }

    /// Calls `report`, on a thread of its own, whenever a task has run for `limit` without blocking
    /// or yielding. The task is not interrupted. Otherwise the limit is four seconds, and the report goes
    /// to standard error.
    pub fn watchdog(self, limit: Duration, report: impl FnMut(&Stall) + Send + 'static) -> Self {
        Self { stall_limit: limit, report_stall: Box::new(report), ..self }
    }

    /// Starts the cores. Each calls `poller` on its own thread.
    ///
    /// On a simulated host the cores are simulated, and `poller` is not called. They share the simulation's
    /// one thread, and so its thread-locals, and switch only at blocking calls.
    ///
    /// # Errors
    /// [`Error::InvalidInput`] for an impossible number of cores, [`Error::TooManyThreads`], the
    /// system's if a thread cannot be pinned, or that of `poller`. No core is then left running.
    pub fn start<P, E>(
        self,
        poller: impl Fn() -> Result<P, E> + Send + Sync + 'static,
    ) -> Result<Runtime, E>
    where
        P: Poller + 'static,
        E: From<Error> + Send + 'static,
    {
        match simulated_caller().as_ref().and_then(Cx::process) {
            Some(process) => self.simulate(process, |_| Ok(None)),
            None => self.start_with(move |_| poller().map(Kernel::new)),
        }
    }

    /// As [`start`](Self::start), with kernels of your own making. `kernel` gets the core's number.
    ///
    /// On a simulated host each kernel gives its core only its stack size, and is dropped.
    ///
    /// # Errors
    /// As [`start`](Self::start). In a simulation, [`Error::Unsupported`] if a kernel has tasks already.
    pub fn start_with<P, E>(
        self,
        kernel: impl Fn(usize) -> Result<Kernel<P>, E> + Send + Sync + 'static,
    ) -> Result<Runtime, E>
    where
        E: From<Error> + Send + 'static,
    {
        if let Some(process) = simulated_caller().as_ref().and_then(Cx::process) {
            return self.simulate(process, |core| Ok(Some(stack_size_of(kernel(core)?)?)));
        }
        let cores =
            self.count_cores(|| thread::available_parallelism().map_or(1, NonZeroUsize::get))?;
        let mut processors =
            if self.pin { affinity::allowed_processors()? } else { Vec::new() }.into_iter().cycle();
        let (reporter, reports) = sync::unbounded();
        // If this function fails, dropping the runtime stops the cores that have started.
        let mut runtime = Runtime::new(Handle::new(cores, Origin::here()?, false)?, reports);
        let kernel = Arc::new(kernel);
        for core in 0..cores {
            let (handle, kernel, reporter) =
                (runtime.handle().clone(), kernel.clone(), reporter.clone());
            let (processor, (answer, started)) = (processors.next(), mpsc::channel());
            let thread = threads::spawn(&format!("core-{core}"), move || {
                let pinned = processor.map_or(Ok(()), |processor| affinity::confine(&[processor]));
                match pinned.map_err(E::from).and_then(|()| kernel(core)) {
                    Ok(mut kernel) => {
                        let _ = answer.send(Ok(()));
                        CURRENT_CORE.set((Arc::as_ptr(&handle.0), core));
                        Worker::run(handle.clone(), core, &mut kernel, &reporter);
                        discard(kernel);
                        CURRENT_CORE.set((ptr::null(), 0));
                    }
                    Err(error) => _ = answer.send(Err(error)),
                }
            })?;
            match started.recv() {
                Ok(Ok(())) => runtime.add_core(Some(thread)),
                refusal => {
                    thread.join().unwrap_or_else(|payload| panic::resume_unwind(payload));
                    refusal.map_err(|_| Error::Closed)??;
                }
            }
        }
        let (Handle(shared), Self { stall_limit, report_stall, .. }) =
            (runtime.handle().clone(), self);
        let watch = move || {
            if let Some(watchdog) = &shared.watchdog {
                watchdog.run(&shared.activity, stall_limit, report_stall);
            }
        };
        runtime.watchdog = Some(threads::spawn("watchdog", watch)?);
        Ok(runtime)
    }

    fn count_cores(&self, default: impl FnOnce() -> usize) -> Result<usize, Error> {
        let cores = self.cores.unwrap_or_else(default);
        if (1..=MOST_CORES).contains(&cores) { Ok(cores) } else { Err(Error::InvalidInput) }
    }

    /// Starts the cores in a simulation, which has its own watchdog and no processors.
    fn simulate<E: From<Error>>(
        &self,
        process: &dyn Process,
        stack_size: impl Fn(usize) -> Result<Option<usize>, E>,
    ) -> Result<Runtime, E> {
        let (cores, (reporter, reports)) =
            (self.count_cores(|| SIMULATED_CORES)?, sync::unbounded());
        let mut runtime = Runtime::new(Handle::new(cores, Origin::here()?, true)?, reports);
        for core in 0..cores {
            let (handle, reporter) = (runtime.handle().clone(), reporter.clone());
            let drive = Box::new(move |kernel: &mut dyn KernelLoop| {
                Worker::run(handle, core, kernel, &reporter)
            });
            process.start_core(&format!("core-{core}"), stack_size(core)?, drive)?;
            runtime.add_core(None);
        }
        Ok(runtime)
    }
}

fn stack_size_of<P>(kernel: Kernel<P>) -> Result<usize, Error> {
    if kernel.cx().counters().live == 0 {
        return Ok(kernel.stack_size());
    }
    // Dropping it would run its tasks on the real machine.
    mem::forget(kernel);
    Err(Error::Unsupported)
}

impl fmt::Debug for RuntimeBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_struct("RuntimeBuilder").field("cores", &self.cores).field("pin", &self.pin))
            .finish_non_exhaustive()
    }
}
