//! A connection that carries lines of text.

use cokern::net::TcpStream;
use cokern::{Error, Result};

/// The longest line, with its ending. It bounds what a peer can make us hold.
const MOST_BYTES: usize = 256;

/// Reads and writes lines that end in `\r\n`. A bare `\n` is read too.
///
/// `#[track_caller]` makes dumps and simulation traces point at the code that uses it.
#[derive(Debug)]
pub struct Lines {
    stream: TcpStream,
    buffer: [u8; MOST_BYTES],
    /// The part of the buffer that has been received, but not yet returned.
    start: usize,
    end: usize,
}

impl Lines {
    /// Takes over `stream`.
    pub fn new(stream: TcpStream) -> Self {
        Self { stream, buffer: [0; MOST_BYTES], start: 0, end: 0 }
    }

    /// The next line, or `None` once the peer has finished.
    ///
    /// # Errors
    /// [`Error::InvalidData`] if it is too long or not UTF-8; otherwise the stream's.
    #[track_caller]
    pub fn read(&mut self) -> Result<Option<&str>> {
        self.buffer.copy_within(self.start..self.end, 0);
        (self.start, self.end) = (0, self.end - self.start);

        loop {
            if let Some(length) = self.buffer[..self.end].iter().position(|byte| *byte == b'\n') {
                self.start = length + 1;
                let line =
                    str::from_utf8(&self.buffer[..length]).map_err(|_| Error::InvalidData)?;
                return Ok(Some(line.strip_suffix('\r').unwrap_or(line)));
            }

            if self.end == MOST_BYTES {
                return Err(Error::InvalidData);
            }
            match self.stream.read(&mut self.buffer[self.end..])? {
                0 if self.end == 0 => return Ok(None),
                0 => return Err(Error::UnexpectedEof),
                count => self.end += count,
            }
        }
    }

    /// Sends one line, made of `words` with spaces between them.
    #[track_caller]
    pub fn write(&self, words: &[&str]) -> Result<()> {
        let mut line = Vec::with_capacity(MOST_BYTES);
        for word in words {
            line.extend(word.as_bytes());
            line.push(b' ');
        }
        line.pop();
        line.extend(b"\r\n");
        self.stream.write_all(&line)
    }

    /// Sends one line, and returns the one that answers it.
    #[track_caller]
    pub fn ask(&mut self, words: &[&str]) -> Result<&str> {
        self.write(words)?;
        self.read()?.ok_or(Error::UnexpectedEof)
    }
}
