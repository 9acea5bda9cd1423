//! Calling the functions that ours replace.

#![allow(unsafe_code)]

use core::ffi::{CStr, c_void};
use core::ptr;
use core::sync::atomic::{AtomicPtr, Ordering::Relaxed};

/// Calls a function as the library is loaded. In a static link, that is before the program's own
/// constructors.
macro_rules! at_load {
    ($function:expr) => {
        const _: () = {
            extern "C" fn call() {
                $function();
            }
            #[used]
            #[unsafe(link_section = ".init_array.00100")]
            static CALL: extern "C" fn() = call;
        };
    };
}
pub(crate) use at_load;

/// The functions whose oldest versions, where a target has them, behave otherwise.
const NEWER_VERSIONS: [(&str, &CStr); 7] = [
    ("posix_spawn", c"GLIBC_2.15"),
    ("pthread_cond_", c"GLIBC_2.3.2"),
    ("fopencookie", c"GLIBC_2.2"),
    ("fopen", c"GLIBC_2.1"),
    ("fclose", c"GLIBC_2.1"),
    ("popen", c"GLIBC_2.1"),
    ("pclose", c"GLIBC_2.1"),
];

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
            // Before glibc 2.36, `dlsym` returns the oldest version of a function.
            let mut versions = NEWER_VERSIONS.iter();
            if let Some((_, version)) =
                versions.find(|(prefix, _)| self.name.to_bytes().starts_with(prefix.as_bytes()))
            {
                address = libc::dlvsym(libc::RTLD_NEXT, name, version.as_ptr());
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
        use $crate::glibc::Next;
        static NEXT: Next = Next::new(concat!(stringify!($name), "\0"));
        // `dlsym` is not safe in a signal handler or after a `fork`.
        $crate::glibc::at_load!(|| NEXT.find());
        type Real = unsafe extern "C-unwind" fn($($type),*) -> $result;
        core::mem::transmute::<*mut core::ffi::c_void, Real>(NEXT.get())($($arg),*)
    }};
}
pub(crate) use real;
