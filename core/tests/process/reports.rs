//! What a kernel says on standard error.

use std::rc::Rc;
use std::time::Duration;

use cokern::pool::Pool;
use cokern::sync::{Mutex, RwLock, Semaphore};
use cokern::{Cx, Failure, Kernel, channel};
use cokern_mock::Mock;

use crate::support::reports_of;

const SECOND: Duration = Duration::from_secs(1);

/// Runs `start`, and then a minute goes by with a timer pending, as in a server.
fn beside_a_timer(start: impl FnOnce(&Cx) + 'static) {
    let mut kernel = Kernel::new(Mock::new());
    let task = kernel.spawn(|cx| {
        start(cx);
        (0..60).try_for_each(|_| cx.sleep(SECOND))
    });
    kernel.join(task.unwrap()).unwrap().unwrap();
}

fn named(cx: &Cx, name: &str, body: impl FnOnce(&Cx) -> cokern::Result<()> + 'static) {
    cx.task().name(name).spawn(body).unwrap().detach();
}

/// The names that start the lines of the one deadlock report in `text`.
#[track_caller]
fn ring(text: &str) -> Vec<&str> {
    assert_eq!(text.matches("cokern: deadlock").count(), 1, "{text}");
    text.lines()
        .filter(|line| line.starts_with("task "))
        .filter_map(|line| line.split('\'').nth(1))
        .collect()
}

fn start_ring(cx: &Cx) {
    let locks = Rc::new([(); 2].map(Mutex::new));
    for (name, first, second) in [("left", 0, 1), ("right", 1, 0), ("behind", 0, 1)] {
        let locks = Rc::clone(&locks);
        named(cx, name, move |cx| {
            let _first = locks[first].lock(cx)?;
            cx.sleep(SECOND * 5)?;
            locks[second].lock(cx).map(drop)
        });
    }
}

#[test]
fn a_ring_of_locks_is_reported_once_while_others_go_on() {
    let text = reports_of(|| beside_a_timer(start_ring));
    assert_eq!(ring(&text), ["left", "right"]);
    assert!(text.contains("'left': waits in Mutex::lock for task 3 'right', at "), "{text}");
}

#[test]
fn a_ring_through_a_scope_is_reported() {
    let text = reports_of(|| {
        beside_a_timer(|cx| {
            named(cx, "parent", |cx| {
                let lock = Mutex::new(());
                let _held = lock.lock(cx)?;
                cx.scope(|scope| {
                    scope.spawn(|cx| cx.sleep(Duration::MAX))?.detach();
                    cx.task()
                        .name("child")
                        .spawn_scoped(scope, |cx| lock.lock(cx).map(drop))?
                        .detach();
                    // The ring closes long after the last wait for a lock began.
                    cx.sleep(SECOND * 20)
                })
            });
        });
    });
    assert_eq!(ring(&text), ["parent", "child"]);
}

#[test]
fn a_second_read_behind_a_writer_is_reported_when_later_readers_have_left() {
    let text = reports_of(|| {
        beside_a_timer(|cx| {
            let [reader, brief, writer] = [&Rc::new(RwLock::new(())); 3].map(Rc::clone);
            named(cx, "reader", move |cx| {
                let _first = reader.read(cx)?;
                cx.sleep(SECOND * 3).and_then(|()| reader.read(cx).map(drop))
            });
            named(cx, "brief", move |cx| brief.read(cx).and_then(|_held| cx.sleep(SECOND)));
            named(cx, "writer", move |cx| writer.write(cx).map(drop));
        });
    });
    assert_eq!(ring(&text), ["reader"]);
}

#[test]
fn waits_that_can_end_are_not_reported() {
    let text = reports_of(|| {
        beside_a_timer(|cx| {
            let [holder, waiter] = [&Rc::new(Mutex::new(())); 2].map(Rc::clone);
            named(cx, "limited", move |cx| {
                let _held = holder.lock(cx)?;
                cx.timeout(SECOND * 30, || holder.lock(cx).map(drop))
            });
            named(cx, "patient", move |cx| waiter.lock(cx).map(drop));
            named(cx, "greedy", |cx| {
                let permits = Semaphore::new(1);
                permits.acquire(cx).and_then(|_held| permits.acquire(cx).map(drop))
            });
        });
    });
    assert_eq!(text, "");
}

#[test]
fn a_deadlock_names_its_ring_among_any_number_of_tasks() {
    let mut kernel = Kernel::new(Mock::new());
    (0..200).for_each(|_| named(kernel.cx(), "idle", |cx| cx.sleep(Duration::MAX)));
    start_ring(kernel.cx());
    let Err(Failure::Deadlock(report)) = kernel.run() else { panic!("no deadlock") };
    assert!(
        report.to_string().contains("'left': waits in Mutex::lock for task 202 'right'"),
        "{report}"
    );
}

#[test]
fn a_panic_that_nobody_receives_names_its_task() {
    let text = reports_of(|| {
        beside_a_timer(|cx| {
            let spawn = |name| cx.task().name(name).spawn(|_| panic!("boom")).unwrap();
            let (dropped, joined) = (spawn("dropped"), spawn("joined"));
            spawn("new\nline").detach();
            let job =
                Pool::builder(1).name("mail").build(cx).unwrap().submit(cx, |_| panic!("boom"));
            cx.sleep(SECOND).unwrap();
            drop((dropped, joined.join(cx), job));
        });
    });
    let reports = Vec::from_iter(
        text.lines()
            .filter_map(|line| line.strip_prefix("cokern: ")?.strip_suffix(" panicked: boom")),
    );
    assert_eq!(reports, ["task 4 'new\\nline'", "task 2 'dropped'", "a job of 'mail'"]);
}

#[test]
fn a_dropped_kernel_names_the_tasks_that_it_waits_for_or_gives_up_on() {
    let text = reports_of(|| {
        beside_a_timer(|cx| {
            named(cx, "slow", |cx| cx.shield(|| cx.sleep(SECOND * 100)));
            let (sender, receiver) = channel::bounded(0);
            named(cx, "stuck", move |cx| cx.shield(|| (receiver.recv(cx), sender).0));
        });
    });
    let (waiting, failed) =
        text.split_once("cokern: a kernel's last shutdown failed: deadlock").unwrap();
    assert!(
        waiting.starts_with("cokern: a shutdown is still waiting for:\ntask 2 'slow'"),
        "{text}"
    );
    assert!(
        failed.contains("'stuck': waits in Receiver::recv") && !failed.contains("slow"),
        "{text}"
    );
}
