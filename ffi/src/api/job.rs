//! Jobs: functions that can pause, for libraries that have no kernel.

#![allow(unsafe_code)]

use core::cell::Cell;
use core::ffi::{c_int, c_uint, c_void};
use core::ptr;

use cokern::pausable::{JobCx, JobPool, Paused, Progress};
use cokern::poller::{Interest, Source};

use super::options::{cokern_entry, stack_size_or_default};
use crate::context::{Fork, Frame, Job, Preserved, Role, Task, switching, with_job_caller};
use crate::handle::{self, Memory};
use crate::status::{Errno, Result, code, required, status};
use crate::sys;

/// A bounded set of coroutines to run jobs on. A job is never part of a task, so its libc calls
/// block the thread.
pub struct cokern_job_pool(JobPool);

/// A job that has paused.
pub struct cokern_job(Cell<Option<Paused<()>>>);

/// Something that a job waits on.
#[repr(C)]
pub struct cokern_source {
    /// A number that the job and its caller agree on, such as a descriptor.
    pub source: u64,
    /// In which ways; 0 if the job no longer waits on it.
    pub interest: c_uint,
}

/// The most sources that a job can have.
pub const COKERN_MAX_SOURCES: usize = 16;
const _: () = assert!(COKERN_MAX_SOURCES == cokern::pausable::MAX_SOURCES);

/// Makes a pool of up to `capacity` coroutines, `prefill` of them now. `stack_size` may be 0.
#[unsafe(no_mangle)]
pub extern "C" fn cokern_job_pool_new(
    pool: Option<&mut *mut cokern_job_pool>,
    capacity: usize,
    prefill: usize,
    stack_size: usize,
) -> c_int {
    handle::create(pool, || {
        let pool = JobPool::with_stack_size(capacity, stack_size_or_default(stack_size));
        pool.preallocate(prefill)?;
        Ok(cokern_job_pool(pool))
    })
}

/// Frees the pool. Its paused jobs stay valid.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cokern_job_pool_free(pool: *mut cokern_job_pool) -> c_int {
    // SAFETY: the header's contract.
    unsafe { handle::destroy(pool) }
}

/// Calls `advance` to run the job in `place`. Unless the job pauses again, frees it and sets
/// `place` to null.
unsafe fn advance(
    place: *mut *mut cokern_job,
    advance: impl FnOnce(Option<Paused<()>>) -> Result<Progress<()>>,
) -> Result {
    // SAFETY: the header's contract.
    unsafe {
        let job = handle::open(*required(place.as_ref())?)?;
        job.check_alone()?;
        let caller = Task::current().map(|task| (task, sys::origin()));
        let progress = with_job_caller(|| advance(job.0.take()));
        // A job has no task, so a `fork` in it could not mark the task that called us.
        if let Some((task, _)) = caller.filter(|(_, origin)| origin.check().is_err()) {
            task.set_fork(Fork::InChild);
        }
        match progress {
            Ok(Progress::Paused(paused)) => job.0.set(Some(paused)),
            ended => {
                *place = ptr::null_mut();
                job.free().and(ended).map(drop)?;
            }
        }
    }
    Ok(())
}

/// Runs `entry` until it pauses, which sets `job`, or returns, which sets it to NULL.
///
/// `-ENOBUFS`: every coroutine of the pool has a job.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cokern_job_start(
    pool: *mut cokern_job_pool,
    job: *mut *mut cokern_job,
    entry: cokern_entry,
    arg: *mut c_void,
) -> c_int {
    // SAFETY: the header's contract.
    status(|| unsafe {
        let (pool, entry, start) =
            (handle::open(pool)?.0.clone(), required(entry)?, Preserved::inherited());
        let body = move |cx: &JobCx<'_>| {
            let job = Job { cx, blocks: Cell::new(0) };
            Frame::new(ptr::null(), Role::Job((&raw const job).cast())).run(&start, || entry(arg));
        };
        let place = required(job.as_mut())?;
        *place = Memory::HEAP.handle(|_| Ok(cokern_job(Cell::new(None))))?;
        advance(job, |_| Ok(pool.start(body)?))
    })
}

/// Runs `*job` until it pauses again, or returns, which sets `job` to NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cokern_job_resume(job: *mut *mut cokern_job) -> c_int {
    // SAFETY: the header's contract.
    status(|| unsafe { advance(job, |paused| required(paused).map(Paused::resume)) })
}

/// Runs `job` to its end, with each pause failing, and frees it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cokern_job_cancel(mut job: *mut cokern_job) -> c_int {
    // SAFETY: the header's contract.
    status(|| unsafe {
        advance(&mut job, |paused| required(paused).map(Paused::cancel).map(Progress::Finished))
    })
}

/// Lists what `job` waits on or, with `changes`, what has been removed and then what has been added
/// since the pause before. `count` gives the room in `list`, and gets the number of entries.
///
/// `-ENOBUFS`: there are more than that. Twice `COKERN_MAX_SOURCES` is always enough.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cokern_job_sources(
    job: *mut cokern_job,
    changes: bool,
    list: *mut cokern_source,
    count: Option<&mut usize>,
) -> c_int {
    status(|| {
        // SAFETY: the header's contract.
        let (job, count) = (unsafe { handle::open(job) }?, required(count)?);
        required((*count == 0 || !list.is_null()).then_some(()))?;
        let paused = job.0.take().ok_or(Errno(code::EBUSY))?;
        let room = core::mem::take(count);
        let add = |(Source(source), interest): (Source, Interest)| {
            if *count < room {
                // SAFETY: the header's contract.
                unsafe {
                    list.add(*count)
                        .write(cokern_source { source, interest: interest.bits().into() })
                };
            }
            *count += 1;
        };
        match changes {
            true => paused
                .removed()
                .map(|source| (source, Interest::empty()))
                .chain(paused.added())
                .for_each(add),
            false => paused.sources().for_each(add),
        }
        job.0.set(Some(paused));
        if *count > room { Err(Errno(code::ENOBUFS)) } else { Ok(()) }
    })
}

fn own_job<'a>() -> Result<&'a Job<'a>> {
    // SAFETY: the job outlives its frame, and this file keeps neither past the call from C.
    unsafe {
        match Frame::current().map(Frame::role) {
            Some(Role::Job(job)) => Ok(&*job.cast()),
            _ => Err(Errno(code::EPERM)),
        }
    }
}

/// Returns to whoever started or resumed the calling job, until they resume it.
///
/// `-ECANCELED`: the job is cancelled, and must return. `-EPERM`: the caller is not a job.
#[unsafe(no_mangle)]
pub extern "C" fn cokern_job_pause() -> c_int {
    status(|| {
        let job = own_job()?;
        let _block = (job.blocks.get() > 0).then(|| job.cx.block_pause());
        Ok(switching(|| job.cx.pause())?)
    })
}

/// Opens or closes a section of the calling job in which a pause does nothing. Sections nest.
#[unsafe(no_mangle)]
pub extern "C" fn cokern_job_block_pause(block: bool) -> c_int {
    status(|| {
        let blocks = &own_job()?.blocks;
        required(blocks.get().checked_add_signed(if block { 1 } else { -1 }))
            .map(|depth| blocks.set(depth))
    })
}

/// Says that the calling job waits on `source` or, with an `interest` of 0, that it no longer does.
#[unsafe(no_mangle)]
pub extern "C" fn cokern_job_watch(source: u64, interest: c_uint) -> c_int {
    status(|| {
        let (job, interest) = (own_job()?, super::poller::interest(interest)?);
        match interest.is_empty() {
            true => _ = job.cx.remove_source(Source(source)),
            false => job.cx.add_source(Source(source), interest)?,
        }
        Ok(())
    })
}
