//! Steps as text.

use std::fmt::{self, Write};

use super::{Role, Step};

/// Displays a user's text with control characters escaped, so that it cannot break a table or a
/// terminal.
pub(crate) struct Text<T>(pub(crate) T);

impl<T: fmt::Display> fmt::Display for Text<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(Escaping(f), "{}", self.0)
    }
}

struct Escaping<'a, 'f>(&'a mut fmt::Formatter<'f>);

impl Write for Escaping<'_, '_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        text.chars().try_for_each(|character| match character {
            '"' | '\'' | '\\' => self.0.write_char(character),
            _ => write!(self.0, "{}", character.escape_debug()),
        })
    }
}

pub(crate) struct Table<'a>(pub(crate) &'a [Step]);

impl Step {
    pub(crate) fn place(&self) -> String {
        self.location.as_ref().map(|(file, line)| format!("{file}:{line}")).unwrap_or_default()
    }

    fn cells(&self) -> [String; 5] {
        let mut operation = self.operation.to_owned();
        // Every call on a disk waits after its effect, so saying that would only be noise.
        let waits = self.waits && self.role != Role::Effect;
        for part in [&*self.detail, if waits { "(waits)" } else { "" }] {
            if !part.is_empty() {
                operation = operation + " " + part;
            }
        }
        let time = format!("{:?}", self.time);
        [&time, &self.host, &self.task, &operation, &self.place()]
            .map(|cell| Text(cell).to_string())
    }
}

/// One line, as in a table.
impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cells = Vec::from_iter(self.cells().into_iter().filter(|cell| !cell.is_empty()));
        f.write_str(&cells.join("  "))
    }
}

impl fmt::Display for Table<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let header = (false, ["time", "host", "task", "operation", "location"].map(String::from));
        let steps = self.0.iter().map(|step| (step.reordered, step.cells()));
        let rows = Vec::from_iter([header].into_iter().chain(steps));
        // One long cell should not stretch every line.
        let [a, b, c, d] = std::array::from_fn(|column| {
            rows.iter().map(|row| row.1[column].chars().count()).max().unwrap_or(0).min(64)
        });
        rows.iter().try_for_each(|(reordered, [time, host, task, operation, place])| {
            let mark = if *reordered { '*' } else { ' ' };
            let line = format!("{mark} {time:>a$}  {host:b$}  {task:c$}  {operation:d$}  {place}");
            writeln!(f, "{}", line.trim_end())
        })
    }
}
