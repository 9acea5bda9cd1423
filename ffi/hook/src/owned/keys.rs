//! A task's values for pthread's keys. glibc makes the keys, and keeps the values of threads.

#![allow(unsafe_code)]

use core::cell::RefCell;
use core::ffi::c_void;
use core::ops::ControlFlow;
use core::ptr;
use core::sync::atomic::{
    AtomicBool, AtomicUsize, Ordering::Acquire, Ordering::Relaxed, Ordering::Release,
};

use cokern_ffi::context::inside;
use cokern_ffi::sys::loader;

pub(crate) type Destructor = unsafe extern "C-unwind" fn(*mut c_void);

/// `PTHREAD_KEYS_MAX` and `PTHREAD_DESTRUCTOR_ITERATIONS`.
const KEYS: usize = 1024;
const DESTRUCTOR_ROUNDS: usize = 4;

/// A value below this is a flag or a count, not a pointer.
const LEAST_POINTER: usize = 4096;

struct Key {
    /// Odd while the key exists. A value that was stored under another number is stale.
    generation: AtomicUsize,
    destructor: AtomicUsize,
}

static TABLE: [Key; KEYS] =
    [const { Key { generation: AtomicUsize::new(0), destructor: AtomicUsize::new(0) } }; KEYS];

static HAS_STARTED: AtomicBool = AtomicBool::new(false);

pub(crate) fn created(key: usize, destructor: Option<Destructor>) {
    if let Some(key) = TABLE.get(key) {
        key.destructor.store(destructor.map_or(0, |destructor| destructor as usize), Relaxed);
        key.generation.store((key.generation.load(Relaxed) + 2) | 1, Release);
    }
}

pub(crate) fn deleting(key: usize) {
    TABLE.get(key).inspect(|key| _ = key.generation.fetch_and(!1, Release));
}

/// Leaves to glibc the keys that a sanitizer or an allocator has made so far. Those are about the
/// thread, and a sanitizer asks for one from within every use of a thread-local variable of ours.
pub(crate) fn start() {
    // SAFETY: the handle is valid.
    let address =
        |name| unsafe { loader::symbol(libc::RTLD_DEFAULT, name) }.map_or(0, |at| at.addr().get());
    let (malloc, glibc) = (address(c"malloc"), address(c"gnu_get_libc_version"));
    loader::find_object::<(), _>(|object| {
        if loader::is_in(object, malloc) && !loader::is_in(object, glibc) {
            (0..KEYS)
                .filter(|&key| loader::is_in(object, TABLE[key].destructor.load(Relaxed)))
                .for_each(deleting);
        }
        ControlFlow::Continue(())
    });
    HAS_STARTED.store(true, Relaxed);
}

/// Whether tasks have values of their own for `key`. It uses no thread-local variable.
#[inline]
pub(crate) fn is_for_tasks(key: usize) -> bool {
    HAS_STARTED.load(Relaxed) && generation(key).is_some()
}

/// `None` for a key that is left to glibc.
#[inline]
fn generation(key: usize) -> Option<usize> {
    Some(TABLE.get(key)?.generation.load(Acquire)).filter(|generation| generation % 2 == 1)
}

#[derive(Clone, Copy, Default)]
struct Value {
    generation: usize,
    pointer: *mut c_void,
}

impl Value {
    fn destructor(self, key: usize) -> Option<Destructor> {
        let address = TABLE[key].destructor.load(Relaxed);
        let is_live = !self.pointer.is_null() && generation(key) == Some(self.generation);
        // SAFETY: it is zero, or was stored from this type.
        is_live.then(|| unsafe { core::mem::transmute::<usize, Option<Destructor>>(address) })?
    }
}

/// Indexed by key.
#[derive(Default)]
pub(crate) struct Values(RefCell<Vec<Value>>);

/// Values of ended tasks that the thread's compiled variables still use, with their keys.
struct Inherited(RefCell<Vec<(usize, Value)>>);

thread_local!(static INHERITED: Inherited = const { Inherited(RefCell::new(Vec::new())) });

impl Values {
    #[inline]
    pub(crate) fn get(&self, key: usize) -> Option<*mut c_void> {
        let generation = generation(key)?;
        // A signal handler may have interrupted `set`.
        let value = self.0.try_borrow().ok().and_then(|values| values.get(key).copied());
        Some(value.filter(|value| value.generation == generation).unwrap_or_default().pointer)
    }

    /// Returns whether there was memory for it.
    pub(crate) fn set(&self, key: usize, pointer: *mut c_void) -> Option<bool> {
        let value = Value { generation: generation(key)?, pointer };
        // Inside, an allocator that has keys of its own uses the thread's.
        Some(inside(|| {
            let mut values = self.0.borrow_mut();
            let length = values.len().max(key + 1);
            let more = length - values.len();
            let reserved = values.try_reserve(more).is_ok();
            if reserved {
                values.resize(length, Value::default());
                values[key] = value;
            }
            reserved
        }))
    }

    /// Calls the destructors, as at the end of a thread.
    #[inline]
    pub(crate) fn destroy(&self) {
        for _ in 0..DESTRUCTOR_ROUNDS {
            let count = self.0.borrow().len();
            if (0..count).filter(|&key| self.destroy_one(key)).count() == 0 {
                return;
            }
        }
    }

    fn destroy_one(&self, key: usize) -> bool {
        let value = core::mem::take(&mut self.0.borrow_mut()[key]);
        let Some(destructor) = value.destructor(key) else { return false };
        if inside(|| is_tied_to_thread(value.pointer, destructor)) {
            leave_to_thread(key, value);
        } else {
            // SAFETY: the program has given this destructor for this key.
            unsafe { destructor(value.pointer) };
        }
        true
    }
}

/// Many libraries keep their state in `__thread` variables, and set a key only to hear when the thread
/// ends. The other tasks share those variables, so such a destructor must wait.
///
/// It shows in the value, which points into the library's variables or is held by one of them. In a
/// library that has any, a mere flag counts too.
fn is_tied_to_thread(value: *mut c_void, destructor: Destructor) -> bool {
    let (mut is_program, frees) = (true, destructor as usize == libc::free as *const () as usize);
    let tied = loader::find_object(|object| {
        let is_library = !core::mem::take(&mut is_program);
        let has_destructor = loader::is_in(object, destructor as usize);
        let start = object.dlpi_tls_data.cast::<usize>();
        let size = loader::segments(object, libc::PT_TLS).next().filter(|_| !start.is_null());
        let Some(size) = size.map(|segment| segment.len()) else {
            return ControlFlow::Continue(());
        };
        // SAFETY: the block is this thread's, and has that size.
        let mut words =
            (0..size / size_of::<usize>()).map(|at| unsafe { start.add(at).read_unaligned() });
        let tied = match value.addr() {
            ..LEAST_POINTER => is_library && has_destructor,
            address => {
                (start.addr()..start.addr() + size).contains(&address)
                    // With `free` for a destructor, the variable may be anyone's.
                    || (has_destructor || frees) && words.any(|word| word == address)
            }
        };
        if tied { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    });
    tied.is_some()
}

/// Keeps `value` until the thread ends, or until its variables have let go of it.
fn leave_to_thread(key: usize, value: Value) {
    let is_loose = |(key, old): &mut (usize, Value)| {
        old.destructor(*key).is_none_or(|destructor| !is_tied_to_thread(old.pointer, destructor))
    };
    let loose = inside(|| {
        INHERITED.try_with(|Inherited(values)| {
            let mut values = values.borrow_mut();
            values.retain(|(other, old)| (*other, old.pointer) != (key, value.pointer));
            let loose: Vec<_> = values.extract_if(.., is_loose).collect();
            values.push((key, value));
            loose
        })
    });
    destroy_all(loose.unwrap_or_else(|_| vec![(key, value)]));
}

fn destroy_all(values: Vec<(usize, Value)>) {
    for (key, value) in values {
        // SAFETY: the program has given this destructor for this key.
        value.destructor(key).inspect(|destructor| unsafe { destructor(value.pointer) });
    }
}

impl Drop for Inherited {
    /// Hands each value to glibc, whose turn comes next. So it is not destroyed at `exit`, nor twice.
    fn drop(&mut self) {
        for (index, value) in self.0.take() {
            let key = index as libc::pthread_key_t;
            // SAFETY: the key exists, if it has a destructor.
            unsafe {
                match value.destructor(index).map(|_| libc::pthread_getspecific(key)) {
                    Some(own) if own.is_null() => _ = libc::pthread_setspecific(key, value.pointer),
                    Some(own) if !ptr::eq(own, value.pointer) => destroy_all(vec![(index, value)]),
                    _ => {}
                }
            }
        }
    }
}
