//! What we put in stdio's tables of functions.

#![allow(unsafe_code)]

use core::ffi::c_int;
use core::sync::atomic::{AtomicBool, Ordering::Acquire, Ordering::Relaxed};
use core::{mem, ptr};
use std::sync::{Mutex, OnceLock, PoisonError};

use cokern_ffi::context::{Frame, inside};
use cokern_ffi::sys;

use super::holding;
use crate::glibc::stream::{self, ENTRIES, Entry, OVERFLOW, PUT, READ, SYNC, Stream, Table, WRITE};
use crate::interpose::{errno, is_hooked, never_unwinding, own_task, set_errno};
use crate::locks::waiting::HOLDER_CANNOT_RUN;
use crate::owned::{Hold, exit, stack_position, stop};

/// glibc has fewer than this many tables that a program's stream can have.
const MOST_TABLES: usize = 16;

/// A table that we have changed, and what it had.
struct Changed {
    address: usize,
    originals: [usize; ENTRIES],
}

/// The first two are those for narrow and for wide files.
static CHANGED: [OnceLock<Changed>; MOST_TABLES] = [const { OnceLock::new() }; MOST_TABLES];

// Our own, by their exported names.
unsafe extern "C-unwind" {
    fn read(fd: c_int, start: usize, length: usize) -> isize;
    fn write(fd: c_int, start: usize, length: usize) -> isize;
}

fn find(table: Table) -> Option<&'static Changed> {
    CHANGED.iter().map_while(OnceLock::get).find(|changed| changed.address == table.addr())
}

/// Takes over the tables of ordinary streams.
#[inline]
pub(crate) fn take_over_files() {
    if CHANGED[1].get().is_none() {
        let tables = inside(stream::file_tables).iter();
        // SAFETY: they are glibc's.
        tables.for_each(|&table| _ = unsafe { change(ptr::with_exposed_provenance(table)) });
    }
}

/// Takes over the table of `stream`, and returns whether that has worked.
pub(super) fn take_over(stream: Stream) -> bool {
    take_over_files();
    // SAFETY: it is glibc's.
    find(stream.table()).is_some() && IS_CHANGEABLE.load(Relaxed)
        || unsafe { change(stream.table()) }
}

static IS_CHANGEABLE: AtomicBool = AtomicBool::new(true);

/// # Safety
/// `table` is one of glibc's.
#[cold]
unsafe fn change(table: Table) -> bool {
    static CHANGING: Mutex<()> = Mutex::new(());
    macro_rules! entries {
        ($($index:literal)*) => { [$(($index, enter::<$index> as Entry)),*] };
    }

    inside(|| {
        let _changing = CHANGING.lock().unwrap_or_else(PoisonError::into_inner);
        if find(table).is_some() {
            return IS_CHANGEABLE.load(Relaxed);
        }
        let Some(free) = CHANGED.iter().find(|changed| changed.get().is_none()) else {
            return false;
        };
        // SAFETY: as the caller promises. Our entries call the originals, which are recorded first.
        let is_changed = unsafe {
            let originals = (*table).each_ref().map(|entry| entry.load(Acquire));
            free.get_or_init(|| Changed { address: table.addr(), originals });
            stream::replace(table, entries!(3 4 5 6 7 8 9 10 11 12 14 15).into_iter())
        };
        if !is_changed && IS_CHANGEABLE.swap(false, Relaxed) {
            cokern::report(format_args!(
                "glibc's tables cannot be changed, so stdio will block the thread"
            ));
        }
        is_changed
    })
}

/// Stands in for entry `INDEX` of every table. It may be jumped out of, so it has no destructors.
unsafe extern "C-unwind" fn enter<const INDEX: usize>(
    stream: Stream,
    a: usize,
    b: usize,
    c: usize,
    d: usize,
    e: usize,
) -> i64 {
    // SAFETY: glibc has passed the arguments of this entry. The task is used only in this call.
    unsafe {
        // A wide stream also has a second table, which is the one for wide files.
        let changed = find(stream.table()).or(CHANGED[1].get()).unwrap_unchecked();
        let original =
            || mem::transmute::<usize, Entry>(changed.originals[INDEX])(stream, a, b, c, d, e);
        if !never_unwinding(|| holding::await_turn(stream)) {
            return go_around(stream, INDEX, a, b);
        }
        let is_on_descriptor =
            CHANGED[0].get().is_some_and(|file| file.originals[READ] == changed.originals[READ]);
        // A cookie's function could suspend a coroutine, which another task might then resume.
        let stays_with_task = is_on_descriptor || Frame::current().is_some_and(Frame::is_task);
        let Some(task) = own_task().filter(|_| stays_with_task && !holding::is_exiting()) else {
            return original();
        };
        let hold = Hold { stream, position: Some(stack_position()) };
        holding::hold(task, hold);
        let result = match INDEX {
            READ if is_on_descriptor && may_wait(stream) => read(stream.descriptor(), a, b) as i64,
            WRITE if is_on_descriptor && may_wait(stream) => write_all(stream, a, b),
            _ => original(),
        };
        holding::release(task, hold);
        exit::divert_if_due();
        result
    }
}

/// Whether the stream's reads and writes should go through the hook.
fn may_wait(stream: Stream) -> bool {
    let fd = stream.descriptor();
    // `syslog` copies to standard error in this way, under a lock that belongs to the thread.
    let is_under_lock = fd == libc::STDERR_FILENO && stream.is_temporary();
    if is_under_lock || !is_hooked() {
        return false;
    }
    let code = errno();
    let waits = match sys::kind(fd) {
        // glibc keeps track of the position in other devices, and in files.
        // SAFETY: takes no pointer.
        Ok(libc::S_IFCHR) => unsafe { libc::lseek(fd, 0, libc::SEEK_CUR) < 0 },
        Ok(kind) => ![libc::S_IFREG, libc::S_IFDIR, libc::S_IFBLK].contains(&kind),
        Err(_) => false,
    };
    set_errno(code);
    waits
}

/// Returns how many bytes were written before the end, or an error.
///
/// # Safety
/// `start` has `length` bytes.
unsafe fn write_all(stream: Stream, start: usize, length: usize) -> i64 {
    let mut done = 0;
    while done < length {
        // SAFETY: as the caller promises.
        let Ok(more) =
            usize::try_from(unsafe { write(stream.descriptor(), start + done, length - done) })
        else {
            stream.set_error();
            break;
        };
        done += more;
    }
    done as i64
}

/// For a caller that cannot wait for the task that holds `stream`, such as the host between two steps.
/// What it writes goes straight to the descriptor.
///
/// # Safety
/// `a` and `b` are the arguments of entry `index`.
#[cold]
unsafe fn go_around(stream: Stream, index: usize, a: usize, b: usize) -> i64 {
    let (is_plain, byte) = (stream.descriptor() >= 0 && !stream.is_wide(), a as u8);
    // SAFETY: as the caller promises.
    unsafe {
        match index {
            SYNC => 0,
            OVERFLOW if a as c_int == libc::EOF => 0,
            OVERFLOW if is_plain => {
                match write_all(stream, (&raw const byte).expose_provenance(), 1) {
                    1 => byte.into(),
                    _ => libc::EOF.into(),
                }
            }
            PUT if is_plain => write_all(stream, a, b),
            _ => stop("a call of stdio", HOLDER_CANNOT_RUN),
        }
    }
}
