//! A kernel's own unused mapped stacks, which it reuses with no lock or system call.

use core::cell::Cell;
use core::ptr::NonNull;
use core::time::Duration;

use crate::base::{Instant, Result};
use crate::stack::{DEFAULT_SIZE, Header, Stack, mapped};

const MOST_STACKS: usize = 1024;
/// A stack that stays unused for this long goes back to the operating system.
const IDLE_TIME: Duration = Duration::from_millis(100);

pub(crate) struct Cache {
    pub(in crate::kernel) stack_size: usize,
    newest: Cell<Option<NonNull<Header>>>,
    count: Cell<usize>,
    /// The least `count` since the last trim: so many were not needed.
    surplus: Cell<usize>,
    trim_at: Cell<Instant>,
}

impl Cache {
    pub(super) const fn new() -> Self {
        Self {
            stack_size: DEFAULT_SIZE,
            newest: Cell::new(None),
            count: Cell::new(0),
            surplus: Cell::new(0),
            trim_at: Cell::new(Instant::NEVER),
        }
    }

    #[inline]
    pub(super) fn is_for(&self, size: Option<usize>) -> bool {
        size.is_none_or(|size| size == self.stack_size)
    }

    #[inline]
    pub(super) fn take(&self, size: Option<usize>) -> Result<Stack> {
        match self.is_for(size).then(|| self.pop()).flatten() {
            Some(stack) => Ok(stack),
            None => self.map(size.unwrap_or(self.stack_size)),
        }
    }

    #[cold]
    fn map(&self, size: usize) -> Result<Stack> {
        Stack::new(size).or_else(|error| {
            // Stacks of the default size may hold what is lacking.
            if self.clear() > 0 { Stack::new(size) } else { Err(error) }
        })
    }

    #[inline]
    fn pop(&self) -> Option<Stack> {
        // SAFETY: the cache owns the stacks in its list.
        let stack = unsafe { Stack::from_raw(self.newest.get()?) };
        self.newest.set(stack.header().inner.take());
        self.count.set(self.count.get() - 1);
        self.surplus.set(self.surplus.get().min(self.count.get()));
        Some(stack)
    }

    #[inline]
    pub(super) fn keep(&self, stack: Stack) {
        if self.count.get() < MOST_STACKS {
            stack.header().inner.set(self.newest.get());
            self.newest.set(Some(stack.into_raw()));
            self.count.set(self.count.get() + 1);
        }
    }

    /// Releases every stack, and returns their number.
    pub(in crate::kernel) fn clear(&self) -> usize {
        core::iter::from_fn(|| self.pop()).count()
    }

    /// Hands back what has been idle, and returns when to call again.
    pub(in crate::kernel) fn trim(&self, now: Instant) -> Instant {
        if now >= self.trim_at.get() {
            (0..self.surplus.get()).for_each(|_| drop(self.pop()));
            mapped::cool_all();
            self.trim_at.set(Instant::NEVER);
        }
        if self.trim_at.get() == Instant::NEVER && (self.count.get() > 0 || mapped::any_warm()) {
            self.surplus.set(self.count.get());
            self.trim_at.set(now + IDLE_TIME);
        }
        self.trim_at.get()
    }
}

impl Drop for Cache {
    fn drop(&mut self) {
        self.clear();
    }
}
