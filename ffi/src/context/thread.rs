//! Going inside cokern, and coming out again.

#![allow(unsafe_code)]

use core::cell::Cell;
use core::ptr;
use core::sync::atomic::{Ordering, compiler_fence};

use super::float::Effort;
use super::preserved::{Places, Preserved};

/// A frame whose task has no deadline and nothing to swap, and a copy of that task's `Cx`.
#[derive(Clone, Copy)]
pub(super) struct Plain {
    pub(super) frame: *const (),
    pub(super) cx: *const (),
}

impl Plain {
    /// Its frame is neither null nor a real one.
    const NONE: Self = Self { frame: ptr::dangling(), cx: ptr::null() };
}

pub(super) struct Thread {
    /// The current `Frame`. Null while inside, and where no task, coroutine or job runs.
    pub(super) frame: Cell<*const ()>,
    pub(super) plain: Cell<Plain>,
    pub(super) places: Places,
    /// How many tasks have started on this thread.
    pub(super) started: Cell<u64>,
    is_swapping: Cell<bool>,
}

impl Thread {
    const fn new() -> Self {
        Self {
            frame: Cell::new(ptr::null()),
            plain: Cell::new(Plain::NONE),
            places: Places::new(),
            started: Cell::new(0),
            is_swapping: Cell::new(false),
        }
    }

    #[cfg(target_os = "linux")]
    #[inline(always)]
    pub(super) fn get<'a>() -> &'a Self {
        thread_local!(static THREAD: Thread = const { Thread::new() });
        // SAFETY: it has no destructor, and a reference to it cannot leave the thread.
        unsafe { &*THREAD.with(ptr::from_ref) }
    }

    #[cfg(not(target_os = "linux"))]
    #[inline(always)]
    pub(super) fn get<'a>() -> &'a Self {
        static mut THREAD: Thread = Thread::new();
        let thread = &raw const THREAD;
        // SAFETY: the freestanding library is for one core, and not for interrupt handlers.
        unsafe { &*thread }
    }

    #[inline(always)]
    pub(super) fn is_swapping(&self) -> bool {
        cfg!(target_os = "linux") && self.is_swapping.get()
    }

    /// For when the running task changes, or a frame starts or gets another task.
    #[inline(always)]
    pub(super) fn forget_plain() {
        Self::get().plain.set(Plain::NONE);
    }

    /// Signal handlers read the frame, so the compiler must not move other accesses across the
    /// swap.
    #[inline(always)]
    pub(super) fn swap_frame(&self, frame: *const ()) -> *const () {
        compiler_fence(Ordering::SeqCst);
        let outer = self.frame.replace(frame);
        compiler_fence(Ordering::SeqCst);
        outer
    }
}

/// Runs `f` inside cokern, where libc's functions are not hooked. It must not switch stacks. Safe in
/// a signal handler.
#[inline(always)]
pub fn inside<T>(f: impl FnOnce() -> T) -> T {
    let thread = Thread::get();
    let frame = thread.swap_frame(ptr::null());
    let value = thread.places.keeping_errno(f);
    thread.swap_frame(frame);
    value
}

/// Runs `f` inside cokern, where it may switch stacks.
#[inline(always)]
pub fn switching<T>(f: impl FnOnce() -> T) -> T {
    switching_with(Effort::Full, f)
}

#[inline(always)]
pub(super) fn switching_with<T>(effort: Effort, f: impl FnOnce() -> T) -> T {
    let thread = Thread::get();
    let frame = thread.swap_frame(ptr::null());
    let preserved = Preserved::take(&thread.places, effort);
    let value = f();
    preserved.restore(&thread.places);
    thread.swap_frame(frame);
    value
}

/// Sets whether the hook hears of every park on this thread, and not only of those of tasks that
/// ask for it.
#[cfg(target_os = "linux")]
#[inline]
pub fn set_swapping(on: bool) {
    Thread::get().is_swapping.set(on);
}
