//! Kernels.

#![allow(unsafe_code)]

use core::cell::RefCell;
use core::ffi::{c_char, c_int, c_void};
use core::fmt::{self, Write};
use core::time::Duration;

use cokern::{Budget, Cx, Instant, Kernel};

use super::poller::{Callbacks, cokern_poller};
use crate::context::{driving, inside, with_task};
use crate::handle;
use crate::status::{Errno, Result, code, report, required, status};

enum AnyKernel {
    Callbacks(Kernel<Callbacks>),
    #[cfg(target_os = "linux")]
    Epoll(Kernel<cokern_epoll::Epoll>),
}

macro_rules! with_kernel {
    ($inner:expr, |$kernel:ident| $body:expr) => {
        match $inner {
            AnyKernel::Callbacks($kernel) => $body,
            #[cfg(target_os = "linux")]
            AnyKernel::Epoll($kernel) => $body,
        }
    };
}

/// Runs tasks on the thread that made it.
pub struct cokern_kernel {
    cx: Cx,
    inner: RefCell<AnyKernel>,
}

impl From<AnyKernel> for cokern_kernel {
    fn from(inner: AnyKernel) -> Self {
        Self { cx: with_kernel!(&inner, |kernel| kernel.cx().clone()), inner: inner.into() }
    }
}

/// `kernel`, or else the calling task's.
///
/// # Safety
/// As [`handle::open`].
pub(super) unsafe fn kernel_or_own(kernel: *mut cokern_kernel) -> Result<Cx> {
    if kernel.is_null() {
        return with_task(|task| Ok(task.cx.clone()));
    }
    // SAFETY: as the caller promises.
    Ok(unsafe { handle::open(kernel) }?.cx.clone())
}

/// Refuses to run a kernel from a task, since that would hold up all the thread's other tasks.
fn check_no_task() -> Result {
    if with_task(|_| Ok(())).is_ok() { Err(Errno(code::EBUSY)) } else { Ok(()) }
}

/// The body of a function that runs a kernel to its end. With the hook, the thread may end in it.
fn as_cancellation_point(body: impl FnOnce() -> Result + Copy) -> c_int {
    extern "C" fn abort_on_panic(body: impl FnOnce() -> Result) -> c_int {
        status(body)
    }

    let let_thread_end = || {
        #[cfg(target_os = "linux")]
        crate::context::HOOK.get().inspect(|hook| hook.let_thread_end());
    };
    let_thread_end();
    let result = abort_on_panic(body);
    let_thread_end();
    result
}

/// Runs `f` inside cokern, with sole use of `kernel`.
///
/// # Safety
/// As [`handle::open`].
unsafe fn drive<T>(
    kernel: *mut cokern_kernel,
    f: impl FnOnce(&mut AnyKernel) -> Result<T>,
) -> Result<T> {
    // SAFETY: as the caller promises.
    let kernel = unsafe { handle::open(kernel) }?;
    check_no_task().and(kernel.check_alone())?;
    driving(|| f(&mut kernel.inner.borrow_mut()))
}

#[cfg(target_os = "linux")]
fn epoll() -> Result<cokern_epoll::Epoll> {
    cokern_os::driver::PrivateFd::prefer_high_numbers();
    Ok(cokern_epoll::Epoll::new()?)
}

#[cfg(target_os = "linux")]
fn hosted<P: cokern::Poller + 'static>(poller: P) -> Kernel<P> {
    crate::io::fork::install_handlers();
    Kernel::builder(poller).stack_size(super::options::STACK_SIZE).build()
}

/// Runs a kernel on this thread, with `entry` as its first task, until every task has ended. With
/// the hook, that task continues the caller: it has the thread's keys, signal mask and locale.
///
/// `-EDEADLK`: nothing could wake the remaining tasks, so they were cancelled. `-EBUSY`: the caller
/// is a task.
#[cfg(target_os = "linux")]
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn cokern_run(
    entry: super::options::cokern_entry,
    arg: *mut c_void,
) -> c_int {
    use crate::context::{Inherited, Origin};

    as_cancellation_point(|| {
        let inherited = Inherited::here().with_origin(Origin::Run);
        // SAFETY: the header's contract.
        let body = unsafe { super::options::task_body_with(inherited, entry, arg) }?;
        check_no_task()?;
        driving(|| {
            let mut kernel = hosted(epoll()?);
            kernel.spawn(body)?.detach();
            Ok(kernel.run()?)
        })
    })
}

/// Makes a kernel over `poller`, which must outlive it, or over epoll if that is NULL. The clock of
/// that one, as of `cokern_run`'s, is `CLOCK_MONOTONIC`.
#[cfg(target_os = "linux")]
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cokern_kernel_new(
    kernel: Option<&mut *mut cokern_kernel>,
    poller: Option<&cokern_poller>,
) -> c_int {
    let make = || match poller {
        // SAFETY: the header's contract.
        Some(table) => Ok(AnyKernel::Callbacks(hosted(unsafe { Callbacks::new(table) }?)).into()),
        None => Ok(AnyKernel::Epoll(hosted(epoll()?)).into()),
    };
    handle::create(kernel, || crate::context::uncancellable(make))
}

/// The descriptor of a kernel over epoll, for another loop to wait on. After a step it is readable
/// when the next is due. `-EOPNOTSUPP`: the kernel has another poller.
#[cfg(target_os = "linux")]
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cokern_kernel_descriptor(
    kernel: *mut cokern_kernel,
    fd: Option<&mut c_int>,
) -> c_int {
    let descriptor = |inner: &mut AnyKernel| match inner {
        AnyKernel::Epoll(kernel) => Ok(std::os::fd::AsRawFd::as_raw_fd(&*kernel.poller())),
        AnyKernel::Callbacks(_) => Err(Errno(code::EOPNOTSUPP)),
    };
    status(|| {
        let place = required(fd)?;
        // SAFETY: the header's contract.
        *place = unsafe { drive(kernel, descriptor) }?;
        Ok(())
    })
}

/// Makes a kernel over `poller` in `size` bytes of `memory`, both of which must outlive it.
///
/// `-ENOMEM`: too few bytes. 512 are enough on a 32-bit target.
#[cfg(not(target_os = "linux"))]
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cokern_kernel_init(
    kernel: Option<&mut *mut cokern_kernel>,
    poller: Option<&cokern_poller>,
    memory: *mut c_void,
    size: usize,
) -> c_int {
    status(|| {
        let place = required(kernel)?;
        // SAFETY: the header's contract.
        let (poller, memory) =
            unsafe { (Callbacks::new(required(poller)?)?, handle::Memory::new(memory, size)?) };
        *place = memory.handle(|memory| {
            let storage = memory.rest.keep(cokern::KernelStorage::new())?;
            Ok(AnyKernel::Callbacks(Kernel::builder(poller).build_in(storage)?).into())
        })?;
        Ok(())
    })
}

/// Runs `kernel` until every task has ended.
///
/// `-EDEADLK`: nothing can wake the remaining tasks, which stay as they are. `-EBUSY`: the caller
/// is a task.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn cokern_kernel_run(kernel: *mut cokern_kernel) -> c_int {
    // SAFETY: the header's contract.
    as_cancellation_point(|| unsafe {
        drive(kernel, |inner| Ok(with_kernel!(inner, |kernel| kernel.run())?))
    })
}

/// Polls without waiting, and runs ready tasks: for about `budget` nanoseconds, or for one round if
/// that is 0. `next` is when to step again at the latest, or `COKERN_NEVER`; `finished` is whether
/// every task has ended. Either may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cokern_kernel_step(
    kernel: *mut cokern_kernel,
    budget: u64,
    next: Option<&mut u64>,
    finished: Option<&mut bool>,
) -> c_int {
    let budget =
        if budget == 0 { Budget::default() } else { Budget::time(Duration::from_nanos(budget)) };
    status(|| {
        // SAFETY: the header's contract.
        let step = unsafe {
            drive(kernel, |inner| Ok(with_kernel!(inner, |kernel| kernel.step(budget))?))
        }?;
        report(next, step.next_deadline().unwrap_or(Instant::NEVER).as_nanos());
        report(finished, step.is_finished());
        Ok(())
    })
}

/// Cancels the remaining tasks, runs them to their end, and frees `kernel`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cokern_kernel_free(kernel: *mut cokern_kernel) -> c_int {
    status(|| {
        // SAFETY: the header's contract.
        unsafe {
            // The tasks may use the handle until they end.
            drive(kernel, |inner| {
                with_kernel!(inner, |kernel| kernel.end_tasks());
                Ok(())
            })?;
            driving(|| handle::open(kernel)?.free().map(drop))
        }
    })
}

/// Takes `length` bytes of text, which need not end in a zero. It must not call cokern.
pub type cokern_writer =
    Option<unsafe extern "C" fn(arg: *mut c_void, text: *const c_char, length: usize)>;

/// Writes a line for each task of `kernel`, or of the caller's if that is NULL: its number, name,
/// what it waits for and its stack use. The text comes in pieces.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cokern_dump(
    kernel: *mut cokern_kernel,
    write: cokern_writer,
    arg: *mut c_void,
) -> c_int {
    struct Sink<F>(F);

    impl<F: Fn(&str)> Write for Sink<F> {
        fn write_str(&mut self, text: &str) -> fmt::Result {
            self.0(text);
            Ok(())
        }
    }

    status(|| {
        let write = required(write)?;
        // SAFETY: the header's contract.
        let (cx, mut sink) = unsafe {
            (
                kernel_or_own(kernel)?,
                Sink(|text: &str| write(arg, text.as_ptr().cast(), text.len())),
            )
        };
        Ok(inside(|| write!(sink, "{}", cx.dump())).map_err(|_| cokern::Error::Other)?)
    })
}
