//! What keeps packets from arriving: partitions, and hosts without power.

use std::collections::{BTreeMap, BTreeSet};

use cokern::Instant;

use super::Network;
use super::wire::{Event, Packet, Path};
use crate::simulation::world::By;

/// One direction between two hosts: the receiver, then the sender.
type Link = (usize, usize);

#[derive(Default)]
pub(super) struct Cuts {
    /// Each with the time when it heals by itself.
    links: BTreeMap<Link, Instant>,
    without_power: BTreeSet<usize>,
    /// TCP packets that could not arrive, by number. Delivering them later models retransmission.
    held: BTreeMap<Link, Vec<(u64, Path, Packet)>>,
    /// Until this is set, no packet has been blocked.
    pub(super) has_had_any: bool,
}

impl Cuts {
    #[inline]
    pub(super) fn blocks(&self, from: usize, to: usize) -> bool {
        self.has_had_any
            && (self.links.contains_key(&(to, from)) || self.without_power.contains(&to))
    }

    /// Whether the test has made a partition here, rather than a random fault.
    pub(super) fn is_lasting(&self, from: usize, to: usize) -> bool {
        self.links.get(&(to, from)) == Some(&Instant::NEVER)
    }

    /// Keeps a packet until what is blocking `from` from reaching `to` has ended.
    pub(super) fn hold(&mut self, from: usize, to: usize, packet: (u64, Path, Packet)) {
        self.held.entry((to, from)).or_default().push(packet);
    }

    pub(super) fn power_off(&mut self, node: usize) {
        self.has_had_any = true;
        self.without_power.insert(node);
    }

    /// Returns whether it was off.
    pub(super) fn power_on(&mut self, node: usize) -> bool {
        self.without_power.remove(&node)
    }
}

impl Network {
    /// Blocks one direction, and returns whether that was open.
    fn cut(&mut self, from: usize, to: usize, until: Instant) -> bool {
        self.cuts.has_had_any = true;
        let before = self.cuts.links.get(&(to, from)).copied();
        self.cuts.links.insert((to, from), until.max(before.unwrap_or(until)));
        before.is_none()
    }

    pub(crate) fn partition(&mut self, a: usize, b: usize, until: Instant) {
        if self.cut(a, b, until) | self.cut(b, a, until) {
            self.note_pair("partition", a.min(b), "|", a.max(b));
        }
        if until != Instant::NEVER {
            self.wire.schedule(until, Event::Heal(a, b));
        }
    }

    pub(crate) fn partition_one_way(&mut self, from: usize, to: usize) {
        if self.cut(from, to, Instant::NEVER) {
            self.note_pair("partition", from, "->", to);
        }
    }

    /// Opens each direction between two hosts that is not to heal later than `by`.
    pub(crate) fn heal(&mut self, a: usize, b: usize, by: Instant) {
        let mut has_healed = false;
        for link in [(a, b), (b, a)] {
            if self.cuts.links.get(&link).is_some_and(|until| *until <= by) {
                self.cuts.links.remove(&link);
                self.release(link);
                has_healed = true;
            }
        }
        if has_healed {
            self.note_pair("heal", a.min(b), "|", a.max(b));
        }
    }

    pub(super) fn heal_all(&mut self) {
        while let Some((&(a, b), _)) = self.cuts.links.first_key_value() {
            self.heal(a, b, Instant::NEVER);
        }
    }

    pub(super) fn release_all_to(&mut self, node: usize) {
        let links = self.cuts.held.range((node, 0)..=(node, usize::MAX)).map(|(link, _)| *link);
        Vec::from_iter(links).into_iter().for_each(|link| self.release(link));
    }

    /// Sends again what was held, unless its sender has given up.
    fn release(&mut self, link: Link) {
        for (number, path, packet) in self.cuts.held.remove(&link).unwrap_or_default() {
            if self.would_resend(&packet) {
                // It keeps its number, so it arrives before packets that were sent later.
                self.wire.schedule_as(self.world.now.get(), number, Event::Arrival(path, packet));
            }
        }
    }

    fn note_pair(&self, what: &'static str, a: usize, sign: &str, b: usize) {
        let name = |host| self.world.host_name(host);
        self.world.event(what, By::Network, |step| {
            step.describe(format_args!("{} {sign} {}", name(a), name(b)))
        });
    }
}
