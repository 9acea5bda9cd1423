//! What is said on standard error with no settings at all.

use std::sync::{Arc, Barrier, mpsc};
use std::thread;
use std::time::Duration;

use cokern::Cx;
use cokern_os::sync::{Caller, Mutex};
use cokern_os::{Runtime, unblock};

use crate::backend::Backend;
use crate::support::reports_of;

fn runtime(cores: usize) -> Runtime {
    Runtime::builder().cores(cores).start(Backend::new).unwrap()
}

#[test]
fn a_core_that_is_stuck_on_a_std_mutex_names_its_task() {
    static LOCK: std::sync::Mutex<()> = std::sync::Mutex::new(());
    let text = reports_of(|| {
        let (runtime, held) = (runtime(2), LOCK.lock());
        // Long enough for the watchdog to find every core idle, and go dormant.
        thread::sleep(Duration::from_millis(1_500));
        let start = |cx: &Cx| cx.task().name("victim").spawn(|_| drop(LOCK.lock())).is_ok();
        runtime.job().core(1).spawn(start).unwrap().detach();
        thread::sleep(Duration::from_secs(9));
        drop(held);
    });
    assert_eq!(text.lines().count(), 1, "{text}");
    assert!(text.starts_with("cokern: task 2 'victim' has held core 1 for "), "{text}");
}

#[test]
fn a_ring_of_mutexes_across_cores_names_its_tasks() {
    let text = reports_of(|| {
        let (runtime, shared) = (runtime(2), Arc::new(([(); 2].map(Mutex::new), Barrier::new(2))));
        let (parked, is_parked) = mpsc::channel();
        for (core, name) in ["left", "right"].into_iter().enumerate() {
            let (shared, parked) = (Arc::clone(&shared), parked.clone());
            let transfer = move |cx: &Cx| {
                let _from = shared.0[core].lock(cx)?;
                shared.1.wait();
                // A lock does not spin while a task is ready, so this task runs only once we have parked.
                cx.spawn(move |cx| cx.sleep(Duration::from_millis(100)).map(|()| parked.send(())))?
                    .detach();
                shared.0[1 - core].lock(cx).map(drop)
            };
            runtime.job().core(core).name(name).spawn(transfer).unwrap().detach();
        }
        assert_eq!(is_parked.iter().take(2).count(), 2);
        // A wait with a time limit is no deadlock.
        let own = Mutex::new(());
        let _held = own.lock(Caller::thread());
        own.lock(Caller::thread_for(Duration::from_millis(1))).unwrap_err();
    });
    assert_eq!(text.matches("cokern: deadlock").count(), 1, "{text}");
    for line in
        ["task 1 'left' on thread 'cokern-core-0'", "task 1 'right' on thread 'cokern-core-1'"]
    {
        assert!(text.contains(&format!("{line}: waits in Mutex::lock, at {}", file!())), "{text}");
    }
}

#[test]
fn run_names_unblocked_work_that_outlasts_it() {
    let text = reports_of(|| {
        let main = |cx: &Cx| {
            let (started, has_started) = cokern_os::sync::bounded(1);
            let work =
                move || started.try_send(()).map(|()| thread::sleep(Duration::from_secs(600)));
            cx.task().name("prompt").spawn(|cx| unblock(cx, work))?.detach();
            has_started.recv(cx)
        };
        crate::backend::run(main).unwrap().unwrap();
    });
    assert!(
        text.starts_with("cokern: task 2 'prompt' has shut down, but its `unblock` at "),
        "{text}"
    );
}

#[test]
fn a_dropped_runtime_reports_the_jobs_that_never_ran() {
    let text = reports_of(|| {
        runtime(1).job().name("huge").stack_size(usize::MAX).spawn(|_| ()).unwrap().detach()
    });
    assert!(
        text.contains("job 'huge' never ran: out of memory")
            && text.contains("jobs that got no stack: 1"),
        "{text}"
    );
}

#[test]
fn a_jobs_panic_is_reported_only_if_nobody_joins_it() {
    let text = reports_of(|| {
        let runtime = runtime(1);
        let spawn = |name| runtime.job().name(name).spawn(|_| assert_eq!(1, 2)).unwrap();
        spawn("heard").join(Caller::thread()).unwrap_err();
        spawn("unheard").detach();
    });
    let reports = Vec::from_iter(text.lines().filter(|line| line.starts_with("cokern:")));
    assert!(reports.len() == 1 && reports[0].contains("job 'unheard' panicked"), "{text}");
}

#[test]
fn a_core_that_shuts_its_own_runtime_down_reports_what_it_drops() {
    let text = reports_of(|| {
        let runtime = runtime(1);
        let handle = runtime.handle().clone();
        let (alive, has_gone) = mpsc::channel::<()>();
        let stop = move |_: &Cx| {
            for alive in vec![alive; 100] {
                runtime.spawn(move |_| drop(alive)).unwrap().detach();
            }
            runtime.shutdown(Duration::ZERO)
        };
        handle.spawn(stop).unwrap().detach();
        has_gone.recv().unwrap_err();
    });
    assert!(text.contains("core 0: jobs that there was no time to start"), "{text}");
}
