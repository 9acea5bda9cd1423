//! The bytes of a file, and what a power cut could turn them back into.

use std::collections::BTreeMap;
use std::rc::Rc;

use crate::simulation::choice::Kind;
use crate::simulation::settings::Odds;
use crate::simulation::world::World;

/// The unit that a disk writes whole or not at all.
pub(super) const SECTOR: u64 = 512;
/// Bounds the memory for a sector that is written often. Its synced version and its latest ones stay.
const MOST_VERSIONS: usize = 16;

/// `None` is a hole, which reads as zeroes.
type Sector = Option<Rc<[u8; SECTOR as usize]>>;

#[derive(Default)]
pub(super) struct Contents {
    length: u64,
    /// What readers see. All bytes past `length` are zero.
    sectors: BTreeMap<u64, Rc<[u8; SECTOR as usize]>>,
    /// The earlier lengths since the last sync, the synced one first.
    earlier_lengths: Vec<u64>,
    /// The same for each sector that the next sync will save.
    unsynced: BTreeMap<u64, Vec<Sector>>,
    /// The same for those that a failed sync has given up on. Only another write has them saved.
    abandoned: BTreeMap<u64, Vec<Sector>>,
}

/// What a power cut did to a file.
pub(super) enum Fate {
    Lost,
    Kept,
    Torn,
}

/// The sectors that `count` bytes at `offset` lie in, each with that part's range in it.
fn pieces(offset: u64, count: usize) -> impl Iterator<Item = (u64, std::ops::Range<usize>)> {
    let end = offset + count as u64;
    (offset / SECTOR..end.div_ceil(SECTOR)).filter(move |_| count > 0).map(move |index| {
        let within = |position: u64| position.saturating_sub(index * SECTOR).min(SECTOR) as usize;
        (index, within(offset)..within(end))
    })
}

impl Contents {
    pub(super) fn len(&self) -> u64 {
        self.length
    }

    /// The sectors that it takes on the disk.
    pub(super) fn size(&self) -> u64 {
        self.sectors.len() as u64
    }

    pub(super) fn read(&self, offset: u64, buffer: &mut [u8]) -> usize {
        let count = self.length.saturating_sub(offset).min(buffer.len() as u64) as usize;
        let mut rest = &mut buffer[..count];
        for (index, range) in pieces(offset, count) {
            let piece = rest.split_off_mut(..range.len()).expect("the pieces add up to `count`");
            match self.sectors.get(&index) {
                Some(sector) => piece.copy_from_slice(&sector[range]),
                None => piece.fill(0),
            }
        }
        count
    }

    /// Writes as much of `data` as needs at most `room` new sectors, and returns how much that is.
    pub(super) fn write(&mut self, offset: u64, data: &[u8], mut room: u64) -> usize {
        let mut done = 0;
        for (index, range) in pieces(offset, data.len()) {
            let old = self.sectors.get(&index).map(|sector| **sector);
            let Some(left) = room.checked_sub(old.is_none().into()) else { break };
            let (mut sector, count) = (old.unwrap_or([0; _]), range.len());
            sector[range].copy_from_slice(&data[done..done + count]);
            self.replace(index, Some(Rc::new(sector)));
            (room, done) = (left, done + count);
        }
        if done > 0 && offset + done as u64 > self.length {
            self.set_len(offset + done as u64);
        }
        done
    }

    pub(super) fn set_len(&mut self, length: u64) {
        if length < self.length {
            self.clear_from(length);
        }
        if length != self.length {
            self.earlier_lengths.push(std::mem::replace(&mut self.length, length));
        }
    }

    fn clear_from(&mut self, offset: u64) {
        let beyond = Vec::from_iter(self.sectors.range(offset / SECTOR..).map(|(index, _)| *index));
        for index in beyond {
            let (mut sector, kept) = (*self.sectors[&index], offset.saturating_sub(index * SECTOR));
            sector[kept as usize..].fill(0);
            self.replace(index, (kept > 0).then(|| Rc::new(sector)));
        }
    }

    fn put(&mut self, index: u64, sector: Sector) -> Sector {
        match sector {
            Some(sector) => self.sectors.insert(index, sector),
            None => self.sectors.remove(&index),
        }
    }

    fn replace(&mut self, index: u64, sector: Sector) {
        let old = self.put(index, sector);
        let abandoned = || self.abandoned.remove(&index).unwrap_or_default();
        let versions = self.unsynced.entry(index).or_insert_with(abandoned);
        if versions.len() == MOST_VERSIONS {
            versions.remove(1);
        }
        versions.push(old);
    }

    pub(super) fn sync(&mut self) {
        self.unsynced.clear();
        self.earlier_lengths.clear();
    }

    /// Saves only `count` bytes at `offset`, which have just been written.
    pub(super) fn sync_range(&mut self, offset: u64, count: usize) {
        pieces(offset, count).for_each(|(index, _)| _ = self.unsynced.remove(&index));
        let (end, latest) = (offset + count as u64, self.length);
        self.earlier_lengths.iter_mut().for_each(|length| *length = end.max(*length));
        self.earlier_lengths.dedup();
        self.earlier_lengths.pop_if(|length| *length == latest);
    }

    pub(super) fn fail_sync(&mut self) {
        self.abandoned.extend(std::mem::take(&mut self.unsynced));
    }

    pub(super) fn is_synced(&self) -> bool {
        self.unsynced.is_empty() && self.abandoned.is_empty() && self.earlier_lengths.is_empty()
    }

    /// Chooses what is left after a power cut. With every choice at zero, that is what was synced.
    pub(super) fn cut_power(&mut self, world: &World) -> Fate {
        let fate = match world.draw(Kind::Survival, 2, |rng| rng.up_to(3).min(2)) {
            0 => Fate::Lost,
            1 => Fate::Kept,
            _ => Fate::Torn,
        };
        // One of the `newest + 1` states that something has had, oldest first.
        let choose = |newest: u64| match fate {
            Fate::Lost => 0,
            Fate::Kept => newest,
            Fate::Torn => world.draw(Kind::Survival, newest, |rng| {
                if rng.happens(Odds::one_in(2)) { newest } else { rng.up_to(newest) }
            }),
        };
        let mut changed = std::mem::take(&mut self.abandoned);
        changed.append(&mut self.unsynced);
        for (index, versions) in changed {
            if let Some(older) = versions.get(choose(versions.len() as u64) as usize) {
                self.put(index, older.clone());
            }
        }
        let (lengths, latest) = (std::mem::take(&mut self.earlier_lengths), self.length);
        let nth = choose(lengths.len() as u64) as usize;
        self.length = lengths.get(nth).copied().unwrap_or(latest);
        // A file grows a sector at a time, so it may also have stopped on its way to that length.
        if let Some(before) = nth.checked_sub(1).map(|nth| lengths[nth] / SECTOR) {
            let edges = self.length.div_ceil(SECTOR).saturating_sub(before + 1);
            self.length = self.length.min((before + 1 + choose(edges)) * SECTOR);
        }
        self.clear_from(self.length);
        self.sync();
        fate
    }
}
