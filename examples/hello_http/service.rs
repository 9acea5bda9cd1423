//! An HTTP/1.1 service that answers every request with a greeting. It knows no backend.

mod head;

use std::time::Duration;

use cokern::net::TcpStream;
use cokern::{Cx, Error, Result};
use head::{Body, Head, Refusal};
use httparse::Status;

const GREETING: &[u8] = b"Hello, world!";
const REPLY: [u8; 52] = *b"HTTP/1.1 200 OK\r\nContent-Length: 13\r\n\r\nHello, world!";
/// The replies to pipelined requests go out together, in one write from here.
static REPLIES: [[u8; REPLY.len()]; 128] = [REPLY; _];

/// Small, so that many connections share a page. It doubles when a read fills it.
const FIRST_BUFFER_BYTES: usize = 256;
/// The longest head of a request.
const MOST_BUFFER_BYTES: usize = 8 * 1024;
/// How long a client may go on sending after the last reply.
const LINGER: Duration = Duration::from_secs(5);

/// Answers the requests on `stream`, in order, until one side is done or the server drains.
pub fn converse(cx: &Cx, stream: &TcpStream) -> Result<()> {
    let buffer = vec![0; FIRST_BUFFER_BYTES];
    let mut connection = Connection { stream, buffer, start: 0, end: 0, owed: 0 };
    let status = match connection.answer_all(cx) {
        Ok(()) => None,
        Err(Stop::Failed(Error::UnexpectedEof)) if cx.is_draining() => None,
        Err(Stop::Refused(Refusal::Malformed)) => Some("400 Bad Request"),
        Err(Stop::Refused(Refusal::TooLarge)) => Some("431 Request Header Fields Too Large"),
        Err(Stop::Failed(error)) => return Err(error),
    };
    if let Some(status) = status {
        let reply = format!("HTTP/1.1 {status}\r\nContent-Length: 0\r\nConnection: close\r\n\r\n");
        connection.write(reply.as_bytes())?;
    }
    // A drain has its own limit.
    cx.timeout(if cx.is_draining() { Duration::MAX } else { LINGER }, || stream.close_gracefully())
}

enum Stop {
    Refused(Refusal),
    Failed(Error),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

struct Connection<'a> {
    stream: &'a TcpStream,
    buffer: Vec<u8>,
    /// What is unparsed lies from here to `end`.
    start: usize,
    end: usize,
    /// Plain replies that have yet to be written.
    owed: usize,
}

impl Connection<'_> {
    fn answer_all(&mut self, cx: &Cx) -> Result<(), Stop> {
        loop {
            if self.start == self.end {
                self.refill(true)?;
            }
            let mut head =
                self.take(|input| Ok(head::parse(input)?.map(|head| (head.length, head))))?;
            if head.body != Body::Length(0) {
                self.skip_body(&head)?;
            }
            if cx.is_draining() && self.start == self.end {
                head.keep_alive = false;
            }
            if head.keep_alive && !head.is_head_method && !head.is_http_1_0 {
                self.owed += 1;
                continue;
            }
            self.answer_specially(&head)?;
            if !head.keep_alive {
                return Ok(());
            }
        }
    }

    /// Reads until `parse` finds a whole item, and consumes the length that it gives.
    #[inline(always)]
    fn take<T>(
        &mut self,
        mut parse: impl FnMut(&[u8]) -> Result<Option<(usize, T)>, Refusal>,
    ) -> Result<T, Stop> {
        loop {
            if self.start < self.end {
                let input = &self.buffer[self.start..self.end];
                if let Some((length, item)) = parse(input).map_err(Stop::Refused)? {
                    self.start += length;
                    return Ok(item);
                }
                self.buffer.copy_within(self.start..self.end, 0);
            }
            self.refill(false)?;
        }
    }

    /// Sends the replies that are owed, and reads more. What is unparsed has been moved to the front.
    #[inline(always)]
    fn refill(&mut self, is_between_requests: bool) -> Result<(), Stop> {
        if self.end == self.buffer.len() {
            self.grow()?;
        }
        (self.start, self.end) = (0, self.end - self.start);
        self.pay()?;
        let (stream, room) = (self.stream, &mut self.buffer[self.end..]);
        let count = if is_between_requests {
            stream.read_next_request(room)?
        } else {
            stream.read(room)?
        };
        self.end += count;
        if count == 0 { Err(Error::UnexpectedEof.into()) } else { Ok(()) }
    }

    #[cold]
    fn grow(&mut self) -> Result<(), Stop> {
        if self.end - self.start == MOST_BUFFER_BYTES {
            return Err(Stop::Refused(Refusal::TooLarge));
        }
        self.buffer.resize(MOST_BUFFER_BYTES.min(self.buffer.len() * 2), 0);
        Ok(())
    }

    #[inline(always)]
    fn pay(&mut self) -> Result<()> {
        while self.owed > 0 {
            let count = self.owed.min(REPLIES.len());
            self.stream.write_all(REPLIES[..count].as_flattened())?;
            self.owed -= count;
        }
        Ok(())
    }

    #[cold]
    fn write(&mut self, reply: &[u8]) -> Result<()> {
        self.pay()?;
        self.stream.write_all(reply)
    }

    #[cold]
    fn answer_specially(&mut self, head: &Head) -> Result<()> {
        let (length, connection) =
            (GREETING.len(), if head.keep_alive { "keep-alive" } else { "close" });
        let start = format!(
            "HTTP/1.1 200 OK\r\nContent-Length: {length}\r\nConnection: {connection}\r\n\r\n"
        );
        self.write(&[start.as_bytes(), if head.is_head_method { b"" } else { GREETING }].concat())
    }

    #[cold]
    fn skip_body(&mut self, head: &Head) -> Result<(), Stop> {
        if head.expects_continue {
            self.write(b"HTTP/1.1 100 Continue\r\n\r\n")?;
        }
        if let Body::Length(length) = head.body {
            return self.skip(length);
        }
        while let size @ 1.. = self.take(chunk_size)? {
            self.skip(size)?;
            if !self.take(line_is_blank)? {
                return Err(Stop::Refused(Refusal::Malformed));
            }
        }
        // The trailer.
        while !self.take(line_is_blank)? {}
        Ok(())
    }

    fn skip(&mut self, mut left: u64) -> Result<(), Stop> {
        while left > 0 {
            let most = usize::try_from(left).unwrap_or(usize::MAX);
            left -=
                self.take(|input| Ok(Some((input.len().min(most), input.len().min(most)))))? as u64;
        }
        Ok(())
    }
}

fn chunk_size(input: &[u8]) -> Result<Option<(usize, u64)>, Refusal> {
    match httparse::parse_chunk_size(input) {
        // It would read a line without digits as a size of zero.
        Ok(Status::Complete(found)) if input[0].is_ascii_hexdigit() => Ok(Some(found)),
        Ok(Status::Partial) => Ok(None),
        _ => Err(Refusal::Malformed),
    }
}

fn line_is_blank(input: &[u8]) -> Result<Option<(usize, bool)>, Refusal> {
    Ok(input.windows(2).position(|pair| pair == b"\r\n").map(|at| (at + 2, at == 0)))
}
