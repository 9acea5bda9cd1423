//! Serving by priority, without starving anyone.

use core::cell::Cell;

use crate::kernel::block::Priority;

/// One queue for each priority.
#[derive(Debug, Default)]
pub struct Ranked<Q> {
    queues: [Q; 3],
    turn: Cell<u8>,
}

impl<Q> Ranked<Q> {
    pub(crate) const fn new(queues: [Q; 3]) -> Self {
        Self { queues, turn: Cell::new(0) }
    }

    /// The queue for `priority`.
    #[inline]
    pub fn of(&self, priority: Priority) -> &Q {
        &self.queues[priority as usize]
    }

    #[inline]
    pub(crate) fn iter(&self) -> impl Iterator<Item = &Q> {
        self.queues.iter()
    }

    /// Calls `pop` on the queues until it gives a value: the highest priority first, but for the
    /// turns that [`Priority`] promises to the others.
    #[inline]
    pub fn serve<T>(&self, mut pop: impl FnMut(&Q) -> Option<T>) -> Option<T> {
        let turn = self.turn.get().wrapping_add(1);
        let favoured = match turn {
            turn if turn % 16 == 0 => Priority::Low,
            turn if turn % 4 == 2 => Priority::Normal,
            _ => Priority::High,
        };
        let served = pop(self.of(favoured)).or_else(|| self.queues.iter().rev().find_map(pop))?;
        self.turn.set(turn);
        Some(served)
    }
}
