//! Making a pool, on the heap or in a static.

use core::cell::Cell;
use core::fmt;
use core::marker::PhantomData;
use core::panic::AssertUnwindSafe;
use core::time::Duration;

use super::Pool;
use super::record::{Record, Spares};
use super::state::State;
use crate::base::counted::{Counted, Place};
use crate::base::{Error, Panic, Result};
use crate::kernel::Cx;

/// Static memory for one pool at a time, with room for `JOBS` jobs. A finished job keeps its room
/// until its handle is gone. Workers get their stacks from the kernel.
///
/// It is free again once the pool, its workers and every [`JobHandle`](super::JobHandle) are gone.
pub struct PoolStorage<const JOBS: usize> {
    state: Place<State>,
    records: [Place<Record>; JOBS],
}

impl<const JOBS: usize> PoolStorage<JOBS> {
    /// Free storage. A `static` of it takes no room in the program's image.
    pub const fn new() -> Self {
        Self { state: Place::new(), records: [const { Place::new() }; JOBS] }
    }
}

impl<const JOBS: usize> Default for PoolStorage<JOBS> {
    fn default() -> Self {
        Self::new()
    }
}

impl<const JOBS: usize> fmt::Debug for PoolStorage<JOBS> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PoolStorage").finish_non_exhaustive()
    }
}

#[cfg(feature = "std")]
type PanicHandler = AssertUnwindSafe<alloc::boxed::Box<dyn Fn(&Panic)>>;
/// Never set, since no panic is caught.
#[cfg(not(feature = "std"))]
type PanicHandler = AssertUnwindSafe<fn(&Panic)>;

pub(super) struct Settings {
    pub(super) name: &'static str,
    pub(super) stack_size: Option<usize>,
    pub(super) idle_timeout: Duration,
    pub(super) preallocated: usize,
    pub(super) max_waiting: usize,
    pub(super) panic_handler: Option<PanicHandler>,
    #[cfg(feature = "libc")]
    pub(super) starts_cancelled_jobs: bool,
}

/// The settings of a new [`Pool`].
#[must_use]
pub struct PoolBuilder {
    capacity: usize,
    settings: Settings,
    /// Keeps the auto traits the same whichever features are on.
    local: PhantomData<Cell<*const ()>>,
}

impl Pool {
    /// A pool on the heap, with the default settings.
    ///
    /// # Errors
    /// [`Error::InvalidInput`] if `capacity` is zero.
    #[cfg(feature = "alloc")]
    pub fn new(cx: &Cx, capacity: usize) -> Result<Self> {
        Self::builder(capacity).build(cx)
    }

    /// Starts making a pool that runs up to `capacity` jobs at a time.
    pub fn builder(capacity: usize) -> PoolBuilder {
        let settings = Settings {
            name: "pool",
            stack_size: None,
            idle_timeout: Duration::from_secs(1),
            preallocated: 0,
            max_waiting: usize::MAX,
            panic_handler: None,
            #[cfg(feature = "libc")]
            starts_cancelled_jobs: false,
        };
        PoolBuilder { capacity, settings, local: PhantomData }
    }
}

impl PoolBuilder {
    /// The name of its workers; otherwise `pool`.
    pub fn name(mut self, name: &'static str) -> Self {
        self.settings.name = name;
        self
    }

    /// The least size of its workers' stacks; otherwise the kernel's default.
    pub fn stack_size(mut self, bytes: usize) -> Self {
        self.settings.stack_size = Some(bytes);
        self
    }

    /// How long a worker with nothing to do stays; otherwise a second. `Duration::MAX` is for ever.
    pub fn idle_timeout(mut self, timeout: Duration) -> Self {
        self.settings.idle_timeout = timeout;
        self
    }

    /// Makes `workers` at once, and room for as many jobs. That many stay however long they idle.
    pub fn preallocate(mut self, workers: usize) -> Self {
        self.settings.preallocated = workers;
        self
    }

    /// Lets at most `submitters` wait for room. Further ones fail with [`Error::Full`].
    pub fn max_waiting(mut self, submitters: usize) -> Self {
        self.settings.max_waiting = submitters;
        self
    }

    /// Calls `handler`, on the worker, with the panic of each job. The job's handle gets it too.
    /// Without `std` a panic stops the program, so it is never called.
    #[cfg_attr(not(feature = "std"), expect(unused_mut, unused_variables))]
    pub fn panic_handler<H: Fn(&Panic) + 'static>(mut self, handler: H) -> Self {
        #[cfg(feature = "std")]
        {
            self.settings.panic_handler = Some(AssertUnwindSafe(alloc::boxed::Box::new(handler)));
        }
        self
    }

    /// Calls a job that was cancelled before it started, on a cancelled worker, instead of dropping
    /// it. A C function has no destructor, so only a call lets it free its argument.
    #[cfg(feature = "libc")]
    #[doc(hidden)]
    pub fn start_cancelled_jobs(mut self) -> Self {
        self.settings.starts_cancelled_jobs = true;
        self
    }

    /// Makes the pool on the heap. Its workers are tasks of `cx`'s kernel.
    ///
    /// # Errors
    /// [`Error::InvalidInput`] if the capacity is zero, or less than is to be preallocated; or the
    /// reason why a worker could not be spawned.
    #[cfg(feature = "alloc")]
    pub fn build(self, cx: &Cx) -> Result<Pool> {
        Pool::start(Counted::new(State::new(cx, self.settings, self.capacity, Spares::default())))
    }

    /// Makes the pool in `storage`. Its workers are tasks of `cx`'s kernel.
    ///
    /// # Errors
    /// [`Error::NoStorage`] if the storage is in use or smaller than the capacity;
    /// [`Error::InvalidInput`] if the capacity is zero, or less than is to be preallocated; or the
    /// reason why a worker could not be spawned.
    #[inline]
    pub fn build_in<const JOBS: usize>(
        self,
        cx: &Cx,
        storage: &'static PoolStorage<JOBS>,
    ) -> Result<Pool> {
        let state =
            || State::new(cx, self.settings, self.capacity, Spares::within(&storage.records));
        Pool::start(storage.state.claim(state)?)
    }
}

impl Pool {
    fn start(state: Counted<State>) -> Result<Self> {
        let pool = Self(state);
        if pool.0.settings.preallocated > pool.capacity() {
            return Err(Error::InvalidInput);
        }
        pool.set_capacity(pool.capacity())?;
        pool.reopen()?;
        Ok(pool)
    }
}

impl fmt::Debug for PoolBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PoolBuilder").field("capacity", &self.capacity).finish_non_exhaustive()
    }
}
