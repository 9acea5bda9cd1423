//! A task that runs C code, and what the hook adds to it.

use core::cell::Cell;
#[cfg(target_os = "linux")]
use core::sync::atomic::{AtomicBool, Ordering::SeqCst};
#[cfg(target_os = "linux")]
use std::sync::OnceLock;

use cokern::inspect::TaskId;
use cokern::{Cx, Error, Instant};

use super::thread::Thread;
use crate::status::{Errno, Result, code};

/// What `cokern-hook` does so that a task can stand in for a thread.
#[cfg(target_os = "linux")]
pub trait Hook: Sync {
    /// The signal mask of the caller, which is `task` if that is given.
    fn signal_mask(&self, task: Option<&Task>) -> u64;

    /// Calls `run`, which runs a kernel. The caller is outside cokern, and no task.
    fn drive(&self, run: &mut dyn FnMut());

    /// Calls `code`, which is the function of `task`, with all that a thread would own.
    fn run_task(&self, task: &Task, origin: Origin, code: &mut dyn FnMut());

    /// Takes what `task` owns off the thread. The signals of `also_blocked` are not for it meanwhile.
    fn park(&self, task: &Task, also_blocked: u64);

    /// Puts it back.
    fn resume(&self, task: &Task);

    /// Unwinds if the thread has been cancelled, or its first task has called `pthread_exit`.
    fn let_thread_end(&self);
}

#[cfg(target_os = "linux")]
pub(crate) static HOOK: OnceLock<&'static dyn Hook> = OnceLock::new();

/// Called as `cokern-hook` is loaded.
#[cfg(target_os = "linux")]
pub fn set_hook(hook: &'static dyn Hook) {
    HOOK.get_or_init(|| hook);
}

/// Where a task comes from.
#[cfg(target_os = "linux")]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// It is the first of a `cokern_run`, and continues the calling thread.
    Run,
    /// Any other task of the C API.
    Spawn,
    /// It is a Rust task, within `with_hooks`.
    Rust,
}

/// Requests that a task leave its hooked call, by a way other than returning.
#[cfg(target_os = "linux")]
#[derive(Debug, Default)]
pub struct Diversion {
    /// A signal handler has left a `longjmp` for the task to make.
    pub has_jump: AtomicBool,
    /// Its thread has been given to `pthread_cancel`.
    pub is_thread_cancelled: AtomicBool,
    /// The present call would act on that.
    pub at_cancellation_point: Cell<bool>,
}

#[cfg(target_os = "linux")]
impl Diversion {
    /// Whether the present call must end, which it does with `EINTR`.
    #[inline]
    pub fn is_due(&self) -> bool {
        self.has_jump.load(SeqCst)
            || self.at_cancellation_point.get() && self.is_thread_cancelled.load(SeqCst)
    }
}

#[cfg(target_os = "linux")]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Fork {
    #[default]
    None,
    /// The task is in `fork`, and does not know yet which of the two processes it is in.
    UnderWay,
    /// It must act as a plain thread, because its kernel's poller is shared with the parent.
    InChild,
}

/// A task that runs C code. It is a local variable of the task's outermost function.
#[derive(Debug)]
pub struct Task {
    /// Its kernel.
    pub cx: Cx,
    /// Its number in that kernel.
    pub id: TaskId,
    /// Unique among the tasks of a thread, whatever their kernels. An older task's is lower.
    pub serial: u64,
    deadline: Cell<Instant>,
    #[cfg(target_os = "linux")]
    pub(crate) hosted: Hosted,
}

/// The part of a [`Task`] that firmware does without.
#[cfg(target_os = "linux")]
#[derive(Debug, Default)]
pub struct Hosted {
    /// Whether hooked calls block the thread, as the program has asked.
    pub hooks_off: Cell<bool>,
    /// The hook's record of what the task owns, or null.
    pub owned: Cell<*const ()>,
    is_swapping: Cell<bool>,
    /// Its signal mask, as of its last park. Bit 0 is signal 1.
    pub signal_mask: Cell<u64>,
    /// The signals that it may have raised against itself since then.
    pub raised: Cell<u64>,
    /// See the type.
    pub diversion: Diversion,
    fork: Cell<Fork>,
    pub(crate) predictor: crate::sys::ReadPredictor,
    /// I/O calls since it last parked or yielded in one.
    pub(crate) calls_since_park: Cell<u8>,
}

#[cfg(target_os = "linux")]
impl core::ops::Deref for Task {
    type Target = Hosted;

    fn deref(&self) -> &Hosted {
        &self.hosted
    }
}

impl Task {
    /// The calling task of `cx`.
    pub(super) fn new(cx: &Cx) -> Option<Self> {
        let started = &Thread::get().started;
        started.update(|count| count + 1);
        cx.forbid_trimming();
        Some(Self {
            cx: cx.clone(),
            id: cx.task_id()?,
            serial: started.get(),
            deadline: Cell::new(Instant::NEVER),
            #[cfg(target_os = "linux")]
            hosted: Hosted::default(),
        })
    }

    /// Returns the deadline that it had.
    pub(crate) fn replace_deadline(&self, deadline: Instant) -> Instant {
        Thread::forget_plain();
        self.deadline.replace(deadline)
    }

    /// Sets whether the hook must hear of its next park.
    #[cfg(target_os = "linux")]
    #[inline]
    pub fn set_swapping(&self, on: bool) {
        if self.is_swapping.replace(on) != on {
            Thread::forget_plain();
        }
    }

    /// There is no way back from [`Fork::InChild`].
    #[cfg(target_os = "linux")]
    pub(crate) fn set_fork(&self, fork: Fork) {
        Thread::forget_plain();
        self.fork.update(|old| if old == Fork::InChild { old } else { fork });
    }

    /// Whether it can park with nothing but a switch.
    pub(super) fn is_plain(&self) -> bool {
        #[cfg(target_os = "linux")]
        if self.is_swapping.get() || self.fork.get() != Fork::None {
            return false;
        }
        self.deadline.get() == Instant::NEVER
    }

    #[cfg(target_os = "linux")]
    #[cold]
    pub(super) fn tell_resumed(&self) {
        HOOK.get().inspect(|hook| hook.resume(self));
    }

    /// Whether it is the one thread of the child of a `fork`.
    #[inline(always)]
    pub fn is_forked(&self) -> bool {
        #[cfg(target_os = "linux")]
        // Fork handlers that were installed before ours run before it has marked the child.
        return self.fork.get() != Fork::None
            && (self.fork.get() == Fork::InChild || crate::sys::is_vfork_child());
        #[cfg(not(target_os = "linux"))]
        false
    }

    /// Records that the task may have raised `signal`, which must not reach other tasks.
    #[cfg(target_os = "linux")]
    pub fn note_raised(&self, signal: core::ffi::c_int) {
        if (1..=64).contains(&signal) {
            self.raised.update(|raised| raised | 1 << (signal - 1));
            self.set_swapping(true);
        }
    }

    /// Runs `f`, in which other tasks may run. The caller is [`switching`](super::switching).
    #[inline(always)]
    pub fn parking<T>(&self, f: impl FnOnce() -> T) -> T {
        self.parking_blocked(0, f)
    }

    /// [`Task::parking`], while the task also blocks `_signals`.
    #[inline(always)]
    pub(crate) fn parking_blocked<T>(&self, _signals: u64, f: impl FnOnce() -> T) -> T {
        #[cfg(target_os = "linux")]
        {
            let thread = Thread::get();
            if thread.is_swapping() || self.is_swapping.get() || _signals != 0 {
                core::hint::cold_path();
                HOOK.get().inspect(|hook| hook.park(self, _signals));
            }
            let (swaps, value) = (self.is_swapping.get(), f());
            if swaps || thread.is_swapping() {
                self.tell_resumed();
            }
            value
        }
        #[cfg(not(target_os = "linux"))]
        f()
    }

    /// Runs `f`, whose waits fail with `ETIMEDOUT` once the task's deadline has passed.
    #[inline(always)]
    pub fn bounded<T>(&self, f: impl FnOnce() -> Result<T>) -> Result<T> {
        #[cold]
        fn timed<T>(task: &Task, f: impl FnOnce() -> Result<T>) -> Result<T> {
            let mut result = Err(Error::TimedOut.into());
            let expiry = task.cx.timeout_at(task.deadline.get(), || {
                result = f();
                // A timeout reaches `f` as a cancellation. Passing that on lets `timeout_at` tell
                // whether it was its own.
                let interrupted = matches!(result, Err(Errno(code::ECANCELED)));
                if interrupted { Err(Error::Cancelled) } else { Ok(()) }
            });
            expiry.map_err(Errno::from).and(result)
        }
        if self.deadline.get() == Instant::NEVER { f() } else { timed(self, f) }
    }
}

/// Runs `f`, which runs a kernel, [`switching`](super::switching).
#[cfg(target_os = "linux")]
pub fn driving<T>(f: impl FnOnce() -> T) -> T {
    let (mut f, mut value) = (Some(f), None);
    let mut run = || value = f.take().map(|f| super::switching(|| uncancellable(f)));
    match HOOK.get() {
        Some(hook) => hook.drive(&mut run),
        None => run(),
    }
    value.expect("the hook calls it")
}

/// Runs `f` with `pthread_cancel` held back, which could not unwind cokern's frames. Call it inside.
#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
pub(crate) fn uncancellable<T>(f: impl FnOnce() -> T) -> T {
    unsafe extern "C" {
        safe fn pthread_setcancelstate(state: i32, previous: &mut i32) -> i32;
    }
    const PTHREAD_CANCEL_DISABLE: i32 = 1;

    let mut state = 0;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &mut state);
    let value = f();
    pthread_setcancelstate(state, &mut state);
    value
}
