//! The definition of each workload. Implementations in every language follow this file.
//!
//! A [`Routine`] is a piece of code that an implementation writes; a [`Workload`] is a routine at
//! one size. Unless it says otherwise, a routine runs its tasks on one thread, is itself a task,
//! and reports nanoseconds. Starting and stopping the runtime is never timed.

use std::ops::Range;

/// How much work one run does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Params {
    /// The number of tasks, timers, workers or connections. 0 if the routine has no such number.
    pub size: u64,
    /// The number of operations, by which the driver divides the reported quantity.
    pub operations: u64,
}

impl Params {
    /// The indices of the operations, `size` at a time.
    pub fn batches(self) -> impl Iterator<Item = Range<u64>> {
        (0..self.operations / self.size)
            .map(move |batch| batch * self.size..(batch + 1) * self.size)
    }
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
    /// `Yield`, while one more task sleeps for an hour. It has a high priority, if there are any.
    YieldPriority,
    /// An operation spawns a task that only returns its index, and joins it before the next is
    /// spawned. The checksum is the sum of the results.
    Spawn,
    /// For each of [`Params::batches`], spawns a task for each index, which only returns it, and
    /// then joins them all. An operation is one task. The quantity is [`crate::ProcessorTime`], from
    /// before the first batch. The checksum is the sum of the results.
    Burst,
    /// As `Burst`, but each task first sleeps for the next of the spawner's [`crate::Naps`].
    Sleepers,
    /// A task for each [`crate::Subtree`] of a tree with `size` leaves. A leaf returns its number.
    /// Any other spawns its ten children, joins them and returns their sum. An operation is one task.
    /// The quantity is [`crate::ProcessorTime`], and the checksum is the root's result.
    Skynet,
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
    /// `size` loopback TCP connections, in pairs, have a task at each end. A server's task selects between
    /// its socket and a channel of capacity one: what it reads it sends to its partner's channel, and what
    /// it receives it writes. The two clients of a pair take turns to write an index, as eight bytes, which
    /// the other reads. An operation is one such message, and so two selects. The driver measures the
    /// process's user time. The checksum is the sum of what the clients read.
    SelectSocket,
    /// As `Channel`, but each receive is a select that also waits for a loopback TCP connection, on which
    /// nothing comes. The driver measures the process's user time.
    SelectQuietSocket,
    /// On a runtime with `size` threads and two processors, one task spawns every job and then joins
    /// them. An operation is a job that returns [`crate::crunch`] of its index. The checksum is the
    /// sum of the results.
    Jobs,
    /// As `Yield`, but each task holds one fair mutex across its yield, so all the others wait for
    /// that. An operation is a lock, a yield and an unlock.
    Lock,
    /// `size` tasks each receive from one broadcast channel of capacity 16. An operation sends its
    /// index, and waits for a reply on a second channel, from the receiver that [`crate::Audience`]
    /// finds to be the last. So every receiver waits for every message. The driver measures the
    /// process's user time. The checksum is the mean of the receivers' sums.
    Broadcast,
    /// As `Broadcast`, on a runtime with two threads and two processors.
    CrossBroadcast,
    /// An operation submits a closure that adds its index to the checksum. A submit waits while
    /// `size` jobs are unfinished, and a job that blocked would hold up no other. The clock runs
    /// from before the pool is made until the last job has finished.
    Pool,
    /// `size` tasks are spawned; each counts itself into the checksum and sleeps for an hour. The
    /// quantity is the growth in resident bytes once all of them sleep. An operation is one task.
    Parked,
    /// `size` tasks that return their index are spawned, and their handles kept. The quantity is the
    /// growth in resident bytes before any has run. An operation is one task. They are then joined,
    /// and the checksum is the sum of the results.
    Unstarted,
    /// As `Parked`, but each task first calls [`crate::touch_stack`], and the memory is read once all
    /// have slept for [`crate::Resident::IDLE`]. Nothing asks the runtime to release memory.
    IdleAfterDeep,
    /// An operation is one simulated run, with the next seed, of `examples/race` with the corrected
    /// server: four hosts, and latencies of 1 to 10 ms. Making and dropping the simulation is timed.
    /// The checksum is the sum of the indices of the runs in which exactly one client won.
    Simulate,
    /// An operation is one simulated run, with the next random schedule, in which `size` tasks each add
    /// one to a counter under a lock, four times, and are joined. The checksum is the sum of the indices
    /// of the runs in which the total is right.
    SimulateTasks,
    /// A server on one thread answers `size` keep-alive connections from `wrk`, as [`crate::http`]
    /// describes. An operation is one request. The driver does the measuring and the checking.
    Http,
    /// The server of `Http`, with `size` connections at a time. An operation is a connection that
    /// carries one request. The quantity is the server's processor time, system time included.
    HttpConnect,
    /// The server of `Http` in blocking C, with a task or a thread for each of `size` connections.
    /// Once each has carried a request, the driver makes more, with one under way on each. An
    /// operation is one of those, and the quantity is the server's processor time meanwhile, system
    /// time included. The driver then reads how much the server's memory has grown.
    CServer,
    /// In C or C++, on a plain thread of a process that has a second, idle one. An operation locks
    /// and unlocks a default pthread mutex. The checksum is the sum of the indices of those that
    /// succeed.
    OffTaskMutex,
    /// As `OffTaskMutex`, but an operation is a `pthread_getspecific` of a key that has a value.
    OffTaskKey,
    /// As `OffTaskMutex`, but an operation is a `read` of one byte from `/dev/zero`.
    OffTaskRead,
}

impl Routine {
    /// The name on a program's command line.
    pub fn name(self) -> &'static str {
        match self {
            Self::Switch => "switch",
            Self::SwitchDeep => "switch-deep",
            Self::Yield => "yield",
            Self::YieldC => "yield-c",
            Self::YieldPriority => "yield-priority",
            Self::Spawn => "spawn",
            Self::Burst => "burst",
            Self::Sleepers => "sleepers",
            Self::Skynet => "skynet",
            Self::Channel => "channel",
            Self::Timeout => "timeout",
            Self::CrossChannel => "cross-channel",
            Self::SelectSocket => "select-socket",
            Self::SelectQuietSocket => "select-quiet-socket",
            Self::Jobs => "jobs",
            Self::Lock => "lock",
            Self::Broadcast => "broadcast",
            Self::CrossBroadcast => "cross-broadcast",
            Self::Pool => "pool",
            Self::Parked => "parked",
            Self::Unstarted => "unstarted",
            Self::IdleAfterDeep => "idle-after-deep",
            Self::Simulate => "simulate",
            Self::SimulateTasks => "simulate-tasks",
            Self::Http | Self::HttpConnect => "http",
            Self::CServer => "c-server",
            Self::OffTaskMutex => "off-task-mutex",
            Self::OffTaskKey => "off-task-key",
            Self::OffTaskRead => "off-task-read",
        }
    }

    /// The checksum of a run that did all its work.
    pub fn checksum(self, Params { size, operations }: Params) -> u64 {
        match self {
            Self::Yield | Self::YieldC | Self::YieldPriority | Self::Lock => size,
            Self::Parked | Self::IdleAfterDeep => size,
            Self::Skynet => (0..size).sum(),
            _ => (0..operations).sum(),
        }
    }

    /// The unit of the reported quantity.
    pub fn unit(self) -> &'static str {
        match self {
            Self::Parked | Self::Unstarted | Self::IdleAfterDeep => "bytes",
            _ => "ns",
        }
    }

    /// Whether the driver takes the whole process's user time in place of the reported quantity.
    pub fn is_in_user_time(self) -> bool {
        matches!(
            self,
            Self::SelectSocket | Self::SelectQuietSocket | Self::Broadcast | Self::CrossBroadcast
        )
    }

    /// How many runs of each implementation make up `rounds` rounds.
    pub fn runs(self, rounds: usize) -> usize {
        match self {
            // It is slow, and its figure does not vary.
            Self::IdleAfterDeep => 1,
            // Many short turns share the changes in a machine's speed more evenly than a few long.
            Self::Http => 3 * rounds,
            Self::HttpConnect => 2 * rounds,
            // The hook's share is small beside the changes in the time of a system call.
            Self::OffTaskRead => 5 * rounds,
            _ => rounds,
        }
    }

    /// The number of processors to which a run is pinned.
    pub fn processors(self) -> usize {
        if matches!(self, Self::CrossChannel | Self::CrossBroadcast | Self::Jobs) { 2 } else { 1 }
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
    Workload::new("yield-priority", Routine::YieldPriority, 1_000, 4_000_000),
    Workload::new("spawn", Routine::Spawn, 0, 500_000),
    Workload::new("burst", Routine::Burst, 100_000, 300_000),
    Workload::new("fan-out", Routine::Burst, 5_000, 500_000),
    Workload::new("skynet", Routine::Skynet, 1_000_000, 1_111_111),
    Workload::new("sleepers", Routine::Sleepers, 100_000, 300_000),
    Workload::new("channel", Routine::Channel, 0, 1_000_000),
    Workload::new("timeout", Routine::Timeout, 100_000, 500_000),
    Workload::new("cross-channel", Routine::CrossChannel, 0, 500_000),
    Workload::new("select-socket", Routine::SelectSocket, 100, 200_000),
    Workload::new("select-quiet-socket", Routine::SelectQuietSocket, 0, 1_000_000),
    Workload::new("jobs-1-core", Routine::Jobs, 1, 4_000),
    Workload::new("jobs-2-cores", Routine::Jobs, 2, 4_000),
    Workload::new("lock", Routine::Lock, 1_000, 1_000_000),
    Workload::new("broadcast", Routine::Broadcast, 1_000, 5_000),
    Workload::new("broadcast-2-cores", Routine::CrossBroadcast, 1_000, 5_000),
    Workload::new("pool", Routine::Pool, 1_000, 1_000_000),
    Workload::new("task-memory", Routine::Parked, 20_000, 20_000),
    Workload::new("spawn-memory", Routine::Unstarted, 20_000, 20_000),
    Workload::new("idle-after-deep", Routine::IdleAfterDeep, 4_000, 4_000),
    Workload::new("simulate", Routine::Simulate, 0, 5_000),
    Workload::new("simulate-tasks", Routine::SimulateTasks, 4, 20_000),
    Workload::new("http-user-cpu", Routine::Http, 100, 0),
    Workload::new("http-connect", Routine::HttpConnect, 1_000, 20_000),
    Workload::new("c-server-100", Routine::CServer, 100, 50_000),
    Workload::new("c-server-10k", Routine::CServer, 10_000, 50_000),
    Workload::new("off-task-mutex", Routine::OffTaskMutex, 0, 10_000_000),
    Workload::new("off-task-key", Routine::OffTaskKey, 0, 20_000_000),
    Workload::new("off-task-read", Routine::OffTaskRead, 0, 200_000),
];

impl Workload {
    const fn new(name: &'static str, routine: Routine, size: u64, operations: u64) -> Self {
        Self { name, routine, usual: Params { size, operations } }
    }

    /// The parameters at `scale` times the usual size.
    pub fn params(&self, scale: u16) -> Params {
        use Routine::*;
        let (usual, scale) = (self.usual, u64::from(scale));
        let (size, operations) = (usual.size * scale, usual.operations * scale);
        match self.routine {
            // Only a power of ten makes a whole tree.
            Skynet => usual,
            // One address has too few ports for many more connections.
            CServer => usual,
            Jobs => Params { operations, ..usual },
            // With fewer turns each, the check on fair shares would mean little.
            Yield | YieldC | YieldPriority | Lock => {
                Params { size, operations: usual.operations.max(10 * size) }
            }
            Burst | Sleepers | Parked | Unstarted | IdleAfterDeep | HttpConnect | SelectSocket => {
                Params { size, operations }
            }
            _ => Params { size, ..usual },
        }
    }
}

#[test]
fn batches_cover_every_operation_at_any_scale() {
    let batched = |it: &&Workload| matches!(it.routine, Routine::Burst | Routine::Sleepers);
    for params in WORKLOADS.iter().filter(batched).flat_map(|it| [it.params(1), it.params(3)]) {
        assert!(params.batches().flatten().eq(0..params.operations));
    }
}

#[test]
fn an_operation_of_skynet_is_a_task() {
    fn tasks(tree: crate::Subtree) -> u64 {
        1 + if tree.leaf().is_some() { 0 } else { tree.children().into_iter().map(tasks).sum() }
    }
    let params = WORKLOADS.iter().find(|it| it.routine == Routine::Skynet).unwrap().params(1);
    assert_eq!(tasks(crate::Subtree::root(params.size)), params.operations);
}
