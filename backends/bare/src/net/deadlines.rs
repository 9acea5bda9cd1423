//! Time limits on silent peers. Without them, smoltcp would retry most things for ever.

use core::time::Duration;

use cokern::Instant;
use smoltcp::socket::tcp::{self, State};

use super::table::{Protocol, Role, Session, Slot, Table};

/// How long a peer may take to answer: twice smoltcp's longest pause between retransmissions.
pub(super) const PEER_TIMEOUT: Duration = Duration::from_secs(120);
/// How long a datagram or a reset may wait to be sent. It is short because smoltcp makes only one
/// neighbour request a second, and a packet for an absent neighbour uses all of them.
pub(super) const SEND_LIMIT: Duration = Duration::from_secs(3);
/// Shorter than smoltcp's own TIME-WAIT, at whose end it would discard unread data.
const TIME_WAIT: Duration = Duration::from_secs(5);

impl<const N: usize> Table<N> {
    /// Enforces every time limit. Call it before smoltcp sends.
    pub(super) fn apply_deadlines(&mut self, now: Instant) {
        for slot in &mut self.slots {
            let session = &mut slot.session;
            if slot.protocol == Protocol::Udp {
                limit_datagram(session, now);
            } else {
                let socket = self.sockets.get_mut(slot.handle);
                limit_silence(socket, session, now);
                limit_closing(socket, slot.role, session, now);
                limit_reset(socket, slot.role, session, now);
            }
        }
    }

    /// When [`apply_deadlines`](Self::apply_deadlines) next has something to do.
    pub(super) fn next_deadline(&self, now: Instant) -> Instant {
        let mut next = Instant::NEVER;
        for Slot { session, .. } in &self.slots {
            for deadline in [&session.abort_at, &session.discard_at, &session.fin_overdue_at] {
                next = deadline.filter(|time| *time > now).map_or(next, |time| time.min(next));
            }
        }
        next
    }
}

fn is_due(deadline: Option<Instant>, now: Instant) -> bool {
    deadline.is_some_and(|time| time <= now)
}

fn fin_is_unacknowledged(socket: &tcp::Socket<'_>) -> bool {
    matches!(socket.state(), State::FinWait1 | State::Closing | State::LastAck)
}

/// Turns smoltcp's timeout on only while the peer owes an answer.
///
/// It counts from the last packet received, or the first byte of a burst, so it would abort an idle
/// connection. For the same reason, a FIN or a keep-alive probe turns it on only after
/// `PEER_TIMEOUT`.
fn limit_silence(socket: &mut tcp::Socket<'_>, session: &Session, now: Instant) {
    let handshaking = matches!(socket.state(), State::SynSent | State::SynReceived);
    let probed = session.probing_since.is_some_and(|since| now - since > PEER_TIMEOUT);
    let finishing = fin_is_unacknowledged(socket) && is_due(session.fin_overdue_at, now);
    let owed = handshaking || socket.send_queue() > 0 || probed || finishing;
    socket.set_timeout(owed.then_some(PEER_TIMEOUT.into()));
}

/// Aborts a closed stream that makes no progress or gets data that nobody will read, and ends
/// TIME-WAIT for one that is still open.
fn limit_closing(socket: &mut tcp::Socket<'_>, role: Role, session: &mut Session, now: Instant) {
    if role == Role::Closing {
        let left = socket.send_queue() + usize::from(fin_is_unacknowledged(socket));
        if session.unacknowledged.replace(left) != Some(left) {
            session.abort_at = Some(now + PEER_TIMEOUT);
        }
    } else if role == Role::Open && socket.state() == State::TimeWait {
        session.abort_at.get_or_insert(now + TIME_WAIT);
    }
    let unwanted = role == Role::Closing && socket.can_recv();
    if is_due(session.abort_at, now) || unwanted {
        socket.abort();
    }
}

/// Gives up on a reset that cannot be sent. Until it is sent, smoltcp keeps the socket in use.
fn limit_reset(socket: &mut tcp::Socket<'_>, role: Role, session: &mut Session, now: Instant) {
    if socket.state() != State::Closed || socket.remote_endpoint().is_none() {
        session.discard_at = None;
    } else if *session.discard_at.get_or_insert(now + SEND_LIMIT) <= now {
        // Only reopening the socket cancels the reset. That discards unread data, so wait for the
        // reader.
        if role != Role::Open || !socket.can_recv() {
            session.finished = socket.peek(0) == Err(tcp::RecvError::Finished);
            _ = socket.listen(1);
            socket.close();
        }
    }
}

/// Gives up on a datagram that could not be sent in time.
fn limit_datagram(session: &mut Session, now: Instant) {
    if is_due(session.discard_at, now) {
        session.give_up_datagram();
        session.send_failed = true;
    }
}
