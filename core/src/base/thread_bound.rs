//! A handle that is `Send` and `Sync`, to a value that stays on its thread.

use alloc::collections::BTreeMap;
use alloc::rc::Rc;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::any::Any;
use core::cell::RefCell;
use core::marker::PhantomData;
use core::{fmt, mem};
use std::io::{self, Read, Write};
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::{Error, Result};

/// The keys of one thread's values whose handles have been dropped. Its address identifies the thread.
#[derive(Default)]
struct Dropped(Mutex<Vec<u64>>);

impl Dropped {
    fn keys(&self) -> MutexGuard<'_, Vec<u64>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[derive(Default)]
struct Values {
    by_key: BTreeMap<u64, Rc<dyn Any>>,
    last_key: u64,
    dropped: Arc<Dropped>,
}

std::thread_local!(static VALUES: RefCell<Values> = RefCell::default());

/// Drops this thread's values that have no handle any more.
fn drop_unused() {
    let unused = VALUES.try_with(|values| {
        let values = &mut *values.borrow_mut();
        let keys = mem::take(&mut *values.dropped.keys());
        keys.iter().map(|key| values.by_key.remove(key)).collect::<Vec<_>>()
    });
    // Outside the borrow, since a destructor may block, or drop another handle.
    drop(unused);
}

/// Lets a library that asks for `Send + Sync + 'static` hold a socket, a [`Cx`](crate::Cx) or any
/// other value that cannot leave its thread.
///
/// Only the handle moves. On another thread, every use fails with [`Error::WrongContext`]. Around a
/// stream it implements `Read` and `Write`, which park the calling task and are cancelled just as the
/// stream's own calls are.
///
/// Dropping it drops the value. If that happens on another thread, the value lasts until its own
/// thread next makes or drops a `ThreadBound`, or ends.
///
/// ```
/// use std::rc::Rc;
/// use cokern::{Error, ThreadBound};
///
/// let bound = ThreadBound::new(Rc::new(7));
/// assert_eq!(bound.with(|number| **number), Ok(7));
/// let elsewhere = std::thread::spawn(move || bound.with(|number| **number));
/// assert_eq!(elsewhere.join().unwrap(), Err(Error::WrongContext));
/// ```
pub struct ThreadBound<T> {
    key: u64,
    dropped: Arc<Dropped>,
    /// Invariant, since the value is looked up by its exact type.
    value: PhantomData<fn(T) -> T>,
}

impl<T: 'static> ThreadBound<T> {
    /// Keeps `value` on the calling thread.
    ///
    /// # Panics
    /// If the thread is ending, and its thread-locals have been destroyed.
    pub fn new(value: T) -> Self {
        drop_unused();
        VALUES.with_borrow_mut(|values| {
            values.last_key += 1;
            values.by_key.insert(values.last_key, Rc::new(value));
            Self { key: values.last_key, dropped: Arc::clone(&values.dropped), value: PhantomData }
        })
    }

    /// Calls `f` with the value. It may block, and other tasks may use the value meanwhile.
    ///
    /// # Errors
    /// [`Error::WrongContext`] on any thread but the value's own. `f` has then not run.
    pub fn with<R>(&self, f: impl FnOnce(&T) -> R) -> Result<R> {
        // A clone, since `f` must not block inside the borrow of a thread-local.
        let value = VALUES.try_with(|values| {
            let values = values.borrow();
            let is_own_thread = Arc::ptr_eq(&values.dropped, &self.dropped);
            values.by_key.get(&self.key).filter(|_| is_own_thread).cloned()
        });
        let value = value.ok().flatten().and_then(|value| value.downcast().ok());
        value.map(|value| f(&value)).ok_or(Error::WrongContext)
    }
}

impl<T> Drop for ThreadBound<T> {
    fn drop(&mut self) {
        self.dropped.keys().push(self.key);
        drop_unused();
    }
}

impl<T> fmt::Debug for ThreadBound<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ThreadBound").finish_non_exhaustive()
    }
}

// The calls on whole messages are passed on too, since a stream keeps those in step when they are
// given up halfway.
impl<T: 'static> Read for ThreadBound<T>
where
    for<'a> &'a T: Read,
{
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.with(|mut stream| stream.read(buffer))?
    }

    fn read_exact(&mut self, buffer: &mut [u8]) -> io::Result<()> {
        self.with(|mut stream| stream.read_exact(buffer))?
    }
}

impl<T: 'static> Write for ThreadBound<T>
where
    for<'a> &'a T: Write,
{
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        self.with(|mut stream| stream.write(data))?
    }

    fn write_vectored(&mut self, data: &[io::IoSlice<'_>]) -> io::Result<usize> {
        self.with(|mut stream| stream.write_vectored(data))?
    }

    fn write_all(&mut self, data: &[u8]) -> io::Result<()> {
        self.with(|mut stream| stream.write_all(data))?
    }

    fn write_fmt(&mut self, text: fmt::Arguments<'_>) -> io::Result<()> {
        self.with(|mut stream| stream.write_fmt(text))?
    }

    fn flush(&mut self) -> io::Result<()> {
        self.with(|mut stream| stream.flush())?
    }
}
