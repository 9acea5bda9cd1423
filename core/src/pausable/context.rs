//! A job's handle to itself.

use core::cell::Cell;
use core::fmt;

use super::paused::{LentSources, Order};
use super::sources::Sources;
use crate::base::{Error, Result, unwind};
use crate::coroutine::Yielder;
use crate::poller::{Interest, Source};

/// What a job pauses itself with, and says what it waits on.
pub struct JobCx<'a> {
    yielder: &'a Yielder<Order, LentSources>,
    sources: Sources,
    blocks: Cell<usize>,
    cancelled: Cell<bool>,
}

impl<'a> JobCx<'a> {
    pub(super) fn new(yielder: &'a Yielder<Order, LentSources>) -> Self {
        let (sources, blocks, cancelled) = Default::default();
        Self { yielder, sources, blocks, cancelled }
    }

    /// Returns to whoever started or resumed the job, until they resume it. While pausing is
    /// [blocked](Self::block_pause), it does nothing.
    ///
    /// # Errors
    /// [`Error::Cancelled`] once the job is cancelled. It then never pauses again.
    /// [`Error::Panicking`] in a destructor that runs because of a panic.
    ///
    /// # Panics
    /// If it is not called on the job's own stack.
    #[track_caller]
    pub fn pause(&self) -> Result<()> {
        if !self.cancelled.get() && !self.is_pause_blocked() {
            // Never pause while unwinding: the panic flag is the thread's, so whoever ran next would
            // see it.
            if unwind::panicking() {
                return Err(Error::Panicking);
            }
            self.cancelled.set(LentSources::pause(self.yielder, &self.sources) == Order::Cancel);
            self.sources.settle();
        }
        if self.cancelled.get() { Err(Error::Cancelled) } else { Ok(()) }
    }

    /// Keeps the job from pausing until the result is dropped, say while it holds a thread's lock.
    /// Blocks nest.
    pub fn block_pause(&self) -> PauseBlock<'_> {
        self.blocks.update(|count| count.saturating_add(1));
        PauseBlock(&self.blocks)
    }

    /// Whether pausing is blocked.
    pub fn is_pause_blocked(&self) -> bool {
        self.blocks.get() > 0
    }

    /// Says that the job waits on `source`, in place of any earlier interest in it.
    ///
    /// # Errors
    /// [`Error::Full`] past [`MAX_SOURCES`](super::MAX_SOURCES); [`Error::InvalidInput`] if
    /// `interest` is empty.
    pub fn add_source(&self, source: Source, interest: Interest) -> Result<()> {
        self.sources.add(source, interest)
    }

    /// Says that the job no longer waits on `source`, and returns whether it did.
    pub fn remove_source(&self, source: Source) -> bool {
        self.sources.remove(source)
    }
}

impl fmt::Debug for JobCx<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("JobCx").field("cancelled", &self.cancelled.get()).finish_non_exhaustive()
    }
}

/// See [`JobCx::block_pause`].
#[derive(Debug)]
#[must_use = "dropping it allows pausing again"]
pub struct PauseBlock<'a>(&'a Cell<usize>);

impl Drop for PauseBlock<'_> {
    fn drop(&mut self) {
        self.0.update(|count| count - 1);
    }
}
