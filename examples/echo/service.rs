//! The echo service. It knows no backend and needs neither `std` nor a heap, so firmware includes
//! this same file.

use core::time::Duration;

use cokern::net::TcpStream;
use cokern::{Error, Result};

/// In a drain, a peer that sends nothing for this long is taken to be waiting for its echo.
const PAUSE: Duration = Duration::from_millis(250);

/// Sends back all that `stream` receives, until the peer has finished sending, or in a drain
/// until it pauses.
///
/// Nothing more is read until the last piece is written, so a peer that never reads costs one
/// `buffer` and no time.
pub fn echo(stream: &TcpStream, buffer: &mut [u8]) -> Result<()> {
    let cx = stream.as_ref().cx();
    while let count @ 1.. = stream.read_next_request(buffer)? {
        // Messages have no marked end. So look before the echo, which would prompt the next one.
        let is_last =
            cx.is_draining() && cx.timeout(PAUSE, || stream.peek(&mut [0])) == Err(Error::TimedOut);
        stream.write_all(&buffer[..count])?;
        if is_last {
            break;
        }
    }
    if cx.is_draining() { stream.close_gracefully() } else { Ok(()) }
}
