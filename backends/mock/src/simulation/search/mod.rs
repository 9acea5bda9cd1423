//! Running a test many times, and explaining the first run that fails.

mod exhaustive;
mod invocation;
mod progress;
mod replay;
mod report;
mod seeds;
mod shrink;
mod simulation;
mod subject;

use std::fs::File;
use std::num::NonZeroUsize;
use std::{panic, thread};

use super::choice::{Dice, Origin, Script};
use super::run::{Keep, Outcome, Sim};
use super::settings::Schedule;
use super::trace::Trace;
use super::world::Verdict;
use invocation::Environment;
use progress::Progress;
pub use replay::{Replay, ReplayError};
pub use report::{Report, Summary};
use seeds::Seeds;
pub use simulation::Simulation;
use subject::Subject;

const DEFAULT_RUNS: u64 = 1_000;
const DEFAULT_EXHAUSTIVE_RUNS: u64 = 100_000;

/// Further threads for a search, and the test in a form that they can share.
type Helpers<'a> = Option<(NonZeroUsize, &'a (dyn Fn(&Sim) + Sync))>;

/// A failure before it is explained.
enum Found {
    Verdict(Verdict),
    Nondeterminism(Report),
}

struct Search<'a> {
    simulation: &'a Simulation,
    environment: Environment,
    owner: u32,
}

fn search(
    simulation: &Simulation,
    test: &dyn Fn(&Sim),
    helpers: Helpers<'_>,
) -> Result<Summary, Report> {
    let search =
        Search { simulation, owner: invocation::next_owner(), environment: Environment::read()? };
    search.run(test, helpers).map_err(|mut report| {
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
    fn subject<'a>(&'a self, test: &'a dyn Fn(&Sim)) -> Subject<'a> {
        Subject { settings: &self.simulation.settings, test, owner: self.owner }
    }

    fn run(&self, test: &dyn Fn(&Sim), helpers: Helpers<'_>) -> Result<Summary, Report> {
        let subject = self.subject(test);
        let asked = match &self.environment.replay {
            Some(replay) if replay.owner == self.owner => Some((replay.clone(), Keep::Everything)),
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
            let trace = subject.replay(&replay, keep)?;
            return self.save(|| trace).map(|()| Summary { runs: 1, complete: false });
        }
        for text in &self.simulation.regressions {
            let origin = Origin::Script(parse(text)?.script);
            if let Err(found) = self.attempt(&subject, origin.clone(), Keep::Verdict) {
                return Err(explain(&subject, &origin, found, 0));
            }
        }
        match self.simulation.schedule {
            Schedule::Exhaustive { reorderings } => self.exhaust(&subject, reorderings),
            _ => self.sample(&subject, helpers),
        }
    }

    fn attempt(&self, subject: &Subject<'_>, origin: Origin, keep: Keep) -> Result<Outcome, Found> {
        let mut outcome = match self.simulation.twice || self.environment.twice {
            true => subject.repeat(&origin, 2).map_err(Found::Nondeterminism)?,
            false => subject.run(origin, keep),
        };
        outcome.verdict.take().map_or(Ok(outcome), |verdict| Err(Found::Verdict(verdict)))
    }

    fn sample(&self, subject: &Subject<'_>, helpers: Helpers<'_>) -> Result<Summary, Report> {
        let Simulation { first_seed, runs, shard, schedule, .. } = *self.simulation;
        let last_seed = first_seed.saturating_add(runs.unwrap_or(DEFAULT_RUNS) - 1);
        let range = self.environment.seeds.clone().unwrap_or(first_seed..=last_seed);
        // One seed is asked for to see a failure again, whichever job found it.
        let one_seed = self.environment.seeds.is_some() && range.start() == range.end();
        let seeds = Seeds::new(
            &range,
            if one_seed { (0, 1) } else { self.environment.shard.unwrap_or(shard) },
        );
        let dice = |seed| Origin::Dice(Dice::new(seed, schedule));
        let work = |test: &dyn Fn(&Sim), progress| {
            let subject = self.subject(test);
            seeds.search(progress, |seed| {
                self.attempt(&subject, dice(seed), Keep::Verdict).map(drop)
            })
        };
        let first_failure = thread::scope(|scope| {
            let tests = helpers
                .into_iter()
                .flat_map(|(threads, test)| (1..threads.get()).map(move |_| test));
            let others = Vec::from_iter(tests.map(|test| scope.spawn(|| work(test, None))));
            let own = work(subject.test, Some(Progress::new(seeds.count)));
            let others = others
                .into_iter()
                .map(|other| other.join().unwrap_or_else(|bug| panic::resume_unwind(bug)));
            others.chain([own]).flatten().min_by_key(|(run, _)| *run)
        });
        if let Some((run, found)) = first_failure {
            let mut report = explain(subject, &dice(seeds.seed(run)), found, run + 1);
            report.0.seed = Some(seeds.seed(run));
            return Err(report);
        }
        self.save(|| subject.run(dice(seeds.seed(0)), Keep::Trace).trace)?;
        Ok(Summary { runs: seeds.count, complete: false })
    }

    fn exhaust(&self, subject: &Subject<'_>, bound: u8) -> Result<Summary, Report> {
        let limit = self.simulation.runs.unwrap_or(DEFAULT_EXHAUSTIVE_RUNS);
        let (mut next, mut runs, mut progress) = (Some(Script::new()), 0, Progress::new(limit));
        while let Some(script) = next.take_if(|_| runs < limit) {
            runs += 1;
            let origin = Origin::Script(script);
            match self.attempt(subject, origin.clone(), Keep::Choices) {
                Ok(outcome) => next = exhaustive::next_script(&outcome.choices, bound),
                Err(found) => return Err(explain(subject, &origin, found, runs)),
            }
            progress.update(runs);
        }
        self.save(|| subject.run(Origin::Script(Script::new()), Keep::Trace).trace)?;
        Ok(Summary { runs, complete: next.is_none() })
    }

    /// Writes a trace where the environment asks for one.
    fn save(&self, trace: impl FnOnce() -> Trace) -> Result<(), Report> {
        let Some(path) = &self.environment.trace else { return Ok(()) };
        let written = File::create(path).and_then(|file| trace().write_chrome(file));
        written.map_err(|error| {
            Report::invalid(format!("COKERN_TRACE: cannot write {path:?}: {error}"))
        })
    }
}

fn explain(subject: &Subject<'_>, origin: &Origin, found: Found, runs: u64) -> Report {
    let mut report = match found {
        Found::Verdict(verdict) => subject.explain(origin, &verdict),
        Found::Nondeterminism(report) => report,
    };
    report.0.runs = runs;
    report
}
