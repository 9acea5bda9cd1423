//! What a program has written to its standard output and error.

use crate::stop::{Result, refuse};

/// It is held in memory, so a program that writes without end has to be stopped.
const MOST_BYTES: usize = 64 << 20;
/// A report shows this many lines, and this many characters of each.
const LAST_LINES: usize = 20;
const LONGEST_LINE: usize = 300;

#[derive(Clone, Copy)]
pub(crate) enum Stream {
    Out,
    Error,
}

#[derive(Default)]
pub(crate) struct Output {
    /// By stream, from all its starts.
    streams: [Vec<u8>; 2],
    /// Both streams together, from its latest start.
    recent: Vec<u8>,
}

impl Output {
    pub(crate) fn begin_start(&mut self) {
        self.recent.clear();
    }

    pub(crate) fn write(&mut self, stream: Stream, bytes: &[u8]) -> Result<()> {
        if self.bytes(stream).len() + bytes.len() > MOST_BYTES {
            return refuse(format!(
                "more than {} MiB of output would have to be kept",
                MOST_BYTES >> 20
            ));
        }
        self.streams[stream as usize].extend(bytes);
        self.recent.extend(bytes);
        Ok(())
    }

    pub(crate) fn bytes(&self, stream: Stream) -> &[u8] {
        &self.streams[stream as usize]
    }

    /// The end of a failure's message.
    pub(crate) fn last_lines(&self) -> String {
        let text = String::from_utf8_lossy(&self.recent);
        let lines = Vec::from_iter(text.lines().rev().take(LAST_LINES));
        let shown = lines.iter().rev().map(|line| format!("\n  {line:.LONGEST_LINE$}"));
        match String::from_iter(shown) {
            shown if shown.is_empty() => "It had written no output.".into(),
            shown => format!("Its last lines:{shown}"),
        }
    }
}
