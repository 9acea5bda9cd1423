//! A process's user time, from `perf`.
//!
//! Linux usually divides processor time between user and system by where its ticks fall. A server
//! spends little of its time in user code, so a second at 250 ticks gives a dozen or two
//! samples, and an error of 20 to 30%. `perf` samples in the same way, but as often as it is asked.

use std::process::{self, Command};
use std::sync::LazyLock;

use anyhow::{Result, ensure};

use crate::implementation::output;

/// Each sample is an interrupt, so a shorter period would disturb the server more.
const PERIOD_MICROS: u32 = 100;

/// Containers and `kernel.perf_event_paranoid` often forbid it.
static IS_ALLOWED: LazyLock<bool> = LazyLock::new(|| {
    let trial = Command::new("perf").args(["stat", "--event", "cpu-clock:u", "true"]).output();
    let is_allowed = trial.is_ok_and(|trial| trial.status.success());
    if !is_allowed {
        eprintln!("perf cannot run here, so user time comes from ticks and is far less exact");
    }
    is_allowed
});

pub struct Sampler {
    process: Option<u32>,
    file: String,
}

impl Sampler {
    /// One for all the threads of `process`, or else of what [`command`](Self::command) runs, if
    /// sampling is allowed.
    pub fn of(process: Option<u32>) -> Option<Self> {
        IS_ALLOWED.then(|| Self { process, file: format!("target/perf-{}.data", process::id()) })
    }

    /// A command that samples for as long as its further arguments run.
    pub fn command(&self) -> Vec<String> {
        let Self { process, file } = self;
        let target = process.map(|process| format!("--pid {process}")).unwrap_or_default();
        let command = format!(
            "perf record --quiet --no-buildid --no-buildid-cache --no-bpf-event --synth=no \
             --event cpu-clock:u --count {PERIOD_MICROS}000 {target} --output {file} --"
        );
        command.split_whitespace().map(String::from).collect()
    }

    /// The user time while [`command`](Self::command) ran.
    pub fn user_micros(self) -> Result<f64> {
        let summary = output(Command::new("perf").args(["report", "--stats", "-i", &self.file]))?;
        Ok(f64::from(samples(&summary)?) * f64::from(PERIOD_MICROS))
    }
}

impl Drop for Sampler {
    fn drop(&mut self) {
        // An error means that it was never written.
        let _ = std::fs::remove_file(&self.file);
    }
}

/// The number of samples in the output of `perf report --stats`, unless some are missing.
fn samples(summary: &str) -> Result<u32> {
    let count = |label| {
        let rest = summary.lines().find_map(|line| line.trim_start().strip_prefix(label));
        rest.and_then(|rest| rest.split_whitespace().next()?.parse().ok()).unwrap_or(0)
    };
    let missing = count("THROTTLE events:") + count("LOST events:");
    ensure!(missing == 0, "perf missed samples; see kernel.perf_event_max_sample_rate");
    let samples = count("SAMPLE events:");
    ensure!(samples > 0, "perf took no samples: {summary}");
    Ok(samples)
}

#[test]
fn only_a_full_count_is_accepted() {
    let summary = "Aggregated stats:\n   TOTAL events:  520\n  SAMPLE events:  512  (98.5%)\n";
    assert_eq!(samples(summary).unwrap(), 512);
    assert!(samples(&format!("{summary} THROTTLE events: 2\n")).is_err());
    assert!(samples("Aggregated stats:\n").is_err());
}
