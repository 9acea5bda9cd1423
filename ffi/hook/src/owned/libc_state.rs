//! Thread-local variables of glibc's own, and the stack for signals. They are swapped for a task that
//! has used one.

#![allow(unsafe_code)]

use core::cell::Cell;
use core::ffi::{c_int, c_void};
use core::ptr;

use libc::{locale_t, stack_t};

use crate::glibc::real;

/// `LC_GLOBAL_LOCALE`.
pub(crate) const GLOBAL_LOCALE: locale_t = ptr::without_provenance_mut(usize::MAX);

/// `struct _pthread_cleanup_buffer`. Functions such as `printf` and `pthread_once` link one into a
/// list of the thread's, which `longjmp` walks. Tasks that park within them would tangle that list.
#[repr(C)]
struct Cleanup {
    _fields: [usize; 3],
    previous: *mut Cleanup,
}

unsafe extern "C" {
    pub(crate) safe fn __h_errno_location() -> *mut c_int;
    fn _pthread_cleanup_push(buffer: *mut Cleanup, routine: *const c_void, argument: *mut c_void);
    fn _pthread_cleanup_pop(buffer: *mut Cleanup, execute: c_int);
}

#[derive(Clone, Copy)]
struct Variables {
    locale: locale_t,
    host_error: c_int,
    cleanups: *mut Cleanup,
}

/// While the task runs, the values that it has displaced. While it is parked, its own.
#[derive(Default)]
pub(crate) struct LibcState {
    variables: Cell<Option<Variables>>,
    signal_stack: Cell<Option<stack_t>>,
}

/// `uselocale`.
///
/// # Safety
/// As for that.
pub(crate) unsafe fn use_locale(locale: locale_t) -> locale_t {
    // SAFETY: as the caller promises.
    unsafe { real!(uselocale(locale: locale_t) -> locale_t) }
}

impl LibcState {
    /// Has the running task's variables swapped from now on.
    pub(crate) fn start_swapping(&self) {
        if !self.is_swapped() {
            // SAFETY: a null locale changes nothing.
            let locale = unsafe { use_locale(ptr::null_mut()) };
            self.variables.set(Some(Variables {
                locale,
                host_error: 0,
                cleanups: ptr::null_mut(),
            }));
        }
    }

    /// Has its stack for signals swapped too, which takes a system call each time.
    pub(crate) fn start_swapping_signal_stack(&self) {
        self.signal_stack.update(|known| known.or_else(|| Some(exchange_signal_stack(None))));
    }

    pub(crate) fn is_swapped(&self) -> bool {
        self.variables.get().is_some()
    }

    /// Exchanges them with the thread's, and returns the locale that was in force.
    #[inline]
    pub(crate) fn swap(&self) -> Option<locale_t> {
        let new = self.variables.get()?;
        self.signal_stack.update(|stack| stack.map(|stack| exchange_signal_stack(Some(stack))));
        let mut link = Cleanup { _fields: [0; 3], previous: ptr::null_mut() };
        // SAFETY: the new values were in force before. A push records the list's head, and a pop
        // makes the recorded one the head.
        let old = unsafe {
            _pthread_cleanup_push(&mut link, do_nothing as *const c_void, ptr::null_mut());
            let cleanups = ptr::replace(&raw mut link.previous, new.cleanups);
            _pthread_cleanup_pop(&mut link, 0);
            let host_error = __h_errno_location().replace(new.host_error);
            Variables { locale: use_locale(new.locale), host_error, cleanups }
        };
        self.variables.set(Some(old));
        Some(old.locale)
    }
}

fn exchange_signal_stack(stack: Option<stack_t>) -> stack_t {
    // SAFETY: all zeros is valid, and `stack` has been in force before.
    unsafe {
        let mut previous = core::mem::zeroed();
        let (new, old) = (stack.as_ref().map_or(ptr::null(), ptr::from_ref), &raw mut previous);
        real!(sigaltstack(new: *const stack_t, old: *mut stack_t) -> c_int);
        previous
    }
}

extern "C" fn do_nothing(_: *mut c_void) {}
