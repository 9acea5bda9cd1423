//! Giving up on peers. Left alone, smoltcp tries most things for ever.

use core::time::Duration;

use cokern::Instant;
use smoltcp::socket::tcp::{self, State};
use smoltcp::socket::udp;

use super::table::{Protocol, Role, Session, Table};

/// How long a peer may owe an answer. It is twice the longest pause between retransmissions.
pub(super) const PATIENCE: Duration = Duration::from_secs(120);
/// How long a datagram or a reset may wait to leave. Until then smoltcp asks for its neighbour
/// every second, which is as often as it asks for any.
pub(super) const SEND_LIMIT: Duration = Duration::from_secs(3);
/// Less than smoltcp's TIME-WAIT, whose end would discard unread data.
const TIME_WAIT: Duration = Duration::from_secs(5);

impl<const N: usize> Table<N> {
    /// Applies time limits, before smoltcp sends.
    pub(super) fn tend(&mut self, now: Instant) {
        for slot in &mut self.slots {
            let session = &mut slot.session;
            if slot.protocol == Protocol::Udp {
                limit_datagram(self.sockets.get_mut(slot.handle), session, now);
            } else {
                let socket = self.sockets.get_mut(slot.handle);
                limit_silence(socket, session, now);
                limit_closing(socket, slot.role, session, now);
                limit_reset(socket, slot.role, session, now);
            }
        }
    }

    /// When [`tend`](Self::tend) next has something to do.
    pub(super) fn next_deadline(&self, now: Instant) -> Instant {
        let deadlines = self.slots.iter().flat_map(|slot| {
            [slot.session.abort_at, slot.session.discard_at, slot.session.fin_overdue_at]
        });
        deadlines.flatten().filter(|time| *time > now).min().unwrap_or(Instant::NEVER)
    }
}

fn is_due(deadline: Option<Instant>, now: Instant) -> bool {
    deadline.is_some_and(|time| time <= now)
}

fn fin_is_unacknowledged(socket: &tcp::Socket<'_>) -> bool {
    matches!(socket.state(), State::FinWait1 | State::Closing | State::LastAck)
}

/// smoltcp counts its timeout from the last packet, or from the first byte of a burst. So an idle
/// connection must have none, and a FIN or a probe must have had its time before it counts.
fn limit_silence(socket: &mut tcp::Socket<'_>, session: &Session, now: Instant) {
    let handshaking = matches!(socket.state(), State::SynSent | State::SynReceived);
    let probed = session.probing_since.is_some_and(|since| now - since > PATIENCE);
    let finishing = fin_is_unacknowledged(socket) && is_due(session.fin_overdue_at, now);
    let owed = handshaking || socket.send_queue() > 0 || probed || finishing;
    socket.set_timeout(owed.then_some(PATIENCE.into()));
}

fn limit_closing(socket: &mut tcp::Socket<'_>, role: Role, session: &mut Session, now: Instant) {
    if role == Role::Closing {
        let left = socket.send_queue() + usize::from(fin_is_unacknowledged(socket));
        if session.unacknowledged.replace(left) != Some(left) {
            session.abort_at = Some(now + PATIENCE);
        }
    } else if role == Role::Open && socket.state() == State::TimeWait {
        session.abort_at.get_or_insert(now + TIME_WAIT);
    }
    let unwanted = role == Role::Closing && socket.can_recv();
    if is_due(session.abort_at, now) || unwanted {
        socket.abort();
    }
}

/// A socket that has ended keeps its peer until it has sent it a reset.
fn limit_reset(socket: &mut tcp::Socket<'_>, role: Role, session: &mut Session, now: Instant) {
    if socket.state() != State::Closed || socket.remote_endpoint().is_none() {
        session.discard_at = None;
    } else if *session.discard_at.get_or_insert(now + SEND_LIMIT) <= now {
        // Only a new use makes it forget, and that would take unread data from its user.
        if role != Role::Open || !socket.can_recv() {
            session.finished = socket.peek(0) == Err(tcp::RecvError::Finished);
            _ = socket.listen(1);
            socket.close();
        }
    }
}

fn limit_datagram(socket: &mut udp::Socket<'_>, session: &mut Session, now: Instant) {
    if !is_due(session.discard_at, now) {
        return;
    }
    // Only closing drops a datagram, and it drops those that were received too. That is too much
    // to pay for an empty one that has probably left.
    if session.unsent.is_none() && socket.can_send() && socket.can_recv() {
        session.discard_at = Some(now + SEND_LIMIT);
        return;
    }
    let endpoint = socket.endpoint();
    socket.close();
    _ = socket.bind(endpoint);
    (session.unsent, session.discard_at) = (None, None);
}
