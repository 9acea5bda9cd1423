//! TCP. A write copies its bytes straight into the peer's buffer. Its packet carries only their
//! number, and makes them readable when it arrives.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::task::Poll;
use std::time::Duration;

use cokern::net::{Direction, Shutdown, SocketOption};
use cokern::{Error, Instant, Result};

use super::wire::{Packet, Path};
use super::{Network, Protocol};
use crate::simulation::choice::Kind;

/// When a connection that found the backlog full is tried again.
const RETRY_TIME: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Stream {
    state: State,
    /// The socket at the other end.
    other: Option<usize>,
    /// What the peer has written and this end has not read. Only the first `arrived` bytes are
    /// readable yet.
    bytes: VecDeque<u8>,
    arrived: usize,
    /// The bytes that this end has written and the peer has not read, which fill the buffers.
    unread: usize,
    /// When the last packet that it sent arrives. Later ones arrive no sooner, to keep their order.
    last_arrival: Instant,
    sent_end: bool,
    got_end: bool,
    stopped_reading: bool,
    /// A listener's connections that wait to be accepted.
    backlog: VecDeque<usize>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum State {
    #[default]
    Unconnected,
    Connected,
    Broken,
}

impl Stream {
    pub(super) fn arrive_by(&mut self, latest: Instant) {
        self.last_arrival = self.last_arrival.min(latest);
    }

    /// Whether a read, or a listener's `accept`, would not wait.
    pub(super) fn is_readable(&self) -> bool {
        self.arrived > 0 || self.has_no_more_input() || !self.backlog.is_empty()
    }

    fn has_no_more_input(&self) -> bool {
        self.got_end || self.stopped_reading || self.state == State::Broken
    }

    pub(super) fn is_over(&self) -> bool {
        self.state == State::Broken || self.sent_end && self.got_end
    }
}

impl Network {
    fn send_in_order(&mut self, id: usize, path: Path, packet: Packet) {
        let earliest = self.sockets[id].stream.last_arrival;
        self.sockets[id].stream.last_arrival = self.send_after(earliest, path, packet);
    }

    /// Sends the other end of a connected socket a packet that has no data.
    fn signal(&mut self, id: usize, packet: impl FnOnce(usize) -> Packet) {
        if let Some(other) = self.sockets[id].stream.other {
            let path = self.path(self.sockets[id].node, self.sockets[other].node);
            self.send_in_order(id, path, packet(other));
        }
    }

    pub(super) fn start_connect(&mut self, node: usize, mut target: SocketAddr) -> Result<usize> {
        self.world.journal(|journal| journal.describe(self.name_of(target)));
        let (to, ip) = self.route(node, &mut target)?;
        let port = self.free_port(node, Protocol::Tcp)?;
        let id = self.open(node, Protocol::Tcp, (ip, port).into());
        self.sockets[id].peer = Some(target);
        let path = self.path_with_faults(node, to);
        self.send_in_order(id, path, Packet::Connect { from: id });
        Ok(id)
    }

    pub(super) fn finish_connect(&mut self, id: usize) -> Poll<Result<()>> {
        let socket = &mut self.sockets[id];
        match (socket.stream.state, socket.error) {
            (State::Unconnected, _) => Poll::Pending,
            (_, Some(Error::ConnectionRefused)) => Poll::Ready(Err(Error::ConnectionRefused)),
            _ => Poll::Ready(Ok(())),
        }
    }

    pub(super) fn connect_arrives(&mut self, path: Path, back: Path, from: usize) {
        let client = &self.sockets[from];
        let (source, Some(target), true) = (client.local, client.peer, client.open) else { return };
        let Some(listener) = self.receiver(path.to, Protocol::Tcp, source, target) else {
            self.send_after(Instant::ZERO, back, Packet::Reset { to: from });
            return;
        };
        let waiting = self.sockets[listener].stream.backlog.len();
        if self.sockets[listener].bind_options.backlog.is_some_and(|most| waiting > most as usize) {
            self.send_after(self.world.now.get() + RETRY_TIME, path, Packet::Connect { from });
            return;
        }
        let id = self.open(path.to, Protocol::Tcp, target);
        self.sockets[id].options = self.sockets[listener].options.clone();
        self.sockets[id].peer = Some(source);
        self.sockets[id].stream.state = State::Connected;
        self.sockets[id].stream.other = Some(from);
        self.sockets[from].stream.other = Some(id);
        self.sockets[listener].stream.backlog.push_back(id);
        self.sockets[listener].wake(Direction::Read);
        self.send_in_order(id, back, Packet::Accepted { to: from });
    }

    pub(super) fn accepted_arrives(&mut self, back: Path, to: usize) {
        if self.accept_or_reset(back, to) {
            self.sockets[to].stream.state = State::Connected;
            self.sockets[to].wake(Direction::Write);
        }
    }

    pub(super) fn data_arrives(&mut self, back: Path, to: usize, length: usize) {
        if self.accept_or_reset(back, to) {
            self.sockets[to].stream.arrived += length;
            self.sockets[to].wake(Direction::Read);
        }
    }

    /// Whether socket `id` can still receive. If not, this sends a reset to its peer.
    fn accept_or_reset(&mut self, back: Path, id: usize) -> bool {
        let socket = &self.sockets[id];
        let alive = socket.open && socket.stream.state != State::Broken;
        if let (false, Some(to)) = (alive, socket.stream.other) {
            self.send_in_order(id, back, Packet::Reset { to });
        }
        alive
    }

    pub(super) fn end_arrives(&mut self, to: usize) {
        if self.sockets[to].stream.state == State::Connected {
            self.sockets[to].stream.got_end = true;
            self.sockets[to].wake(Direction::Read);
        }
    }

    pub(super) fn reset_arrives(&mut self, to: usize) {
        let stream = &self.sockets[to].stream;
        let error = match stream.state {
            State::Unconnected => Error::ConnectionRefused,
            _ if stream.got_end => Error::BrokenPipe,
            _ => Error::ConnectionReset,
        };
        self.fail_stream(to, error);
    }

    pub(super) fn time_out(&mut self, id: usize) {
        self.fail_stream(id, Error::ConnectionTimedOut);
    }

    fn fail_stream(&mut self, id: usize, error: Error) {
        let socket = &mut self.sockets[id];
        if std::mem::replace(&mut socket.stream.state, State::Broken) != State::Broken {
            socket.error = Some(error);
            socket.wake_all();
        }
    }

    pub(super) fn accept(&mut self, id: usize) -> Poll<Result<(usize, SocketAddr)>> {
        let Some(accepted) = self.sockets[id].stream.backlog.pop_front() else {
            return Poll::Pending;
        };
        let peer = self.sockets[accepted].peer.ok_or(Error::NotConnected)?;
        self.world.journal(|journal| journal.describe(self.name_of(peer)));
        Poll::Ready(Ok((accepted, peer)))
    }

    /// Chooses how many of the `possible` bytes a read or a write moves.
    fn shorten(&self, possible: usize) -> usize {
        // Cap it, so that a seed makes the same choice on 32-bit and 64-bit targets.
        let most = if self.settings.faults.short_io { possible.min(1 << 30) as u64 - 1 } else { 0 };
        match self.world.draw(Kind::ShortIo, most, |rng| rng.deviation(rng.short_io, most)) {
            0 => possible,
            count => {
                self.world.journal(|journal| journal.remark("short"));
                count as usize
            }
        }
    }

    pub(super) fn read(&mut self, id: usize, buffer: &mut [u8], take: bool) -> Poll<Result<usize>> {
        let socket = &mut self.sockets[id];
        let stream = &socket.stream;
        if stream.arrived == 0 {
            if let Some(error) = socket.error.take_if(|_| !stream.got_end) {
                return Poll::Ready(Err(error));
            }
            if stream.has_no_more_input() {
                self.world.journal(|journal| journal.describe("end"));
                return Poll::Ready(Ok(0));
            }
            return Poll::Pending;
        }
        let possible = stream.arrived.min(buffer.len());
        let count = self.shorten(possible);
        let stream = &mut self.sockets[id].stream;
        let (front, back) = stream.bytes.as_slices();
        let (first, second) = buffer[..count].split_at_mut(count.min(front.len()));
        first.copy_from_slice(&front[..first.len()]);
        second.copy_from_slice(&back[..second.len()]);
        self.world.journal(|journal| journal.moved(&buffer[..count]));
        if take && let Some(other) = stream.other {
            stream.bytes.drain(..count);
            stream.arrived -= count;
            self.sockets[other].stream.unread -= count;
            self.sockets[other].wake(Direction::Write);
        }
        Poll::Ready(Ok(count))
    }

    /// How many more bytes `id` can write before `other` reads.
    fn room(&self, id: usize, other: usize) -> usize {
        let capacity = (self.option(id, SocketOption::SendBufferSize).max(1))
            .saturating_add(self.option(other, SocketOption::RecvBufferSize));
        (capacity as usize).saturating_sub(self.sockets[id].stream.unread)
    }

    pub(super) fn is_writable(&self, id: usize) -> bool {
        let stream = &self.sockets[id].stream;
        stream.sent_end
            || stream.state == State::Broken
            || stream.other.is_some_and(|other| self.room(id, other) > 0)
    }

    pub(super) fn write(&mut self, id: usize, data: &[u8]) -> Poll<Result<usize>> {
        let socket = &mut self.sockets[id];
        socket.error.take().map_or(Ok(()), Err)?;
        if socket.stream.sent_end || socket.stream.state == State::Broken {
            return Poll::Ready(Err(Error::BrokenPipe));
        }
        let other = socket.stream.other.ok_or(Error::NotConnected)?;
        let possible = self.room(id, other).min(data.len());
        if possible == 0 {
            return Poll::Pending;
        }
        let data = &data[..self.shorten(possible)];
        self.world.journal(|journal| journal.moved(data));
        let path = self.path_with_faults(self.sockets[id].node, self.sockets[other].node);
        self.sockets[id].stream.unread += data.len();
        if self.fault(path, Kind::Reset, self.settings.faults.resets, 1).is_some() {
            self.world.journal(|journal| journal.remark("lost, and the connection reset"));
            self.send_in_order(id, path, Packet::Reset { to: other });
            self.send_in_order(
                other,
                Path { from: path.to, to: path.from, ..path },
                Packet::Reset { to: id },
            );
        } else if self.crashes_first(path) {
            // The task runs until its next call before the crash takes effect. Reset now, so that
            // it cannot close the stream cleanly after this write was lost.
            self.signal(id, |to| Packet::Reset { to });
        } else {
            if self.sockets[other].open {
                let bytes = &mut self.sockets[other].stream.bytes;
                // Short writes would otherwise grow it in many small steps.
                bytes.reserve(data.len().max(128));
                bytes.extend(data);
            }
            self.send_in_order(id, path, Packet::Data { from: id, to: other, length: data.len() });
        }
        Poll::Ready(Ok(data.len()))
    }

    pub(super) fn shutdown(&mut self, id: usize, how: Shutdown) -> Result<()> {
        let stream = &mut self.sockets[id].stream;
        if stream.is_over() || stream.state == State::Unconnected {
            return Err(Error::NotConnected);
        }
        stream.stopped_reading |= how != Shutdown::Write;
        if how != Shutdown::Read && !std::mem::replace(&mut stream.sent_end, true) {
            self.signal(id, |to| Packet::End { to });
        }
        self.sockets[id].wake_all();
        Ok(())
    }

    pub(super) fn close_stream(&mut self, id: usize, abort: bool) {
        let abort = abort || self.option(id, SocketOption::ResetOnClose) != 0;
        let stream = &mut self.sockets[id].stream;
        let backlog = std::mem::take(&mut stream.backlog);
        stream.bytes = VecDeque::new();
        match stream.state {
            State::Connected if abort || stream.arrived > 0 => {
                self.signal(id, |to| Packet::Reset { to })
            }
            State::Connected if !stream.sent_end => self.signal(id, |to| Packet::End { to }),
            _ => {}
        }
        backlog.into_iter().for_each(|unaccepted| self.close(unaccepted, true));
    }
}
