//! Whether a task has emptied its socket since it last waited for it. If so, the poller can skip a
//! system call: see [`Hint`].

use core::cell::Cell;
use core::ffi::c_int;

use cokern_os::driver::{Hint, Series};

use super::changes::{some_socket_has_a_low_water_mark, version};
use super::option::{self, is_unix};

/// What the task's last read showed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Backlog {
    /// Data may be left.
    #[default]
    Unknown,
    /// It was short, so it took all that there was.
    Drained,
    /// It failed with `EAGAIN`.
    Empty,
}

#[derive(Clone, Copy, Debug)]
struct Socket {
    fd: c_int,
    version: usize,
    /// `None` if a short read of this socket proves nothing.
    series: Option<Series>,
    backlog: Backlog,
}

/// One task's knowledge of the socket that it last waited to read.
#[derive(Debug, Default)]
pub(crate) struct DrainTracker(Cell<Option<Socket>>);

impl DrainTracker {
    pub(crate) fn note_read(&self, fd: c_int, backlog: Backlog) {
        self.change(fd, |socket| Socket { backlog, ..socket });
    }

    /// Records that the task is about to wait for `fd`, and returns the hint if it `wants_hint`.
    pub(crate) fn begin_wait(&self, fd: c_int, wants_hint: bool) -> Option<Hint> {
        if !wants_hint || some_socket_has_a_low_water_mark() {
            self.note_read(fd, Backlog::Unknown);
            return None;
        }
        let version = version(fd);
        let known = self.0.get().filter(|known| (known.fd, known.version) == (fd, version));
        let series = match known {
            Some(Socket { series, backlog: Backlog::Unknown, .. }) => {
                series.map(|_| Series::begin())
            }
            Some(Socket { series, .. }) => series,
            None => is_byte_stream(fd).then(Series::begin),
        };
        self.0.set(Some(Socket { fd, version, series, backlog: Backlog::Unknown }));
        let is_empty = known.is_some_and(|known| known.backlog == Backlog::Empty);
        Some(Hint { fd, series: series?, is_empty })
    }

    /// Gives no more hints for `fd`, since one may have held data back.
    pub(crate) fn distrust(&self, fd: c_int) {
        self.change(fd, |socket| Socket { series: None, ..socket });
    }

    fn change(&self, fd: c_int, f: impl FnOnce(Socket) -> Socket) {
        if let Some(socket) = self.0.get().filter(|socket| socket.fd == fd) {
            self.0.set(Some(f(socket)));
        }
    }
}

/// Other protocols end a read at the end of a message.
fn is_byte_stream(fd: c_int) -> bool {
    option::SO_TYPE.get(fd) == Ok(libc::SOCK_STREAM)
        && (option::SO_PROTOCOL.get(fd) == Ok(libc::IPPROTO_TCP) || is_unix(fd))
}
