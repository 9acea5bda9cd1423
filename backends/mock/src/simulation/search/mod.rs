//! Running a test many times, and explaining the first run that fails.

mod exhaustive;
mod invocation;
mod progress;
mod replay;
mod replay_file;
mod report;
mod seeds;
mod shell;
mod shrink;
mod simulation;
mod test_case;
mod watchdog;

use std::fs::File;
use std::num::NonZeroUsize;
use std::{panic, thread};

use super::choice::{ChoiceSource, Script, SeededRng};
use super::run::{Keep, Outcome, Sim};
use super::settings::Schedule;
use super::trace::Trace;
use super::world::{Beacon, Verdict};
use invocation::Environment;
use progress::Progress;
pub use replay::{Replay, ReplayError};
pub use report::{Report, Summary};
use seeds::Seeds;
pub use simulation::Simulation;
use test_case::TestCase;
use watchdog::Watchdog;

const DEFAULT_RUNS: u64 = 1_000;
const DEFAULT_EXHAUSTIVE_RUNS: u64 = 100_000;

/// For a parallel search: the number of threads, and the test as a `Sync` closure.
type Parallel<'a> = Option<(NonZeroUsize, &'a (dyn Fn(&Sim) + Sync))>;

/// A failure that has not been shrunk or turned into a report yet.
enum Found {
    Verdict(Verdict),
    Nondeterminism(Report),
}

struct Search<'a> {
    simulation: &'a Simulation,
    environment: Environment,
    simulation_id: u32,
}

fn search(
    simulation: &Simulation,
    test: &dyn Fn(&Sim),
    parallel: Parallel<'_>,
) -> Result<Summary, Report> {
    let search = Search {
        simulation,
        simulation_id: invocation::next_simulation_id(),
        environment: Environment::read()?,
    };
    let _watchdog = Watchdog::start();
    search.run(test, parallel).map_err(|mut report| {
        report.0.replay_value = report.replay().map(replay_file::to_value);
        report.0.command = invocation::command();
        if let Err(unsaved) = search.save(|| report.trace().clone()) {
            report.0.message += &format!("\n{}", unsaved.message());
        }
        report
    })
}

fn parse(text: &str) -> Result<Replay, Report> {
    text.parse().map_err(|error: ReplayError| Report::invalid(error.to_string()))
}

impl Search<'_> {
    fn case<'a>(&'a self, test: &'a dyn Fn(&Sim)) -> TestCase<'a> {
        TestCase { settings: &self.simulation.settings, test, simulation_id: self.simulation_id }
    }

    fn run(&self, test: &dyn Fn(&Sim), parallel: Parallel<'_>) -> Result<Summary, Report> {
        let case = self.case(test);
        let asked = match &self.environment.replay {
            Some(replay) if replay.simulation_id == self.simulation_id => {
                Some((replay.clone(), Keep::Everything))
            }
            other => {
                if other.is_some() {
                    println!(
                        "COKERN_REPLAY was saved by another simulation, so this one runs as usual."
                    );
                }
                self.simulation
                    .replay
                    .as_deref()
                    .map(parse)
                    .transpose()?
                    .map(|replay| (replay, Keep::Trace))
            }
        };
        if let Some((replay, keep)) = asked {
            let trace = case.replay(&replay, keep)?;
            return self.save(|| trace).map(|()| Summary { runs: 1, complete: false });
        }
        for text in &self.simulation.regressions {
            let source = ChoiceSource::Script(parse(text)?.script);
            if let Err(found) = self.attempt(&case, source.clone(), Keep::Verdict) {
                return Err(explain(&case, &source, found, 0));
            }
        }
        match self.simulation.schedule {
            Schedule::Exhaustive { reorderings } => self.exhaust(&case, reorderings),
            _ => self.sample(&case, parallel),
        }
    }

    fn attempt(
        &self,
        case: &TestCase<'_>,
        source: ChoiceSource,
        keep: Keep,
    ) -> Result<Outcome, Found> {
        let mut outcome = match self.simulation.twice || self.environment.twice {
            true => case.twice(source).map_err(Found::Nondeterminism)?,
            false => case.run(source, keep),
        };
        outcome.verdict.take().map_or(Ok(outcome), |verdict| Err(Found::Verdict(verdict)))
    }

    fn sample(&self, case: &TestCase<'_>, parallel: Parallel<'_>) -> Result<Summary, Report> {
        let Simulation { first_seed, runs, shard, schedule, .. } = *self.simulation;
        let last_seed = first_seed.saturating_add(runs.unwrap_or(DEFAULT_RUNS) - 1);
        let range = self.environment.seeds.clone().unwrap_or(first_seed..=last_seed);
        // A single `COKERN_SEED` reproduces a failure, so run it whichever shard it belongs to.
        let one_seed = self.environment.seeds.is_some() && range.start() == range.end();
        let seeds = Seeds::new(
            &range,
            if one_seed { (0, 1) } else { self.environment.shard.unwrap_or(shard) },
        );
        let rng = |seed| {
            Beacon::own().set_seed(Some(seed));
            ChoiceSource::Seed(SeededRng::new(seed, schedule))
        };
        let work = |test: &dyn Fn(&Sim), progress| {
            let case = self.case(test);
            seeds.search(progress, |seed| self.attempt(&case, rng(seed), Keep::Verdict).map(drop))
        };
        let first_failure = thread::scope(|scope| {
            let tests = parallel
                .into_iter()
                .flat_map(|(threads, test)| (1..threads.get()).map(move |_| test));
            let watched_work = |test| (Watchdog::start(), work(test, None)).1;
            let others = Vec::from_iter(tests.map(|test| scope.spawn(move || watched_work(test))));
            let own = work(case.test, Some(Progress::new(seeds.count)));
            let others = others
                .into_iter()
                .map(|other| other.join().unwrap_or_else(|bug| panic::resume_unwind(bug)));
            others.chain([own]).flatten().min_by_key(|(run, _)| *run)
        });
        if let Some((run, found)) = first_failure {
            let mut report = explain(case, &rng(seeds.seed(run)), found, run + 1);
            report.0.seed = Some(seeds.seed(run));
            return Err(report);
        }
        self.save(|| case.run(rng(seeds.seed(0)), Keep::Trace).trace)?;
        Ok(Summary { runs: seeds.count, complete: false })
    }

    fn exhaust(&self, case: &TestCase<'_>, bound: u8) -> Result<Summary, Report> {
        let limit = self.simulation.runs.unwrap_or(DEFAULT_EXHAUSTIVE_RUNS);
        let (mut next, mut runs, mut progress) = (Some(Script::new()), 0, Progress::new(limit));
        while let Some(script) = next.take_if(|_| runs < limit) {
            runs += 1;
            let source = ChoiceSource::Script(script);
            match self.attempt(case, source.clone(), Keep::Choices) {
                Ok(outcome) => next = exhaustive::next_script(&outcome.choices, bound),
                Err(found) => return Err(explain(case, &source, found, runs)),
            }
            progress.update(runs);
        }
        self.save(|| case.run(ChoiceSource::Script(Script::new()), Keep::Trace).trace)?;
        Ok(Summary { runs, complete: next.is_none() })
    }

    /// Writes the trace to `COKERN_TRACE`, if that is set.
    fn save(&self, trace: impl FnOnce() -> Trace) -> Result<(), Report> {
        let Some(path) = &self.environment.trace else { return Ok(()) };
        let written = File::create(path).and_then(|file| trace().write_chrome(file));
        written.map_err(|error| {
            Report::invalid(format!("COKERN_TRACE: cannot write {path:?}: {error}"))
        })
    }
}

fn explain(case: &TestCase<'_>, source: &ChoiceSource, found: Found, runs: u64) -> Report {
    let mut report = match found {
        Found::Verdict(verdict) => case.explain(source, &verdict),
        Found::Nondeterminism(report) => report,
    };
    report.0.runs = runs;
    report
}
