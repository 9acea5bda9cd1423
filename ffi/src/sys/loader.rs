//! What the dynamic loader has loaded, and whether it is at work.
//!
//! Wrapping `dlopen` would tell us, but it searches the run path of whoever calls it, so a wrapper
//! changes what it finds. Instead this reads four neighbouring fields of glibc's `_rtld_global`.
//! They are found by their contents, at a moment when those are known.

#![allow(unsafe_code)]

use core::ffi::{CStr, c_int, c_void};
use core::mem::MaybeUninit;
use core::ops::{ControlFlow, Range};
use core::ptr::{self, NonNull};
use core::sync::atomic::{AtomicI32, AtomicU32, Ordering::Relaxed};
use std::sync::OnceLock;

/// A recursive `pthread_mutex_t`.
#[repr(C)]
struct Lock {
    _word: AtomicI32,
    depth: AtomicU32,
    owner: AtomicI32,
    _rest: [AtomicU32; size_of::<libc::pthread_mutex_t>() / 4 - 3],
}

#[repr(C)]
struct Fields {
    /// Held throughout `dlopen` and `dlclose`, so also in constructors and destructors.
    load_lock: Lock,
    /// Held throughout `dl_iterate_phdr`.
    list_lock: Lock,
    _tls_lock: Lock,
    /// The number of objects that have ever been loaded, after any padding.
    loads: [AtomicU32; 2],
}

impl Fields {
    /// Its low half.
    fn loads(&self) -> &AtomicU32 {
        &self.loads[self.loads.as_ptr().addr() % align_of::<u64>() / 4]
    }
}

static FIELDS: OnceLock<Option<&'static Fields>> = OnceLock::new();

/// At load time, since a search waits for any `dlopen`, whose constructor may wait for our thread.
#[used]
#[unsafe(link_section = ".init_array")]
static FIND: extern "C" fn() = {
    extern "C" fn find() {
        fields();
    }
    find
};

fn fields() -> Option<&'static Fields> {
    *FIELDS.get_or_init(|| {
        let global = symbol_extent(c"_rtld_global")?;
        let places = (global.start..global.end - size_of::<Fields>()).step_by(size_of::<usize>());
        find_object(|object| {
            // SAFETY: each place lies within the symbol, and is aligned.
            let mut candidates =
                places.clone().map(|at| unsafe { &*ptr::with_exposed_provenance::<Fields>(at) });
            ControlFlow::Break(candidates.find(|fields| {
                fields.list_lock.owner.load(Relaxed) == thread_id()
                    && fields.loads().load(Relaxed) == object.dlpi_adds as u32
            }))
        })?
    })
}

/// The calling thread's number in Linux.
pub fn thread_id() -> c_int {
    // SAFETY: takes nothing.
    unsafe { libc::gettid() }
}

/// A number that changes when an object is loaded.
pub(crate) fn load_counter() -> Option<&'static AtomicU32> {
    fields().map(Fields::loads)
}

/// Finds the loader's locks now, for a caller whose constructor may run before this library's.
pub fn find_locks() {
    fields();
}

/// How many times the calling thread holds the loader's locks, once they have been found.
#[inline]
pub fn lock_depth() -> u32 {
    let own_depth = |lock: &Lock| match lock.owner.load(Relaxed) {
        owner if owner != 0 && owner == thread_id() => lock.depth.load(Relaxed),
        _ => 0,
    };
    let fields = FIELDS.get().copied().flatten();
    fields.map_or(0, |fields| own_depth(&fields.load_lock) + own_depth(&fields.list_lock))
}

/// The loader's description of an object. Only [`find_object`] lends one.
#[repr(transparent)]
#[allow(missing_debug_implementations)]
pub struct Object(libc::dl_phdr_info);

impl core::ops::Deref for Object {
    type Target = libc::dl_phdr_info;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

/// Shows `visit` each loaded object, the program first, until it breaks.
pub fn find_object<T, F: FnMut(&Object) -> ControlFlow<T>>(visit: F) -> Option<T> {
    unsafe extern "C" fn each<T, F: FnMut(&Object) -> ControlFlow<T>>(
        object: *mut libc::dl_phdr_info,
        _: usize,
        search: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader passes a valid object, and the pointer that it was given.
        let ((visit, found), object) =
            unsafe { (&mut *search.cast::<(F, Option<T>)>(), &*object.cast::<Object>()) };
        *found = visit(object).break_value();
        found.is_some().into()
    }
    let mut search = (visit, None);
    // SAFETY: `each` casts the pointer back to this type.
    unsafe { libc::dl_iterate_phdr(Some(each::<T, F>), (&raw mut search).cast()) };
    search.1
}

/// The addresses of the segments of `object` that are of a `kind`, such as `PT_LOAD`.
pub fn segments(object: &Object, kind: u32) -> impl Iterator<Item = Range<usize>> {
    // SAFETY: the loader describes an object that stays loaded while it is shown.
    let headers =
        unsafe { core::slice::from_raw_parts(object.dlpi_phdr, object.dlpi_phnum.into()) };
    headers.iter().filter(move |header| header.p_type == kind).map(|header| {
        let start = (object.dlpi_addr as usize).wrapping_add(header.p_vaddr as usize);
        start..start + header.p_memsz as usize
    })
}

/// Whether `address` is part of `object`.
pub fn is_in(object: &Object, address: usize) -> bool {
    segments(object, libc::PT_LOAD).any(|segment| segment.contains(&address))
}

/// The addresses of the function or variable that `name` means to the program.
pub fn symbol_extent(name: &CStr) -> Option<Range<usize>> {
    #[cfg(target_pointer_width = "32")]
    use libc::Elf32_Sym as Symbol;
    #[cfg(target_pointer_width = "64")]
    use libc::Elf64_Sym as Symbol;
    type Describe =
        unsafe extern "C" fn(*mut c_void, *mut libc::Dl_info, *mut *const Symbol, c_int) -> c_int;
    const RTLD_DL_SYMENT: c_int = 1;

    // SAFETY: that is the type of `dladdr1`, which only glibc has. It fills in valid pointers.
    unsafe {
        let describe: Describe = core::mem::transmute(symbol(libc::RTLD_DEFAULT, c"dladdr1")?);
        let (start, mut entry) = (symbol(libc::RTLD_DEFAULT, name)?.as_ptr(), ptr::null());
        describe(start, MaybeUninit::uninit().as_mut_ptr(), &mut entry, RTLD_DL_SYMENT);
        Some(start.expose_provenance()..start.addr() + entry.as_ref()?.st_size as usize)
    }
}

/// `dlsym`, which leaves no error for the program's own `dlerror` to find.
///
/// # Safety
/// `handle` is valid.
pub unsafe fn symbol(handle: *mut c_void, name: &CStr) -> Option<NonNull<c_void>> {
    // SAFETY: as the caller promises.
    unsafe {
        let found = NonNull::new(libc::dlsym(handle, name.as_ptr()));
        libc::dlerror();
        found
    }
}

/// Runs `f` with the loader to itself. Returns `None` if another thread is using that, since its
/// constructor might be waiting for us.
pub fn unless_busy<T>(f: impl FnOnce() -> T) -> Option<T> {
    let lock = ptr::from_ref(&fields()?.load_lock).cast_mut().cast();
    // SAFETY: it is a recursive mutex, which we release again.
    unsafe {
        let value = (libc::pthread_mutex_trylock(lock) == 0).then(f)?;
        libc::pthread_mutex_unlock(lock);
        Some(value)
    }
}

/// Looks `name` up in a loaded library whose path has one of `words`, which then stays loaded.
pub fn symbol_in(words: &[&str], name: &CStr) -> Option<NonNull<c_void>> {
    let path = find_object(|object| {
        // SAFETY: an object's name is a C string.
        let path = unsafe { CStr::from_ptr(object.dlpi_name) };
        match words.iter().any(|word| path.to_string_lossy().contains(word)) {
            true => ControlFlow::Break(path.to_owned()),
            false => ControlFlow::Continue(()),
        }
    })?;
    // SAFETY: this loads nothing new, and the handle is never closed.
    unsafe {
        let library =
            NonNull::new(libc::dlopen(path.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD));
        symbol(library?.as_ptr(), name)
    }
}
