//! Finds the implementations that the programs offer, and runs them pinned.

use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use harness::Params;
use harness::workload::Workload;
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use nix::unistd::Pid;

use crate::sampler::Sampler;

/// How long one run may take, in the notation of `timeout`.
const PATIENCE: &str = "120s";

/// One line of a program's `list`.
pub struct Implementation {
    pub program: PathBuf,
    pub name: String,
    pub routine: String,
    pub largest_size: u64,
}

/// One run's contribution to a row.
#[derive(Clone)]
pub struct Figure {
    pub row: String,
    pub value: f64,
    pub unit: &'static str,
}

impl Implementation {
    /// Asks each program in `directory` what it offers.
    pub fn discover(directory: &Path) -> Result<Vec<Self>> {
        let mut found = Vec::new();
        for file in fs::read_dir(directory)? {
            let program = file?.path();
            for line in output(Command::new(&program).arg("list"))?.lines() {
                let (name, routine, largest_size) = match Vec::from_iter(line.split(' '))[..] {
                    [name, routine] => (name.into(), routine.into(), u64::MAX),
                    [name, routine, size] => (name.into(), routine.into(), size.parse()?),
                    _ => bail!("{} listed {line:?}", program.display()),
                };
                found.push(Self { program: program.clone(), name, routine, largest_size });
            }
        }
        found.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(found)
    }

    /// Runs a routine that is no server in a fresh process, and checks its result.
    pub fn measure(&self, workload: &Workload, params: Params) -> Result<Figure> {
        let routine = workload.routine;
        let mut command = pinned(0..routine.processors())?;
        command.args(["timeout", "--foreground", "--verbose", PATIENCE]);
        let sampler = routine.is_in_user_time().then(|| Sampler::of(None)).flatten();
        command.args(sampler.iter().flat_map(Sampler::command)).arg(&self.program);
        command.args([&self.name, &self.routine]);
        command.args([params.size.to_string(), params.operations.to_string()]);
        let user_micros_before = user_micros_of_children()?;
        let [quantity, checksum] = numbers(&output(&mut command)?)?;
        let expected = routine.checksum(params);
        ensure!(checksum == expected, "the checksum is {checksum}, and should be {expected}");
        let quantity = match sampler {
            Some(sampler) => 1e3 * sampler.user_micros()?,
            None if routine.is_in_user_time() => {
                1e3 * (user_micros_of_children()? - user_micros_before)
            }
            None => quantity as f64,
        };
        let value = quantity / params.operations as f64;
        Ok(Figure { row: workload.name.into(), value, unit: routine.unit() })
    }
}

/// The user time, by Linux's ticks, of all the processes that have been waited for.
fn user_micros_of_children() -> Result<f64> {
    Ok(getrusage(UsageWho::RUSAGE_CHILDREN)?.user_time().num_microseconds() as f64)
}

/// Some of our processors. They are counted from the last, since the first tends to take the
/// interrupts.
fn processors(which: Range<usize>) -> Result<Vec<usize>> {
    let allowed = sched_getaffinity(Pid::this())?;
    let all = (0..CpuSet::count()).rev().filter(|cpu| allowed.is_set(*cpu) == Ok(true));
    Ok(Vec::from_iter(all).get(which).context("this workload needs two processors")?.to_vec())
}

/// A command that runs its arguments on some of our [`processors`].
pub fn pinned(which: Range<usize>) -> Result<Command> {
    let chosen = Vec::from_iter(processors(which)?.iter().map(usize::to_string));
    let mut command = Command::new("taskset");
    command.args(["--cpu-list", &chosen.join(",")]);
    Ok(command)
}

/// Calls `work` on one of our [`processors`].
pub fn on_processor<T: Send>(which: usize, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    let mut chosen = CpuSet::new();
    chosen.set(processors(which..which + 1)?[0])?;
    // On a thread of its own, since later children would inherit this one's affinity.
    let pinned = || {
        sched_setaffinity(Pid::from_raw(0), &chosen)?;
        work()
    };
    std::thread::scope(|scope| scope.spawn(pinned).join().expect("the work does not panic"))
}

/// The standard output of a command that must succeed.
pub fn output(command: &mut Command) -> Result<String> {
    let output = command.stderr(Stdio::inherit()).output();
    let output = output.with_context(|| format!("cannot start {command:?}"))?;
    ensure!(output.status.success(), "{command:?} ended with {}", output.status);
    Ok(String::from_utf8(output.stdout)?)
}

/// The numbers that make up the last line of `text`.
pub fn numbers<const COUNT: usize>(text: &str) -> Result<[u64; COUNT]> {
    let words = text.lines().last().unwrap_or_default().split_whitespace();
    let numbers: Option<Vec<u64>> = words.map(|word| word.parse().ok()).collect();
    let numbers = numbers.and_then(|numbers| numbers.try_into().ok());
    numbers.with_context(|| format!("expected {COUNT} numbers at the end of {text:?}"))
}
