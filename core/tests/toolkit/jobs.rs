//! Jobs that pause.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::thread;

use cokern::Error;
use cokern::pausable::{JobCx, JobPool, JobPoolStorage, MAX_SOURCES, Paused, Progress};
use cokern::poller::{Interest, Source};
use cokern::stack::Unguarded;

use crate::support::{Log, on_drop};

const READ: Interest = Interest::READABLE;

fn paused<T>(progress: Progress<T>) -> Paused<T> {
    let Progress::Paused(job) = progress else { panic!("it has finished") };
    job
}

fn finished<T>(progress: Progress<T>) -> T {
    let Progress::Finished(value) = progress else { panic!("it has paused") };
    value
}

#[test]
#[allow(unsafe_code)]
fn an_exhausted_pool_says_so_until_a_job_finishes() {
    static STORAGE: JobPoolStorage<65536, 2> = JobPoolStorage::new();
    // SAFETY: these jobs need far less stack.
    let guard = unsafe { Unguarded::promise() };
    for pool in [JobPool::new(2), JobPool::new_in(&STORAGE, guard).unwrap()] {
        assert_eq!(JobPool::new_in(&STORAGE, guard).unwrap_err(), Error::NoStorage);
        assert_eq!([pool.preallocate(3), pool.preallocate(2)], [Err(Error::InvalidInput), Ok(())]);
        assert_eq!((pool.running(), pool.idle()), (0, 2));
        let [first, _second] = [(); 2].map(|()| paused(pool.start(|job| job.pause()).unwrap()));
        let refused = pool.start(|_| 7).unwrap_err();
        assert_eq!((refused.error, pool.running(), pool.idle()), (Error::Full, 2, 0));
        assert_eq!(finished(first.resume()), Ok(()));
        assert_eq!(finished(pool.start(refused.value).unwrap()), 7);
        assert_eq!((pool.running(), pool.idle()), (1, 1));
    }
}

#[test]
fn each_pause_reports_the_sources_and_their_changes() {
    let job = JobPool::new(1).start(|job| {
        (1..=4).try_for_each(|number| job.add_source(Source(number), READ))?;
        assert!(job.remove_source(Source(4)) && !job.remove_source(Source(4)));
        job.pause()?;
        job.remove_source(Source(1));
        job.add_source(Source(2), Interest::WRITABLE)?;
        job.remove_source(Source(3));
        job.add_source(Source(3), READ)?;
        job.add_source(Source(5), READ)?;
        job.pause()?;
        job.pause()
    });
    let view = |job: &Paused<_>| -> [Vec<u64>; 3] {
        let number = |(source, _): (Source, Interest)| source.0;
        let removed = job.removed().map(|source| source.0).collect();
        [job.sources().map(number).collect(), job.added().map(number).collect(), removed]
    };
    let job = paused(job.unwrap());
    assert_eq!(view(&job), [vec![1, 2, 3], vec![1, 2, 3], vec![]]);
    let job = paused(job.resume());
    assert_eq!(view(&job), [vec![2, 3, 5], vec![2, 3, 5], vec![1, 2, 3]]);
    assert_eq!(job.sources().next(), Some((Source(2), Interest::WRITABLE)));
    assert_eq!(view(&paused(job.resume())), [vec![2, 3, 5], vec![], vec![]]);
}

#[test]
fn sources_past_the_limit_are_refused() {
    let job = JobPool::new(1).start(|job| {
        (0..MAX_SOURCES as u64).for_each(|number| job.add_source(Source(number), READ).unwrap());
        [job.add_source(Source(99), READ), job.add_source(Source(0), Interest::empty())]
    });
    assert_eq!(finished(job.unwrap()), [Err(Error::Full), Err(Error::InvalidInput)]);
}

#[test]
fn blocks_on_pausing_nest() {
    let job = JobPool::new(1).start(|job| {
        let blocks = [job.block_pause(), job.block_pause()];
        blocks.into_iter().try_for_each(|_block| job.pause())?;
        job.add_source(Source(1), READ)?;
        job.pause()
    });
    let job = paused(job.unwrap());
    assert_eq!(job.sources().count(), 1);
    assert_eq!(finished(job.resume()), Ok(()));
}

#[test]
fn a_cancelled_or_dropped_job_runs_to_its_end() {
    let (pool, log) = (JobPool::new(1), Log::new());
    let start = || {
        let log = log.clone();
        let twice = move |job: &JobCx<'_>| log.push([job.pause(), job.pause()]);
        paused(pool.start(twice).unwrap())
    };
    start().cancel();
    drop(start());
    assert_eq!((log.take(), pool.running()), (vec![[Err(Error::Cancelled); 2]; 2], 0));
}

#[test]
fn a_panic_continues_in_the_caller_and_frees_the_coroutine() {
    let pool = JobPool::new(1);
    let job = paused(pool.start(|job| job.pause().map(|()| panic!("broken"))).unwrap());
    let panic = catch_unwind(AssertUnwindSafe(|| job.resume())).unwrap_err();
    assert_eq!((panic.downcast_ref(), pool.running(), pool.idle()), (Some(&"broken"), 0, 1));
}

#[test]
fn a_job_that_is_unwinding_cannot_pause() {
    let (pool, log) = (JobPool::new(1), Log::new());
    let own = log.clone();
    let broken = move |job: &JobCx<'_>| {
        let _clean_up = on_drop(|| own.push(job.pause()));
        panic!("broken")
    };
    let seen = catch_unwind(AssertUnwindSafe(|| pool.start(broken).map(|_| thread::panicking())));
    assert_eq!((seen.ok().map(Result::unwrap), log.take()), (None, vec![Err(Error::Panicking)]));
}

#[test]
fn a_job_can_start_another() {
    let pool = JobPool::new(2);
    let own = pool.clone();
    let outer = pool.start(move |job| {
        let inner = paused(own.start(|job| job.pause()).unwrap());
        job.pause().and(finished(inner.resume()))
    });
    assert_eq!(finished(paused(outer.unwrap()).resume()), Ok(()));
}

#[test]
fn a_function_that_does_not_fit_is_handed_back() {
    let (pool, large) = (JobPool::with_stack_size(1, 16 << 10), [1u8; 64 << 10]);
    assert_eq!(pool.start(move |_| large[9]).unwrap_err().error, Error::StackTooSmall);
    assert_eq!(pool.running(), 0);
}
