//! The record of what one task owns.

#![allow(unsafe_code)]

use core::cell::{Cell, RefCell};
use core::ffi::c_int;
use core::mem::MaybeUninit;
use core::ops::Deref;
use core::sync::atomic::AtomicPtr;
use core::task::Waker;

use cokern::stack::bounds_holding;
use cokern_ffi::context::{Origin, Task};
use smallvec::SmallVec;

use super::keys::Values;
use super::libc_state::LibcState;
use super::mask::Withheld;
use crate::glibc::jump::{self, Buffer};
use crate::glibc::stream::{Ends, Stream};

/// One reason why a task keeps the others out of a stream.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Hold {
    pub(crate) stream: Stream,
    /// The stack address of the call that is working on it. `None` for `flockfile`.
    pub(crate) position: Option<usize>,
}

/// It lies at the base of its task's stack, and starts with nothing allocated.
pub(crate) struct Owned<'a> {
    task: &'a Task,
    /// Its neighbours in its thread's list of tasks.
    pub(super) older: Cell<*mut Owned<'static>>,
    pub(super) newer: AtomicPtr<Owned<'static>>,
    pub(super) waker: Waker,
    pub(crate) origin: Origin,
    pub(crate) keys: Values,
    pub(crate) libc_state: LibcState,
    pub(crate) withheld_signals: Withheld,
    /// The first few need no memory, since glibc's allocator prints while it holds its own lock.
    pub(crate) streams: RefCell<SmallVec<[Hold; 4]>>,
    /// While it is parked: those streams, with their windows and how often it had locked each.
    pub(crate) closed_streams: RefCell<Vec<(Stream, Ends, usize)>>,
    /// Whether it has ever locked a robust mutex.
    pub(crate) uses_robust_mutexes: Cell<bool>,
    /// Where `pthread_exit` jumps to: the start of the task, and then each `pthread_cleanup_push`.
    pub(crate) start: Cell<Buffer>,
    pub(crate) cleanups: RefCell<Vec<Buffer>>,
    /// What the unwinder throws on the way.
    pub(crate) exception: Cell<Option<Box<[u128; 8]>>>,
    /// As for `pthread_setcancelstate` and `pthread_setcanceltype`.
    pub(crate) cancel_state: Cell<c_int>,
    pub(crate) cancel_type: Cell<c_int>,
    /// The stack address of its present hooked call, or zero.
    pub(crate) call_position: Cell<usize>,
    /// The stack address at which a signal handler has interrupted it, or zero.
    pub(crate) handler_position: Cell<usize>,
    /// The `longjmp` that a signal handler has left for it to make.
    pub(crate) jump: Cell<Option<(Buffer, c_int)>>,
}

impl Deref for Owned<'_> {
    type Target = Task;

    fn deref(&self) -> &Task {
        self.task
    }
}

impl<'a> Owned<'a> {
    #[inline]
    pub(crate) fn new(task: &'a Task, origin: Origin) -> Self {
        Self {
            task,
            older: Cell::default(),
            newer: AtomicPtr::default(),
            waker: task.cx.waker().expect("the caller is a task"),
            origin,
            keys: Values::default(),
            libc_state: LibcState::default(),
            withheld_signals: Withheld::default(),
            streams: RefCell::default(),
            closed_streams: RefCell::default(),
            uses_robust_mutexes: Cell::new(false),
            start: Cell::default(),
            cleanups: RefCell::default(),
            exception: Cell::new(None),
            cancel_state: Cell::new(0),
            cancel_type: Cell::new(0),
            call_position: Cell::new(0),
            handler_position: Cell::new(0),
            jump: Cell::new(None),
        }
    }

    /// Keeps glibc's thread-local variables apart for this task, from now on.
    pub(crate) fn keep_libc_state(&self) {
        self.libc_state.start_swapping();
        self.set_swapping(true);
    }

    #[inline]
    pub(crate) fn of(task: &'a Task) -> Option<&'a Self> {
        // SAFETY: only the hook sets it, to a record that lasts until it is cleared.
        unsafe { task.owned.get().cast::<Self>().as_ref() }
    }

    /// That of the task whose code is calling, even in a signal handler or the child of a `fork`.
    ///
    /// # Safety
    /// As for [`Task::current`].
    #[inline]
    pub(crate) unsafe fn current() -> Option<&'a Self> {
        // SAFETY: as the caller promises.
        Self::of(unsafe { Task::current_or_forked() }?)
    }

    /// [`Owned::current`] or, in a job, that of the task which is running the job.
    ///
    /// # Safety
    /// As for [`Task::current`].
    #[inline]
    pub(crate) unsafe fn underlying() -> Option<&'a Self> {
        // SAFETY: as the caller promises.
        Self::of(unsafe { Task::underlying() }?)
    }

    /// Tells it from the other tasks of its thread. The first tasks of two runs are one and the same.
    pub(crate) fn identity(&self) -> u64 {
        if self.origin == Origin::Run { 0 } else { self.serial }
    }

    /// Lets go of the streams that a jump to `buffer` leaves in the middle of a call.
    ///
    /// # Safety
    /// `setjmp` has filled it.
    #[inline]
    pub(crate) unsafe fn leave_streams_for(&self, buffer: Buffer) {
        if let Some(mut holds) =
            self.streams.try_borrow_mut().ok().filter(|holds| !holds.is_empty())
        {
            // SAFETY: as the caller promises.
            let target = unsafe { jump::stack_pointer(buffer) };
            let bottom = bounds_holding(target).map_or(target, |bounds| bounds.stack.start);
            holds.retain(|hold| {
                !hold.position.is_some_and(|position| (bottom..target).contains(&position))
            });
        }
    }
}

/// An address in the caller's frame.
#[inline(always)]
pub(crate) fn stack_position() -> usize {
    let here = MaybeUninit::<u8>::uninit();
    here.as_ptr().addr()
}
