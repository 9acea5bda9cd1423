//! An SVG with a panel of bars for each workload. Each panel has its own linear scale from zero.

use driver::{RATE, Ranking, Role};

use crate::escape;

const COLUMNS: usize = 3;
const MARGIN: usize = 16;
const LINE: usize = 18;
const PANEL_WIDTH: usize = 300;
const NAME_WIDTH: usize = 100;
const LONGEST_BAR: f64 = 130.0;
const CAPTION: &str = "Best first. Shorter is better, except in requests a second. \
    Hollow bars are for reference. Each panel has its own scale.";

pub fn render(rankings: &[Ranking]) -> String {
    let mut panels = String::new();
    let mut top = MARGIN;
    for band in rankings.chunks(COLUMNS) {
        for (column, ranking) in band.iter().enumerate() {
            panels += &panel(ranking, MARGIN + column * PANEL_WIDTH, top);
        }
        top += LINE * (2 + band.iter().map(|ranking| ranking.rows().len()).max().unwrap_or(0));
    }
    let (width, height) = (2 * MARGIN + COLUMNS * PANEL_WIDTH, top + 2 * MARGIN);
    format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="12" fill="#1f2328">
<title>Benchmark results</title>
<rect width="100%" height="100%" fill="#fff"/>
{panels}<text x="{MARGIN}" y="{}" fill="#59636e">{CAPTION}</text>
</svg>
"##,
        top + MARGIN
    )
}

fn panel(ranking: &Ranking, left: usize, top: usize) -> String {
    let (workload, unit) = (escape(&ranking.best().workload), escape(&ranking.best().unit));
    let note = if unit == RATE { ", longer is better" } else { "" };
    let mut svg = format!(
        r#"<g transform="translate({left} {top})">
<text y="11"><tspan font-weight="bold">{workload}</tspan> ({unit}{note})</text>
"#
    );
    let largest = ranking.rows().iter().map(|row| row.value).fold(f64::MIN_POSITIVE, f64::max);
    for (row, line) in ranking.rows().iter().zip(1..) {
        let paint = match row.role() {
            Role::Ours => r##"fill="#d9480f""##,
            Role::Peer => r##"fill="#8493a5""##,
            Role::Reference => r##"fill="none" stroke="#8493a5""##,
        };
        let (name, value) = (escape(&row.implementation), row.rounded());
        let length = (row.value / largest * LONGEST_BAR).max(1.0);
        let (y, baseline) = (line * LINE + 1, line * LINE + 11);
        let value_x = NAME_WIDTH as f64 + length + 5.0;
        svg += &format!(
            r#"<text y="{baseline}">{name}</text>
<rect x="{NAME_WIDTH}" y="{y}" width="{length:.1}" height="12" {paint}/>
<text x="{value_x:.1}" y="{baseline}">{value}</text>
"#
        );
    }
    svg + "</g>\n"
}
