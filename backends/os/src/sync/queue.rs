//! A channel's messages.

use std::collections::VecDeque;

/// The oldest message is stored inline, so that a single message reaches another core in the same
/// cache line as the lock.
#[repr(C)]
pub(super) struct Queue<T> {
    oldest: Option<T>,
    others: VecDeque<T>,
}

impl<T> Queue<T> {
    pub(super) fn len(&self) -> usize {
        usize::from(self.oldest.is_some()) + self.others.len()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &T> {
        self.oldest.iter().chain(&self.others)
    }

    pub(super) fn push(&mut self, value: T) {
        match self.oldest {
            None => self.oldest = Some(value),
            Some(_) => self.others.push_back(value),
        }
    }

    pub(super) fn pop(&mut self) -> Option<T> {
        std::mem::replace(&mut self.oldest, self.others.pop_front())
    }
}

impl<T> Default for Queue<T> {
    fn default() -> Self {
        Self { oldest: None, others: VecDeque::new() }
    }
}
