//! `pthread_exit`, which ends the calling task, and `pthread_cancel`, which ends all of a thread's.

#![allow(unsafe_code)]

use core::ffi::{c_int, c_void};
use core::ptr;

use cokern_ffi::context::{Frame, is_own_stack};

use crate::glibc::jump::Buffer;
use crate::interpose::{forward, hooked, interpose, only_if};
use crate::owned::{Owned, mask, residents, stop};

forward! {
    fn pthread_exit(result: *mut c_void) -> () = |real| {
        exit_task("pthread_exit", result);
        real()
    };
    fn thrd_exit(result: c_int) -> () = |real| {
        exit_task("thrd_exit", ptr::without_provenance_mut(result as usize));
        real()
    };
    // The real one comes first, for a thread that is only about to run a kernel.
    fn pthread_cancel(thread: libc::pthread_t) -> c_int = |real| {
        let result = real();
        residents::cancel(thread);
        result
    };
}

interpose! {
    fn pthread_testcancel() -> () = |_| {
        only_if(Owned::current()?.diversion.is_thread_cancelled.load(core::sync::atomic::Ordering::SeqCst))?;
        hooked("pthread_testcancel", |_| Ok(())).map(drop)
    };
    // The thread's own state must stay disabled while it runs a kernel.
    fn pthread_setcancelstate(state: c_int, previous: *mut c_int) -> c_int = |_| replace(&driven_task()?.cancel_state, state, previous);
    fn pthread_setcanceltype(kind: c_int, previous: *mut c_int) -> c_int = |_| replace(&driven_task()?.cancel_type, kind, previous);
}

/// The calling task, if its kernel is one of the C API.
unsafe fn driven_task<'a>() -> Option<&'a Owned<'a>> {
    // SAFETY: the caller does not keep it.
    unsafe { Owned::current() }.filter(|_| mask::is_driving())
}

/// # Safety
/// `previous` is null or valid.
unsafe fn replace(
    setting: &core::cell::Cell<c_int>,
    value: c_int,
    previous: *mut c_int,
) -> Option<c_int> {
    only_if(matches!(value, 0 | 1))?;
    let old = setting.replace(value);
    // SAFETY: as the caller promises.
    unsafe { previous.as_mut() }.into_iter().for_each(|previous| *previous = old);
    Some(0)
}

/// Returns only if the caller is a plain thread.
///
/// # Safety
/// The caller is a [`forward`] body.
unsafe fn exit_task(call: &str, result: *mut c_void) {
    // SAFETY: as the caller promises.
    match unsafe { Owned::current() } {
        // SAFETY: as above.
        Some(task) if task.can_exit() => unsafe { task.exit(result) },
        _ if is_own_stack() || mask::is_driving() => stop(
            call,
            "it cannot leave a coroutine, a job, a shield, Rust code, or a handler that has interrupted cokern",
        ),
        _ => {}
    }
}

/// What `pthread_cleanup_push` and its pop do in plain C. glibc keeps one list for the thread, which
/// interleaved tasks would corrupt.
#[derive(Clone, Copy)]
#[repr(u32)]
enum Step {
    Push,
    Pop,
    /// A clean-up has run, and the unwinding is to go on.
    Continue,
}

/// Takes `step` for the caller, and returns false if that is a plain thread. A push and its pop get
/// the same answer, even if there is a `fork` in between.
unsafe extern "C-unwind" fn follow(buffer: Buffer, step: Step) -> bool {
    // SAFETY: neither is kept. Only a task that is exiting continues.
    unsafe {
        let Some(frame) = Frame::current() else { return false };
        // The others cannot be unwound, so they need no list.
        if let Some(task) = Owned::current().filter(|_| frame.is_outermost()) {
            match step {
                Step::Push => task.cleanups.borrow_mut().push(buffer),
                Step::Pop => {
                    // A `longjmp` may have skipped the pops of later ones.
                    let mut cleanups = task.cleanups.borrow_mut();
                    let index = cleanups.iter().rposition(|&pushed| pushed == buffer);
                    index.into_iter().for_each(|index| cleanups.truncate(index));
                }
                Step::Continue => task.unwind(),
            }
        }
    }
    true
}

macro_rules! cleanup_functions {
    ($($name:ident: $step:ident,)*) => {$(
        #[cfg(not(target_arch = "x86"))]
        forward! {
            fn $name(buffer: Buffer) -> () = |real| if !follow(buffer, Step::$step) { real() };
        }

        // 32-bit x86 passes their argument in `eax`, which Rust cannot declare.
        #[cfg(target_arch = "x86")]
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        unsafe extern "C-unwind" fn $name() {
            /// The real function, or null if it is not to be called.
            unsafe extern "C-unwind" fn choose(buffer: Buffer) -> *mut c_void {
                static NEXT: crate::glibc::Next = crate::glibc::Next::new(concat!(stringify!($name), "\0"));
                crate::glibc::at_load!(|| NEXT.find());
                // SAFETY: the program has passed the buffer.
                if unsafe { follow(buffer, Step::$step) } { ptr::null_mut() } else { NEXT.get() }
            }
            core::arch::naked_asm!(
                ".cfi_startproc",
                "sub esp, 12; .cfi_def_cfa_offset 16",
                "mov [esp], eax; mov [esp + 4], eax; call {choose}",
                "mov ecx, eax; mov eax, [esp + 4]",
                "add esp, 12; .cfi_def_cfa_offset 4",
                "jecxz 2f; jmp ecx",
                "2: ret; .cfi_endproc",
                choose = sym choose,
            )
        }
    )*};
}

cleanup_functions! {
    __pthread_register_cancel: Push,
    __pthread_register_cancel_defer: Push,
    __pthread_unregister_cancel: Pop,
    __pthread_unregister_cancel_restore: Pop,
    __pthread_unwind_next: Continue,
}
