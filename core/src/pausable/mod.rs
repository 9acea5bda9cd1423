//! Jobs that can pause, for libraries that have no kernel. The model is that of OpenSSL's
//! `ASYNC_start_job`. For jobs that run as a kernel's tasks, see [`pool`](crate::pool).
//!
//! ```
//! use cokern::pausable::{JobPool, Progress};
//! use cokern::poller::{Interest, Source};
//!
//! let pool = JobPool::new(8);
//! let progress = pool.start(|job| {
//!     job.add_source(Source(3), Interest::READABLE)?;
//!     job.pause().map(|()| "signed")
//! })?;
//! let Progress::Paused(job) = progress else { unreachable!() };
//! assert!(job.sources().eq([(Source(3), Interest::READABLE)]));
//! // The caller's own loop waits for the source here.
//! assert!(matches!(job.resume(), Progress::Finished(Ok("signed"))));
//! # Ok::<(), cokern::Error>(())
//! ```

mod context;
mod paused;
mod sources;

#[cfg(feature = "libc")]
use alloc::vec::Vec;
use core::cell::Cell;
#[cfg(feature = "libc")]
use core::cell::RefCell;
use core::fmt;

pub use context::{JobCx, PauseBlock};
pub use paused::{Paused, Progress};
pub use sources::MAX_SOURCES;

use crate::base::counted::{Counted, Place};
use crate::base::{Error, Rejected, Result};
use crate::coroutine::CoroutineBuilder;
use crate::stack::{Guard, Stack, StoragePool, TaskStorage};

/// A bounded set of coroutines to run jobs on. Clones are handles to the same pool.
#[derive(Clone)]
pub struct JobPool(Counted<State>);

struct State {
    capacity: usize,
    running: Cell<usize>,
    stacks: Stacks,
}

enum Stacks {
    Lent(&'static dyn StoragePool, &'static dyn Guard),
    #[cfg(feature = "libc")]
    Mapped {
        size: usize,
        idle: RefCell<Vec<Stack>>,
    },
}

/// Static memory for one [`JobPool`] at a time: `COUNT` coroutines with stacks of `BYTES`. It is
/// free again once the pool and its paused jobs are gone.
pub struct JobPoolStorage<const BYTES: usize, const COUNT: usize> {
    stacks: [TaskStorage<BYTES>; COUNT],
    state: Place<State>,
}

impl<const BYTES: usize, const COUNT: usize> JobPoolStorage<BYTES, COUNT> {
    /// Free storage. A `static` of it takes no room in the program's image.
    pub const fn new() -> Self {
        Self { stacks: [const { TaskStorage::new() }; COUNT], state: Place::new() }
    }
}

impl<const BYTES: usize, const COUNT: usize> Default for JobPoolStorage<BYTES, COUNT> {
    fn default() -> Self {
        Self::new()
    }
}

impl<const BYTES: usize, const COUNT: usize> fmt::Debug for JobPoolStorage<BYTES, COUNT> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("JobPoolStorage").finish_non_exhaustive()
    }
}

impl JobPool {
    /// A pool of up to `capacity` coroutines, on mapped stacks of the
    /// [default size](crate::stack::DEFAULT_SIZE). They are made as needed, and then kept.
    #[cfg(feature = "libc")]
    pub fn new(capacity: usize) -> Self {
        Self::with_stack_size(capacity, crate::stack::DEFAULT_SIZE)
    }

    /// [`JobPool::new`] with stacks of at least `size` bytes.
    #[cfg(feature = "libc")]
    pub fn with_stack_size(capacity: usize, size: usize) -> Self {
        let stacks = Stacks::Mapped { size, idle: RefCell::default() };
        Self(Counted::new(State { capacity, running: Cell::new(0), stacks }))
    }

    /// A pool in `storage`, whose stacks `guard` protects.
    ///
    /// # Errors
    /// [`Error::NoStorage`] if the storage is in use.
    pub fn new_in<const BYTES: usize, const COUNT: usize>(
        storage: &'static JobPoolStorage<BYTES, COUNT>,
        guard: &'static dyn Guard,
    ) -> Result<Self> {
        let stacks = Stacks::Lent(&storage.stacks, guard);
        storage.state.claim(|| State { capacity: COUNT, running: Cell::new(0), stacks }).map(Self)
    }

    /// Makes coroutines now, until the pool has `count`.
    ///
    /// # Errors
    /// [`Error::InvalidInput`] if that is over the capacity, or the reason why a stack could not be
    /// mapped. Those made before it stay.
    pub fn preallocate(&self, count: usize) -> Result<()> {
        if count > self.capacity() {
            return Err(Error::InvalidInput);
        }
        #[cfg(feature = "libc")]
        if let Stacks::Mapped { size, idle } = &self.0.stacks {
            for _ in self.running() + self.idle()..count {
                idle.borrow_mut().push(Stack::new(*size)?);
            }
        }
        Ok(())
    }

    /// Runs `function` on one of the coroutines, until it finishes or pauses. A job may start others.
    ///
    /// # Errors
    /// Hands `function` back: with [`Error::Full`] if every coroutine has a job, or with the reason
    /// why no large enough stack could be had.
    ///
    /// # Panics
    /// If the job does. Its coroutine goes back to the pool.
    pub fn start<F, T>(&self, function: F) -> Result<Progress<T>, Rejected<F>>
    where
        F: FnOnce(&JobCx<'_>) -> T + 'static,
        T: 'static,
    {
        let stack = self.lend().and_then(|stack| match stack.header().frames::<F, Option<T>>() {
            Ok(_) => Ok(stack),
            Err(error) => {
                self.take_back(Some(stack));
                Err(error)
            }
        });
        let builder = match stack {
            Ok(stack) => CoroutineBuilder::new().stack(stack),
            Err(error) => return Err(Rejected { value: function, error }),
        };
        let Ok(coroutine) = builder.build(move |yielder, _| function(&JobCx::new(yielder))) else {
            unreachable!("the stack has room for the function and its result");
        };
        Ok(Paused::unstarted(coroutine, self.clone()).resume())
    }

    /// The most jobs that it can have at a time.
    pub fn capacity(&self) -> usize {
        self.0.capacity
    }

    /// The number of jobs that have started and not finished, paused ones included.
    pub fn running(&self) -> usize {
        self.0.running.get()
    }

    /// The number of coroutines that have been made and have no job.
    pub fn idle(&self) -> usize {
        match &self.0.stacks {
            Stacks::Lent(..) => self.capacity() - self.running(),
            #[cfg(feature = "libc")]
            Stacks::Mapped { idle, .. } => idle.borrow().len(),
        }
    }

    fn lend(&self) -> Result<Stack> {
        if self.running() == self.capacity() {
            return Err(Error::Full);
        }
        let stack = match &self.0.stacks {
            Stacks::Lent(storage, guard) => storage.claim(0, crate::stack::NotedGuard::new(*guard)),
            #[cfg(feature = "libc")]
            Stacks::Mapped { size, idle } => {
                idle.borrow_mut().pop().map_or_else(|| Stack::new(*size), Ok)
            }
        }?;
        self.0.running.update(|count| count + 1);
        Ok(stack)
    }

    fn take_back(&self, _stack: Option<Stack>) {
        self.0.running.update(|count| count - 1);
        #[cfg(feature = "libc")]
        if let Stacks::Mapped { idle, .. } = &self.0.stacks {
            idle.borrow_mut().extend(_stack);
        }
    }
}

impl fmt::Debug for JobPool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_struct("JobPool").field("capacity", &self.capacity()))
            .field("running", &self.running())
            .finish_non_exhaustive()
    }
}
