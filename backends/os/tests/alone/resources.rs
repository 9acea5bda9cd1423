use std::thread;
use std::time::Duration;

use cokern::{Cx, Error};
use cokern_os::runtime::{Pool, Runtime};
use cokern_os::sync::{Caller, bounded};

use crate::backend::Backend;
use crate::support::{passes_in_child, resident_bytes};

#[test]
fn memory_stays_level_when_jobs_are_made_on_one_core_and_end_on_another() {
    passes_in_child(|| {
        let runtime = Runtime::builder().cores(2).start(Backend::new).unwrap();
        let (handle, pool) = (runtime.clone(), Pool::new(&runtime, 64));
        let producer = move |cx: &Cx| {
            let round = || {
                for _ in 0..100 {
                    let job = |cx: &Cx| (cx.waker(), vec![1u8; 200]);
                    let bound = [(); 100].map(|()| handle.job().core(1).spawn(job).unwrap());
                    (0..100).for_each(|_| drop(pool.submit(cx, job).unwrap()));
                    // Half of the wakers, and so of the stacks, are last held on this core.
                    bound.into_iter().for_each(|job| drop(job.join(cx).unwrap()));
                }
                resident_bytes()
            };
            [(); 6].map(|()| round())
        };
        let [warm, .., end] =
            runtime.job().core(0).spawn(producer).unwrap().join(Caller::thread()).unwrap();
        // A leak of one small allocation for each of the 100,000 jobs would be 3 MB.
        assert!(end < warm + (2 << 20), "{warm} bytes grew to {end}");
    });
}

#[test]
fn an_idle_runtime_uses_no_processor() {
    passes_in_child(|| {
        let runtime = Runtime::builder().cores(2).start(Backend::new).unwrap();
        let (sender, receiver) = bounded(1);
        runtime.spawn(move |cx| receiver.iter(cx).count()).unwrap().detach();
        (0..100).for_each(|n| sender.send(Caller::thread(), n).unwrap());
        let used = || cpu_time::ProcessTime::now().as_duration();
        thread::sleep(Duration::from_millis(200));
        let before = used();
        thread::sleep(Duration::from_millis(500));
        assert!(used() - before < Duration::from_millis(20), "{:?}", used() - before);
    });
}

#[cfg(linux_calls)]
#[test]
fn pinning_keeps_within_the_affinity_of_the_process() {
    use rustix::thread::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};
    passes_in_child(|| {
        let all = sched_getaffinity(None).unwrap();
        let last = (0..CpuSet::MAX_CPU).rfind(|&cpu| all.is_set(cpu)).unwrap();
        let mut only = CpuSet::new();
        only.set(last);
        sched_setaffinity(Some(rustix::process::getpid()), &only).unwrap();
        let runtime = Runtime::builder().cores(2).pin(true).start(Backend::new).unwrap();
        for core in 0..2 {
            let job = runtime.job().core(core).spawn(|_| sched_getcpu()).unwrap();
            assert_eq!(job.join(Caller::thread()).unwrap(), last);
        }
    });
}

#[cfg(unix)]
#[test]
fn the_child_of_a_fork_is_refused_by_a_runtime_and_can_drop_it() {
    passes_in_child(|| {
        let runtime = Runtime::builder().cores(2).start(Backend::new).unwrap();
        let (pool, (go, gate), mut status) = (Pool::new(&runtime, 1), bounded(0), 0);
        let job = pool.try_submit(move |cx| gate.recv(cx)).unwrap();
        // Wait until the cores are idle, so that the fork copies no lock that they hold.
        thread::sleep(Duration::from_millis(200));
        // SAFETY: the child takes none of the other threads' locks, and never returns from here.
        unsafe {
            match libc::fork() {
                0 => {
                    libc::alarm(60);
                    let refusals = [
                        runtime.spawn(|_| {}).err().map(Error::from),
                        pool.submit(Caller::thread(), |_| {}).err().map(Error::from),
                        pool.wait(Caller::thread()).err(),
                        job.wait(Caller::thread()).err(),
                    ];
                    drop(runtime);
                    libc::_exit((refusals != [Some(Error::Forked); 4]).into())
                }
                child => libc::waitpid(child, &mut status, 0),
            };
        }
        assert_eq!(status, 0);
        go.send(Caller::thread(), 7).unwrap();
        assert_eq!(job.join(Caller::thread()).unwrap(), Ok(7));
    });
}

#[test]
fn jobs_wait_while_there_is_no_stack_for_them() {
    static STACKS: [cokern::TaskStorage<{ 256 << 10 }>; 2] =
        [const { cokern::TaskStorage::new() }; 2];
    // SAFETY: a job that only sleeps needs a small part of its stack.
    let guard = unsafe { cokern::stack::Unguarded::promise() };
    let kernel = move |_| {
        Ok::<_, Error>(
            cokern::Kernel::builder(Backend::new()?).stacks(&STACKS).guard(guard).build(),
        )
    };
    let runtime = Runtime::builder().cores(1).start_with(kernel).unwrap();
    let job = |cx: &Cx| cx.shield(|| cx.sleep(Duration::from_millis(1)));
    let submit =
        || [runtime.job(), runtime.job().core(0)].map(|builder| builder.spawn(job).unwrap());
    let all_ran = |jobs: [[cokern_os::runtime::JobHandle<_>; 2]; 20]| {
        jobs.into_iter().flatten().all(|job| matches!(job.join(Caller::thread()), Ok(Ok(()))))
    };
    assert!(all_ran([(); 20].map(|()| submit())));
    let queued = [(); 20].map(|()| submit());
    runtime.shutdown(Duration::from_secs(60)).unwrap();
    assert!(all_ran(queued));
}
