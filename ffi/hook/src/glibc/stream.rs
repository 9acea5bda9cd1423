//! A `FILE`, and the table of functions through which stdio works on it.
//!
//! stdio calls `read` and `write` directly, where no interposition reaches. But it gets there through
//! these tables, whose entries can be replaced. The layouts are part of glibc's ABI: its macros, and
//! old C++ libraries, use them.

#![allow(unsafe_code)]

use core::ffi::{c_int, c_void};
use core::ops::ControlFlow;
use core::ptr;
use core::sync::atomic::{AtomicI32, AtomicUsize, Ordering::Relaxed, Ordering::Release};
use std::sync::OnceLock;

use cokern_ffi::sys::loader;

use super::real;

/// Indices of a table's entries. Those from `OVERFLOW` to `SYNC` are all that use the buffer.
pub(crate) const OVERFLOW: usize = 3;
pub(crate) const PUT: usize = 7;
pub(crate) const SYNC: usize = 12;
pub(crate) const READ: usize = 14;
pub(crate) const WRITE: usize = 15;
pub(crate) const ENTRIES: usize = 16;

/// The flag behind `ferror`.
const ERROR_SEEN: c_int = 0x20;

/// Any entry of a table. None takes more words, or returns more, and spare ones do no harm.
pub(crate) type Entry =
    unsafe extern "C-unwind" fn(Stream, usize, usize, usize, usize, usize) -> i64;

pub(crate) type Table = *const [AtomicUsize; ENTRIES];

/// The bytes that can be read, and the room that can be written, with no call through the table.
#[repr(C)]
struct Window {
    read_next: usize,
    read_end: usize,
    _bases: [usize; 2],
    write_next: usize,
    write_end: usize,
}

/// `_IO_lock_t`.
#[repr(C)]
struct Lock {
    _state: [c_int; 2],
    owner: AtomicUsize,
}

/// `struct _IO_FILE`, and the pointer that follows it.
#[repr(C)]
struct File {
    flags: c_int,
    window: Window,
    _buffers: [usize; 7],
    descriptor: c_int,
    more_flags: AtomicI32,
    _old_offset: isize,
    _column: [u8; 4],
    lock: *const Lock,
    _offset: i64,
    _conversion: usize,
    wide: *mut Window,
    _to_free: [usize; 3],
    orientation: c_int,
    _unused: [u8; 15 * 4 - 5 * size_of::<usize>()],
    table: Table,
}

/// A pointer to an open `FILE`, which the calling thread has locked or uses alone. Only C makes one.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub(crate) struct Stream(*mut File);

/// The ends of a stream's narrow and wide windows, while those are closed.
pub(crate) struct Ends([(usize, usize); 2]);

impl Stream {
    pub(crate) fn is_null(self) -> bool {
        self.0.is_null()
    }

    pub(crate) fn as_file(self) -> *mut libc::FILE {
        self.0.cast()
    }

    pub(crate) fn table(self) -> Table {
        // SAFETY: here and below, see the type.
        unsafe { (*self.0).table }
    }

    /// Negative if it has none.
    pub(crate) fn descriptor(self) -> c_int {
        // SAFETY: as above.
        unsafe { (*self.0).descriptor }
    }

    pub(crate) fn is_wide(self) -> bool {
        // SAFETY: as above.
        unsafe { (*self.0).orientation > 0 }
    }

    /// Whether glibc has made it for one call, such as `dprintf`.
    pub(crate) fn is_temporary(self) -> bool {
        // SAFETY: as above.
        unsafe { (*self.0).lock.is_null() }
    }

    /// A word of flags, of which glibc uses only the lowest, and only under the stream's lock.
    pub(crate) fn spare_flags<'a>(self) -> &'a AtomicI32 {
        // SAFETY: as above.
        unsafe { &(*self.0).more_flags }
    }

    /// Releases the stream's lock as often as this thread holds it, and returns how often that was.
    pub(crate) fn unlock_fully(self) -> usize {
        // SAFETY: as above.
        unsafe {
            let (stream, thread) = (self, libc::pthread_self() as usize);
            let is_ours =
                || (*self.0).lock.as_ref().is_some_and(|lock| lock.owner.load(Relaxed) == thread);
            (0..)
                .take_while(|_| is_ours())
                .map(|_| real!(funlockfile(stream: Stream) -> ()))
                .count()
        }
    }

    pub(crate) fn try_lock(self) -> bool {
        let stream = self;
        // SAFETY: as above.
        unsafe { real!(ftrylockfile(stream: Stream) -> c_int) == 0 }
    }

    pub(crate) fn lock_again(self, times: usize) {
        let stream = self;
        // SAFETY: as above.
        (0..times).for_each(|_| unsafe { real!(flockfile(stream: Stream) -> ()) });
    }

    pub(crate) fn set_error(self) {
        // SAFETY: as above.
        unsafe { (*self.0).flags |= ERROR_SEEN };
    }

    fn for_each_window(self, mut f: impl FnMut(usize, &mut Window)) {
        // SAFETY: as above, and a wide stream has its second window.
        unsafe {
            f(0, &mut (*self.0).window);
            if self.is_wide() {
                f(1, &mut *(*self.0).wide);
            }
        }
    }

    /// Makes every use go through the table, even `putc`'s, until [`Stream::open_windows`].
    pub(crate) fn close_windows(self) -> Ends {
        let mut ends = [(0, 0); 2];
        self.for_each_window(|index, window| {
            ends[index] = (window.read_end, window.write_end);
            (window.read_end, window.write_end) = (window.read_next, window.write_next);
        });
        Ends(ends)
    }

    pub(crate) fn open_windows(self, Ends(ends): Ends) {
        self.for_each_window(|index, window| (window.read_end, window.write_end) = ends[index]);
    }
}

/// Shows `visit` each open stream.
///
/// # Safety
/// The process has one thread.
pub(crate) unsafe fn for_each_open(mut visit: impl FnMut(Stream)) {
    unsafe extern "C" {
        fn _IO_iter_begin() -> *mut c_void;
        fn _IO_iter_next(place: *mut c_void) -> *mut c_void;
        fn _IO_iter_file(place: *mut c_void) -> *mut c_void;
    }
    // SAFETY: as the caller promises. The list ends with null.
    unsafe {
        let mut place = _IO_iter_begin();
        while !place.is_null() {
            visit(Stream(_IO_iter_file(place).cast()));
            place = _IO_iter_next(place);
        }
    }
}

/// The tables for narrow and for wide files.
pub(crate) fn file_tables() -> &'static [usize] {
    static TABLES: OnceLock<Vec<usize>> = OnceLock::new();
    super::at_load!(file_tables);
    // SAFETY: the handle is valid.
    let find = |name| Some(unsafe { loader::symbol(libc::RTLD_NEXT, name) }?.addr().get());
    TABLES.get_or_init(|| {
        [c"_IO_file_jumps", c"_IO_wfile_jumps"].into_iter().filter_map(find).collect()
    })
}

/// Replaces entries of `table`, and returns whether Linux has allowed that.
///
/// # Safety
/// It is a table of glibc's, which no other thread is changing. Each new entry does the old one's job.
pub(crate) unsafe fn replace(table: Table, entries: impl Iterator<Item = (usize, Entry)>) -> bool {
    // SAFETY: takes no pointer.
    let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
    let pages = table.addr() / page * page..(table.wrapping_add(1).addr()).next_multiple_of(page);
    // The loader protects the whole pages of this segment. The rest is writable already.
    let protected = loader::find_object(|object| {
        let mut segments = loader::segments(object, libc::PT_GNU_RELRO);
        segments
            .find(|range| range.contains(&table.addr()))
            .map_or(ControlFlow::Continue(()), ControlFlow::Break)
    });
    let length = protected
        .map_or(0, |range| (range.end / page * page).min(pages.end).saturating_sub(pages.start));
    // SAFETY: the pages end up as they were.
    let protect = |access| unsafe {
        libc::mprotect(ptr::without_provenance_mut(pages.start), length, access) == 0
    };
    if !protect(libc::PROT_READ | libc::PROT_WRITE) {
        return false;
    }
    // SAFETY: as the caller promises.
    entries.for_each(|(index, entry)| unsafe { &*table }[index].store(entry as usize, Release));
    protect(libc::PROT_READ);
    true
}
