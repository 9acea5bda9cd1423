//! Packets on their way: latency, partitions and random faults.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::net::SocketAddr;
use std::time::Duration;

use cokern::Instant;

use super::Network;
use crate::simulation::choice::{Kind, Odds};
use crate::simulation::settings::Faults;

/// Latency takes one of a few values, so that packets and timers often tie.
const LATENCY_STEPS: u32 = 9;
const SHORTEST_OUTAGE: Duration = Duration::from_millis(10);
/// Each is twice as long as the one before.
const OUTAGES: u64 = 12;
/// How long Linux resends a segment by default.
const RESEND_TIME: Duration = Duration::from_secs(925);

/// What a fault asks of the run, by node.
pub(crate) enum Order {
    Crash(usize),
    Restart(usize),
}

/// Sockets are named by their place.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Packet {
    Connect { from: usize },
    Accepted { to: usize },
    Data { from: usize, to: usize, length: usize },
    End { to: usize },
    Reset { to: usize },
    Datagram { from: usize, source: SocketAddr, target: SocketAddr, bytes: Box<[u8]> },
    Unreachable { to: usize },
}

/// From one node to another, and how long that takes.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Path {
    pub(super) from: usize,
    pub(super) to: usize,
    pub(super) delay: Duration,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    Arrival(Path, Packet),
    Heal(usize, usize),
    Restart(usize),
    /// A socket gives up, if the segment with this number is still held.
    GiveUp(usize, u64),
}

#[derive(Default)]
pub(super) struct Wire {
    /// By time, then by number.
    events: BinaryHeap<Reverse<(Instant, u64, Event)>>,
    numbered: u64,
    /// Pairs of nodes, the lower first, each with the time when it heals by itself.
    partitions: Vec<((usize, usize), Instant)>,
    /// TCP packets that a partition keeps back. They stand for the sender's retransmissions.
    held: Vec<(u64, Path, Packet)>,
}

fn pair(a: usize, b: usize) -> (usize, usize) {
    (a.min(b), a.max(b))
}

fn outage(choice: u64) -> Duration {
    SHORTEST_OUTAGE * (1 << ((choice - 1) % OUTAGES))
}

impl Wire {
    fn schedule(&mut self, time: Instant, event: Event) {
        self.numbered += 1;
        self.events.push(Reverse((time, self.numbered, event)));
    }
}

impl Network {
    pub(crate) fn next_event(&self) -> Instant {
        self.wire.events.peek().map_or(Instant::NEVER, |Reverse((time, ..))| *time)
    }

    /// Lets everything happen that is due.
    pub(crate) fn deliver(&mut self) {
        let now = self.world.now.get();
        while self.next_event() <= now
            && let Some(Reverse((_, number, event))) = self.wire.events.pop()
        {
            match event {
                Event::Arrival(path, packet) => self.arrive(number, path, packet),
                Event::Heal(a, b) if self.wire.partitions.contains(&((a, b), now)) => {
                    self.heal(a, b)
                }
                Event::Heal(..) => {}
                Event::Restart(node) => self.orders.push(Order::Restart(node)),
                Event::GiveUp(id, number) => {
                    if self.wire.held.iter().any(|held| held.0 == number) {
                        self.give_up(id);
                    }
                }
            }
        }
    }

    fn arrive(&mut self, number: u64, path: Path, packet: Packet) {
        let blocked = self.wire.partitions.iter().any(|(cut, _)| *cut == pair(path.from, path.to));
        let back = Path { from: path.to, to: path.from, ..path };
        match packet {
            Packet::Datagram { .. } | Packet::Unreachable { .. } if blocked => {}
            Packet::Datagram { from, source, target, bytes } => {
                self.datagram_arrives(back, from, source, target, bytes);
            }
            Packet::Unreachable { to } => self.port_unreachable(to),
            _ if blocked => {
                if let Packet::Data { from, .. } = packet {
                    let time = self.world.now.get() + RESEND_TIME;
                    self.wire.schedule(time, Event::GiveUp(from, number));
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
        let time = earliest.max(self.world.now.get() + path.delay);
        self.wire.schedule(time, Event::Arrival(path, packet));
        time
    }

    /// Chooses the latency of one packet.
    pub(super) fn path(&self, from: usize, to: usize) -> Path {
        let (least, most) = (*self.settings.latency.start(), *self.settings.latency.end());
        if from == to {
            return Path { from, to, delay: Duration::ZERO };
        }
        let steps = if least == most { 0 } else { u64::from(LATENCY_STEPS) };
        let delay = match self
            .world
            .draw(Kind::Latency, steps, |dice| dice.deviation(dice.jitter, steps))
        {
            0 => least,
            step => {
                let delay = least + (most - least) / LATENCY_STEPS * step as u32;
                self.world.journal(|journal| journal.remark(format_args!("takes {delay:?}")));
                delay
            }
        };
        Path { from, to, delay }
    }

    /// [`Network::path`], with the faults that can strike any packet.
    pub(super) fn risky_path(&mut self, from: usize, to: usize) -> Path {
        let (mut path, faults) = (self.path(from, to), self.settings.faults);
        if let Some(choice) = self.fault(path, Kind::Stall, faults.stalls, OUTAGES) {
            path.delay = path.delay.saturating_add(outage(choice));
            self.world
                .journal(|journal| journal.remark(format_args!("stalls {:?}", outage(choice))));
        }
        if let Some(choice) = self.fault(path, Kind::Partition, faults.partitions, OUTAGES) {
            self.partition(from, to, self.world.now.get() + outage(choice));
        }
        path
    }

    /// Whether a fault strikes, and then in which of `ways`, from 1.
    #[inline]
    pub(super) fn fault(&self, path: Path, kind: Kind, odds: Odds, ways: u64) -> Option<u64> {
        if odds == Odds::NEVER || path.from == path.to {
            return None;
        }
        // Shrinking must not remove a fault that is certain.
        let certain = u64::from(odds == Odds::ALWAYS);
        let choice =
            self.world.draw(kind, ways - certain, |dice| dice.deviation(odds, ways) - certain);
        Some(choice + certain).filter(|choice| *choice > 0)
    }

    /// Perhaps crashes the sender, and returns whether it does so before it has sent.
    pub(super) fn crashes_first(&mut self, path: Path) -> bool {
        let odds = if self.nodes[path.from].may_crash {
            self.settings.faults.crashes
        } else {
            Odds::NEVER
        };
        let Some(choice) = self.fault(path, Kind::Crash, odds, 2 * OUTAGES) else { return false };
        self.orders.push(Order::Crash(path.from));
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
        // With their old numbers, they come before all that was sent after them.
        let now = self.world.now.get();
        let arrivals =
            freed.map(|(number, path, packet)| (now, number, Event::Arrival(path, packet)));
        self.wire.events.extend(arrivals.map(Reverse));
    }

    fn names(&self, a: usize, b: usize) -> String {
        format!("{} | {}", self.nodes[a].name, self.nodes[b].name)
    }

    /// Ends random faults, and what is left of earlier ones.
    pub(crate) fn stop_faults(&mut self) {
        self.settings.faults = Faults::none().short_io(self.settings.faults.short_io);
        self.orders.clear();
        while let Some(&((a, b), _)) = self.wire.partitions.first() {
            self.heal(a, b);
        }
        let latest = self.world.now.get() + *self.settings.latency.end();
        let hurry = |Reverse((time, number, event)): Reverse<(Instant, u64, Event)>| {
            matches!(event, Event::Arrival(..)).then(|| Reverse((time.min(latest), number, event)))
        };
        self.wire.events =
            std::mem::take(&mut self.wire.events).into_iter().filter_map(hurry).collect();
        self.sockets.iter_mut().for_each(|socket| socket.stream.hurry(latest));
    }
}
