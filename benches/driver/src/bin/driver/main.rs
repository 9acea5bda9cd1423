//! Runs the benchmark programs in turn and prints medians. `benches/run` starts it in `benches/`.

mod http;
mod implementation;
mod sampler;

use std::process::{Command, ExitCode};

use anyhow::{Context, Result, bail, ensure};
use driver::{Ranking, Row};
use harness::Routine;
use harness::workload::{WORKLOADS, Workload};
use lexopt::prelude::*;

use implementation::{Figure, Implementation};

const USAGE: &str = "\
usage: benches/run [OPTION...] [WORKLOAD...]

Prints the median of each implementation: workload, implementation, value and unit, between tabs.

  --rounds N   runs of each implementation (default 5)
  --scale N    N times the usual number of tasks, timers or connections
  --only NAME  only this implementation; may be repeated
  --no-lto     build the Rust programs in cargo's default release profile
";

struct Options {
    workloads: Vec<Workload>,
    rounds: u16,
    scale: u16,
    only: Vec<String>,
    /// The cargo profile of the Rust programs.
    profile: &'static str,
}

fn main() -> ExitCode {
    driver::exit_code("benches/run", run())
}

fn run() -> Result<()> {
    let options = parse_options()?;
    let built = Command::new("./build").arg(options.profile).stdout(std::io::stderr()).status()?;
    ensure!(built.success(), "the build failed");
    let mut implementations = Implementation::discover("target/programs".as_ref())?;
    for name in &options.only {
        ensure!(implementations.iter().any(|it| it.name == *name), "no implementation `{name}`");
    }
    implementations.retain(|it| options.only.is_empty() || options.only.contains(&it.name));

    for workload in &options.workloads {
        let rows = compare(workload, &implementations, &options).context(workload.name)?;
        for ranking in Ranking::all(rows) {
            ranking.rows().iter().for_each(|row| println!("{row}"));
            if let (Some(ratio), Some(peer)) = (ranking.ratio(), ranking.best_peer()) {
                eprintln!("{}: cokern is {ratio:.2} × {}", peer.workload, peer.implementation);
            }
        }
    }
    Ok(())
}

fn parse_options() -> Result<Options> {
    let names = Vec::from_iter(WORKLOADS.iter().map(|workload| workload.name)).join(" ");
    let mut options = Options {
        workloads: Vec::new(),
        rounds: 5,
        scale: 1,
        only: Vec::new(),
        profile: "release",
    };
    let mut parser = lexopt::Parser::from_env();
    while let Some(argument) = parser.next()? {
        match argument {
            Long("rounds") => options.rounds = count(&mut parser, "--rounds")?,
            Long("scale") => options.scale = count(&mut parser, "--scale")?,
            Long("only") => options.only.push(parser.value()?.string()?),
            Long("no-lto") => options.profile = "no-lto",
            Short('h') | Long("help") => {
                println!("{USAGE}\nworkloads: {names}");
                std::process::exit(0);
            }
            Value(name) => match WORKLOADS.iter().find(|workload| name == workload.name) {
                Some(workload) => options.workloads.push(*workload),
                None => bail!("unknown workload {name:?}; the workloads are: {names}"),
            },
            _ => bail!("{}; see --help", argument.unexpected()),
        }
    }
    if options.workloads.is_empty() {
        options.workloads = WORKLOADS.to_vec();
    }
    Ok(options)
}

fn count(parser: &mut lexopt::Parser, option: &str) -> Result<u16> {
    let count = parser.value()?.parse().ok().filter(|count| *count > 0);
    count.with_context(|| format!("{option} takes a number from 1 to {}", u16::MAX))
}

/// Runs each implementation once a round, so that a change in the machine's load reaches them all.
fn compare(workload: &Workload, all: &[Implementation], options: &Options) -> Result<Vec<Row>> {
    let params = workload.params(options.scale);
    let (able, unable): (Vec<_>, Vec<_>) = all
        .iter()
        .filter(|it| it.routine == workload.routine.name())
        .partition(|it| params.size <= it.largest_size);
    for Implementation { name, largest_size, .. } in unable {
        eprintln!("{}: {name} is left out: its largest size is {largest_size}", workload.name);
    }
    let names = Vec::from_iter(able.iter().map(|it| it.name.as_str()));
    eprintln!("{}: running [{}]", workload.name, names.join(", "));

    let mut runs = vec![Vec::new(); able.len()];
    for round in 0..workload.routine.runs(options.rounds.into()) {
        // Each round starts one further on, so that none is always first.
        for index in (0..able.len()).map(|index| (index + round) % able.len()) {
            let figures = match workload.routine {
                Routine::Http => {
                    http::keep_alive(able[index], workload.name, params.size, round == 0)
                }
                Routine::HttpConnect => {
                    http::connect(able[index], workload.name, params, round == 0)
                }
                Routine::CServer => http::established(able[index], workload.name, params),
                _ => able[index].measure(workload, params).map(|figure| vec![figure]),
            };
            runs[index].extend(figures.with_context(|| names[index].to_owned())?);
        }
    }

    let scaled = params != workload.params(1);
    let suffix = if scaled { format!("-x{}", options.scale) } else { String::new() };
    let mut rows = Vec::new();
    for (name, mut figures) in names.into_iter().zip(runs) {
        while let Some(Figure { row, unit, .. }) = figures.first().cloned() {
            let values = figures.extract_if(.., |figure| figure.row == row).map(|it| it.value);
            let (workload, value) = (format!("{row}{suffix}"), median(values.collect()));
            rows.push(Row { workload, implementation: name.into(), value, unit: unit.into() });
        }
    }
    Ok(rows)
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[(values.len() - 1) / 2].midpoint(values[values.len() / 2])
}

#[test]
fn the_median_ignores_outliers() {
    assert_eq!(median(vec![90.0, 1.0, 2.0]), 2.0);
    assert_eq!(median(vec![90.0, 1.0, 4.0, 2.0]), 3.0);
}
