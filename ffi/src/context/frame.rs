//! Running the user's functions, and finding the task from within them.

#![allow(unsafe_code)]

use core::cell::Cell;
use core::ffi::c_void;
use core::ptr;

use cokern::{Cx, Instant, Yielder};

use super::float::Effort;
use super::preserved::Preserved;
use super::task::Task;
#[cfg(target_os = "linux")]
use super::task::{HOOK, Origin};
use super::thread::{Thread, switching};
use crate::status::{Errno, Result, code};

/// Whether the caller is the user's code of a task, a coroutine or a job.
#[cfg(target_os = "linux")]
#[inline]
pub fn is_own_stack() -> bool {
    !Thread::get().frame.get().is_null()
}

impl Task {
    /// The task whose user code is calling, unless it has become a plain thread through `fork`.
    ///
    /// # Safety
    /// The reference is not used after the call from C returns, or after the calling coroutine
    /// suspends: the task may have ended by then.
    #[inline(always)]
    pub unsafe fn current<'a>() -> Option<&'a Self> {
        // SAFETY: as the caller promises.
        unsafe { Self::current_or_forked() }.filter(|task| !task.is_forked())
    }

    /// The task whose user code is calling.
    ///
    /// # Safety
    /// As for [`Task::current`].
    #[inline(always)]
    pub unsafe fn current_or_forked<'a>() -> Option<&'a Self> {
        // SAFETY: as the caller promises.
        unsafe { Frame::current() }?.task()
    }

    /// [`Task::current_or_forked`] or, in a job, the task that is running the job.
    ///
    /// # Safety
    /// As for [`Task::current`].
    #[cfg(target_os = "linux")]
    #[inline(always)]
    pub unsafe fn underlying<'a>() -> Option<&'a Self> {
        // SAFETY: as the caller promises. `with_job_caller` keeps its task alive.
        unsafe { Frame::current()?.task().or_else(|| JOB_CALLER.get().as_ref()) }
    }
}

#[cfg(target_os = "linux")]
thread_local!(static JOB_CALLER: Cell<*const Task> = const { Cell::new(ptr::null()) });

/// Runs `advance`, which runs a job, [`switching`].
#[cfg(target_os = "linux")]
pub(crate) fn with_job_caller<T>(advance: impl FnOnce() -> T) -> T {
    // SAFETY: a job cannot park, so its caller outlasts this call.
    let outer =
        JOB_CALLER.replace(unsafe { Task::underlying() }.map_or(ptr::null(), ptr::from_ref));
    let value = switching(advance);
    JOB_CALLER.set(outer);
    value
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
    with_task(|task| {
        switching(|| task.parking(|| task.bounded(|| f(&task.cx).map_err(Into::into))))
    })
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

    /// That of the caller, if it is the user's code.
    ///
    /// # Safety
    /// The reference is not used after the call from C returns.
    #[inline(always)]
    pub unsafe fn current<'a>() -> Option<&'a Self> {
        // SAFETY: a frame is current only within `Frame::run`, which outlasts that call.
        unsafe { Thread::get().frame.get().cast::<Self>().as_ref() }
    }

    #[inline(always)]
    pub(super) fn task(&self) -> Option<&Task> {
        // SAFETY: a frame runs only while its task does, and only a running one is to be had.
        unsafe { self.task.get().as_ref() }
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
        Thread::forget_plain();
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
            self.outer_deadline.set(Some(task.replace_deadline(other)));
        }
    }

    /// Leaves cokern to run the user's `code`, starting from the state `start`, and goes back
    /// inside. It is `extern "C"` so that an exception which escapes `code` aborts the program.
    pub(crate) extern "C" fn run<T>(&self, start: &Preserved, code: impl FnOnce() -> T) -> T {
        let thread = Thread::get();
        Thread::forget_plain();
        start.restore(&thread.places);
        thread.swap_frame(ptr::from_ref(self).cast());
        let value = code();
        #[cfg(target_os = "linux")]
        self.destroy_locals();
        thread.swap_frame(ptr::null());
        Preserved::take(&thread.places, Effort::Full);
        value
    }

    /// Whether it is a task's, which unlike a coroutine's or a job's cannot be suspended.
    #[cfg(target_os = "linux")]
    #[inline]
    pub fn is_task(&self) -> bool {
        matches!(self.role(), Role::Task)
    }

    /// Whether only the task's own function lies between the caller and the start of the task.
    #[cfg(target_os = "linux")]
    pub fn is_outermost(&self) -> bool {
        self.is_task() && self.outer_deadline.get().is_none()
    }

    /// Calls the destructors of what `cokern_local_set` has stored.
    #[cfg(target_os = "linux")]
    pub fn destroy_locals(&self) {
        let newest = || self.locals.borrow_mut().pop();
        while let Some(Local { value, destructor, .. }) = newest() {
            if let Some(destructor) = destructor {
                // SAFETY: the caller of `cokern_local_set` gave this destructor for this value.
                unsafe { destructor(value) };
            }
        }
    }
}

/// What a new task takes over from its maker, as a thread would.
#[derive(Clone, Copy)]
#[allow(missing_debug_implementations)]
pub struct Inherited {
    preserved: Preserved,
    #[cfg(target_os = "linux")]
    signal_mask: u64,
    #[cfg(target_os = "linux")]
    origin: Origin,
}

impl Inherited {
    /// The caller's. It must be outside cokern, where they are in force.
    pub fn here() -> Self {
        Self {
            preserved: Preserved::inherited(),
            #[cfg(target_os = "linux")]
            // SAFETY: the task is not kept.
            signal_mask: HOOK.get().map_or(0, |hook| hook.signal_mask(unsafe { Task::current() })),
            #[cfg(target_os = "linux")]
            origin: Origin::Spawn,
        }
    }

    /// For a task that is not simply spawned.
    #[cfg(target_os = "linux")]
    pub fn with_origin(self, origin: Origin) -> Self {
        Self { origin, ..self }
    }
}

/// Leaves cokern to run `code` as the user's code of the calling task of `cx`, if there is one.
/// Returns whether the task has become the child of a `fork`.
///
/// # Safety
/// `code` keeps the contract of `cokern_hook::with_hooks`.
#[inline]
pub unsafe fn run_task(cx: &Cx, inherited: &Inherited, mut code: impl FnMut()) -> Option<bool> {
    let task = Task::new(cx)?;
    // SAFETY: the task outlives the frame.
    unsafe { Frame::new(&task, Role::Task) }.run(&inherited.preserved, || {
        #[cfg(target_os = "linux")]
        if let Some(hook) = HOOK.get() {
            task.signal_mask.set(inherited.signal_mask);
            return hook.run_task(&task, inherited.origin, &mut code);
        }
        code();
    });
    Some(task.is_forked())
}
