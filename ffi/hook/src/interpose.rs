//! Exporting a function under libc's name, and deciding whether a call parks or passes through.

#![allow(unsafe_code)]

use core::ffi::{CStr, c_int, c_void};
use core::mem::MaybeUninit;
use core::ptr;
use core::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use cokern_ffi::context::Task;
use cokern_ffi::io::Call;
use cokern_ffi::status::{Errno, Result};
use cokern_ffi::sys::Semantics;

/// The real function behind one of ours: the next definition of its symbol, normally glibc's.
pub(crate) struct Next {
    name: &'static CStr,
    address: AtomicPtr<c_void>,
}

impl Next {
    pub(crate) const fn new(name: &'static str) -> Self {
        let Ok(name) = CStr::from_bytes_with_nul(name.as_bytes()) else { panic!("no final zero") };
        Self { name, address: AtomicPtr::new(ptr::null_mut()) }
    }

    #[cold]
    pub(crate) fn find(&self) -> *mut c_void {
        let (name, mut address) = (self.name.as_ptr(), ptr::null_mut());
        // SAFETY: the names are C strings.
        unsafe {
            // Before glibc 2.36, `dlsym` returns the old version of these, for a different
            // `pthread_cond_t`.
            if self.name.to_bytes().starts_with(b"pthread_cond_") {
                address = libc::dlvsym(libc::RTLD_NEXT, name, c"GLIBC_2.3.2".as_ptr());
            }
            if address.is_null() {
                address = libc::dlsym(libc::RTLD_NEXT, name);
            }
            // Clear the error of a failed lookup, which the program's own `dlerror` must not see.
            libc::dlerror();
        }
        self.address.store(address, Relaxed);
        address
    }

    #[inline]
    pub(crate) extern "C" fn get(&self) -> *mut c_void {
        let known = self.address.load(Relaxed);
        let address = if known.is_null() { self.find() } else { known };
        assert!(
            !address.is_null(),
            "cokern's hook needs {:?} from a shared glibc 2.35 or later",
            self.name
        );
        address
    }
}

/// Calls the real function `name`, in an `unsafe` block.
macro_rules! real {
    ($name:ident($($arg:ident: $type:ty),*) -> $result:ty) => {{
        use $crate::interpose::Next;
        static NEXT: Next = Next::new(concat!(stringify!($name), "\0"));
        // Found at load time, since `dlsym` is not safe in a signal handler or after a `fork`.
        #[used]
        #[unsafe(link_section = ".init_array")]
        static FIND: extern "C" fn() = {
            extern "C" fn find() {
                NEXT.find();
            }
            find
        };
        type Real = unsafe extern "C-unwind" fn($($type),*) -> $result;
        core::mem::transmute::<*mut core::ffi::c_void, Real>(NEXT.get())($($arg),*)
    }};
}
pub(crate) use real;

/// Exports functions in libc's place. Each is written as
///
/// ```text
/// fn name, alias...(arguments) -> result [, time64 name] = |real| body;
/// ```
///
/// `real()` makes the real call. The body returns an `Option`, where `None` means "pass through to
/// the real function". Only a call that passes through may be unwound, by thread cancellation or an
/// exception.
///
/// The `time64` name is the symbol that 32-bit programs with a 64-bit `time_t` use. It gets the
/// same body, with `Timespec` and `Timeval` standing for the wider types.
macro_rules! interpose {
    ($(fn $name:ident $(, $alias:ident)* ($($arguments:tt)*) -> $result:ty $(, time64 $wide:ident)? = |$real:pat_param| $body:expr;)*) => {$(
        interpose!(@all $name [$($alias)*] [$($wide)?] ($($arguments)*) $result, $real, $body);
    )*};
    (@all $name:ident [$($alias:ident)*] [$($wide:ident)?] $arguments:tt $result:ty, $real:pat_param, $body:expr) => {
        interpose!(@one $name $arguments $result, $real, $body);
        $(interpose!(@alias $alias $name $arguments $result);)*
        $(
            #[cfg(target_pointer_width = "32")]
            const _: () = {
                #[allow(unused_imports)]
                use $crate::time::wide::{Timespec, Timeval};
                interpose!(@one $wide $arguments $result, $real, $body);
            };
        )?
    };
    (@one $name:ident ($($arg:ident: $type:ty),*) $result:ty, $real:pat_param, $body:expr) => {
        #[unsafe(no_mangle)]
        #[allow(unused_unsafe, clippy::macro_metavars_in_unsafe)]
        unsafe extern "C-unwind" fn $name($($arg: $type),*) -> $result {
            // SAFETY: the caller keeps the real function's contract, which is all that a body needs.
            unsafe {
                let real = || $crate::interpose::real!($name($($arg: $type),*) -> $result);
                let $real = real;
                $crate::interpose::never_unwinding(|| $body).unwrap_or_else(real)
            }
        }
    };
    (@alias $alias:ident $name:ident ($($arg:ident: $type:ty),*) $result:ty) => {
        #[unsafe(no_mangle)]
        unsafe extern "C-unwind" fn $alias($($arg: $type),*) -> $result {
            // SAFETY: the two have one contract.
            unsafe { self::$name($($arg),*) }
        }
    };
}
pub(crate) use interpose;

/// Aborts if `f` panics, so that a panic never unwinds into C.
#[inline(always)]
pub(crate) extern "C" fn never_unwinding<T>(f: impl FnOnce() -> T) -> T {
    f()
}

/// The calling task, unless the caller is a signal handler that has interrupted it.
///
/// # Safety
/// As for [`Task::current`].
#[inline]
pub(crate) unsafe fn own_task<'a>() -> Option<&'a Task> {
    // SAFETY: as the caller promises.
    let task = unsafe { Task::current() }.filter(|task| task.cx.task_id() == Some(task.id))?;
    // SAFETY: a stack above the mark shows that the handler has ended. One that was left by an
    // exception had no chance to clear the mark itself.
    let mark = unsafe { task.handler_frame() };
    (stack_position() > mark.get()).then(|| {
        mark.set(0);
        task
    })
}

/// An address in the caller's frame.
#[inline(always)]
pub(crate) fn stack_position() -> usize {
    let here = MaybeUninit::<u8>::uninit();
    here.as_ptr().addr()
}

/// The calling task, if its calls are to park.
///
/// # Safety
/// As for [`Task::current`].
#[inline]
pub(crate) unsafe fn hooked_task<'a>() -> Option<&'a Task> {
    // SAFETY: as the caller promises.
    unsafe { own_task() }.filter(|task| task.hooks.get() && !std::thread::panicking())
}

/// Whether the caller's calls are to park.
#[inline]
pub(crate) fn is_hooked() -> bool {
    // SAFETY: the task is not kept.
    unsafe { hooked_task() }.is_some()
}

/// Runs `f` as the hooked call `name`. Returns `None` if the call must pass through instead.
#[inline]
pub(crate) fn hooked<T>(
    name: &'static str,
    f: impl FnOnce(&Call<'_>) -> Result<T>,
) -> Option<Result<T>> {
    hooked_on(name, -1, f)
}

/// [`hooked`] for a call on `fd`, which keeps its file if `fd` is closed while it is parked.
#[inline]
pub(crate) fn hooked_on<T>(
    name: &'static str,
    fd: c_int,
    f: impl FnOnce(&Call<'_>) -> Result<T>,
) -> Option<Result<T>> {
    // SAFETY: the task is used only in this call.
    Some(Call::run(unsafe { hooked_task() }?, name, Semantics::Hooked, fd, f))
}

/// [`hooked_on`], with its result as libc gives it.
#[inline]
pub(crate) fn on_descriptor<T: ReturnValue>(
    name: &'static str,
    fd: c_int,
    f: impl FnOnce(&Call<'_>) -> Result<usize>,
) -> Option<T> {
    hooked_on(name, fd, f).map(or_errno)
}

/// An integer type that libc returns, with -1 for a failure.
pub(crate) trait ReturnValue {
    fn new(count: isize) -> Self;
}

impl ReturnValue for isize {
    fn new(count: isize) -> Self {
        count
    }
}

impl ReturnValue for c_int {
    fn new(count: isize) -> Self {
        count as Self
    }
}

/// `result`, or else -1 with `errno` set.
pub(crate) fn or_errno<T: ReturnValue>(result: Result<usize>) -> T {
    T::new(result.map_or_else(
        |Errno(code)| {
            set_errno(code);
            -1
        },
        usize::cast_signed,
    ))
}

pub(crate) fn errno() -> c_int {
    // SAFETY: libc's pointer is valid on this thread.
    unsafe { *libc::__errno_location() }
}

pub(crate) fn set_errno(code: c_int) {
    // SAFETY: as above.
    unsafe { *libc::__errno_location() = code };
}

/// `only_if(condition)?` passes the call through unless `condition` holds.
pub(crate) fn only_if(condition: bool) -> Option<()> {
    condition.then_some(())
}
