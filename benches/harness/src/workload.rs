//! The definition of each workload. Implementations in every language follow this file.
//!
//! A [`Routine`] is a piece of code that an implementation writes; a [`Workload`] is a routine at
//! one size. Unless it says otherwise, a routine runs its tasks on one thread, is itself a task,
//! and reports nanoseconds. Starting and stopping the runtime is never timed.

/// How much work one run does.
#[derive(Clone, Copy, Debug)]
pub struct Params {
    /// The number of tasks, timers, workers or connections. 0 if the routine has no such number.
    pub size: u64,
    /// The number of operations, by which the driver divides the reported quantity.
    pub operations: u64,
}

/// The work that an implementation does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Routine {
    /// A coroutine suspends with 0, 1, 2 and so on. An operation is one resume and its suspend.
    /// Creating the coroutine is not timed. The checksum is the sum of the values.
    Switch,
    /// As `Switch`, but each operation enters and leaves [`crate::three_frames_down`], and
    /// suspends inside it.
    SwitchDeep,
    /// `size` tasks yield in a loop, as [`crate::Laps`] directs. An operation is one yield. The
    /// clock runs from the start of the last task to the last yield, so spawning and exiting are
    /// not timed. The checksum is the number of tasks that got at least half their share of turns.
    Yield,
    /// `Yield`, written in C or C++.
    YieldC,
    /// An operation spawns a task that only returns its index, and joins it before the next is
    /// spawned. The checksum is the sum of the results.
    Spawn,
    /// An operation sends its index over a channel of capacity one to a task that sends it back
    /// over another, and receives it. Making the channels and the task is not timed. The checksum
    /// is the sum of the replies.
    Channel,
    /// As `Channel`, with each of the two receives under the next of that task's
    /// [`crate::Timeouts`]. Before the clock starts, `size` other tasks have begun to sleep for
    /// such a time.
    Timeout,
    /// As `Channel`, on a runtime with two threads and two processors.
    CrossChannel,
    /// On a runtime with `size` threads and two processors, one task spawns every job and then joins
    /// them. An operation is a job that returns [`crate::crunch`] of its index. The checksum is the
    /// sum of the results.
    Jobs,
    /// As `Yield`, but each task holds one fair mutex across its yield, so all the others wait for
    /// that. An operation is a lock, a yield and an unlock.
    Lock,
    /// An operation submits a closure that adds its index to the checksum. A submit waits while
    /// `size` jobs are unfinished, and a job that blocked would hold up no other. The clock runs
    /// from before the pool is made until the last job has finished.
    Pool,
    /// `size` tasks are spawned; each counts itself into the checksum and sleeps for an hour. The
    /// quantity is the growth in resident bytes once all of them sleep. An operation is one task.
    Parked,
    /// An operation is one simulated run, with the next seed, of `examples/race` with the corrected
    /// server: four hosts, and latencies of 1 to 10 ms. Making and dropping the simulation is timed.
    /// The checksum is the sum of the indices of the runs in which exactly one client won.
    Simulate,
    /// A server on one thread answers `size` keep-alive connections from `wrk`, as [`crate::http`]
    /// describes. An operation is one request. The driver does the measuring and the checking.
    Http,
}

impl Routine {
    /// The name on a program's command line.
    pub fn name(self) -> &'static str {
        match self {
            Self::Switch => "switch",
            Self::SwitchDeep => "switch-deep",
            Self::Yield => "yield",
            Self::YieldC => "yield-c",
            Self::Spawn => "spawn",
            Self::Channel => "channel",
            Self::Timeout => "timeout",
            Self::CrossChannel => "cross-channel",
            Self::Jobs => "jobs",
            Self::Lock => "lock",
            Self::Pool => "pool",
            Self::Parked => "parked",
            Self::Simulate => "simulate",
            Self::Http => "http",
        }
    }

    /// The checksum of a run that did all its work.
    pub fn checksum(self, Params { size, operations }: Params) -> u64 {
        match self {
            Self::Yield | Self::YieldC | Self::Lock | Self::Parked => size,
            _ => (0..operations).sum(),
        }
    }

    /// The unit of the reported quantity.
    pub fn unit(self) -> &'static str {
        if self == Self::Parked { "bytes" } else { "ns" }
    }

    /// The number of processors to which a run is pinned.
    pub fn processors(self) -> usize {
        if matches!(self, Self::CrossChannel | Self::Jobs) { 2 } else { 1 }
    }
}

/// A named routine at its usual size.
#[derive(Clone, Copy, Debug)]
pub struct Workload {
    pub name: &'static str,
    pub routine: Routine,
    usual: Params,
}

/// Every workload, in the order of the output.
pub const WORKLOADS: &[Workload] = &[
    // Name, routine, size, operations.
    Workload::new("switch", Routine::Switch, 0, 20_000_000),
    Workload::new("switch-deep", Routine::SwitchDeep, 0, 10_000_000),
    Workload::new("yield-2", Routine::Yield, 2, 4_000_000),
    Workload::new("yield-1k", Routine::Yield, 1_000, 4_000_000),
    Workload::new("yield-100k", Routine::Yield, 100_000, 2_000_000),
    Workload::new("yield-c", Routine::YieldC, 1_000, 4_000_000),
    Workload::new("spawn", Routine::Spawn, 0, 500_000),
    Workload::new("channel", Routine::Channel, 0, 1_000_000),
    Workload::new("timeout", Routine::Timeout, 100_000, 500_000),
    Workload::new("cross-channel", Routine::CrossChannel, 0, 500_000),
    Workload::new("jobs-1-core", Routine::Jobs, 1, 4_000),
    Workload::new("jobs-2-cores", Routine::Jobs, 2, 4_000),
    Workload::new("lock", Routine::Lock, 1_000, 1_000_000),
    Workload::new("pool", Routine::Pool, 1_000, 1_000_000),
    Workload::new("task-memory", Routine::Parked, 20_000, 0),
    Workload::new("simulate", Routine::Simulate, 0, 5_000),
    Workload::new("http-user-cpu", Routine::Http, 100, 0),
];

impl Workload {
    const fn new(name: &'static str, routine: Routine, size: u64, operations: u64) -> Self {
        Self { name, routine, usual: Params { size, operations } }
    }

    /// The parameters at `scale` times the usual size.
    pub fn params(&self, scale: u16) -> Params {
        if self.routine == Routine::Jobs {
            return Params { operations: self.usual.operations * u64::from(scale), ..self.usual };
        }
        let size = self.usual.size * u64::from(scale);
        let operations = match self.routine {
            // With fewer turns each, the check on fair shares would mean little.
            Routine::Yield | Routine::YieldC | Routine::Lock => {
                self.usual.operations.max(10 * size)
            }
            Routine::Parked => size,
            _ => self.usual.operations,
        };
        Params { size, operations }
    }
}
