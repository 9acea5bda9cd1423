//! The ready tasks in order of arrival, any of which can be found or removed in logarithmic time.
//!
//! Each arrival takes the next slot. A bit for each slot says whether it is still taken, and a Fenwick
//! tree counts those bits by the word.

const WORD: usize = u64::BITS as usize;
const NO_SLOT: usize = usize::MAX;

pub(super) struct Arrivals {
    /// A task, and the step at which it arrived.
    slots: Vec<(usize, u64)>,
    taken: Vec<u64>,
    /// Entry `n`, counting from 1, has the bits of the `n & -n` words that end with word `n`. The last
    /// would have them all, and is left out.
    sums: Vec<usize>,
    /// By task.
    slot_of: Vec<usize>,
    len: usize,
}

fn lowest_bit(number: usize) -> usize {
    number & number.wrapping_neg()
}

impl Arrivals {
    pub(super) fn new() -> Self {
        let (slots, slot_of) = (Vec::with_capacity(WORD), Vec::with_capacity(16));
        Self { slots, taken: vec![0], sums: Vec::new(), slot_of, len: 0 }
    }

    /// Makes room for one more task. Tasks are numbered from zero.
    pub(super) fn add_task(&mut self) {
        self.slot_of.push(NO_SLOT);
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub(super) fn contains(&self, task: usize) -> bool {
        self.slot_of[task] != NO_SLOT
    }

    /// `task` is not among them yet.
    #[inline]
    pub(super) fn push(&mut self, task: usize, step: u64) {
        if self.slots.len() == self.taken.len() * WORD {
            self.make_room();
        }
        let slot = self.slots.len();
        self.slots.push((task, step));
        self.slot_of[task] = slot;
        self.flip(slot, 1);
    }

    /// `task` is among them.
    #[inline]
    pub(super) fn remove(&mut self, task: usize) {
        let slot = std::mem::replace(&mut self.slot_of[task], NO_SLOT);
        self.flip(slot, -1);
        if self.len == 0 {
            self.slots.clear();
        }
    }

    /// The task at `position`, which is below `len`, and the step at which it arrived.
    #[inline]
    pub(super) fn get(&self, mut position: usize) -> (usize, u64) {
        // The number of words is a power of two, so no step of the descent leaves the tree.
        let (mut word, mut stride) = (0, self.taken.len() / 2);
        while stride > 0 {
            if let Some(rest) = position.checked_sub(self.sums[word + stride - 1]) {
                (word, position) = (word + stride, rest);
            }
            stride /= 2;
        }
        let bits = (0..position).fold(self.taken[word], |bits, _| bits & (bits - 1));
        self.slots[word * WORD + bits.trailing_zeros() as usize]
    }

    /// How many have arrived before `task`, which is among them.
    #[inline]
    pub(super) fn position(&self, task: usize) -> usize {
        let (mut word, bit) = (self.slot_of[task] / WORD, self.slot_of[task] % WORD);
        let mut before = (self.taken[word] & ((1 << bit) - 1)).count_ones() as usize;
        while word > 0 {
            before += self.sums[word - 1];
            word -= lowest_bit(word);
        }
        before
    }

    #[inline]
    fn flip(&mut self, slot: usize, change: isize) {
        self.taken[slot / WORD] ^= 1 << (slot % WORD);
        self.len = self.len.wrapping_add_signed(change);
        let mut entry = slot / WORD + 1;
        while let Some(sum) = self.sums.get_mut(entry - 1) {
            *sum = sum.wrapping_add_signed(change);
            entry += lowest_bit(entry);
        }
    }

    /// Closes the gaps, and leaves at least as many slots free as are taken.
    #[cold]
    fn make_room(&mut self) {
        let (taken, mut slots) = (&self.taken, 0..);
        self.slots
            .retain(|_| slots.next().is_some_and(|at| taken[at / WORD] >> (at % WORD) & 1 > 0));
        let words = (2 * self.len / WORD + 1).next_power_of_two();
        self.slots.reserve(words * WORD - self.len);
        self.taken.clear();
        self.taken.resize(words, 0);
        self.sums.clear();
        self.sums.resize(words - 1, 0);
        self.len = 0;
        for slot in 0..self.slots.len() {
            self.slot_of[self.slots[slot].0] = slot;
            self.flip(slot, 1);
        }
    }
}

#[test]
fn it_agrees_with_a_list() {
    use crate::simulation::choice::SeededRng;

    for (seed, tasks) in [(1, 3), (2, 70), (3, 1_000)] {
        let mut rng = SeededRng::new(seed, crate::Schedule::Random);
        let (mut arrivals, mut list) = (Arrivals::new(), Vec::new());
        (0..tasks).for_each(|_| arrivals.add_task());
        for step in 0..20_000 {
            let task = rng.up_to(tasks - 1) as usize;
            let position = list.iter().position(|(other, _)| *other == task);
            assert_eq!(arrivals.contains(task), position.is_some());
            if let Some(position) = position {
                assert_eq!(arrivals.position(task), position);
                assert_eq!(arrivals.get(position), list.remove(position));
                arrivals.remove(task);
            } else {
                arrivals.push(task, step);
                list.push((task, step));
            }
            assert_eq!(arrivals.len(), list.len());
        }
    }
}
