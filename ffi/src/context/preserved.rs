//! The per-thread state of C and C++ that must be saved across a switch, so that each task and
//! coroutine has its own.

#![allow(unsafe_code)]

use core::cell::Cell;
use core::ffi::{c_int, c_uint, c_void};
use core::hint::cold_path;
use core::ptr;
use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

use super::float::{self, Effort};
#[cfg(target_os = "linux")]
use crate::sys::loader;

/// `__cxa_eh_globals` of the Itanium C++ ABI.
#[derive(Clone, Copy, PartialEq)]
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

/// Where this thread's state lies.
pub(super) struct Places {
    errno: Cell<*mut c_int>,
    exceptions: Cell<*mut Exceptions>,
    /// Where the pointers go if the program has no libc or no C++ runtime, so that a switch need
    /// not test for null.
    fallback: (Cell<c_int>, Cell<Exceptions>),
    /// `exceptions` is looked up again when this counter no longer has the value beside it.
    loads: Cell<(&'static AtomicU32, u32)>,
    /// What the last [`Preserved::take`] has left in the floating-point registers.
    float: Cell<float::State>,
}

static NEVER_CHANGES: AtomicU32 = AtomicU32::new(0);

impl Places {
    pub(super) const fn new() -> Self {
        Self {
            errno: Cell::new(ptr::null_mut()),
            exceptions: Cell::new(ptr::null_mut()),
            fallback: (Cell::new(0), Cell::new(Exceptions::NONE)),
            loads: Cell::new((&NEVER_CHANGES, 1)),
            float: Cell::new(float::State::DEFAULT),
        }
    }

    #[cold]
    fn find_errno(&self) -> *mut c_int {
        // SAFETY: the function takes nothing, and only returns an address.
        self.errno.set(ACCESSORS.errno.map_or(self.fallback.0.as_ptr(), |find| unsafe { find() }));
        self.errno.get()
    }

    #[inline(always)]
    pub(super) fn keeping_errno<T>(&self, f: impl FnOnce() -> T) -> T {
        let errno = if self.errno.get().is_null() { self.find_errno() } else { self.errno.get() };
        // SAFETY: the address is this thread's, for as long as it lives.
        let (code, value) = (unsafe { *errno }, f());
        // SAFETY: as above.
        unsafe { *errno = code };
        value
    }

    /// A C++ runtime that is not linked in may still come by `dlopen`. So until there is one, this
    /// runs again after each new library.
    #[cold]
    fn find_exceptions(&self) {
        let (mut _loads, mut _find) = ((&NEVER_CHANGES, 0), ACCESSORS.exceptions);
        self.keeping_errno(|| {
            #[cfg(target_os = "linux")]
            if let Some(counter) = _find.is_none().then(loader::load_counter).flatten() {
                let seen = counter.load(Relaxed);
                let search =
                    || loader::symbol_in(&["libstdc++", "libc++abi"], c"__cxa_get_globals");
                match loader::unless_busy(search) {
                    // SAFETY: that is its type.
                    Some(Some(found)) => _find = Some(unsafe { core::mem::transmute_copy(&found) }),
                    Some(None) => _loads = (counter, seen),
                    // The next switch tries again.
                    None => _loads = (&NEVER_CHANGES, 1),
                }
            }
            // SAFETY: the function takes nothing, and only returns an address.
            self.exceptions.set(_find.map_or(self.fallback.1.as_ptr(), |find| unsafe { find() }));
        });
        self.loads.set(_loads);
    }

    #[inline(always)]
    fn refresh(&self) {
        let (counter, seen) = self.loads.get();
        if counter.load(Relaxed) != seen {
            self.find_exceptions();
        }
    }
}

/// `errno`, the floating-point state and the C++ exceptions in flight.
#[derive(Clone, Copy)]
pub(crate) struct Preserved {
    errno: c_int,
    float: float::State,
    exceptions: Exceptions,
}

impl Preserved {
    /// The state of a new task. Like a new thread, it inherits only the floating-point state.
    pub(crate) fn inherited() -> Self {
        Self {
            errno: 0,
            float: float::State::read(Effort::Full).portable(),
            exceptions: Exceptions::NONE,
        }
    }

    /// Takes the state, and leaves the defaults that Rust code relies on.
    #[inline(always)]
    pub(super) fn take(places: &Places, effort: Effort) -> Self {
        places.refresh();
        let mut float = float::State::read(effort);
        if float != places.float.get() {
            cold_path();
            let left;
            (float, left) = float::State::set_aside();
            places.float.set(left);
        }
        // SAFETY: `refresh` has set both addresses, which are this thread's for as long as it lives.
        unsafe {
            let exceptions = *places.exceptions.get();
            if exceptions != Exceptions::NONE {
                cold_path();
                *places.exceptions.get() = Exceptions::NONE;
            }
            Self { errno: *places.errno.get(), float, exceptions }
        }
    }

    /// Undoes [`Preserved::take`], which has been called on this thread.
    #[inline(always)]
    pub(super) fn restore(&self, places: &Places) {
        if self.float != places.float.get() {
            self.float.write();
        }
        // SAFETY: as in `take`.
        unsafe {
            if *places.errno.get() != self.errno {
                *places.errno.get() = self.errno;
            }
            if self.exceptions != Exceptions::NONE {
                cold_path();
                *places.exceptions.get() = self.exceptions;
            }
        }
    }
}
