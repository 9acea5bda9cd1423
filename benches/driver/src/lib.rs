//! Results: the tab-separated rows that `driver` writes and `report` reads.

use std::fmt;
use std::process::ExitCode;
use std::str::FromStr;

use anyhow::{Context, Error, bail};

/// The only unit in which more is better.
pub const RATE: &str = "requests/s";

/// One figure.
#[derive(Clone, Debug, PartialEq)]
pub struct Row {
    pub workload: String,
    pub implementation: String,
    pub value: f64,
    pub unit: String,
}

/// The part that a row plays in a comparison.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// `cokern`, or a variant such as `cokern-uring`.
    Ours,
    Peer,
    /// Shown, but in no ratio.
    Reference,
}

impl Row {
    pub fn role(&self) -> Role {
        match self.implementation.as_str() {
            name if name.starts_with("cokern") => Role::Ours,
            name if name.starts_with("floor") || name == "embassy" => Role::Reference,
            _ => Role::Peer,
        }
    }

    /// The value to three significant digits, or more if it has more before the point.
    pub fn rounded(&self) -> String {
        let decimals = if self.value > 0.0 { 2.0 - self.value.log10().floor() } else { 0.0 };
        format!("{:.*}", decimals as usize, self.value)
    }
}

impl fmt::Display for Row {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}\t{}\t{}\t{}", self.workload, self.implementation, self.rounded(), self.unit)
    }
}

impl FromStr for Row {
    type Err = Error;

    fn from_str(line: &str) -> Result<Self, Error> {
        let [workload, implementation, value, unit] = Vec::from_iter(line.split('\t'))[..] else {
            bail!("expected workload, implementation, value and unit, separated by tabs");
        };
        if line.contains(|character: char| character.is_control() && character != '\t') {
            bail!("the row has a control character");
        }
        let number = value.parse().ok().filter(|number| (0.0..f64::INFINITY).contains(number));
        Ok(Self {
            workload: workload.into(),
            implementation: implementation.into(),
            value: number.with_context(|| format!("`{value}` is not a number from zero up"))?,
            unit: unit.into(),
        })
    }
}

/// The rows of one workload, best first.
#[derive(Debug)]
pub struct Ranking(Vec<Row>);

impl Ranking {
    /// Groups rows by workload, in order of first appearance.
    pub fn all(rows: impl IntoIterator<Item = Row>) -> Vec<Self> {
        let mut rankings: Vec<Self> = Vec::new();
        for row in rows {
            match rankings.iter_mut().find(|ranking| ranking.best().workload == row.workload) {
                Some(ranking) => ranking.0.push(row),
                None => rankings.push(Self(vec![row])),
            }
        }
        let cost = |row: &Row| if row.unit == RATE { -row.value } else { row.value };
        for ranking in &mut rankings {
            ranking.0.sort_by(|a, b| cost(a).total_cmp(&cost(b)));
        }
        rankings
    }

    pub fn rows(&self) -> &[Row] {
        &self.0
    }

    pub fn best(&self) -> &Row {
        &self.0[0]
    }

    pub fn cokern(&self) -> Option<&Row> {
        self.0.iter().find(|row| row.implementation == "cokern")
    }

    pub fn best_peer(&self) -> Option<&Row> {
        self.0.iter().find(|row| row.role() == Role::Peer)
    }

    /// cokern's value over the best peer's.
    pub fn ratio(&self) -> Option<f64> {
        Some(self.cokern()?.value / self.best_peer()?.value).filter(|ratio| ratio.is_finite())
    }
}

/// Prints a failure on one line.
pub fn exit_code(command: &str, outcome: Result<(), Error>) -> ExitCode {
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    eprintln!("{command}: {error:#}");
    ExitCode::FAILURE
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ratio(unit: &str) -> Option<f64> {
        let figures = "floor-call\t1,embassy\t2,cokern-uring\t3,cokern\t5,go\t20,tokio\t10";
        let rows = figures.split(',').map(|pair| format!("w\t{pair}\t{unit}").parse().unwrap());
        Ranking::all(rows)[0].ratio()
    }

    #[test]
    fn the_ratio_is_to_the_best_true_peer() {
        assert_eq!(ratio("ns"), Some(0.5));
        assert_eq!(ratio(RATE), Some(0.25));
    }

    #[test]
    fn rows_keep_three_digits() {
        for value in ["0", "0.00123", "2.20", "31.4", "168", "123456"] {
            let line = format!("w\ti\t{value}\tns");
            assert_eq!(line.parse::<Row>().unwrap().to_string(), line);
        }
    }

    #[test]
    fn malformed_rows_are_refused() {
        for line in ["w\ti\t1", "w\ti\tNaN\tns", "w\ti\t-1\tns", "w\ti\tinf\tns", "\0\ti\t1\tns"] {
            assert!(line.parse::<Row>().is_err(), "{line:?}");
        }
    }
}
