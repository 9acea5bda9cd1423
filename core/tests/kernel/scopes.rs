use std::cell::Cell;
use std::time::Duration;

use cokern::task::Scope;
use cokern::{Cx, Error, Kernel};
use cokern_mock::Mock;

use crate::support::{Log, at, ms, panic_message, run};

#[test]
fn children_borrow_spawn_siblings_and_are_all_awaited() {
    fn fan_out<'scope>(scope: &'scope Scope<'scope, '_>, total: &'scope Cell<u32>, depth: u32) {
        for _ in 0..2 * depth.min(1) {
            let child = move |cx: &Cx| {
                cx.sleep(ms(1)).unwrap();
                total.update(|total| total + 1);
                fan_out(scope, total, depth - 1);
            };
            scope.spawn(child).unwrap().detach();
        }
    }
    run(|cx| {
        let total = Cell::new(0);
        cx.scope(|scope| fan_out(scope, &total, 5));
        assert_eq!((total.get(), cx.now()), (62, at(5)));
    });
}

#[test]
fn a_borrowing_result_is_dropped_before_the_scope_ends() {
    run(|cx| {
        let log = Log::new();
        cx.scope(|scope| {
            scope
                .spawn(|cx| {
                    let (cx, log) = (cx.clone(), &log);
                    crate::support::on_drop(move || log.push(cx.sleep(ms(1))))
                })
                .unwrap()
                .detach();
            std::mem::forget(scope.spawn(|cx| log.push(cx.yield_now())).unwrap());
        });
        assert_eq!(log.take(), [Ok(()); 2]);
    });
}

#[test]
fn a_panic_cancels_the_children_and_continues_after_they_end() {
    for panicker in ["child", "body"] {
        run(move |cx| {
            let log = Log::new();
            let inner = log.clone();
            let parent = cx.spawn(move |cx| {
                cx.scope(|scope| {
                    let sibling = |cx: &Cx| {
                        inner.push(cx.sleep(Duration::MAX));
                        assert!(!std::thread::panicking());
                        inner.push(cx.shield(|| cx.sleep(ms(4))));
                    };
                    scope.spawn(sibling).unwrap().detach();
                    let _kept = scope.spawn(|_| assert!(panicker != "child", "child")).unwrap();
                    cx.yield_now().unwrap();
                    assert!(panicker != "body", "body");
                });
            });
            assert_eq!(panic_message(parent.unwrap().join(cx)), panicker);
            assert_eq!((log.take(), cx.now()), (vec![Err(Error::Cancelled), Ok(())], at(4)));
        });
    }
}

#[test]
fn a_joined_panic_is_handled_and_later_children_start_cancelled() {
    run(|cx| {
        let late = cx.scope(|scope| {
            assert_eq!(
                panic_message::<()>(scope.spawn(|_| panic!("seen")).unwrap().join(cx)),
                "seen"
            );
            scope.spawn(Cx::yield_now).unwrap().join(cx).unwrap()
        });
        assert_eq!(late, Err(Error::Cancelled));
    });
}

#[test]
fn children_inherit_the_timeout_around_the_scope() {
    run(|cx| {
        let mut child = Ok(());
        let timed = cx.timeout(ms(3), || {
            cx.scope(|scope| {
                drop(scope.spawn(|cx| child = cx.timeout(ms(9), || cx.sleep(ms(50)))))
            });
            child
        });
        assert_eq!((timed, child, cx.now()), (Err(Error::TimedOut), Err(Error::Cancelled), at(3)));
    });
}

#[test]
fn cancellation_reaches_scopes_of_any_depth() {
    fn nest(cx: &Cx, depth: u32) -> cokern::Result<()> {
        if depth == 0 {
            return cx.sleep(Duration::MAX);
        }
        let mut result = Ok(());
        cx.scope(|scope| drop(scope.spawn(|cx| result = nest(cx, depth - 1)).unwrap()));
        result
    }
    run(|cx| {
        let root = cx.spawn(|cx| nest(cx, 3000)).unwrap();
        cx.sleep(ms(1)).unwrap();
        root.cancel();
        assert_eq!(root.join(cx).unwrap(), Err(Error::Cancelled));
    });
}

#[test]
fn children_are_cancelled_at_once_even_while_the_body_is_shielded() {
    run(|cx| {
        let parent = cx.spawn(|cx| {
            cx.scope(|scope| {
                let child = scope.spawn(|cx| cx.sleep(Duration::MAX)).unwrap();
                cx.shield(|| child.join(cx).unwrap())
            })
        });
        let parent = parent.unwrap();
        cx.sleep(ms(1)).unwrap();
        parent.cancel();
        assert_eq!(parent.join(cx).unwrap(), Err(Error::Cancelled));
    });
}

#[test]
fn a_scope_that_could_not_wait_refuses_children() {
    let kernel = Kernel::new(Mock::new());
    let outside = kernel.cx().scope(|scope| scope.spawn(|_| ()).map(drop).map_err(Error::from));
    assert_eq!(outside, Err(Error::WrongContext));
    run(move |cx| {
        let foreign = cx.scope(|scope| {
            kernel.task().spawn_scoped(scope, |_| ()).map(drop).map_err(Error::from)
        });
        assert_eq!(foreign, Err(Error::WrongContext));
    });
}

#[test]
fn shutdown_reaches_the_children_of_a_suspended_coroutine() {
    let mut kernel = Kernel::new(Mock::new());
    let (own, log) = (kernel.cx().clone(), Log::new());
    let results = log.clone();
    let coroutine = cokern::Coroutine::new(move |yielder, ()| {
        let sleeper = |cx: &Cx| log.push(cx.sleep(ms(1000)));
        own.scope(|scope| {
            scope.spawn(|cx| (sleeper(cx), scope.spawn(sleeper).unwrap()).0).unwrap().detach();
            yielder.suspend(());
        });
    });
    let mut coroutine = coroutine.unwrap();
    let opener = kernel.spawn(|cx| cx.resume(&mut coroutine, ()).map(|_| coroutine)).unwrap();
    let _suspended = kernel.join(opener).unwrap().unwrap();
    kernel.shutdown(ms(1)).unwrap();
    assert_eq!(results.take(), [Err(Error::Cancelled); 2]);
}

#[test]
fn a_childs_panic_continues_in_the_scope_even_if_its_handle_is_leaked() {
    run(|cx| {
        let leaky = |cx: &cokern::Cx| {
            cx.scope(|scope| {
                let [joined, dropped] = [(); 2].map(|()| scope.spawn(|_| ()).unwrap());
                std::mem::forget((scope.spawn(|_| panic!("hidden")), dropped));
                joined.join(cx).unwrap();
            });
        };
        let message = panic_message(cx.spawn(leaky).unwrap().join(cx));
        assert_eq!(message, "a scoped task panicked, and its handle was leaked");
    });
}
