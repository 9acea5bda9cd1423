//! TCP. A write copies its bytes straight into the peer's buffer. Packets carry only their number, as
//! far as the peer's window has room, and make them readable when they arrive.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::task::Poll;
use std::time::Duration;

use cokern::net::{Direction, Shutdown, SocketOption};
use cokern::{Error, Instant, Result};

use super::wire::{Event, Packet, Path};
use super::{Network, Protocol, SocketState};
use crate::simulation::choice::Kind;

/// When a connection that found the backlog full is tried again.
const RETRY_TIME: Duration = Duration::from_secs(1);
/// How long Linux resends a segment by default, and how long once its socket is closed.
const RESEND_TIME: Duration = Duration::from_secs(925);
const RESEND_TIME_WHEN_CLOSED: Duration = Duration::from_secs(102);

#[derive(Default)]
pub(super) struct Stream {
    state: State,
    /// The socket at the other end.
    other: Option<usize>,
    /// What the peer has written and this end has not read. Only the first `arrived` bytes are
    /// readable yet.
    bytes: VecDeque<u8>,
    arrived: usize,
    /// Of what this end has written: the bytes that wait for room in the peer's window, those that take
    /// room there as far as this end knows, and those of the latter that it does not know to have arrived.
    /// The end counts as one more of those.
    unsent: u32,
    in_window: u32,
    unanswered: u32,
    /// Since when a packet that it waits for an answer to has been blocked.
    blocked_since: Option<Instant>,
    /// When the last packet that it sent arrives. Later ones arrive no sooner, to keep their order.
    last_arrival: Instant,
    /// It has shut its writing down. The end waits behind `unsent`.
    stopped_writing: bool,
    got_end: bool,
    /// It has given up on a packet, so none that it sent later can be delivered.
    pub(super) has_gap: bool,
    /// Its peer is on its host, where Linux has the answer to a packet by the time the call returns.
    is_loopback: bool,
    stopped_reading: bool,
    /// It connects to a host name, so it may use either version of IP.
    is_by_name: bool,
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

    pub(super) fn unacknowledged(&self) -> u32 {
        self.unsent + self.unanswered
    }

    pub(super) fn observe(&self, has_peer: bool) -> SocketState {
        SocketState {
            is_connecting: has_peer && self.state == State::Unconnected,
            has_input_ended: self.has_no_more_input(),
            has_output_ended: self.stopped_writing || self.state == State::Broken,
            available: self.arrived,
            ..SocketState::default()
        }
    }

    fn has_no_more_input(&self) -> bool {
        self.got_end || self.stopped_reading || self.state == State::Broken
    }

    fn has_sent_end(&self) -> bool {
        self.stopped_writing && self.unsent == 0
    }

    pub(super) fn is_over(&self) -> bool {
        let is_answered = self.unanswered == 0 || self.is_loopback;
        self.state == State::Broken || self.has_sent_end() && self.got_end && is_answered
    }
}

impl Network {
    fn send_in_order(&mut self, id: usize, path: Path, packet: Packet) {
        let earliest = self.sockets[id].stream.last_arrival;
        self.sockets[id].stream.last_arrival = self.send_after(earliest, path, packet);
    }

    pub(super) fn start_connect(&mut self, node: usize, mut target: SocketAddr) -> Result<usize> {
        let is_ipv6 = target.is_ipv6();
        self.world.journal(|journal| journal.describe(self.name_of(target)));
        let (to, ip) = self.route(node, &mut target)?;
        let port = self.free_port(node, Protocol::Tcp)?;
        let id = self.open(node, Protocol::Tcp, (ip, port).into());
        let socket = &mut self.sockets[id];
        (socket.peer, socket.is_ipv6) = (Some(target), is_ipv6);
        socket.stream.is_by_name = self.world.state.borrow().is_call_by_name();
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
            // A real client would now try the name's next address. Here that takes no round trip.
            if std::mem::take(&mut self.sockets[from].stream.is_by_name) {
                let (source, target) = (self.ipv6_twin(source), self.ipv6_twin(target));
                let client = &mut self.sockets[from];
                (client.local, client.peer, client.is_ipv6) = (source, Some(target), true);
                return self.connect_arrives(path, back, from);
            }
            self.send_after(Instant::ZERO, back, Packet::Reset { to: from, provoked: true });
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
        self.sockets[id].is_ipv6 = self.sockets[listener].is_ipv6;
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

    pub(super) fn data_arrives(&mut self, back: Path, to: usize, length: u32) {
        // Linux resets a connection that is shut down both ways when more data comes.
        let stream = &self.sockets[to].stream;
        if stream.stopped_reading && stream.stopped_writing && stream.state == State::Connected {
            self.fail_stream(to, Error::ConnectionReset);
        }
        if self.accept_or_reset(back, to) {
            self.sockets[to].stream.arrived += length as usize;
            self.sockets[to].wake(Direction::Read);
            self.acknowledge(to, length, 0);
        }
    }

    /// Whether socket `id` can still receive data. If not, this sends a reset to its peer.
    fn accept_or_reset(&mut self, back: Path, id: usize) -> bool {
        let socket = &self.sockets[id];
        let alive = socket.open && socket.stream.state != State::Broken;
        if let (false, Some(to)) = (alive, socket.stream.other) {
            self.discard_unsent(id);
            self.send_in_order(id, back, Packet::Reset { to, provoked: true });
        }
        alive
    }

    /// Tells the peer of `id` how many more of its bytes have `arrived`, and have been `read`.
    #[inline]
    fn acknowledge(&mut self, id: usize, arrived: u32, read: u32) {
        let Some(to) = self.sockets[id].stream.other else { return };
        let path = self.quickest_path(self.sockets[id].node, self.sockets[to].node);
        if self.cuts.blocks(path.from, path.to) {
            let number = self.wire.next_number();
            return self.block(number, path, Packet::Acknowledgement { to, arrived, read });
        }
        self.acknowledged(to, arrived, read);
    }

    #[inline]
    pub(super) fn acknowledged(&mut self, id: usize, arrived: u32, read: u32) {
        let stream = &mut self.sockets[id].stream;
        (stream.unanswered, stream.in_window) =
            (stream.unanswered - arrived, stream.in_window - read);
        stream.blocked_since.take_if(|_| arrived > 0);
        if let Some(other) = stream.other.filter(|_| stream.unsent > 0) {
            self.send_unsent(
                id,
                other,
                self.quickest_path(self.sockets[id].node, self.sockets[other].node),
            );
        }
        // Only behind a partition does a writer wait for more than the reader.
        if read > 0 || self.cuts.has_had_any {
            self.sockets[id].wake(Direction::Write);
        }
    }

    /// Sends as much as the window of `other` has room for, and the end if that is next.
    fn send_unsent(&mut self, id: usize, other: usize, path: Path) {
        let window = self.option(other, SocketOption::RecvBufferSize).max(1);
        let stream = &mut self.sockets[id].stream;
        let length = stream.unsent.min(window.saturating_sub(stream.in_window));
        stream.unsent -= length;
        (stream.in_window, stream.unanswered) =
            (stream.in_window + length, stream.unanswered + length);
        let ends = stream.has_sent_end();
        (stream.unanswered, stream.is_loopback) =
            (stream.unanswered + u32::from(ends), path.from == path.to);
        if length > 0 {
            self.send_in_order(id, path, Packet::Data { from: id, to: other, length });
        }
        if ends {
            self.send_in_order(id, path, Packet::End { from: id, to: other });
        }
    }

    /// Breaks the stream of `id`, which drops what it has not sent.
    fn discard_unsent(&mut self, id: usize) {
        let stream = &mut self.sockets[id].stream;
        stream.state = State::Broken;
        if let (unsent @ 1.., Some(other)) = (std::mem::take(&mut stream.unsent), stream.other) {
            let bytes = &mut self.sockets[other].stream.bytes;
            bytes.truncate(bytes.len().saturating_sub(unsent as usize));
        }
    }

    pub(super) fn end_arrives(&mut self, back: Path, to: usize) {
        if self.sockets[to].stream.state == State::Broken {
            self.accept_or_reset(back, to);
        } else {
            self.sockets[to].stream.got_end = true;
            self.sockets[to].wake(Direction::Read);
            self.acknowledge(to, 1, 0);
        }
    }

    pub(super) fn reset_arrives(&mut self, to: usize) {
        let stream = &self.sockets[to].stream;
        let error = match stream.state {
            State::Unconnected => Error::ConnectionRefused,
            _ if stream.is_over() => return,
            _ if stream.got_end && !stream.stopped_writing => Error::BrokenPipe,
            _ => Error::ConnectionReset,
        };
        self.fail_stream(to, error);
    }

    /// Starts the time in which `id` has to hear from its peer.
    pub(super) fn await_answer(&mut self, id: usize) {
        let (now, since) = (self.world.now.get(), &mut self.sockets[id].stream.blocked_since);
        if since.is_none() {
            *since = Some(now);
            self.wire.schedule(now + RESEND_TIME, Event::TimeOut(id));
        }
    }

    fn has_waited(&self, id: usize, time: Duration) -> bool {
        self.sockets[id]
            .stream
            .blocked_since
            .is_some_and(|since| since + time <= self.world.now.get())
    }

    pub(super) fn time_out_if_unanswered(&mut self, id: usize) {
        if self.has_waited(id, RESEND_TIME) {
            self.fail_stream(id, Error::ConnectionTimedOut);
        }
    }

    /// Whether the sender of a packet that was blocked is still trying.
    pub(super) fn would_resend(&mut self, packet: &Packet) -> bool {
        let (Packet::Data { from, .. } | Packet::End { from, .. }) = *packet else { return true };
        if !self.sockets[from].open && self.has_waited(from, RESEND_TIME_WHEN_CLOSED) {
            self.discard_unsent(from);
        }
        let stream = &mut self.sockets[from].stream;
        stream.has_gap = stream.state == State::Broken;
        !stream.has_gap
    }

    /// Whether `id` has nothing to send or to resend, which would make its peer answer.
    pub(super) fn is_silent(&self, id: usize) -> bool {
        let stream = &self.sockets[id].stream;
        stream.state == State::Connected && stream.unsent == 0 && stream.unanswered == 0
    }

    pub(super) fn fail_stream(&mut self, id: usize, error: Error) {
        if self.sockets[id].stream.state != State::Broken {
            self.discard_unsent(id);
            self.sockets[id].error = Some(error);
            self.sockets[id].wake_all();
        }
    }

    /// Breaks a stream without telling its peer. Returns whether it was connected.
    pub(super) fn forget_stream(&mut self, id: usize) -> bool {
        let was_connected = self.sockets[id].stream.state == State::Connected;
        self.discard_unsent(id);
        // A peer that waits for room in the window goes on asking for it.
        if let Some(other) = self.sockets[id].stream.other
            && self.sockets[other].stream.unsent > 0
        {
            let path = self.quickest_path(self.sockets[other].node, self.sockets[id].node);
            self.send_in_order(other, path, Packet::Data { from: other, to: id, length: 0 });
        }
        was_connected
    }

    /// Sends the peer of a broken stream a reset.
    pub(super) fn reset_peer(&mut self, id: usize) {
        if let Some(other) = self.sockets[id].stream.other {
            self.accept_or_reset(
                self.quickest_path(self.sockets[id].node, self.sockets[other].node),
                id,
            );
        }
    }

    pub(super) fn accept(&mut self, id: usize) -> Poll<Result<(usize, SocketAddr)>> {
        let Some(accepted) = self.sockets[id].stream.backlog.pop_front() else {
            return Poll::Pending;
        };
        let peer = self.sockets[accepted].peer.ok_or(Error::NotConnected)?;
        self.world.journal(|journal| journal.describe(self.name_of(peer)));
        Poll::Ready(Ok((accepted, self.as_seen_by(accepted, peer))))
    }

    /// Chooses how many of the `possible` bytes a read or a write moves.
    fn shorten(&self, possible: usize) -> usize {
        // Cap it, so that a seed makes the same choice on 32-bit and 64-bit targets.
        let most =
            if self.world.faults.get().short_io { possible.min(1 << 30) as u64 - 1 } else { 0 };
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
        if take {
            stream.bytes.drain(..count);
            stream.arrived -= count;
            // The window is a `u32`, so no more than that has arrived.
            self.acknowledge(id, 0, count as u32);
        }
        Poll::Ready(Ok(count))
    }

    /// How many more bytes `id` can write before `other` reads, or before a partition heals.
    fn room(&self, id: usize, other: usize) -> u32 {
        let (socket, send_size) =
            (&self.sockets[id], self.option(id, SocketOption::SendBufferSize).max(1));
        let both_sizes = send_size.saturating_add(self.option(other, SocketOption::RecvBufferSize));
        let Stream { unsent, in_window, unanswered, .. } = socket.stream;
        let room = both_sizes.saturating_sub(unsent + in_window);
        let (a, b) = (socket.node, self.sockets[other].node);
        if self.cuts.blocks(a, b) || self.cuts.blocks(b, a) {
            return room.min(send_size.saturating_sub(unsent + unanswered));
        }
        room
    }

    pub(super) fn is_writable(&self, id: usize) -> bool {
        let stream = &self.sockets[id].stream;
        stream.stopped_writing
            || stream.state == State::Broken
            || stream.other.is_some_and(|other| self.room(id, other) > 0)
    }

    pub(super) fn write(&mut self, id: usize, data: &[u8]) -> Poll<Result<usize>> {
        let socket = &mut self.sockets[id];
        socket.error.take().map_or(Ok(()), Err)?;
        if socket.stream.stopped_writing || socket.stream.state == State::Broken {
            return Poll::Ready(Err(Error::BrokenPipe));
        }
        let other = socket.stream.other.ok_or(Error::NotConnected)?;
        let possible = data.len().min(self.room(id, other) as usize);
        if possible == 0 {
            return Poll::Pending;
        }
        let data = &data[..self.shorten(possible)];
        self.world.journal(|journal| journal.moved(data));
        let path = self.path_with_faults(self.sockets[id].node, self.sockets[other].node);
        if self.fault(path, Kind::Reset, self.world.faults.get().resets, 1).is_some() {
            self.world.journal(|journal| journal.remark("lost, and the connection reset"));
            self.sockets[id].stream.in_window += data.len() as u32;
            self.send_in_order(id, path, Packet::Reset { to: other, provoked: true });
            self.send_in_order(other, path.reversed(), Packet::Reset { to: id, provoked: true });
        } else if !self.dies_first(path) {
            if self.sockets[other].open {
                let bytes = &mut self.sockets[other].stream.bytes;
                // Short writes would otherwise grow it in many small steps.
                bytes.reserve(data.len().max(128));
                bytes.extend(data);
            }
            self.sockets[id].stream.unsent += data.len() as u32;
            self.send_unsent(id, other, path);
        }
        Poll::Ready(Ok(data.len()))
    }

    pub(super) fn shutdown(&mut self, id: usize, how: Shutdown) -> Result<()> {
        let stream = &mut self.sockets[id].stream;
        if stream.is_over() || stream.state == State::Unconnected {
            return Err(Error::NotConnected);
        }
        stream.stopped_reading |= how != Shutdown::Write;
        if how != Shutdown::Read {
            self.stop_writing(id);
        }
        self.sockets[id].wake_all();
        Ok(())
    }

    fn stop_writing(&mut self, id: usize) {
        let stream = &mut self.sockets[id].stream;
        if let (false, Some(other)) =
            (std::mem::replace(&mut stream.stopped_writing, true), stream.other)
        {
            self.send_unsent(id, other, self.path(self.sockets[id].node, self.sockets[other].node));
        }
    }

    pub(super) fn close_stream(&mut self, id: usize, abort: bool) {
        let abort = abort || self.option(id, SocketOption::ResetOnClose) != 0;
        let stream = &mut self.sockets[id].stream;
        let backlog = std::mem::take(&mut stream.backlog);
        stream.bytes = VecDeque::new();
        match (stream.state, stream.other) {
            (State::Connected, Some(to)) if abort || stream.arrived > 0 => {
                self.discard_unsent(id);
                let path = self.path(self.sockets[id].node, self.sockets[to].node);
                self.send_in_order(id, path, Packet::Reset { to, provoked: false });
            }
            (State::Connected, _) => self.stop_writing(id),
            _ => {}
        }
        backlog.into_iter().for_each(|unaccepted| self.close(unaccepted, true));
    }
}
