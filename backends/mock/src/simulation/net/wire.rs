//! Packets in transit: latency, partitions and random faults.

use std::cmp::Ordering;
use std::collections::BinaryHeap;
use std::ops::RangeInclusive;
use std::time::Duration;

use cokern::Instant;

use super::Network;
use super::udp::Datagram;
use crate::simulation::choice::Kind;
use crate::simulation::settings::{Faults, Odds};

/// Latency takes one of a few values, so that packets and timers often tie.
const LATENCY_STEPS: u64 = 9;
const SHORTEST_OUTAGE: Duration = Duration::from_millis(10);
/// The number of outage lengths. Each is twice the one before.
const OUTAGES: u64 = 12;
/// How long Linux resends a segment by default.
const RESEND_TIME: Duration = Duration::from_secs(925);

/// A random crash or restart of a node. The network cannot do those, so the run's loop does.
pub(crate) enum HostCommand {
    Crash(usize),
    Restart(usize),
}

/// `from` and `to` are indices into `Network::sockets`.
#[derive(Clone)]
pub(super) enum Packet {
    Connect { from: usize },
    Accepted { to: usize },
    Data { from: usize, to: usize, length: usize },
    End { to: usize },
    Reset { to: usize },
    Datagram(Box<Datagram>),
    Unreachable { to: usize },
}

/// From one node to another, and how long that takes.
#[derive(Clone, Copy)]
pub(super) struct Path {
    pub(super) from: usize,
    pub(super) to: usize,
    pub(super) delay_nanos: u64,
}

enum Event {
    Arrival(Path, Packet),
    Heal(usize, usize),
    Restart(usize),
    /// Times this socket out, if a partition still holds the packet with this number.
    TimeOut(usize, u64),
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
    /// Pairs of nodes, the lower first, each with the time when it heals by itself.
    partitions: Vec<((usize, usize), Instant)>,
    /// TCP packets that a partition has blocked. Delivering them when it heals models
    /// retransmission.
    held: Vec<(u64, Path, Packet)>,
}

fn pair(a: usize, b: usize) -> (usize, usize) {
    (a.min(b), a.max(b))
}

fn outage(choice: u64) -> Duration {
    SHORTEST_OUTAGE * (1 << ((choice - 1) % OUTAGES))
}

fn nanos(duration: Duration) -> u64 {
    (Instant::ZERO + duration).as_nanos()
}

impl Wire {
    pub(super) fn new(latency: &RangeInclusive<Duration>) -> Self {
        let (least_nanos, most_nanos) = (nanos(*latency.start()), nanos(*latency.end()));
        let (events, partitions, held) = (BinaryHeap::with_capacity(8), Vec::new(), Vec::new());
        Self { least_nanos, most_nanos, events, numbered: 0, partitions, held }
    }

    #[inline]
    fn schedule(&mut self, time: Instant, event: Event) {
        self.numbered += 1;
        self.events.push(Scheduled { time, number: self.numbered, event });
    }
}

impl Network {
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
                Event::Heal(a, b) if self.wire.partitions.contains(&((a, b), now)) => {
                    self.heal(a, b)
                }
                Event::Heal(..) => {}
                Event::Restart(node) => self.commands.push(HostCommand::Restart(node)),
                Event::TimeOut(id, number) => {
                    if self.wire.held.iter().any(|held| held.0 == number) {
                        self.time_out(id);
                    }
                }
            }
        }
    }

    pub(super) fn is_blocked(&self, path: Path) -> bool {
        self.wire.partitions.iter().any(|(cut, _)| *cut == pair(path.from, path.to))
    }

    fn arrive(&mut self, number: u64, path: Path, packet: Packet) {
        let blocked = self.is_blocked(path);
        // A reply reuses this packet's latency, without any stall that was added to it.
        let path = Path { delay_nanos: path.delay_nanos.min(self.wire.most_nanos), ..path };
        let back = Path { from: path.to, to: path.from, ..path };
        match packet {
            Packet::Datagram(_) | Packet::Unreachable { .. } if blocked => {}
            Packet::Datagram(datagram) => self.datagram_arrives(back, *datagram),
            Packet::Unreachable { to } => self.port_unreachable(to),
            _ if blocked => {
                if let Packet::Data { from, .. } = packet {
                    let time = self.world.now.get() + RESEND_TIME;
                    self.wire.schedule(time, Event::TimeOut(from, number));
                }
                self.wire.held.push((number, path, packet));
            }
            Packet::Connect { from } => self.connect_arrives(path, back, from),
            Packet::Accepted { to } => self.accepted_arrives(back, to),
            Packet::Data { to, length, .. } => self.data_arrives(back, to, length),
            Packet::End { to } => self.end_arrives(to),
            Packet::Reset { to } => self.reset_arrives(to),
        }
    }

    /// Sends `packet` to arrive no sooner than `earliest`, and returns when it does.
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

    /// [`Network::path`], and perhaps a random stall or partition.
    pub(super) fn path_with_faults(&mut self, from: usize, to: usize) -> Path {
        let (mut path, faults) = (self.path(from, to), self.settings.faults);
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

    /// Chooses whether a fault happens. If so, returns which of its `ways`, counting from 1.
    #[inline(always)]
    pub(super) fn fault(&self, path: Path, kind: Kind, odds: Odds, ways: u64) -> Option<u64> {
        if odds == Odds::NEVER || path.from == path.to {
            return None;
        }
        // Shrinking lowers choices to zero. If the odds are 1, zero must still mean a fault.
        let certain = u64::from(odds == Odds::ALWAYS);
        let choice =
            self.world.draw(kind, ways - certain, |rng| rng.deviation(odds, ways) - certain);
        Some(choice + certain).filter(|choice| *choice > 0)
    }

    /// Perhaps schedules a random crash of the sender. Returns true if that comes before the packet
    /// is sent.
    pub(super) fn crashes_first(&mut self, path: Path) -> bool {
        let odds = if self.nodes[path.from].may_crash {
            self.settings.faults.crashes
        } else {
            Odds::NEVER
        };
        let Some(choice) = self.fault(path, Kind::Crash, odds, 2 * OUTAGES) else { return false };
        self.commands.push(HostCommand::Crash(path.from));
        self.world.request_return_to_loop();
        self.wire.schedule(self.world.now.get() + outage(choice), Event::Restart(path.from));
        if choice <= OUTAGES {
            self.world.journal(|journal| journal.remark("not sent"));
        }
        choice <= OUTAGES
    }

    pub(crate) fn partition(&mut self, a: usize, b: usize, until: Instant) {
        let (a, b) = pair(a, b);
        match self.wire.partitions.iter_mut().find(|(cut, _)| *cut == (a, b)) {
            Some((_, healing)) => *healing = until.max(*healing),
            None => {
                self.wire.partitions.push(((a, b), until));
                self.world.event("partition", None, || self.names(a, b));
            }
        }
        if until != Instant::NEVER {
            self.wire.schedule(until, Event::Heal(a, b));
        }
    }

    pub(crate) fn heal(&mut self, a: usize, b: usize) {
        let Some(index) = self.wire.partitions.iter().position(|(cut, _)| *cut == pair(a, b))
        else {
            return;
        };
        let ((a, b), _) = self.wire.partitions.remove(index);
        self.world.event("heal", None, || self.names(a, b));
        let freed =
            self.wire.held.extract_if(.., |(_, path, _)| pair(path.from, path.to) == (a, b));
        // They keep their numbers, so they arrive before packets that were sent later.
        let now = self.world.now.get();
        let arrivals = freed.map(|(number, path, packet)| Scheduled {
            time: now,
            number,
            event: Event::Arrival(path, packet),
        });
        self.wire.events.extend(arrivals);
    }

    fn names(&self, a: usize, b: usize) -> String {
        format!("{} | {}", self.nodes[a].name, self.nodes[b].name)
    }

    /// Turns random faults off, heals all partitions, and ends the stalls of packets in transit.
    pub(crate) fn stop_faults(&mut self) {
        self.settings.faults = Faults::none().short_io(self.settings.faults.short_io);
        self.commands.clear();
        while let Some(&((a, b), _)) = self.wire.partitions.first() {
            self.heal(a, b);
        }
        let latest = self.world.now.get() + *self.settings.latency.end();
        let arrive_by = |due: Scheduled| {
            matches!(due.event, Event::Arrival(..))
                .then(|| Scheduled { time: due.time.min(latest), ..due })
        };
        self.wire.events =
            std::mem::take(&mut self.wire.events).into_iter().filter_map(arrive_by).collect();
        self.sockets.iter_mut().for_each(|socket| socket.stream.arrive_by(latest));
    }
}
