//! Leaving a task as `pthread_exit` leaves a thread, and making the jumps that signal handlers leave.
//!
//! Like glibc, we force an unwinding, which runs destructors. Where it reaches a
//! `pthread_cleanup_push` of plain C, we jump there, and that code calls [`unwind`] when it is done.

#![allow(unsafe_code)]

use core::cell::Cell;
use core::ffi::{c_int, c_void};
use core::ptr;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed, Ordering::SeqCst};

use cokern_ffi::context::{Frame, Origin, inside};

use super::record::Owned;
use super::stop::stop;
use crate::glibc::jump;

/// `PTHREAD_CANCELED`, `PTHREAD_CANCEL_ENABLE` and `PTHREAD_CANCEL_DISABLE`.
const CANCELED: *mut c_void = ptr::without_provenance_mut(usize::MAX);
pub(crate) const CANCEL_ENABLE: c_int = 0;
pub(crate) const CANCEL_DISABLE: c_int = 1;

/// `_UA_END_OF_STACK`.
const END_OF_STACK: c_int = 16;

/// How many tasks, on all threads, are to be diverted as their calls end.
static DUE: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    /// What the first task of a `cokern_run` has given to `pthread_exit`.
    pub(crate) static THREAD_RESULT: Cell<Option<*mut c_void>> = const { Cell::new(None) };
    /// Whether the caller of the kernel has disabled cancellation, which protects its tasks too.
    pub(crate) static HOST_CANCEL_STATE: Cell<c_int> = const { Cell::new(CANCEL_DISABLE) };
}

#[cfg(target_arch = "arm")]
type ExceptionClass = *const u8;
#[cfg(not(target_arch = "arm"))]
type ExceptionClass = u64;
type Context = *mut c_void;
type Decide = unsafe extern "C-unwind" fn(
    c_int,
    c_int,
    ExceptionClass,
    *mut c_void,
    Context,
    *mut c_void,
) -> c_int;

unsafe extern "C-unwind" {
    fn _Unwind_ForcedUnwind(exception: *mut c_void, decide: Decide, data: *mut c_void) -> c_int;
    fn _Unwind_GetCFA(context: Context) -> usize;
}

impl Owned<'_> {
    /// Whether an unwinding from the caller would pass only the task's own frames.
    pub(crate) fn can_exit(&self) -> bool {
        // SAFETY: the frame is not kept.
        self.origin != Origin::Rust && unsafe { Frame::current() }.is_some_and(Frame::is_outermost)
    }

    /// Whether the task would act on a cancellation of its thread.
    #[inline]
    pub(crate) fn is_cancellable(&self) -> bool {
        self.cancel_state.get() == CANCEL_ENABLE && self.can_exit()
    }

    /// Ends the task.
    ///
    /// # Safety
    /// It [can exit](Self::can_exit), and no Rust frame of the call has a destructor to run.
    pub(crate) unsafe fn exit(&self, result: *mut c_void) -> ! {
        extern "C" fn swallowed(_: c_int, _: *mut c_void) {
            stop("pthread_exit", "a `catch` has not rethrown the end of the task");
        }

        if self.origin == Origin::Run {
            THREAD_RESULT.set(Some(result));
        }
        self.cancel_state.set(CANCEL_DISABLE);
        self.handler_position.set(0);
        // SAFETY: `setjmp` has filled it.
        unsafe { self.leave_streams_for(self.start.get()) };
        let mut exception = inside(|| Box::new([0; 8]));
        // SAFETY: an exception begins with a class of 8 bytes, and then the function that frees it.
        unsafe { exception.as_mut_ptr().byte_add(8).cast::<*const ()>().write(swallowed as _) };
        drop(self.exception.replace(Some(exception)));
        // SAFETY: as the caller promises.
        unsafe { self.unwind() }
    }

    /// Goes on to the next clean-up.
    ///
    /// # Safety
    /// As for [`Owned::exit`], which has been called.
    pub(crate) unsafe fn unwind(&self) -> ! {
        let mut exception = self.exception.take();
        let address = exception.as_mut().map_or(ptr::null_mut(), |it| it.as_mut_ptr().cast());
        self.exception.set(exception);
        // SAFETY: the exception lasts until the task ends. Without tables to unwind by, C's clean-ups
        // can still run.
        unsafe {
            _Unwind_ForcedUnwind(address, decide, ptr::from_ref(self).cast_mut().cast());
            self.jump_to_next_cleanup()
        }
    }

    unsafe fn jump_to_next_cleanup(&self) -> ! {
        let buffer = self.cleanups.borrow_mut().pop().unwrap_or(self.start.get());
        // SAFETY: the buffer's frame is still live, and those below it have been cleaned up.
        unsafe { jump::jump(buffer, 1) }
    }

    /// Repeats `wait`, a wait for a lock, for as long as a diversion ends it. That stays due.
    pub(crate) fn undiverted(&self, mut wait: impl FnMut() -> c_int) -> c_int {
        let mut is_due = false;
        let result = loop {
            if self.diversion.has_jump.load(SeqCst) {
                self.diversion.has_jump.store(false, SeqCst);
                DUE.fetch_sub(1, SeqCst);
                is_due = true;
            }
            match wait() {
                libc::EINTR => {}
                result => break result,
            }
        };
        if is_due && !self.diversion.has_jump.swap(true, SeqCst) {
            DUE.fetch_add(1, SeqCst);
        }
        result
    }

    /// Has the task act on its thread's cancellation, as its present call ends.
    pub(crate) fn divert_to_exit(&self) {
        self.divert_to_jump(self.start.get(), 0);
    }

    /// Has the task jump to `buffer` as its present call ends. Safe in a signal handler.
    pub(crate) fn divert_to_jump(&self, buffer: jump::Buffer, value: c_int) {
        self.jump.set(Some((buffer, value)));
        if !self.diversion.has_jump.swap(true, SeqCst) {
            DUE.fetch_add(1, SeqCst);
        }
        inside(|| self.waker.wake_by_ref());
    }
}

/// Called by the unwinder before each frame.
unsafe extern "C-unwind" fn decide(
    _version: c_int,
    actions: c_int,
    _: ExceptionClass,
    _exception: *mut c_void,
    context: Context,
    owned: *mut c_void,
) -> c_int {
    // SAFETY: `unwind` has passed the record, whose buffers `setjmp` has filled.
    unsafe {
        let owned = &*owned.cast::<Owned<'_>>();
        let next = owned.cleanups.borrow().last().copied().unwrap_or(owned.start.get());
        if actions & END_OF_STACK != 0 || _Unwind_GetCFA(context) >= jump::stack_pointer(next) {
            owned.jump_to_next_cleanup();
        }
    }
    0
}

/// Does not return if the calling task is to be diverted.
///
/// # Safety
/// The caller is an exported function, and none of its frames has a destructor to run.
#[inline(always)]
pub(crate) unsafe fn divert_if_due() {
    #[cold]
    unsafe fn divert() {
        // SAFETY: as the caller promises. A jump was checked when it was left for the task.
        unsafe {
            let owned = Owned::current().filter(|owned| owned.handler_position.get() == 0);
            let Some(owned) = owned.filter(|owned| owned.diversion.has_jump.swap(false, SeqCst))
            else {
                return;
            };
            DUE.fetch_sub(1, SeqCst);
            match owned.jump.take() {
                Some((buffer, _)) if buffer == owned.start.get() => owned.exit(CANCELED),
                Some((buffer, value)) => {
                    super::mask::mark_stale();
                    owned.leave_streams_for(buffer);
                    jump::jump(buffer, value)
                }
                None => {}
            }
        }
    }

    if DUE.load(Relaxed) != 0 {
        // SAFETY: as the caller promises.
        unsafe { divert() };
    }
}
