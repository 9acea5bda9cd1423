use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::Waker;
use std::time::Duration;

use cokern::poller::{Events, Source, Timeout, Watch};
use cokern::{Cx, Error, Failure, Instant, Poller};
use cokern_mock::Mock;
use cokern_os::runtime::{Handle, JobHandle, Runtime, ShutdownError};
use cokern_os::sync::{Caller, bounded};

use crate::support::{LONG, SHORT, hold_until, join, runtime, this_thread};

/// Returns once the job has started.
fn start<T: Send + 'static>(
    runtime: &Handle,
    core: usize,
    name: &str,
    job: impl FnOnce(&Cx) -> T + Send + 'static,
) -> JobHandle<T> {
    let (started, has_started) = bounded(1);
    let job = runtime.job().core(core).name(name).spawn(move |cx| {
        started.try_send(()).unwrap();
        job(cx)
    });
    has_started.recv(this_thread()).unwrap();
    job.unwrap()
}

fn names(error: &ShutdownError) -> Vec<(usize, &str)> {
    error.stragglers().map(|straggler| (straggler.core, straggler.name.as_str())).collect()
}

fn is_closed<T>(job: JobHandle<T>) -> bool {
    matches!(job.join(this_thread()), Err(Failure::Error(Error::Closed)))
}

#[test]
fn tasks_are_cancelled_and_may_clean_up() {
    let runtime = runtime(2);
    let tidy = |cx: &Cx| (cx.sleep(Duration::MAX), cx.shield(|| cx.sleep(SHORT)));
    let (jobs, handle) = ([0, 1].map(|core| start(&runtime, core, "", tidy)), runtime.clone());
    runtime.shutdown(LONG).unwrap();
    assert_eq!(jobs.map(join), [(Err(Error::Cancelled), Ok(())); 2]);
    assert_eq!(handle.spawn(|_| {}).unwrap_err().error, Error::Closed);
}

#[test]
fn stragglers_are_named_with_what_they_wait_for() {
    let runtime = runtime(2);
    start(&runtime, 0, "polite", |cx| cx.sleep(Duration::MAX)).detach();
    let slow = start(&runtime, 1, "slow\nflush", |cx| cx.shield(|| cx.sleep(LONG)));
    let error = runtime.shutdown(SHORT).unwrap_err();
    assert_eq!(names(&error), [(1, "slow\nflush")]);
    assert!(
        error.to_string().contains("\ncore 1: task 1 'slow\\nflush': waits in sleep"),
        "{error}"
    );
    assert!(is_closed(slow));
}

#[test]
fn a_task_that_keeps_its_core_cannot_hold_up_the_shutdown() {
    let (runtime, go) = (runtime(2), Arc::new(AtomicBool::new(false)));
    let hold = |go: Arc<AtomicBool>| move || hold_until(|| go.load(SeqCst));
    let (early, late) = (hold(go.clone()), hold(go.clone()));
    let hog = start(&runtime, 0, "hog", move |_| early());
    let behind = runtime.job().core(0).spawn(|_| {}).unwrap();
    let spawn_local = |cx: &Cx| {
        cx.task()
            .name("local")
            .spawn(move |cx| (cx.sleep(Duration::MAX), late()))
            .unwrap()
            .detach();
    };
    join(start(&runtime, 1, "", spawn_local));
    let error = runtime.shutdown(SHORT).unwrap_err();
    assert_eq!(names(&error), [(0, "hog"), (1, "local")], "{error}");
    assert!(is_closed(behind));
    go.store(true, SeqCst);
    join(hog);
}

#[test]
fn a_runtime_can_be_dropped_by_its_own_task() {
    let runtime = runtime(2);
    let other = start(&runtime, 1, "", |cx| cx.sleep(Duration::MAX));
    join(runtime.clone().job().core(0).spawn(move |_| drop(runtime)).unwrap());
    assert_eq!(other.join(Caller::thread_for(Duration::ZERO)).unwrap(), Err(Error::Cancelled));
}

/// Fails as soon as anything is watched.
struct Fragile(Mock, bool);

impl Poller for Fragile {
    fn now(&self) -> Instant {
        self.0.now()
    }

    fn watch(&mut self, _: Watch) -> cokern::Result<()> {
        self.1 = true;
        Ok(())
    }

    fn unwatch(&mut self, _: Source) {}

    fn poll(&mut self, timeout: Timeout, events: &mut Events<'_>) -> cokern::Result<()> {
        if self.1 { Err(Error::Other) } else { self.0.poll(timeout, events) }
    }

    fn waker(&self) -> Waker {
        self.0.waker()
    }
}

#[test]
fn a_failed_poller_stops_every_core_and_is_reported() {
    let poller = || Ok::<_, Error>(Fragile(Mock::new(), false));
    let runtime = Runtime::builder().cores(2).start(poller).unwrap();
    let bystander = start(&runtime, 0, "", |cx| cx.sleep(Duration::MAX));
    let victim =
        start(&runtime, 1, "victim", |cx| cx.wait(Source(1), cokern::poller::Interest::all()));
    assert_eq!(join(bystander), Err(Error::Cancelled));
    assert!(is_closed(victim));
    let error = runtime.shutdown(LONG).unwrap_err();
    assert!(matches!(error.failure(), Some(Failure::Error(Error::Other))), "{error}");
}

#[test]
fn every_job_that_was_accepted_runs_cancelled() {
    let (runtime, go) = (runtime(2), Arc::new(AtomicBool::new(false)));
    for core in 0..2 {
        let go = Arc::clone(&go);
        start(&runtime, core, "", move |_| hold_until(|| go.load(SeqCst))).detach();
    }
    let job = |number: usize| {
        if number % 3 == 2 { runtime.job() } else { runtime.job().core(number % 3) }
    };
    let jobs =
        Vec::from_iter((0..1_000).map(|number| job(number).spawn(|cx| cx.sleep(LONG)).unwrap()));
    let handle = runtime.clone();
    let releaser = std::thread::spawn(move || {
        hold_until(|| handle.job().core(1).spawn(|_| ()).is_err());
        go.store(true, SeqCst);
    });
    runtime.shutdown(LONG).unwrap();
    releaser.join().unwrap();
    assert!(jobs.into_iter().all(|job| join(job) == Err(Error::Cancelled)));
}

#[test]
fn a_shutdown_waits_for_unblocked_work_or_names_it() {
    let (patient, hasty) = (runtime(1), runtime(1));
    let (started, has_started) = bounded(2);
    let (release, released) = bounded::<()>(0);
    let work = |started: cokern_os::sync::Sender<()>, rest: Box<dyn FnOnce() + Send>| {
        move |cx: &Cx| cokern_os::unblock(cx, move || (started.try_send(()), rest()).1)
    };
    // This work goes on only once its task has got past the `unblock`.
    let ((stop, stopped), (done, is_done)) = (bounded::<()>(0), bounded(1));
    let finish = move || {
        stopped.recv(this_thread()).unwrap_err();
        std::thread::sleep(SHORT * 20);
        done.try_send(()).unwrap();
    };
    let slow = work(started.clone(), Box::new(finish));
    let slow = patient.spawn(move |cx| (slow(cx), drop(stop)).0).unwrap();
    let stuck = work(started, Box::new(move || _ = released.recv(this_thread())));
    hasty.job().name("stuck").spawn(stuck).unwrap().detach();
    assert_eq!(has_started.iter(this_thread()).take(2).count(), 2);
    patient.shutdown(LONG).unwrap();
    assert_eq!((join(slow), is_done.try_recv().is_ok()), (Err(Error::Cancelled), true));
    assert_eq!(names(&hasty.shutdown(SHORT).unwrap_err()), [(0, "stuck")]);
    drop(release);
}

#[test]
fn a_shutdown_inside_unblock_does_not_wait_for_itself() {
    let (runtime, (outcome, has_ended)) = (runtime(2), bounded(1));
    let handle = runtime.handle().clone();
    let stop = move || outcome.try_send(runtime.shutdown(LONG).is_ok()).unwrap();
    handle.spawn(|cx| cokern_os::unblock(cx, stop)).unwrap().detach();
    assert_eq!(has_ended.recv(this_thread()), Ok(true));
}

#[test]
fn no_destructor_holds_up_a_shutdown() {
    static RETURNED: AtomicBool = AtomicBool::new(false);
    struct Slow;
    impl Drop for Slow {
        fn drop(&mut self) {
            hold_until(|| RETURNED.load(SeqCst));
        }
    }
    thread_local!(static SLOW: Slow = const { Slow });
    let (runtime, slow) = (runtime(2), Slow);
    join(start(&runtime, 0, "", |_| SLOW.with(|_| ())));
    start(&runtime, 1, "hog", |_| drop(Slow)).detach();
    runtime.job().core(1).spawn(move |_| drop(slow)).unwrap().detach();
    let error = runtime.shutdown(SHORT).unwrap_err();
    RETURNED.store(true, SeqCst);
    assert_eq!((names(&error), error.unstarted()), (vec![(1, "hog")], 1), "{error}");
}

#[test]
fn a_job_that_can_never_get_a_stack_is_counted_unless_its_handle_has_said_so() {
    let runtime = runtime(1);
    start(&runtime, 0, "bystander", |cx| cx.sleep(Duration::MAX)).detach();
    let [joined, ignored] =
        [(); 2].map(|()| runtime.job().stack_size(usize::MAX).spawn(|_| ()).unwrap());
    assert!(matches!(joined.join(this_thread()), Err(Failure::Error(Error::OutOfMemory))));
    ignored.detach();
    assert_eq!(runtime.shutdown(LONG).unwrap_err().unstarted(), 1);
}

#[test]
fn run_fails_if_a_task_is_stuck_after_its_function() {
    let flush = |cx: &Cx| {
        let (_sender, receiver) = cokern::channel::bounded::<()>(0);
        cx.shield(|| receiver.recv(cx))
    };
    let failure =
        crate::backend::run(move |cx| cx.task().name("flusher").spawn(flush).map(drop).is_ok())
            .unwrap_err();
    assert!(failure.to_string().contains("'flusher': waits in Receiver::recv"), "{failure}");
}
