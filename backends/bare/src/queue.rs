//! A queue between interrupts and tasks.

use core::cell::RefCell;
use core::fmt;

use cokern::{Cx, Error, Rejected, Result, Signal};
use critical_section::Mutex;
use heapless::Deque;

/// A first-in, first-out queue of at most `N` values, for any number of tasks and interrupts.
///
/// Interrupts use the `try_` methods, which never wait. It needs no compare-and-swap.
pub struct Queue<T, const N: usize> {
    values: Mutex<RefCell<Deque<T, N>>>,
    has_value: Signal,
    has_room: Signal,
}

impl<T, const N: usize> Queue<T, N> {
    /// An empty queue. `N` must not be zero.
    pub const fn new() -> Self {
        let values = Mutex::new(RefCell::new(Deque::new()));
        Self { values, has_value: Signal::new(), has_room: Signal::new() }
    }

    /// The number of values in it.
    pub fn len(&self) -> usize {
        critical_section::with(|cs| self.values.borrow_ref(cs).len())
    }

    /// Whether it holds no value.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Adds `value`.
    ///
    /// # Errors
    /// Hands it back with [`Error::WouldBlock`] if the queue is full.
    pub fn try_push(&self, value: T) -> Result<(), Rejected<T>> {
        let pushed = self.change(|values| values.push_back(value));
        pushed.map_err(|value| Rejected::new(value, Error::WouldBlock))
    }

    /// Takes the oldest value.
    ///
    /// # Errors
    /// [`Error::WouldBlock`] if the queue is empty.
    pub fn try_pop(&self) -> Result<T> {
        self.change(Deque::pop_front).ok_or(Error::WouldBlock)
    }

    /// Blocks until there is room, and adds `value`.
    ///
    /// # Errors
    /// Hands it back with the error of [any blocking call](Cx#errors-of-blocking-calls).
    #[track_caller]
    pub fn push(&self, cx: &Cx, mut value: T) -> Result<(), Rejected<T>> {
        let mut waited = cx.checkpoint("Queue::push");
        loop {
            if let Err(error) = waited {
                return Err(Rejected::new(value, error));
            }
            match self.try_push(value) {
                Ok(()) => return Ok(()),
                Err(full) => value = full.value,
            }
            waited = self.has_room.wait(cx);
        }
    }

    /// Blocks until there is a value, and takes the oldest.
    ///
    /// # Errors
    /// As [any blocking call](Cx#errors-of-blocking-calls). No value is lost.
    #[track_caller]
    pub fn pop(&self, cx: &Cx) -> Result<T> {
        cx.checkpoint("Queue::pop")?;
        loop {
            if let Ok(value) = self.try_pop() {
                return Ok(value);
            }
            self.has_value.wait(cx)?;
        }
    }

    /// Runs `f` and, if the length changed, wakes one reader and one writer that can now proceed.
    /// Two raises of a signal can merge into one, so each woken task's own change wakes the next.
    fn change<R>(&self, f: impl FnOnce(&mut Deque<T, N>) -> R) -> R {
        let (before, result, after) = critical_section::with(|cs| {
            let mut values = self.values.borrow_ref_mut(cs);
            (values.len(), f(&mut values), values.len())
        });
        if after != before && after > 0 {
            self.has_value.raise();
        }
        if after != before && after < N {
            self.has_room.raise();
        }
        result
    }
}

impl<T, const N: usize> Default for Queue<T, N> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T, const N: usize> fmt::Debug for Queue<T, N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Queue").field("len", &self.len()).field("capacity", &N).finish()
    }
}
