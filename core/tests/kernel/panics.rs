use std::panic::{AssertUnwindSafe, catch_unwind, panic_any};
use std::thread;

use cokern::inspect::State;
use cokern::{Budget, Error, Kernel};
use cokern_mock::Mock;

use crate::support::{Log, ms, on_drop, panic_message, run};

#[test]
fn a_panic_ends_only_its_task() {
    run(|cx| {
        cx.spawn(|_| panic!("detached")).unwrap().detach();
        let task = cx.spawn(|cx| panic!("task {}", cx.task_id().unwrap())).unwrap();
        task.wait(cx).unwrap();
        assert_eq!(task.state(), State::Failed("task 3"));
        assert_eq!(panic_message::<()>(task.join(cx)), "task 3");
        assert_eq!(cx.counters().failed, 2);
    });
}

#[test]
fn a_destructor_cannot_block_while_its_task_panics() {
    run(|cx| {
        let log = Log::new();
        let inner = log.clone();
        let task = cx.spawn(move |cx| {
            let _guard = on_drop(|| {
                inner.push(cx.sleep(ms(1)));
                inner.push(cx.shield(|| cx.yield_now()));
                inner.push(cx.scope(|scope| scope.spawn(|_| ()).map(drop).map_err(Error::from)));
            });
            panic!("boom");
        });
        let witness = cx.spawn(|_| thread::panicking()).unwrap();
        assert_eq!(panic_message::<()>(task.unwrap().join(cx)), "boom");
        assert_eq!(log.take(), [Err(Error::Panicking); 3]);
        assert!(!witness.join(cx).unwrap());
    });
}

#[test]
fn a_result_or_payload_whose_destructor_panics_is_contained() {
    struct Bomb;
    impl Drop for Bomb {
        fn drop(&mut self) {
            panic!("in drop");
        }
    }
    run(|cx| {
        cx.spawn(|_| Bomb).unwrap().detach();
        cx.spawn(|_| panic_any(Bomb)).unwrap().detach();
        cx.yield_now().unwrap();
        assert_eq!((cx.counters().live, thread::panicking()), (1, false));
    });
}

#[test]
fn no_task_runs_while_the_embedder_unwinds_until_the_kernel_is_dropped() {
    let log = Log::new();
    let inner = log.clone();
    let unwound = catch_unwind(AssertUnwindSafe(|| {
        let mut kernel = Kernel::new(Mock::new());
        let tidy = move |cx: &cokern::Cx| {
            cx.scope(|scope| scope.spawn(|cx| inner.push(cx.sleep(ms(1)))).unwrap().detach());
            inner.push(cx.shield(|| cx.sleep(ms(1))));
            inner.push(cx.shield(|| cx.sleep(ms(60_000))));
        };
        kernel.spawn(tidy).unwrap().detach();
        let _guard = on_drop(|| log.push(kernel.step(Budget::default()).map(drop)));
        panic!("embedder");
    }));
    assert!(unwound.is_err());
    let cancelled = Err(Error::Cancelled);
    assert_eq!(log.take(), [Err(Error::Panicking), cancelled, Ok(()), cancelled]);
}

#[test]
fn a_listeners_panic_loses_no_task() {
    for fails_at in [State::Ready, State::Running, State::Complete] {
        let armed = std::cell::Cell::new(true);
        let listener = move |_: cokern::inspect::Subject<'_>, state: State<'_>| {
            assert!(state != fails_at || !armed.take(), "the listener failed");
        };
        let mut kernel = Kernel::builder(Mock::new()).listener(std::rc::Rc::new(listener)).build();
        let task = kernel.spawn(|_| 7).unwrap();
        let reached_embedder = catch_unwind(AssertUnwindSafe(|| kernel.run())).is_err();
        assert_eq!(reached_embedder, fails_at != State::Complete);
        assert_eq!(kernel.join(task).unwrap(), 7);
    }
}
