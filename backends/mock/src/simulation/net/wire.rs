//! Packets in transit: latency and random faults.

use std::cmp::Ordering;
use std::collections::BinaryHeap;
use std::ops::RangeInclusive;
use std::time::Duration;

use cokern::Instant;

use super::Network;
use super::udp::Datagram;
use crate::simulation::choice::Kind;
use crate::simulation::settings::{OUTAGES, Odds, outage};

/// Latency takes one of a few values, so that packets and timers often tie.
const LATENCY_STEPS: u64 = 9;

/// `from` and `to` are indices into `Network::sockets`.
#[derive(Clone)]
pub(super) enum Packet {
    Connect {
        from: usize,
    },
    Accepted {
        to: usize,
    },
    Data {
        from: usize,
        to: usize,
        length: u32,
    },
    /// So many more bytes have arrived, and have been read. It is a packet only where that is blocked,
    /// and otherwise takes no time.
    Acknowledgement {
        to: usize,
        arrived: u32,
        read: u32,
    },
    End {
        from: usize,
        to: usize,
    },
    /// Nothing would make the sender repeat one that is not `provoked`.
    Reset {
        to: usize,
        provoked: bool,
    },
    Datagram(Box<Datagram>),
    Unreachable {
        to: usize,
    },
}

/// From one node to another, and how long that takes.
#[derive(Clone, Copy)]
pub(super) struct Path {
    pub(super) from: usize,
    pub(super) to: usize,
    pub(super) delay_nanos: u64,
}

impl Path {
    pub(super) fn reversed(self) -> Self {
        Self { from: self.to, to: self.from, ..self }
    }
}

pub(super) enum Event {
    Arrival(Path, Packet),
    Heal(usize, usize),
    /// Times this socket out, if its peer has still not answered.
    TimeOut(usize),
}

/// Ordered in reverse, so that `BinaryHeap` pops the earliest, and among equal times the lowest
/// number.
struct Scheduled {
    time: Instant,
    number: u64,
    event: Event,
}

impl Ord for Scheduled {
    fn cmp(&self, other: &Self) -> Ordering {
        let key = |due: &Self| u128::from(due.time.as_nanos()) << 64 | u128::from(due.number);
        key(other).cmp(&key(self))
    }
}

impl PartialOrd for Scheduled {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Scheduled {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Scheduled {}

pub(super) struct Wire {
    least_nanos: u64,
    most_nanos: u64,
    events: BinaryHeap<Scheduled>,
    numbered: u64,
}

fn nanos(duration: Duration) -> u64 {
    (Instant::ZERO + duration).as_nanos()
}

impl Wire {
    pub(super) fn new(latency: &RangeInclusive<Duration>) -> Self {
        let (least_nanos, most_nanos) = (nanos(*latency.start()), nanos(*latency.end()));
        Self { least_nanos, most_nanos, events: BinaryHeap::with_capacity(8), numbered: 0 }
    }

    #[inline]
    pub(super) fn schedule(&mut self, time: Instant, event: Event) {
        let number = self.next_number();
        self.schedule_as(time, number, event);
    }

    #[inline]
    pub(super) fn next_number(&mut self) -> u64 {
        self.numbered += 1;
        self.numbered
    }

    #[inline]
    pub(super) fn schedule_as(&mut self, time: Instant, number: u64, event: Event) {
        self.events.push(Scheduled { time, number, event });
    }
}

impl Network {
    #[inline]
    pub(crate) fn next_event(&self) -> Instant {
        self.wire.events.peek().map_or(Instant::NEVER, |due| due.time)
    }

    /// Handles every event that is due.
    pub(crate) fn deliver(&mut self) {
        let now = self.world.now.get();
        while self.next_event() <= now
            && let Some(Scheduled { number, event, .. }) = self.wire.events.pop()
        {
            match event {
                Event::Arrival(path, packet) => self.arrive(number, path, packet),
                Event::Heal(a, b) => self.heal(a, b, now),
                Event::TimeOut(id) => self.time_out_if_unanswered(id),
            }
        }
    }

    fn arrive(&mut self, number: u64, path: Path, packet: Packet) {
        // A reply reuses this packet's latency, without any stall that was added to it.
        let path = Path { delay_nanos: path.delay_nanos.min(self.wire.most_nanos), ..path };
        let back = path.reversed();
        if self.cuts.blocks(path.from, path.to) {
            return self.block(number, path, packet);
        }
        match packet {
            // A handshake needs both directions.
            Packet::Connect { .. } if self.cuts.blocks(back.from, back.to) => {
                self.cuts.hold(back.from, back.to, (number, path, packet))
            }
            Packet::Data { from, .. } | Packet::End { from, .. }
                if self.sockets[from].stream.has_gap => {}
            Packet::Connect { from } => self.connect_arrives(path, back, from),
            Packet::Accepted { to } => self.accepted_arrives(back, to),
            Packet::Data { to, length, .. } => self.data_arrives(back, to, length),
            Packet::Acknowledgement { to, arrived, read } => self.acknowledged(to, arrived, read),
            Packet::End { to, .. } => self.end_arrives(back, to),
            Packet::Reset { to, .. } => self.reset_arrives(to),
            Packet::Datagram(datagram) => self.datagram_arrives(back, *datagram),
            Packet::Unreachable { to } => self.port_unreachable(to),
        }
    }

    /// Drops or holds a packet that cannot arrive.
    #[cold]
    pub(super) fn block(&mut self, number: u64, path: Path, packet: Packet) {
        match packet {
            Packet::Datagram(_) | Packet::Unreachable { .. } => return,
            // Random faults leave no connection half open, so that a test can demand progress.
            Packet::Reset { to, provoked: false }
                if self.cuts.is_lasting(path.from, path.to) && self.is_silent(to) =>
            {
                return;
            }
            Packet::Data { from: waiting, .. }
            | Packet::End { from: waiting, .. }
            | Packet::Acknowledgement { to: waiting, arrived: 1.., .. } => {
                self.await_answer(waiting)
            }
            _ => {}
        }
        self.cuts.hold(path.from, path.to, (number, path, packet));
    }

    /// Sends `packet` to arrive no sooner than `earliest`, and returns when it does.
    #[inline]
    pub(super) fn send_after(&mut self, earliest: Instant, path: Path, packet: Packet) -> Instant {
        let arrival = self.world.now.get().as_nanos().saturating_add(path.delay_nanos);
        let time = earliest.max(Instant::from_nanos(arrival));
        self.wire.schedule(time, Event::Arrival(path, packet));
        time
    }

    /// Chooses the latency of one packet.
    pub(super) fn path(&self, from: usize, to: usize) -> Path {
        if from == to {
            return Path { from, to, delay_nanos: 0 };
        }
        let unit = (self.wire.most_nanos - self.wire.least_nanos) / LATENCY_STEPS;
        let steps = if unit == 0 { 0 } else { LATENCY_STEPS };
        let step = self.world.draw(Kind::Latency, steps, |rng| rng.deviation(rng.jitter, steps));
        let delay_nanos = self.wire.least_nanos + unit * step;
        self.world.journal(|journal| {
            if step > 0 {
                journal.remark(format_args!("takes {:?}", Duration::from_nanos(delay_nanos)));
            }
        });
        Path { from, to, delay_nanos }
    }

    /// The path of a packet for which no task makes a choice.
    pub(super) fn quickest_path(&self, from: usize, to: usize) -> Path {
        Path { from, to, delay_nanos: if from == to { 0 } else { self.wire.least_nanos } }
    }

    /// [`Network::path`], and perhaps a random stall or partition.
    pub(super) fn path_with_faults(&mut self, from: usize, to: usize) -> Path {
        let (mut path, faults) = (self.path(from, to), self.world.faults.get());
        if let Some(choice) = self.fault(path, Kind::Stall, faults.stalls, OUTAGES) {
            path.delay_nanos = path.delay_nanos.saturating_add(nanos(outage(choice)));
            self.world
                .journal(|journal| journal.remark(format_args!("stalls {:?}", outage(choice))));
        }
        if let Some(choice) = self.fault(path, Kind::Partition, faults.partitions, OUTAGES) {
            self.partition(from, to, self.world.now.get() + outage(choice));
        }
        path
    }

    /// As `World::fault`. Loopback has none.
    #[inline(always)]
    pub(super) fn fault(&self, path: Path, kind: Kind, odds: Odds, ways: u64) -> Option<u64> {
        if path.from == path.to { None } else { self.world.fault(kind, odds, ways) }
    }

    /// Perhaps has the sender die. Returns true if that comes before the packet is sent.
    #[inline]
    pub(super) fn dies_first(&self, path: Path) -> bool {
        let is_first = path.from != path.to && self.world.dies_first(path.from);
        if is_first {
            self.world.journal(|journal| journal.remark("not sent"));
        }
        is_first
    }

    /// Heals all partitions, and ends the stalls of packets in transit.
    pub(crate) fn end_outages(&mut self) {
        self.heal_all();
        let latest = self.world.now.get() + Duration::from_nanos(self.wire.most_nanos);
        let is_late = |due: &Scheduled| due.time > latest;
        if !self.wire.events.iter().any(is_late) {
            return;
        }
        let arrive_by = |due: Scheduled| match due.event {
            Event::Arrival(..) => Some(Scheduled { time: due.time.min(latest), ..due }),
            Event::Heal(..) => None,
            Event::TimeOut(_) => Some(due),
        };
        self.wire.events =
            std::mem::take(&mut self.wire.events).into_iter().filter_map(arrive_by).collect();
        self.sockets.iter_mut().for_each(|socket| socket.stream.arrive_by(latest));
    }
}
