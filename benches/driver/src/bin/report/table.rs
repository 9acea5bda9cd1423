//! A Markdown table with a line for each workload. Reference rows are in italics.

use driver::{Ranking, Role, Row};

use crate::escape;

const HEAD: &str = "\
| workload | unit | cokern | best peer | ratio | others |
|---|---|--:|---|--:|---|
";

pub fn render(rankings: &[Ranking]) -> String {
    rankings.iter().fold(HEAD.into(), |table, ranking| table + &line(ranking))
}

fn line(ranking: &Ranking) -> String {
    let (cokern, peer) = (ranking.cokern(), ranking.best_peer());
    let others = ranking.rows().iter().filter(|row| ![cokern, peer].contains(&Some(row)));
    let cells = [
        escape(&ranking.best().workload),
        escape(&ranking.best().unit),
        cokern.map(Row::rounded).unwrap_or_default(),
        peer.map(named).unwrap_or_default(),
        ranking.ratio().map(|ratio| format!("{ratio:.2}")).unwrap_or_default(),
        Vec::from_iter(others.map(named)).join(", "),
    ];
    format!("| {} |\n", cells.join(" | "))
}

fn named(row: &Row) -> String {
    let text = format!("{} {}", escape(&row.implementation), row.rounded());
    if row.role() == Role::Reference { format!("*{text}*") } else { text }
}
