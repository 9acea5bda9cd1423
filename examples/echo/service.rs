//! The echo service. It knows no backend and needs neither `std` nor a heap, so firmware includes
//! this same file.

use cokern::Result;
use cokern::net::TcpStream;

/// Sends back all that `stream` receives, until the peer has finished sending.
///
/// Nothing more is read until the last piece is written, so a peer that never reads costs one
/// `buffer` and no time.
pub fn echo(stream: &TcpStream, buffer: &mut [u8]) -> Result<()> {
    loop {
        match stream.read(buffer)? {
            0 => return Ok(()),
            count => stream.write_all(&buffer[..count])?,
        }
    }
}
