//! Turns the output of `benches/run` into a chart or a table for the manual.

mod chart;
mod table;

use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use driver::{Ranking, Row};

fn main() -> ExitCode {
    driver::exit_code("benches/report", run())
}

fn run() -> Result<()> {
    let render = match &Vec::from_iter(std::env::args_os().skip(1))[..] {
        [format] if format == "svg" => chart::render,
        [format] if format == "markdown" => table::render,
        _ => bail!("usage: benches/report svg|markdown < RESULTS"),
    };
    print!("{}", render(&parse(&std::io::read_to_string(std::io::stdin())?)?));
    Ok(())
}

fn parse(text: &str) -> Result<Vec<Ranking>> {
    let lines = text.lines().zip(1..).filter(|(line, _)| !line.is_empty());
    let rows = lines.map(|(line, number)| line.parse().with_context(|| format!("line {number}")));
    let rankings = Ranking::all(rows.collect::<Result<Vec<Row>>>()?);
    ensure!(!rankings.is_empty(), "the input has no rows");
    for ranking in &rankings {
        let Row { workload, unit, .. } = ranking.best();
        ensure!(ranking.rows().iter().all(|row| row.unit == *unit), "`{workload}` mixes units");
    }
    Ok(rankings)
}

/// Makes text inert in both SVG and Markdown, which share character references.
fn escape(text: &str) -> String {
    let escape = |character: char| match character {
        '-' | '/' | '.' | ' ' => character.to_string(),
        _ if character.is_ascii_punctuation() => format!("&#{};", u32::from(character)),
        _ => character.to_string(),
    };
    text.chars().map(escape).collect()
}

#[test]
fn the_table_compares_cokern_with_the_best_peer() {
    let rankings = parse("w\tgo\t40\tns\nw\tcokern\t5\tns\nw\tmay\t20\tns\nw\tembassy\t2\tns\n");
    let table = table::render(&rankings.unwrap());
    assert!(table.ends_with("| w | ns | 5.00 | may 20.0 | 0.25 | *embassy 2.00*, go 40.0 |\n"));
}

#[test]
fn names_stay_text() {
    let rankings = parse("<b>\t<b>|&x\t1\t<b>\n").unwrap();
    for output in [chart::render(&rankings), table::render(&rankings)] {
        assert!(output.contains("&#60;b&#62;&#124;&#38;x") && !output.contains("<b>"), "{output}");
    }
}
