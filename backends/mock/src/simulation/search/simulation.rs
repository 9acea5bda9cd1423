//! The public entry point: a search's settings, and the calls that start it.

use std::num::NonZeroUsize;
use std::ops::{Range, RangeInclusive};
use std::time::Duration;

use super::{Report, Summary, Watchdog, search};
use crate::simulation::choice::{ChoiceSource, SeededRng};
use crate::simulation::run::{self, Sim};
use crate::simulation::settings::{Faults, Schedule, Settings};
use crate::simulation::trace::Trace;
use crate::simulation::world::Beacon;

/// Runs a test many times, each time with other schedules, latencies and faults.
///
/// The first run that fails is shrunk, and reported with the commands that replay it.
///
/// ```
/// use cokern::net::{TcpListener, TcpStream};
/// use cokern_mock::Simulation;
///
/// Simulation::new().check(|sim| {
///     sim.host("server", |cx| TcpListener::bind(cx, "0.0.0.0:7")?.accept()?.0.write_all(b"hello"));
///     let client = sim.host("client", |cx| -> cokern::Result<_> {
///         let mut greeting = [0; 5];
///         // With `read`, a run would soon get only part of it.
///         TcpStream::connect(cx, "server:7")?.read_exact(&mut greeting)?;
///         Ok(greeting)
///     });
///     assert_eq!(sim.join(client), Ok(*b"hello"));
/// });
/// ```
///
/// # Environment
///
/// These take precedence over the settings.
///
/// | variable | effect |
/// |---|---|
/// | `COKERN_SEED=7`, `COKERN_SEED=0..100000` | Tries this seed, or these. |
/// | `COKERN_SHARD=0/4` | As [`shard`](Self::shard). |
/// | `COKERN_REPLAY=cokern2-…`, `COKERN_REPLAY=@FILE` | As [`replay`](Self::replay), in the simulation that saved it. |
/// | `COKERN_TWICE=1` | As [`twice`](Self::twice). |
/// | `COKERN_TRACE=FILE` | [Saves](Trace::write_chrome) the failing run, or else the first. |
#[derive(Clone, Debug)]
#[must_use]
pub struct Simulation {
    pub(super) settings: Settings,
    pub(super) schedule: Schedule,
    pub(super) first_seed: u64,
    pub(super) runs: Option<u64>,
    pub(super) shard: (u64, u64),
    pub(super) twice: bool,
    pub(super) replay: Option<String>,
    pub(super) regressions: Vec<String>,
}

impl Default for Simulation {
    fn default() -> Self {
        Self::new()
    }
}

impl Simulation {
    /// Seeds 0 to 999, with the default [`Schedule`] and [`Faults`].
    pub fn new() -> Self {
        Self {
            settings: Settings::default(),
            schedule: Schedule::default(),
            first_seed: 0,
            runs: None,
            shard: (0, 1),
            twice: false,
            replay: None,
            regressions: Vec::new(),
        }
    }

    /// How many runs to try at most; otherwise 1,000, or 100,000 in an exhaustive search.
    ///
    /// # Panics
    /// If `count` is zero.
    #[track_caller]
    pub fn runs(self, count: u64) -> Self {
        assert!(count > 0, "a simulation needs at least one run");
        Self { runs: Some(count), ..self }
    }

    /// Which seeds to try.
    ///
    /// # Panics
    /// If the range is empty.
    #[track_caller]
    pub fn seeds(self, range: Range<u64>) -> Self {
        Self { first_seed: range.start, ..self.runs(range.end.saturating_sub(range.start)) }
    }

    /// Tries only every `count`th seed, from the `index`th, so that `count` jobs share the range.
    ///
    /// # Panics
    /// Unless `index` is below `count`.
    #[track_caller]
    pub fn shard(self, index: u64, count: u64) -> Self {
        assert!(index < count, "there is no shard {index} among {count}: they count from zero");
        Self { shard: (index, count), ..self }
    }

    /// How tasks are ordered.
    pub fn schedule(self, schedule: Schedule) -> Self {
        Self { schedule, ..self }
    }

    /// What goes wrong at random.
    pub fn faults(mut self, faults: Faults) -> Self {
        self.settings.faults = faults;
        self
    }

    /// How long a packet takes from one host to another; otherwise 1 to 10 ms.
    ///
    /// # Panics
    /// If the range is empty.
    #[track_caller]
    pub fn latency(mut self, range: RangeInclusive<Duration>) -> Self {
        assert!(!range.is_empty(), "the range of latencies {range:?} is empty");
        self.settings.latency = range;
        self
    }

    /// The size of a new socket's send buffer, and of its receive buffer; otherwise 64 KiB.
    pub fn buffer_size(mut self, bytes: u32) -> Self {
        self.settings.buffer_size = bytes;
        self
    }

    /// Fails a run in which tasks are resumed more often than this; otherwise 100,000. Each
    /// blocking call counts once, and once more if it waits.
    pub fn step_limit(mut self, steps: u64) -> Self {
        self.settings.step_limit = steps;
        self
    }

    /// Makes each run twice, and fails at the first step that differs.
    pub fn twice(self) -> Self {
        Self { twice: true, ..self }
    }

    /// Makes only the run of a replay string, and fails if the code no longer takes its steps.
    pub fn replay(self, text: &str) -> Self {
        Self { replay: Some(text.into()), ..self }
    }

    /// Before the search, makes the choices of a replay string as far as they still apply. Unlike
    /// [`replay`](Self::replay) this survives the fix, so it is the way to keep one in a test.
    pub fn regression(mut self, text: &str) -> Self {
        self.regressions.push(text.into());
        self
    }

    /// Searches for a run of `test` that fails. It also says whether an exhaustive search finished.
    ///
    /// # Panics
    /// If it finds one, after it has printed the [`Report`] on standard output.
    #[track_caller]
    pub fn check(&self, test: impl Fn(&Sim)) -> Summary {
        self.conclude(self.run(test))
    }

    /// As [`check`](Self::check), but it prints no report.
    ///
    /// # Errors
    /// The report on the first run that fails.
    pub fn run(&self, test: impl Fn(&Sim)) -> Result<Summary, Report> {
        search(self, &test, None)
    }

    /// [`check`](Self::check) with the seeds shared among `threads`, or one for each processor if
    /// that is zero. The result is the same. An exhaustive search uses one thread.
    #[track_caller]
    pub fn check_parallel(&self, threads: usize, test: impl Fn(&Sim) + Sync) -> Summary {
        self.conclude(self.run_parallel(threads, test))
    }

    /// As [`check_parallel`](Self::check_parallel), but it prints no report.
    ///
    /// # Errors
    /// The report on the lowest seed that fails.
    pub fn run_parallel(
        &self,
        threads: usize,
        test: impl Fn(&Sim) + Sync,
    ) -> Result<Summary, Report> {
        let threads =
            NonZeroUsize::new(threads).or_else(|| std::thread::available_parallelism().ok());
        search(self, &test, threads.map(|threads| (threads, &test as _)))
    }

    /// The trace of one seed, whether or not its run passes. The environment has no say.
    pub fn trace(&self, seed: u64, test: impl Fn(&Sim)) -> Trace {
        let _watchdog = Watchdog::start();
        Beacon::own().set_seed(Some(seed));
        let rng = ChoiceSource::Seed(SeededRng::new(seed, self.schedule));
        run::run(&self.settings, rng, run::Keep::Trace, &test).trace
    }

    #[track_caller]
    fn conclude(&self, outcome: Result<Summary, Report>) -> Summary {
        match (outcome, self.schedule) {
            (Ok(summary), Schedule::Exhaustive { .. }) => {
                let ending = if summary.is_complete() { "finished" } else { "did not finish" };
                println!("The exhaustive search {ending}: {summary}.");
                summary
            }
            (Ok(summary), _) => summary,
            (Err(report), _) => {
                println!("{report}");
                let headline = report.message().lines().next().unwrap_or_default();
                panic!("the simulation failed: {}", headline.trim_end_matches(':'));
            }
        }
    }
}
