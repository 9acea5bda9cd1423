//! The per-thread state of C and C++ that must be saved across a switch, so that each task and
//! coroutine has its own.

#![allow(unsafe_code)]

use core::cell::Cell;
use core::ffi::{c_int, c_uint, c_void};
use core::ptr;

use super::float::Controls;

/// `__cxa_eh_globals` of the Itanium C++ ABI.
#[derive(Clone, Copy)]
#[repr(C)]
struct Exceptions {
    caught: *mut c_void,
    uncaught: c_uint,
    #[cfg(target_arch = "arm")]
    propagating: *mut c_void,
}

impl Exceptions {
    // SAFETY: its fields are pointers and numbers.
    const NONE: Self = unsafe { core::mem::zeroed() };
}

/// The functions of libc and the C++ runtime that return the addresses of that state. Each is null
/// if the program is not linked with it.
#[repr(C)]
struct Accessors {
    errno: Option<unsafe extern "C" fn() -> *mut c_int>,
    exceptions: Option<unsafe extern "C" fn() -> *mut Exceptions>,
}

// Fills in `ACCESSORS` with weak references, which stable Rust can write only in assembly.
macro_rules! accessors {
    ($($symbol:literal),*) => {
        core::arch::global_asm!(
            ".pushsection .data.rel.ro.cokern_finders, \"aw\"",
            ".balign 8",
            ".globl cokern_finders",
            ".hidden cokern_finders",
            "cokern_finders:",
            $(concat!(".weak ", $symbol), concat!(".dc.a ", $symbol),)*
            ".popsection",
        );
    };
}
#[cfg(target_os = "linux")]
accessors!("__errno_location", "__cxa_get_globals");
#[cfg(not(target_os = "linux"))]
accessors!("__errno", "__cxa_get_globals");

unsafe extern "C" {
    #[link_name = "cokern_finders"]
    safe static ACCESSORS: Accessors;
}

/// The addresses of this thread's state, looked up at first use.
pub(super) struct Addresses {
    errno: Cell<*mut c_int>,
    exceptions: Cell<*mut Exceptions>,
    /// Where the pointers go if the program has no libc or no C++ runtime, so that a switch need
    /// not test for null.
    fallback: (Cell<c_int>, Cell<Exceptions>),
}

impl Addresses {
    pub(super) const fn new() -> Self {
        let fallback = (Cell::new(0), Cell::new(Exceptions::NONE));
        Self { errno: Cell::new(ptr::null_mut()), exceptions: Cell::new(ptr::null_mut()), fallback }
    }

    #[cold]
    fn find(&self) {
        // SAFETY: the two functions take nothing, and only return an address.
        unsafe {
            self.exceptions
                .set(ACCESSORS.exceptions.map_or(self.fallback.1.as_ptr(), |find| find()));
            self.errno.set(ACCESSORS.errno.map_or(self.fallback.0.as_ptr(), |find| find()));
        }
    }

    #[inline(always)]
    fn get(&self) -> (*mut c_int, *mut Exceptions) {
        if self.errno.get().is_null() {
            self.find();
        }
        (self.errno.get(), self.exceptions.get())
    }
}

/// `errno`, the floating-point controls and the C++ exceptions in flight.
#[derive(Clone, Copy)]
pub(crate) struct Preserved {
    errno: c_int,
    controls: Controls,
    exceptions: Exceptions,
}

impl Preserved {
    /// The state of a new task. Like a new thread, it inherits only the floating-point controls.
    pub(crate) fn inherited() -> Self {
        Self { errno: 0, controls: Controls::read(), exceptions: Exceptions::NONE }
    }

    /// Takes the state, and leaves the defaults that Rust code relies on.
    #[inline(always)]
    pub(super) fn take(addresses: &Addresses) -> Self {
        let ((errno, exceptions), controls) = (addresses.get(), Controls::read());
        if controls != Controls::DEFAULT {
            Controls::DEFAULT.write();
        }
        // SAFETY: both addresses are this thread's, for as long as it lives.
        unsafe {
            Self { errno: *errno, controls, exceptions: exceptions.replace(Exceptions::NONE) }
        }
    }

    /// Undoes [`Preserved::take`]. The floating-point controls must be at their defaults.
    #[inline(always)]
    pub(super) fn restore(&self, addresses: &Addresses) {
        if self.controls != Controls::DEFAULT {
            self.controls.write();
        }
        let (errno, exceptions) = addresses.get();
        // SAFETY: as in `take`.
        unsafe { (*errno, *exceptions) = (self.errno, self.exceptions) };
    }
}
