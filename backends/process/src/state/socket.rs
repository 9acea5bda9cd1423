//! A socket as the program sees it. The simulated network opens its own only once that is bound, listens
//! or connects, so this holds what the program has set up until then.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::Duration;

use cokern::Instant;
use cokern::net::{Direction, SocketId};

use super::activity::{ERROR, Events, HANG_UP, IN, INPUT_ENDED, OUT, Watches};
use super::open_file::when;
use super::process::Process;
use crate::stop::Result;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Phase {
    Unconnected,
    Listening,
    /// No `connect` has returned its outcome yet. At this time it gives up.
    Connecting(Instant),
    Connected,
}

pub(crate) struct Socket {
    pub(crate) family: i32,
    pub(crate) is_stream: bool,
    pub(crate) id: Cell<Option<SocketId>>,
    pub(crate) phase: Cell<Phase>,
    /// What `bind` has given an IP socket.
    pub(crate) bound: Cell<Option<SocketAddr>>,
    /// The options that are numbers, by level and name.
    pub(crate) options: RefCell<BTreeMap<(i32, i32), i32>>,
    /// The time of `SO_LINGER`, if that is on.
    pub(crate) linger: Cell<Option<i32>>,
    /// By direction. Zero is none.
    pub(crate) timeouts: [Cell<Duration>; 2],
}

impl Socket {
    pub(crate) fn new(family: i32, is_stream: bool) -> Self {
        let (id, bound, options, linger, timeouts) = Default::default();
        let phase = Cell::new(Phase::Unconnected);
        Self { family, is_stream, id, phase, bound, options, linger, timeouts }
    }

    /// One that is connected, and has the settings of this one.
    pub(crate) fn connected_like(&self) -> Self {
        Self {
            phase: Cell::new(Phase::Connected),
            options: self.options.clone(),
            linger: self.linger.clone(),
            timeouts: self.timeouts.clone(),
            ..Self::new(self.family, self.is_stream)
        }
    }

    pub(crate) fn is_local(&self) -> bool {
        self.family == libc::AF_UNIX
    }

    pub(crate) fn has_option(&self, level: i32, name: i32) -> bool {
        self.options.borrow().get(&(level, name)).is_some_and(|value| *value != 0)
    }

    /// When a call that begins `now` gives up.
    pub(crate) fn deadline(&self, direction: Direction, now: Instant) -> Instant {
        let timeout = self.timeouts[direction as usize].get();
        if timeout.is_zero() { Instant::NEVER } else { now + timeout }
    }

    pub(crate) fn poll(&self, process: &Process, watches: &mut Watches) -> Result<Events> {
        let id = match (self.id.get(), self.phase.get()) {
            (_, Phase::Unconnected) if self.is_stream => return Ok(OUT | HANG_UP),
            (None, _) => return Ok(OUT),
            (Some(id), _) => id,
        };
        let mut state = process.host.socket_state(id)?;
        if let (Phase::Connecting(deadline), true) = (self.phase.get(), state.is_connecting) {
            if process.cx.now() < deadline {
                watches.add_time(deadline);
            } else {
                process.host.time_out(id)?;
                state = process.host.socket_state(id)?;
            }
        }
        Ok(when(state.is_readable && (self.is_stream || !state.has_error), IN)
            | when(state.is_writable && self.phase.get() != Phase::Listening, OUT)
            | when(state.has_error, ERROR)
            | when(state.has_input_ended, INPUT_ENDED)
            | when(state.has_input_ended && state.has_output_ended, HANG_UP))
    }
}
