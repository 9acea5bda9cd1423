//! The ambient task and coroutine, which stand in for the `&Cx` that C does not pass around.
//!
//! Code is either the user's or *inside* cokern. The user's code has a current [`Frame`], its own
//! `errno`, floating-point controls and C++ exceptions. Inside there is no frame, so hooks pass
//! through, and the rest is at its defaults. Every switch happens inside.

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
    frame: Cell<*const Frame>,
    places: preserved::Places,
    /// Tasks ever started here.
    started: Cell<u64>,
}

impl Thread {
    const fn new() -> Self {
        let places = preserved::Places::new();
        Self { frame: Cell::new(ptr::null()), places, started: Cell::new(0) }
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

    /// Signal handlers look at the frame, so nothing may move across this.
    #[inline(always)]
    fn swap_frame(&self, frame: *const Frame) -> *const Frame {
        compiler_fence(Ordering::SeqCst);
        let outer = self.frame.replace(frame);
        compiler_fence(Ordering::SeqCst);
        outer
    }
}

/// Runs `f` inside cokern, where it may switch stacks.
#[inline(always)]
pub fn inside<T>(f: impl FnOnce() -> T) -> T {
    let thread = Thread::get();
    let frame = thread.swap_frame(ptr::null());
    let preserved = Preserved::take(&thread.places);
    let value = f();
    preserved.restore(&thread.places);
    thread.swap_frame(frame);
    value
}

/// Whether the caller is the user's code of a task, a coroutine or a job.
pub fn is_own_stack() -> bool {
    Frame::current().is_some()
}

/// A task that runs C code. It lives at the bottom of its stack.
#[derive(Debug)]
pub struct Task {
    /// Its kernel.
    pub cx: Cx,
    /// Its number in that kernel.
    pub id: TaskId,
    /// Orders and tells apart the tasks of a thread, whatever their kernels.
    pub serial: u64,
    /// Whether hooked calls park.
    pub hooks: Cell<bool>,
    pub(crate) deadline: Cell<Instant>,
    /// This is the child of a `fork`, where it is a plain thread: the poller is still the parent's.
    pub(crate) forked: Cell<bool>,
    /// The stack address below which a signal handler runs that has interrupted it, or zero.
    #[cfg(target_os = "linux")]
    pub handler_frame: Cell<usize>,
    #[cfg(target_os = "linux")]
    pub(crate) habits: crate::io::Habits,
}

impl Task {
    /// The calling task of `cx`.
    pub fn new(cx: &Cx) -> Option<Self> {
        let started = &Thread::get().started;
        started.update(|count| count + 1);
        Some(Self {
            cx: cx.clone(),
            id: cx.task_id()?,
            serial: started.get(),
            hooks: Cell::new(true),
            deadline: Cell::new(Instant::NEVER),
            forked: Cell::new(false),
            #[cfg(target_os = "linux")]
            handler_frame: Cell::new(0),
            #[cfg(target_os = "linux")]
            habits: Default::default(),
        })
    }

    /// The task that the caller's code belongs to. The reference must not outlast the call from C.
    #[inline(always)]
    pub fn current<'a>() -> Option<&'a Self> {
        // SAFETY: a frame runs only while its task does.
        unsafe { Frame::current()?.task.get().as_ref() }.filter(|task| !task.forked.get())
    }

    /// Runs `f` under the task's deadline.
    #[inline(always)]
    pub fn bounded<T>(&self, f: impl FnOnce() -> Result<T>) -> Result<T> {
        #[cold]
        fn timed<T>(task: &Task, f: impl FnOnce() -> Result<T>) -> Result<T> {
            let mut result = Err(Error::TimedOut.into());
            let expiry = task.cx.timeout_at(task.deadline.get(), || {
                result = f();
                let interrupted = matches!(result, Err(Errno(code::ECANCELED)));
                if interrupted { Err(Error::Cancelled) } else { Ok(()) }
            });
            expiry.map_err(Errno::from).and(result)
        }
        if self.deadline.get() == Instant::NEVER { f() } else { timed(self, f) }
    }
}

/// The calling task, for a call that needs one.
#[inline(always)]
pub(crate) fn task<'a>() -> Result<&'a Task> {
    Task::current().ok_or(Errno(code::EPERM))
}

/// Makes a blocking call for the calling task.
#[inline(always)]
pub(crate) fn blocking<T, E: Into<Errno>>(
    f: impl FnOnce(&Cx) -> core::result::Result<T, E>,
) -> Result<T> {
    let task = task()?;
    inside(|| task.bounded(|| f(&task.cx).map_err(Into::into)))
}

/// What a resume passes to a coroutine.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Resumption {
    /// `None` tells it to end.
    pub(crate) value: Option<*mut c_void>,
    pub(crate) task: *const Task,
}

/// What kind of stack a frame is at the bottom of.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Role {
    Task,
    Coroutine(*const Yielder<Resumption, *mut c_void>),
    /// A coroutine that is being freed.
    Ending,
    /// It points to a [`Job`].
    #[cfg(target_os = "linux")]
    Job(*const ()),
}

/// A job that runs C code.
#[cfg(target_os = "linux")]
pub(crate) struct Job<'a> {
    pub(crate) cx: &'a cokern::pausable::JobCx<'a>,
    /// The depth of the sections that block its pauses.
    pub(crate) blocks: Cell<usize>,
}

/// A task's or a coroutine's run of the user's code.
#[derive(Debug)]
pub struct Frame {
    /// For a coroutine, the task that last resumed it, if any.
    pub(crate) task: Cell<*const Task>,
    pub(crate) role: Cell<Role>,
    /// In a shield, the deadline that applies outside it.
    pub(crate) held_back: Cell<Option<Instant>>,
    #[cfg(target_os = "linux")]
    pub(crate) locals: core::cell::RefCell<Vec<Local>>,
}

/// A value that belongs to a frame.
#[cfg(target_os = "linux")]
#[derive(Debug)]
pub(crate) struct Local {
    pub(crate) key: *const c_void,
    pub(crate) value: *mut c_void,
    pub(crate) destructor: Option<unsafe extern "C-unwind" fn(*mut c_void)>,
}

impl Frame {
    pub(crate) fn new(task: *const Task, role: Role) -> Self {
        Self {
            task: Cell::new(task),
            role: Cell::new(role),
            held_back: Cell::new(None),
            #[cfg(target_os = "linux")]
            locals: Default::default(),
        }
    }

    /// The reference must not outlast the call from C.
    #[inline(always)]
    pub(crate) fn current<'a>() -> Option<&'a Self> {
        // SAFETY: a frame is current only within `Frame::run`.
        unsafe { Thread::get().frame.get().as_ref() }
    }

    /// Crosses the edge of a shield, so that a suspend does not take it along to the resumer.
    #[inline]
    pub(crate) fn swap_deadlines(&self) {
        if let (Some(other), Some(task)) = (self.held_back.get(), Task::current()) {
            self.held_back.set(Some(task.deadline.replace(other)));
        }
    }

    /// Runs the user's code, from inside. An exception that escapes it stops the program here.
    pub(crate) extern "C" fn run<T>(&self, start: &Preserved, code: impl FnOnce() -> T) -> T {
        let thread = Thread::get();
        start.restore(&thread.places);
        thread.swap_frame(self);
        let value = code();
        #[cfg(target_os = "linux")]
        self.destroy_locals();
        thread.swap_frame(ptr::null());
        Preserved::take(&thread.places);
        value
    }

    #[cfg(target_os = "linux")]
    fn destroy_locals(&self) {
        let newest = || self.locals.borrow_mut().pop();
        while let Some(Local { value, destructor, .. }) = newest() {
            if let Some(destructor) = destructor {
                // SAFETY: the two were given together.
                unsafe { destructor(value) };
            }
        }
    }
}

/// Runs `code` as the user's code of `task`, which is the caller.
pub fn run_as<T>(task: &Task, code: impl FnOnce() -> T) -> T {
    inside(|| Frame::new(task, Role::Task).run(&Preserved::inherited(), code))
}
