//! Making a kernel, on the heap or in a static.

use core::cell::{RefCell, UnsafeCell};
use core::fmt;
use core::mem::MaybeUninit;
use core::ptr::NonNull;
use core::time::Duration;

// Never loom's: storage is static, and the flag guards no wake.
use portable_atomic::{AtomicBool, Ordering};

use super::home::Home;
use super::inbox::Inbox;
use super::stacks::Stacks;
use super::{Kernel, Policy};
use crate::base::{Error, Rejected, Result, Shared, usage};
use crate::inspect::Listener;
use crate::poller::Poller;
use crate::stack::{Guard, TaskStorage, note_guard};

#[repr(C)]
struct Memory<P> {
    home: Home,
    poller: RefCell<P>,
}

/// Static memory for one kernel at a time. It is free again once the kernel, and every handle and
/// waker into it, is gone.
#[repr(C)]
pub struct KernelStorage<P> {
    memory: UnsafeCell<MaybeUninit<Memory<P>>>,
    claimed: AtomicBool,
}

// SAFETY: only the thread that sets `claimed` reaches the poller, and it also drops it.
unsafe impl<P> Sync for KernelStorage<P> {}

impl<P> KernelStorage<P> {
    /// Free storage. Without the feature `alloc`, a `static` of it takes no room in the program's
    /// image.
    pub const fn new() -> Self {
        let mut memory = MaybeUninit::<Memory<P>>::uninit();
        // SAFETY: the home comes first.
        unsafe { Home::clear(memory.as_mut_ptr().cast()) };
        Self { memory: UnsafeCell::new(memory), claimed: AtomicBool::new(false) }
    }
}

impl<P> Default for KernelStorage<P> {
    fn default() -> Self {
        Self::new()
    }
}

impl<P> fmt::Debug for KernelStorage<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KernelStorage").field("claimed", &self.claimed).finish_non_exhaustive()
    }
}

/// The settings of a new [`Kernel`].
#[must_use]
pub struct KernelBuilder<P> {
    poller: P,
    stacks: Stacks,
    listener: Option<Shared<dyn Listener>>,
    policy: Option<Shared<dyn Policy>>,
}

impl<P: Poller + 'static> Kernel<P> {
    /// A kernel on the heap, with the default settings.
    #[cfg(feature = "alloc")]
    pub fn new(poller: P) -> Self {
        Self::builder(poller).build()
    }

    /// Starts making a kernel.
    #[inline]
    pub fn builder(poller: P) -> KernelBuilder<P> {
        KernelBuilder { poller, stacks: Stacks::new(), listener: None, policy: None }
    }
}

impl<P: Poller + 'static> KernelBuilder<P> {
    /// The size of a task's mapped stack when it asks for none; otherwise
    /// [`DEFAULT_SIZE`](crate::stack::DEFAULT_SIZE).
    #[cfg(feature = "libc")]
    pub fn stack_size(mut self, bytes: usize) -> Self {
        self.stacks.cache.stack_size = bytes;
        self
    }

    /// Takes the stacks of tasks and segments from `pool`, and maps none. It needs a
    /// [`guard`](Self::guard).
    #[inline]
    pub fn stacks<const BYTES: usize, const COUNT: usize>(
        mut self,
        pool: &'static [TaskStorage<BYTES>; COUNT],
    ) -> Self {
        self.stacks.pool = Some(pool);
        self
    }

    /// What guards the [`TaskStorage`] of this kernel's tasks.
    #[inline(always)]
    pub fn guard(mut self, guard: &'static dyn Guard) -> Self {
        note_guard(guard);
        self.stacks.guard = Some(guard);
        self
    }

    /// Tells `listener` of every change of a task's state.
    pub fn listener(mut self, listener: impl Into<Shared<dyn Listener>>) -> Self {
        usage::HOOKS.note();
        self.listener = Some(listener.into());
        self
    }

    /// Leaves every scheduling choice to `policy`.
    pub fn policy(mut self, policy: impl Into<Shared<dyn Policy>>) -> Self {
        usage::HOOKS.note();
        self.policy = Some(policy.into());
        self
    }

    /// Makes the kernel on the heap.
    #[cfg(feature = "alloc")]
    pub fn build(self) -> Kernel<P> {
        use alloc::boxed::Box;
        let memory = NonNull::from(Box::leak(Box::<Memory<P>>::new_uninit())).cast::<Memory<P>>();
        // SAFETY: the box is ours until the function frees it, and the home comes first.
        unsafe {
            Home::clear(memory.as_ptr().cast());
            self.build_at(memory, |home| {
                drop(Box::from_raw(home.cast::<MaybeUninit<Memory<P>>>().as_ptr()))
            })
        }
    }

    /// Makes the kernel in `storage`.
    ///
    /// # Errors
    /// Hands the poller back with [`Error::NoStorage`] if the storage is in use.
    #[inline]
    pub fn build_in(self, storage: &'static KernelStorage<P>) -> Result<Kernel<P>, Rejected<P>> {
        if storage.claimed.swap(true, Ordering::Acquire) {
            return Err(Rejected { value: self.poller, error: Error::NoStorage });
        }
        // SAFETY: the claim makes the memory, which comes first, ours until the function ends it.
        // It is still clear unless it has held a kernel, which was then torn down.
        unsafe {
            let memory = NonNull::from(storage).cast::<Memory<P>>();
            if usage::TEAR_DOWN.possible() {
                Home::clear(memory.as_ptr().cast());
            }
            Ok(self.build_at(memory, |home| {
                (*home.cast::<KernelStorage<P>>().as_ptr()).claimed.store(false, Ordering::Release);
            }))
        }
    }

    /// # Safety
    /// `memory` is unused, has a clear home, and is valid until `free` is called, on any thread.
    #[inline]
    unsafe fn build_at(
        self,
        memory: NonNull<Memory<P>>,
        free: unsafe fn(NonNull<Home>),
    ) -> Kernel<P> {
        let (home, inbox) = (memory.cast::<Home>(), Inbox::new(self.poller.waker()));
        let sockets = self.poller.sockets();
        #[cfg(feature = "std")]
        let is_virtual = self.poller.is_virtual();
        super::spans::listen_for_subscribers();
        // SAFETY: as the caller promises; the home comes first.
        unsafe {
            let poller = NonNull::new_unchecked(&raw mut (*memory.as_ptr()).poller);
            poller.write(RefCell::new(self.poller));
            let scheduler = Home::open(home, inbox, free);
            scheduler.attach(home, poller);
            (scheduler.sockets, scheduler.stacks) = (sockets, self.stacks);
            #[cfg(feature = "std")]
            {
                scheduler.has_virtual_clock = is_virtual;
            }
            scheduler.listener.replace(self.listener);
            scheduler.policy.replace(self.policy);
            Kernel { cx: scheduler.cx(), poller, grace: Some(Duration::MAX) }
        }
    }
}

impl<P> fmt::Debug for KernelBuilder<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KernelBuilder").finish_non_exhaustive()
    }
}
