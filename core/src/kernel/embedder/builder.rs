//! Making a kernel, on the heap or in a static.

#![allow(unsafe_code)]

use core::cell::UnsafeCell;
use core::fmt;
use core::mem::MaybeUninit;
use core::ptr::NonNull;

use super::Kernel;
use crate::base::{Claim, Rejected, Result, Shared, usage};
use crate::inspect::Listener;
use crate::kernel::block::Inbox;
use crate::kernel::queues::Policy;
use crate::kernel::sched::{KernelMemory, Settings};
use crate::machine::Machine;
use crate::poller::Poller;
use crate::stack::{Guard, TaskStorage};

/// Static memory for one kernel at a time. It is free again once the kernel, and every handle and
/// waker into it, is gone.
#[repr(C)]
pub struct KernelStorage<P> {
    memory: UnsafeCell<MaybeUninit<KernelMemory<P>>>,
    claim: Claim,
}

// SAFETY: only the thread that has the claim reaches the poller, and it also drops it.
unsafe impl<P> Sync for KernelStorage<P> {}

impl<P> KernelStorage<P> {
    /// Free storage. Without the feature `alloc`, a `static` of it takes no room in the program's
    /// image.
    pub const fn new() -> Self {
        let mut memory = MaybeUninit::uninit();
        // SAFETY: it is a local.
        unsafe { KernelMemory::clear(memory.as_mut_ptr()) };
        Self { memory: UnsafeCell::new(memory), claim: Claim::new() }
    }
}

impl<P> Default for KernelStorage<P> {
    fn default() -> Self {
        Self::new()
    }
}

impl<P> fmt::Debug for KernelStorage<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KernelStorage").field("claimed", &self.claim).finish_non_exhaustive()
    }
}

/// The settings of a new [`Kernel`].
#[must_use]
pub struct KernelBuilder<P> {
    poller: P,
    settings: Settings,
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
        KernelBuilder { poller, settings: Settings::new() }
    }
}

impl<P: Poller + 'static> KernelBuilder<P> {
    /// The size of a task's mapped stack when it asks for none; otherwise
    /// [`DEFAULT_SIZE`](crate::stack::DEFAULT_SIZE).
    #[cfg(feature = "libc")]
    pub fn stack_size(mut self, bytes: usize) -> Self {
        self.settings.stacks.cache.set_default_size(bytes);
        self
    }

    /// Takes the stacks of tasks and segments from `pool`, and maps none. It needs a
    /// [`guard`](Self::guard).
    #[inline]
    pub fn stacks<const BYTES: usize, const COUNT: usize>(
        mut self,
        pool: &'static [TaskStorage<BYTES>; COUNT],
    ) -> Self {
        self.settings.stacks.pool = Some(pool);
        self
    }

    /// What guards the [`TaskStorage`] of this kernel's tasks.
    #[inline(always)]
    pub fn guard(mut self, guard: &'static dyn Guard) -> Self {
        self.settings.stacks.set_guard(guard);
        self
    }

    /// Tells `listener` of every change of a task's state.
    pub fn listener(mut self, listener: impl Into<Shared<dyn Listener>>) -> Self {
        usage::HOOKS.note();
        self.settings.listener = Some(listener.into());
        self
    }

    /// Leaves every scheduling choice to `policy`.
    pub fn policy(mut self, policy: impl Into<Shared<dyn Policy>>) -> Self {
        usage::HOOKS.note();
        self.settings.policy = Some(policy.into());
        self
    }

    /// Takes the date, random bytes and files from `machine`, as far as it has them.
    pub fn machine(mut self, machine: impl Into<Shared<dyn Machine>>) -> Self {
        self.settings.machine = Some(machine.into());
        self
    }

    /// Makes the kernel on the heap.
    #[cfg(feature = "alloc")]
    pub fn build(self) -> Kernel<P> {
        use alloc::boxed::Box;
        #[cfg(all(feature = "libc", linux))]
        crate::stack::mapped::prepare_kernel();
        let memory = NonNull::from(Box::leak(Box::<KernelMemory<P>>::new_uninit())).cast();
        // SAFETY: the box is ours until the function frees it.
        unsafe {
            KernelMemory::clear(memory.as_ptr());
            self.build_at(memory, |inbox| {
                drop(Box::<MaybeUninit<KernelMemory<P>>>::from_raw(
                    KernelMemory::<P>::of(inbox).as_ptr().cast(),
                ))
            })
        }
    }

    /// Makes the kernel in `storage`.
    ///
    /// # Errors
    /// Hands the poller back with [`Error::NoStorage`](crate::Error::NoStorage) if the storage is in use.
    #[inline]
    pub fn build_in(self, storage: &'static KernelStorage<P>) -> Result<Kernel<P>, Rejected<P>> {
        if let Err(error) = storage.claim.take() {
            return Err(Rejected { value: self.poller, error });
        }
        let memory = NonNull::from(storage).cast();
        // SAFETY: the claim makes the memory, which comes first, ours until the function ends it.
        // It is still clear unless it has held a kernel, which was then torn down.
        unsafe {
            if usage::TEAR_DOWN.possible() {
                KernelMemory::clear(memory.as_ptr());
            }
            Ok(self.build_at(memory, |inbox| {
                if usage::TEAR_DOWN.possible() {
                    (*KernelMemory::<P>::of(inbox).cast::<KernelStorage<P>>().as_ptr())
                        .claim
                        .release();
                }
            }))
        }
    }

    /// # Safety
    /// As [`KernelMemory::open`].
    #[inline]
    unsafe fn build_at(
        self,
        memory: NonNull<KernelMemory<P>>,
        free: unsafe fn(NonNull<Inbox>),
    ) -> Kernel<P> {
        // SAFETY: as the caller promises.
        unsafe { Kernel::from_parts(KernelMemory::open(memory, self.poller, self.settings, free)) }
    }
}

impl<P> fmt::Debug for KernelBuilder<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KernelBuilder").finish_non_exhaustive()
    }
}
