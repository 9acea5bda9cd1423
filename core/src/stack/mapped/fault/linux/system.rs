//! Signal calls that a libc hook must not see: it would take our handler for the program's.

#![allow(unsafe_code)]

use core::ffi::{c_int, c_void};
use core::sync::atomic::{AtomicPtr, Ordering::Relaxed};
use core::{mem, ptr};

use super::action::{Action, Mask};

type Sigaction = unsafe extern "C" fn(c_int, *const libc::sigaction, *mut libc::sigaction) -> c_int;

static NEXT_SIGACTION: AtomicPtr<c_void> = AtomicPtr::new(ptr::null_mut());

/// Looks up the `sigaction` that comes after this program or library. The hook is linked into the
/// same one as this code, so that skips it. It takes the loader's lock.
pub(super) fn find_sigaction() {
    if NEXT_SIGACTION.load(Relaxed).is_null() {
        // SAFETY: the name is a C string.
        let mut next = unsafe { libc::dlsym(libc::RTLD_NEXT, c"sigaction".as_ptr()) };
        if next.is_null() {
            // The program is static, or libc comes before us. Either way there is no hook.
            next = libc::sigaction as Sigaction as *mut c_void;
            // SAFETY: it only clears the error, which the program's own `dlerror` must not see.
            unsafe { libc::dlerror() };
        }
        NEXT_SIGACTION.store(next, Relaxed);
    }
}

/// Returns Linux's action for `SIGSEGV`, and sets it to `new`, if any. It does nothing before
/// [`find_sigaction`].
///
/// # Safety
/// As for `sigaction`.
pub(super) unsafe fn sigaction(new: Option<Action>) -> Option<Action> {
    let (new, mut old) = (new.map(Action::to_libc), Action::DEFAULT.to_libc());
    let new = new.as_ref().map_or(ptr::null(), ptr::from_ref);
    // SAFETY: the address is null or that of `sigaction`, and the pointers are to locals.
    let result = unsafe {
        let call = mem::transmute::<*mut c_void, Option<Sigaction>>(NEXT_SIGACTION.load(Relaxed))?;
        call(libc::SIGSEGV, new, &mut old)
    };
    (result == 0).then(|| Action::from_libc(&old))
}

/// Sets the thread's signal mask, and returns the old one.
pub(super) fn replace_mask(new: Mask) -> Mask {
    let (call, mut old) = (libc::SYS_rt_sigprocmask, new);
    // SAFETY: the pointers are to locals of the given size.
    unsafe {
        libc::syscall(call, libc::SIG_SETMASK, &raw const new, &raw mut old, size_of::<Mask>())
    };
    old
}
