//! The order of turns that [`Priority`] promises.

use std::collections::VecDeque;

use cokern::kernel::Priority;

/// Each priority but the highest, with the number of turns of which it gets one.
const SHARES: [(Priority, usize); 2] = [(Priority::Low, 16), (Priority::Normal, 4)];

fn rank(priority: Priority) -> usize {
    SHARES.iter().position(|share| share.0 == priority).unwrap_or(SHARES.len())
}

/// Checks the order within each priority. It need not hear of everyone who waits.
#[derive(Debug, Default)]
pub struct Arrivals([VecDeque<u64>; 3]);

impl Arrivals {
    pub fn arrive(&mut self, priority: Priority, id: u64) {
        self.0[rank(priority)].push_back(id);
    }

    pub fn serve(&mut self, priority: Priority, id: u64) {
        let first = self.0[rank(priority)].pop_front();
        assert_eq!(first, Some(id), "a turn at {priority:?} was not in order of arrival");
    }

    pub fn is_empty(&self) -> bool {
        self.0.iter().all(VecDeque::is_empty)
    }
}

/// Also checks the order between priorities, so it must hear of every arrival and every turn.
#[derive(Debug, Default)]
pub struct Turns {
    pub waiting: Arrivals,
    count: usize,
    /// For each share, the turns in a row that went to others while it waited.
    passed_over: [usize; 2],
    /// For each share, the last turn that it got while a higher priority waited.
    last_overtake: [Option<usize>; 2],
}

impl Turns {
    pub fn serve(&mut self, served: Priority, id: u64) {
        self.waiting.serve(served, id);
        self.count += 1;
        let queues = &self.waiting.0;
        for (rank, (priority, period)) in SHARES.into_iter().enumerate() {
            let passed = priority != served && !queues[rank].is_empty();
            self.passed_over[rank] = if passed { self.passed_over[rank] + 1 } else { 0 };
            assert!(self.passed_over[rank] < period, "{priority:?} starves");
            if priority == served && queues[rank + 1..].iter().any(|queue| !queue.is_empty()) {
                let last = self.last_overtake[rank].replace(self.count);
                let in_share = last.is_none_or(|last| self.count - last >= period);
                assert!(in_share, "{priority:?} went before a higher priority, beyond its share");
            }
        }
    }
}
