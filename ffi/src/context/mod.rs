//! The current task and coroutine, kept for each thread because C does not pass a `&Cx` around.
//!
//! At any moment a thread runs either the user's code or code *inside* cokern:
//!
//! - The user's code has a current [`Frame`], and its own `errno`, floating-point controls and C++
//!   exceptions.
//! - [`inside`] saves all of those and clears the frame, so hooked libc calls go straight to libc.
//!
//! Stacks are switched only inside. That is how each task keeps its own copy of this state.

#![allow(unsafe_code)]

mod float;
mod preserved;

use core::cell::Cell;
use core::ffi::c_void;
use core::ptr;
use core::sync::atomic::{Ordering, compiler_fence};

use cokern::inspect::TaskId;
use cokern::{Cx, Error, Instant, Yielder};

pub(crate) use preserved::Preserved;

use crate::status::{Errno, Result, code};

struct Thread {
    /// Null while inside, and on a thread that runs no task, coroutine or job.
    frame: Cell<*const Frame>,
    addresses: preserved::Addresses,
    /// How many tasks have started on this thread: the source of [`Task::serial`].
    started: Cell<u64>,
}

impl Thread {
    const fn new() -> Self {
        let addresses = preserved::Addresses::new();
        Self { frame: Cell::new(ptr::null()), addresses, started: Cell::new(0) }
    }

    #[cfg(target_os = "linux")]
    #[inline(always)]
    fn get<'a>() -> &'a Self {
        thread_local!(static THREAD: Thread = const { Thread::new() });
        // SAFETY: it has no destructor, and a reference to it cannot leave the thread.
        unsafe { &*THREAD.with(ptr::from_ref) }
    }

    #[cfg(not(target_os = "linux"))]
    #[inline(always)]
    fn get<'a>() -> &'a Self {
        static mut THREAD: Thread = Thread::new();
        let thread = &raw const THREAD;
        // SAFETY: the freestanding library is for one core, and not for interrupt handlers.
        unsafe { &*thread }
    }

    /// Signal handlers read the frame, so the compiler must not move other accesses across the
    /// swap.
    #[inline(always)]
    fn swap_frame(&self, frame: *const Frame) -> *const Frame {
        compiler_fence(Ordering::SeqCst);
        let outer = self.frame.replace(frame);
        compiler_fence(Ordering::SeqCst);
        outer
    }
}

/// Runs `f` inside cokern, where it may switch stacks and libc's functions are not hooked.
#[inline(always)]
pub fn inside<T>(f: impl FnOnce() -> T) -> T {
    let thread = Thread::get();
    let frame = thread.swap_frame(ptr::null());
    let preserved = Preserved::take(&thread.addresses);
    let value = f();
    preserved.restore(&thread.addresses);
    thread.swap_frame(frame);
    value
}

/// Whether the caller is the user's code of a task, a coroutine or a job.
pub fn is_own_stack() -> bool {
    // SAFETY: the reference is not kept.
    unsafe { Frame::current() }.is_some()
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
    /// Whether hooked calls park.
    pub hooks: Cell<bool>,
    /// It is a Rust task that has turned the hooks on.
    pub is_rust: bool,
    pub(crate) deadline: Cell<Instant>,
    /// Set in the child of a `fork`. There the task must act as a plain thread, because its
    /// kernel's poller is still shared with the parent.
    forked: Cell<bool>,
    #[cfg(target_os = "linux")]
    handler_frame: Cell<usize>,
    #[cfg(target_os = "linux")]
    pub(crate) predictor: crate::sys::ReadPredictor,
    /// I/O calls since it last parked or yielded in one.
    #[cfg(target_os = "linux")]
    pub(crate) calls_since_park: Cell<u8>,
}

impl Task {
    /// The calling task of `cx`.
    pub fn new(cx: &Cx) -> Option<Self> {
        let started = &Thread::get().started;
        started.update(|count| count + 1);
        cx.forbid_trimming();
        Some(Self {
            cx: cx.clone(),
            id: cx.task_id()?,
            serial: started.get(),
            hooks: Cell::new(true),
            is_rust: false,
            deadline: Cell::new(Instant::NEVER),
            forked: Cell::new(false),
            #[cfg(target_os = "linux")]
            handler_frame: Cell::new(0),
            #[cfg(target_os = "linux")]
            predictor: Default::default(),
            #[cfg(target_os = "linux")]
            calls_since_park: Cell::new(0),
        })
    }

    /// The task whose user code is calling.
    ///
    /// # Safety
    /// The reference is not used after the call from C returns, or after the calling coroutine
    /// suspends: the task may have ended by then.
    #[inline(always)]
    pub unsafe fn current<'a>() -> Option<&'a Self> {
        // SAFETY: a frame runs only while its task does, and the caller keeps neither for longer.
        unsafe { Frame::current()?.task.get().as_ref() }.filter(|task| !task.forked.get())
    }

    /// Makes it a plain thread from now on, in the child of a `fork`.
    #[cfg(target_os = "linux")]
    pub(crate) fn mark_forked(&self) {
        self.forked.set(true);
    }

    #[cfg(target_os = "linux")]
    pub(crate) fn is_forked(&self) -> bool {
        self.forked.get()
    }

    /// The stack address at which a signal handler interrupted it, or zero if none is running.
    ///
    /// # Safety
    /// It is cleared only once the handler has ended. Otherwise the handler's calls would park.
    #[cfg(target_os = "linux")]
    #[inline(always)]
    pub unsafe fn handler_frame(&self) -> &Cell<usize> {
        &self.handler_frame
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

/// Runs `f` with the calling task, or fails with `EPERM` if there is none.
#[inline(always)]
pub(crate) fn with_task<T>(f: impl FnOnce(&Task) -> Result<T>) -> Result<T> {
    // SAFETY: the reference cannot leave `f`, and safe code cannot suspend a coroutine of C's.
    f(unsafe { Task::current() }.ok_or(Errno(code::EPERM))?)
}

/// Makes a blocking call for the calling task.
#[inline(always)]
pub(crate) fn blocking<T, E: Into<Errno>>(
    f: impl FnOnce(&Cx) -> core::result::Result<T, E>,
) -> Result<T> {
    with_task(|task| inside(|| task.bounded(|| f(&task.cx).map_err(Into::into))))
}

/// What a resume passes to a coroutine.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Resumption {
    /// `None` means that the coroutine is being freed, and must return.
    pub(crate) value: Option<*mut c_void>,
    /// The resumer's task, or null.
    pub(crate) task: *const Task,
}

/// What is running on a frame's stack.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Role {
    Task,
    Coroutine(*const Yielder<Resumption, *mut c_void>),
    /// A coroutine that is being freed.
    Ending,
    /// Points to a [`Job`], with its lifetime erased.
    #[cfg(target_os = "linux")]
    Job(*const ()),
}

/// A job that runs C code.
#[cfg(target_os = "linux")]
pub(crate) struct Job<'a> {
    pub(crate) cx: &'a cokern::pausable::JobCx<'a>,
    /// How many `cokern_job_block_pause` sections are open.
    pub(crate) blocks: Cell<usize>,
}

/// One run of the user's function, as a task, a coroutine or a job.
#[derive(Debug)]
pub struct Frame {
    /// For a coroutine, the task that last resumed it, if any.
    task: Cell<*const Task>,
    role: Cell<Role>,
    /// During `cokern_shield`, the deadline that the shield has lifted.
    pub(crate) outer_deadline: Cell<Option<Instant>>,
    #[cfg(target_os = "linux")]
    locals: core::cell::RefCell<Vec<Local>>,
}

/// A value stored by `cokern_local_set`.
#[cfg(target_os = "linux")]
#[derive(Debug)]
pub(crate) struct Local {
    pub(crate) key: *const c_void,
    pub(crate) value: *mut c_void,
    pub(crate) destructor: Option<unsafe extern "C-unwind" fn(*mut c_void)>,
}

impl Frame {
    /// # Safety
    /// `task` is null or alive whenever the frame is current, and so is what `role` points to.
    pub(crate) unsafe fn new(task: *const Task, role: Role) -> Self {
        Self {
            task: Cell::new(task),
            role: Cell::new(role),
            outer_deadline: Cell::new(None),
            #[cfg(target_os = "linux")]
            locals: Default::default(),
        }
    }

    /// # Safety
    /// The reference is not used after the call from C returns.
    #[inline(always)]
    pub(crate) unsafe fn current<'a>() -> Option<&'a Self> {
        // SAFETY: a frame is current only within `Frame::run`, which outlasts that call.
        unsafe { Thread::get().frame.get().as_ref() }
    }

    #[inline(always)]
    pub(crate) fn role(&self) -> Role {
        self.role.get()
    }

    pub(crate) fn mark_ending(&self) {
        self.role.set(Role::Ending);
    }

    /// # Safety
    /// As for [`Frame::new`].
    #[inline(always)]
    pub(crate) unsafe fn set_task(&self, task: *const Task) {
        self.task.set(task);
    }

    /// # Safety
    /// The destructor of any local that is stored may be called with its value.
    #[cfg(target_os = "linux")]
    pub(crate) unsafe fn locals(&self) -> &core::cell::RefCell<Vec<Local>> {
        &self.locals
    }

    /// If a shield is open, swaps the task's deadline with the one from outside the shield. A
    /// coroutine calls this before and after it suspends, so that its resumer is not shielded too.
    #[inline]
    pub(crate) fn swap_deadlines(&self) {
        // SAFETY: the reference is not kept.
        if let (Some(other), Some(task)) = (self.outer_deadline.get(), unsafe { Task::current() }) {
            self.outer_deadline.set(Some(task.deadline.replace(other)));
        }
    }

    /// Leaves cokern to run the user's `code`, starting from the state `start`, and goes back
    /// inside. It is `extern "C"` so that an exception which escapes `code` aborts the program.
    pub(crate) extern "C" fn run<T>(&self, start: &Preserved, code: impl FnOnce() -> T) -> T {
        let thread = Thread::get();
        start.restore(&thread.addresses);
        thread.swap_frame(self);
        let value = code();
        #[cfg(target_os = "linux")]
        self.destroy_locals();
        thread.swap_frame(ptr::null());
        Preserved::take(&thread.addresses);
        value
    }

    #[cfg(target_os = "linux")]
    fn destroy_locals(&self) {
        let newest = || self.locals.borrow_mut().pop();
        while let Some(Local { value, destructor, .. }) = newest() {
            if let Some(destructor) = destructor {
                // SAFETY: the caller of `cokern_local_set` gave this destructor for this value.
                unsafe { destructor(value) };
            }
        }
    }
}

/// Runs `code` as the user's code of `task`, which is the caller.
///
/// # Safety
/// `code` keeps the contract of `cokern_hook::with_hooks`.
pub unsafe fn run_as<T>(task: &Task, code: impl FnOnce() -> T) -> T {
    // SAFETY: the frame does not outlive the borrow of `task`.
    inside(|| unsafe { Frame::new(task, Role::Task) }.run(&Preserved::inherited(), code))
}
