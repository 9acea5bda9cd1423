//! The pool of worker tasks.

#![allow(unsafe_code)]

use core::ffi::{c_int, c_void};

use cokern::pool::Pool;

use super::options::{cokern_entry, stack_size_or_default, task_body};
use crate::context::{blocking, inside, with_task};
use crate::handle;
use crate::status::status;

/// Runs up to a set number of functions at a time, on tasks that are made on demand, reused, and
/// retired when idle. Each function starts as a new task would, with no locals and no deadline.
pub struct cokern_pool(Pool);

/// Makes a pool on the caller's kernel. `stack_size` may be 0.
#[unsafe(no_mangle)]
pub extern "C" fn cokern_pool_new(
    pool: Option<&mut *mut cokern_pool>,
    capacity: usize,
    stack_size: usize,
) -> c_int {
    let cx = with_task(|task| Ok(task.cx.clone()));
    handle::create(pool, || {
        let builder = Pool::builder(capacity).stack_size(stack_size_or_default(stack_size));
        Ok(cokern_pool(builder.start_cancelled_jobs().build(&cx?)?))
    })
}

/// Blocks until the pool has room, and queues `entry`.
///
/// `-EAGAIN`: the pool is full and the caller runs in it, so it could wait for ever.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cokern_pool_submit(
    pool: *mut cokern_pool,
    entry: cokern_entry,
    arg: *mut c_void,
) -> c_int {
    status(|| {
        // SAFETY: the header's contract.
        let (pool, body) = unsafe { (handle::open(pool)?, task_body(entry, arg)?) };
        blocking(|cx| pool.0.submit(cx, body).map(drop))
    })
}

/// `cokern_pool_submit`, or `-EAGAIN` if that would wait. The caller need not be a task.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cokern_pool_try_submit(
    pool: *mut cokern_pool,
    entry: cokern_entry,
    arg: *mut c_void,
) -> c_int {
    status(|| {
        // SAFETY: the header's contract.
        let (pool, body) = unsafe { (handle::open(pool)?, task_body(entry, arg)?) };
        Ok(inside(|| pool.0.try_submit(body).map(drop))?)
    })
}

/// Blocks until all that was submitted has finished. `-EAGAIN`: the caller runs in the pool.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cokern_pool_wait(pool: *mut cokern_pool) -> c_int {
    // SAFETY: the header's contract.
    unsafe { handle::with(pool, |pool| blocking(|cx| pool.0.wait(cx))) }
}

/// Changes the capacity. Lowering it stops nothing that is running.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cokern_pool_resize(pool: *mut cokern_pool, capacity: usize) -> c_int {
    // SAFETY: the header's contract.
    unsafe { handle::with(pool, |pool| Ok(inside(|| pool.0.set_capacity(capacity))?)) }
}

/// Cancels every function that has been submitted. One that has not started is still called, already
/// cancelled, so that it can free its argument. The pool stays open.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cokern_pool_cancel(pool: *mut cokern_pool) -> c_int {
    // SAFETY: the header's contract.
    unsafe { handle::with_inside(pool, |pool| pool.0.cancel_all()) }
}

/// Frees the pool. What was submitted still runs to its end.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cokern_pool_free(pool: *mut cokern_pool) -> c_int {
    // SAFETY: the header's contract.
    unsafe { handle::destroy(pool) }
}
