use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use cokern::kernel::Priority;
use cokern::{Cx, Error, Failure, Kernel};
use cokern_mock::Mock;
use cokern_os::runtime::{JobHandle, Runtime};
use cokern_os::sync::{Caller, bounded};

use crate::backend::Backend;
use crate::support::{LONG, SHORT, hold_until, join, runtime, this_thread};

#[test]
fn a_job_starts_on_its_chosen_core_and_stays_there() {
    let runtime = runtime(3);
    assert_eq!((runtime.cores(), runtime.current_core()), (3, None));
    for core in 0..3 {
        let handle = runtime.handle().clone();
        let job = runtime.job().core(core).name("resident").spawn(move |cx| {
            let home = thread::current().id();
            cx.sleep(SHORT).unwrap();
            assert_eq!(thread::current().id(), home);
            (handle.current_core(), cx.tasks().next().unwrap().name().to_owned())
        });
        assert_eq!(join(job.unwrap()), (Some(core), "resident".into()));
    }
}

#[test]
fn idle_cores_steal_from_one_that_never_yields() {
    let runtime = runtime(4);
    let (handle, running) = (runtime.handle().clone(), Arc::new(AtomicUsize::new(0)));
    let parent = runtime.job().core(0).spawn(move |_| {
        // Each keeps its core until all three run, so each needs a thief of its own.
        let jobs = [(); 3].map(|()| {
            let (running, here) = (Arc::clone(&running), handle.clone());
            let job = handle.spawn(move |_| {
                running.fetch_add(1, SeqCst);
                hold_until(|| running.load(SeqCst) == 3);
                here.current_core().unwrap()
            });
            job.unwrap()
        });
        jobs.map(join)
    });
    let mut thieves = join(parent.unwrap());
    thieves.sort_unstable();
    assert_eq!(thieves, [1, 2, 3]);
}

#[test]
fn a_core_that_is_never_idle_still_starts_jobs() {
    let runtime = runtime(1);
    let busy = runtime.spawn(|cx| while cx.yield_now().is_ok() {}).unwrap();
    assert_eq!(join(runtime.spawn(|_| 1).unwrap()), 1);
    busy.cancel();
    join(busy);
}

/// Blocks core 0 until the result is dropped, so that jobs queue up behind it.
fn hold_core(runtime: &Runtime) -> mpsc::Sender<()> {
    let ((release, released), (held, is_held)) = (mpsc::channel::<()>(), mpsc::channel());
    runtime.job().core(0).spawn(move |_| (held.send(()), released.recv())).unwrap().detach();
    is_held.recv().unwrap();
    release
}

/// Queues 400 jobs on core 0, so slow that few run between two polls. Each returns how many tasks
/// were live when it ran.
fn queue_slow_jobs(runtime: &Runtime) -> Vec<JobHandle<usize>> {
    let slow = |cx: &Cx| {
        thread::sleep(Duration::from_micros(500));
        cx.counters().live
    };
    Vec::from_iter((0..400).map(|_| runtime.job().core(0).spawn(slow).unwrap()))
}

#[test]
fn bound_jobs_become_tasks_only_as_fast_as_they_run() {
    let runtime = runtime(1);
    let hold = hold_core(&runtime);
    let jobs = queue_slow_jobs(&runtime);
    drop(hold);
    let most = jobs.into_iter().map(join).max().unwrap();
    assert!(most < 100, "{most} tasks were live at once");
}

#[test]
fn a_shutdown_runs_every_bound_job_and_few_at_a_time() {
    let runtime = runtime(1);
    let hold = hold_core(&runtime);
    let (jobs, handle) = (queue_slow_jobs(&runtime), runtime.handle().clone());
    let shutdown = thread::spawn(|| runtime.shutdown(LONG));
    hold_until(|| handle.spawn(|_| ()).is_err());
    drop(hold);
    shutdown.join().unwrap().unwrap();
    let most = jobs.into_iter().map(join).max().unwrap();
    assert!(most < 100, "{most} tasks were live at once");
}

#[test]
fn bound_jobs_that_never_end_hold_up_no_later_job() {
    let runtime = runtime(1);
    for priority in [Priority::Low, Priority::Normal, Priority::High] {
        for _ in 0..100 {
            let job = || runtime.job().core(0).priority(priority);
            job().spawn(|cx| cx.sleep(Duration::MAX)).unwrap().detach();
            job().spawn(|cx| while cx.yield_now().is_ok() {}).unwrap().detach();
        }
    }
    let last = runtime.job().core(0).spawn(|cx| cx.counters().live).unwrap();
    assert_eq!(join(last), 601);
}

#[test]
fn neither_a_cancel_nor_a_stealable_job_waits_for_all_bound_jobs() {
    let runtime = runtime(1);
    let ran = Arc::new(AtomicUsize::new(0));
    let [before_cancel, before_stealable] = [ran.clone(), ran.clone()];
    let sleep = move |cx: &Cx| (cx.sleep(Duration::MAX), before_cancel.load(SeqCst)).1;
    let sleeper = runtime.job().core(0).spawn(sleep).unwrap();
    let hold = hold_core(&runtime);
    for _ in 0..1000 {
        let ran = ran.clone();
        runtime.job().core(0).spawn(move |_| ran.fetch_add(1, SeqCst)).unwrap().detach();
    }
    let stealable = runtime.spawn(move |_| before_stealable.load(SeqCst)).unwrap();
    sleeper.cancel();
    drop(hold);
    let waited_for = [join(sleeper), join(stealable)];
    assert!(waited_for.iter().all(|&jobs| jobs < 200), "{waited_for:?}");
}

#[test]
fn a_task_joins_and_cancels_a_job_on_another_core() {
    let runtime = runtime(2);
    let sleeper = runtime.job().core(1).spawn(|cx| cx.sleep(Duration::MAX)).unwrap();
    let canceller = runtime.job().core(0).spawn(move |cx| {
        assert_eq!(cx.timeout(SHORT, || sleeper.wait(cx)), Err(Error::TimedOut));
        let sleeper = sleeper.try_join().unwrap_err();
        sleeper.cancel();
        sleeper.wait(cx).unwrap();
        sleeper.try_join().unwrap().unwrap()
    });
    assert_eq!(join(canceller.unwrap()), Err(Error::Cancelled));
}

#[test]
fn a_job_cancelled_before_its_start_runs_cancelled() {
    let (runtime, go) = (runtime(1), Arc::new(AtomicBool::new(false)));
    let (released, (started, has_started)) = (Arc::clone(&go), bounded(0));
    let hog = move |cx: &Cx| started.send(cx, ()).map(|()| hold_until(|| released.load(SeqCst)));
    runtime.spawn(hog).unwrap().detach();
    has_started.recv(this_thread()).unwrap();
    let job = runtime.spawn(|cx| cx.sleep(Duration::MAX)).unwrap();
    job.cancel();
    assert_eq!(job.wait(Caller::thread_for(SHORT)), Err(Error::TimedOut));
    go.store(true, SeqCst);
    assert_eq!(join(job), Err(Error::Cancelled));
}

#[test]
fn a_panic_reaches_the_joiner_and_the_kernels_counters() {
    let runtime = runtime(1);
    let failure = runtime.spawn(|_| std::panic::panic_any(7u8)).unwrap().join(this_thread());
    let Err::<(), _>(Failure::Panicked(panic)) = failure else { panic!("{failure:?}") };
    assert_eq!(panic.into_payload().downcast_ref(), Some(&7u8));
    assert_eq!(join(runtime.spawn(|cx| cx.counters().failed).unwrap()), 1);
}

#[test]
fn an_impossible_job_is_refused_with_its_cause() {
    let runtime = runtime(1);
    assert_eq!(runtime.job().core(1).spawn(|_| {}).unwrap_err().error, Error::InvalidInput);
    let named = runtime.job().name("n".repeat(129)).spawn(|_| {});
    assert_eq!(named.unwrap_err().error, Error::NameTooLong);
    let huge = runtime.job().stack_size(usize::MAX).spawn(|_| {}).unwrap();
    assert!(matches!(huge.join(this_thread()), Err(Failure::Error(Error::OutOfMemory))));
}

#[test]
fn a_runtime_that_cannot_start_leaves_no_core_running() {
    for cores in [0, usize::MAX] {
        assert_eq!(
            Runtime::builder().cores(cores).start(Backend::new).err(),
            Some(Error::InvalidInput)
        );
    }
    let alive = Arc::new(());
    let witness = Arc::clone(&alive);
    let started = Runtime::builder().cores(3).start_with(move |core| {
        let (kernel, witness) = (Kernel::new(Mock::new()), Arc::clone(&witness));
        kernel.spawn(move |cx| (cx.sleep(Duration::MAX), witness))?.detach();
        if core == 2 { Err(Error::Unsupported) } else { Ok(kernel) }
    });
    assert_eq!(started.err(), Some(Error::Unsupported));
    assert_eq!(Arc::strong_count(&alive), 1);
}

#[test]
fn pinning_works_or_is_refused() {
    let started = Runtime::builder().cores(2).pin(true).start(Backend::new);
    let answer = started.map(|runtime| join(runtime.job().core(1).spawn(|_| 7).unwrap()));
    assert_eq!(
        answer,
        if cfg!(any(linux_calls, windows)) { Ok(7) } else { Err(Error::Unsupported) }
    );
}
