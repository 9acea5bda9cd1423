//! What new tasks and coroutines are given.

#![allow(unsafe_code)]

use core::ffi::{CStr, c_char, c_int, c_void};

use cokern::Cx;
use cokern::kernel::Priority;

use crate::context::{Inherited, run_task};
use crate::handle::Memory;
use crate::status::{Errno, Result, code, required};

/// The stack of a task or a coroutine that asks for no size: a thread's, where address space allows.
#[cfg(target_os = "linux")]
pub(super) const STACK_SIZE: usize = if usize::BITS < 64 { 256 << 10 } else { 8 << 20 };

/// Runs at load time, before the program's own constructors can make a stack.
#[cfg(target_os = "linux")]
#[used]
#[unsafe(link_section = ".init_array.00099")]
static USE_C_STACKS: extern "C" fn() = {
    extern "C" fn use_c_stacks() {
        cokern::stack::use_c_stacks();
    }
    use_c_stacks
};

#[cfg(target_os = "linux")]
pub(super) fn stack_size_or_default(size: usize) -> usize {
    // A linker takes only what is referred to from a static library.
    core::hint::black_box(&USE_C_STACKS);
    if size == 0 { STACK_SIZE } else { size }
}

/// A function that cokern calls with the pointer that it was given alongside.
pub type cokern_entry = Option<unsafe extern "C-unwind" fn(arg: *mut c_void)>;

/// The settings of a new task or coroutine. Zero is the default of every field.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct cokern_options {
    /// Its name in dumps and overflow reports: at most 128 bytes of UTF-8, which are copied.
    pub name: *const c_char,
    /// The bytes of its stack. On Linux the default is 8 MiB (256 KiB on 32-bit targets), of which
    /// only the pages in use take memory. Freestanding, it is the size of `memory`.
    pub stack_size: usize,
    /// Freestanding only, and required there: memory for its stack, control block and handle. It is
    /// free again once the task has been joined, or the coroutine or the kernel has been freed.
    pub memory: *mut c_void,
    /// For a task: negative for low, positive for high.
    pub priority: c_int,
    /// Must be zero.
    pub reserved: [usize; 4],
}

/// Options that have been checked.
pub(super) struct Settings<'a> {
    pub(super) name: &'a str,
    pub(super) priority: Priority,
    #[cfg(target_os = "linux")]
    pub(super) stack_size: usize,
}

impl Settings<'_> {
    /// # Safety
    /// The pointers in `options` are as the header says.
    pub(super) unsafe fn read(options: Option<&cokern_options>) -> Result<(Self, Memory)> {
        // SAFETY: its fields are pointers and numbers.
        let options = options.copied().unwrap_or(unsafe { core::mem::zeroed() });
        check_reserved(&options.reserved)?;
        // SAFETY: as the caller promises.
        let (name, memory) = unsafe {
            let name = if options.name.is_null() { c"" } else { CStr::from_ptr(options.name) };
            (required(name.to_str().ok())?, Memory::new(options.memory, options.stack_size)?)
        };
        let settings = Self {
            name,
            priority: match options.priority {
                ..0 => Priority::Low,
                0 => Priority::Normal,
                1.. => Priority::High,
            },
            #[cfg(target_os = "linux")]
            stack_size: stack_size_or_default(options.stack_size),
        };
        Ok((settings, memory))
    }
}

/// Gives a task's or a coroutine's builder its name and its stack.
macro_rules! configured {
    ($builder:expr, $settings:expr, $memory:expr) => {{
        #[cfg(target_os = "linux")]
        let (builder, _) = ($builder.stack_size($settings.stack_size), $memory);
        #[cfg(not(target_os = "linux"))]
        let builder = $builder.stack($memory.rest.into_stack()?);
        builder.name($settings.name)
    }};
}
pub(super) use configured;

/// Fields that a later release may give a meaning must be zero until then.
pub(super) fn check_reserved(reserved: &[usize]) -> Result {
    if reserved.iter().all(|&word| word == 0) { Ok(()) } else { Err(Errno(code::EINVAL)) }
}

/// The function of a task that calls `entry`.
///
/// # Safety
/// `entry` may be called with `arg` on this thread.
pub(super) unsafe fn task_body(entry: cokern_entry, arg: *mut c_void) -> Result<impl FnOnce(&Cx)> {
    // SAFETY: as the caller promises.
    unsafe { task_body_with(Inherited::here(), entry, arg) }
}

/// # Safety
/// As for [`task_body`].
pub(super) unsafe fn task_body_with(
    inherited: Inherited,
    entry: cokern_entry,
    arg: *mut c_void,
) -> Result<impl FnOnce(&Cx)> {
    let entry = required(entry)?;
    Ok(move |cx: &Cx| {
        // SAFETY: the caller vouches for `entry`.
        let _forked = unsafe { run_task(cx, &inherited, || entry(arg)) };
        #[cfg(target_os = "linux")]
        if _forked == Some(true) {
            // As when the last thread of a process ends.
            std::process::exit(0);
        }
    })
}
