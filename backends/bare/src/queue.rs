//! A queue between interrupts and tasks.

use core::cell::RefCell;
use core::fmt;

use cokern::{Cx, Error, Rejected, Result, Signal};
use critical_section::Mutex;
use heapless::Deque;

use crate::interrupt::indivisible;

type Values<T, const N: usize> = Mutex<RefCell<Deque<T, N>>>;

/// A first-in, first-out queue of at most `N` values, for any number of tasks and interrupts.
///
/// Interrupts use the `try_` methods, which never wait. It needs no compare-and-swap. In a
/// simulation it starts empty in each run, even if it is a `static`.
pub struct Queue<T, const N: usize> {
    values: Values<T, N>,
    #[cfg(not(target_os = "none"))]
    simulated: cokern::machine::PerRun<Values<T, N>>,
    has_value: Signal,
    has_room: Signal,
}

impl<T, const N: usize> Queue<T, N> {
    /// An empty queue. `N` must not be zero.
    pub const fn new() -> Self {
        Self {
            values: Mutex::new(RefCell::new(Deque::new())),
            #[cfg(not(target_os = "none"))]
            simulated: cokern::machine::PerRun::new(),
            has_value: Signal::new(),
            has_room: Signal::new(),
        }
    }

    /// The number of values in it.
    #[cfg_attr(not(target_os = "none"), track_caller)]
    pub fn len(&self) -> usize {
        self.with_values(|values| values.len())
    }

    /// Whether it holds no value.
    #[cfg_attr(not(target_os = "none"), track_caller)]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Adds `value`.
    ///
    /// # Errors
    /// Hands it back with [`Error::WouldBlock`] if the queue is full.
    #[cfg_attr(not(target_os = "none"), track_caller)]
    pub fn try_push(&self, value: T) -> Result<(), Rejected<T>> {
        let pushed = self.change(|values| values.push_back(value));
        pushed.map_err(|value| Rejected::new(value, Error::WouldBlock))
    }

    /// Takes the oldest value.
    ///
    /// # Errors
    /// [`Error::WouldBlock`] if the queue is empty.
    #[cfg_attr(not(target_os = "none"), track_caller)]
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

    #[inline(always)]
    #[cfg_attr(not(target_os = "none"), track_caller)]
    fn with_values<R>(&self, f: impl FnOnce(&mut Deque<T, N>) -> R) -> R {
        let values = &self.values;
        #[cfg(not(target_os = "none"))]
        let simulated = self.simulated.current(|| Mutex::new(RefCell::new(Deque::new())));
        #[cfg(not(target_os = "none"))]
        let values = simulated.as_deref().unwrap_or(values);
        indivisible(|| critical_section::with(|cs| f(&mut values.borrow_ref_mut(cs))))
    }

    /// Runs `f` and, if the length changed, wakes one reader and one writer that can now proceed.
    /// Two raises of a signal can merge into one, so each woken task's own change wakes the next.
    #[cfg_attr(not(target_os = "none"), track_caller)]
    fn change<R>(&self, f: impl FnOnce(&mut Deque<T, N>) -> R) -> R {
        let (before, result, after) =
            self.with_values(|values| (values.len(), f(values), values.len()));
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
