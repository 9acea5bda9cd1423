//! Pipes.

use cokern::machine::LocalKind;
use cokern::net::Socket;
use cokern::{Cx, Result, socket_methods};

use crate::sockets::Kind;
use crate::table::Table;

/// Opens a pipe. It does not block.
///
/// # Errors
/// The system's, such as running out of descriptors.
pub fn pipe(cx: &Cx) -> Result<(PipeReader, PipeWriter)> {
    if let Some(process) = cx.process() {
        let [reader, writer] =
            process.local_sockets().pair(LocalKind::Pipe)?.map(|id| Socket::new(cx, id));
        return Ok((reader.into(), writer.into()));
    }
    let (reader, writer) = std::io::pipe()?;
    Ok((Table::adopt(cx, reader, Kind::Pipe)?, Table::adopt(cx, writer, Kind::Pipe)?))
}

/// The reading end of a [`pipe`]. Through [`FdExt::from_fd`](crate::FdExt::from_fd) it is also a
/// FIFO, a terminal or a serial port.
#[derive(Debug)]
pub struct PipeReader(Socket);

socket_methods!(PipeReader: read, read_timeout, io_read);

/// The writing end of a [`pipe`], or of anything else that [`PipeReader`] stands for. Once nobody
/// reads, writes fail with `Error::BrokenPipe` and raise no `SIGPIPE`.
#[derive(Debug)]
pub struct PipeWriter(Socket);

socket_methods!(PipeWriter: write, write_timeout, io_write);
