use std::backtrace::Backtrace;
use std::hint::black_box;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;

use cokern::coroutine::CoroutineBuilder;
use cokern::inspect::State;
use cokern::{Coroutine, Error, Failure, Resumed, Yielder};

use crate::support::{Log, at, ms, panic_message, run};

#[test]
fn values_pass_both_ways() {
    let mut coroutine = Coroutine::new(|yielder, first: String| {
        let second = yielder.suspend([first.len(); 40]);
        first + &second
    })
    .unwrap();
    assert_eq!(coroutine.resume("abc".into()).unwrap(), Resumed::Yielded([3; 40]));
    assert_eq!(coroutine.resume("d".into()).unwrap(), Resumed::Returned("abcd".into()));
    assert!(matches!(coroutine.resume(String::new()), Err(Failure::Error(Error::Finished))));
}

#[test]
fn overaligned_closures_and_results_keep_their_alignment() {
    #[repr(align(256))]
    #[derive(Debug, PartialEq)]
    struct Aligned(u8);
    let captured = Aligned(7);
    let mut coroutine = Coroutine::<(), (), _>::new(move |_, ()| {
        assert_eq!(black_box(&raw const captured).addr() % 256, 0);
        captured
    })
    .unwrap();
    assert_eq!(coroutine.resume(()).unwrap(), Resumed::Returned(Aligned(7)));
}

#[test]
fn generators_nest() {
    fn count(depth: u32) -> Coroutine<(), u32, ()> {
        let generate = move |yielder: &Yielder<_, _>, ()| {
            yielder.suspend(depth);
            if depth > 0 {
                count(depth - 1).for_each(|item| yielder.suspend(item));
            }
        };
        Coroutine::new(generate).unwrap()
    }
    assert!(count(50).eq((0..=50).rev()));
}

#[test]
fn name_and_state_can_be_read() {
    let build = CoroutineBuilder::new().name("parser");
    let mut coroutine = build.build(|yielder, ()| yielder.suspend(())).unwrap();
    assert_eq!((coroutine.name(), coroutine.state()), ("parser", State::Ready));
    coroutine.resume(()).unwrap();
    assert!(matches!(coroutine.state(), State::Suspended(_)));
    coroutine.resume(()).unwrap();
    assert_eq!((coroutine.name(), coroutine.state()), ("parser", State::Complete));
}

#[test]
fn a_panic_is_reported_with_its_message() {
    let mut coroutine = Coroutine::<_, (), ()>::new(|_, n: u8| panic!("bad input {n}")).unwrap();
    assert_eq!(panic_message(coroutine.resume(3)), "bad input 3");
    assert_eq!(coroutine.state(), State::Failed("bad input 3"));
}

#[test]
fn a_generators_panic_continues_in_the_caller() {
    let mut generator = Coroutine::<(), u8, ()>::new(|_, ()| panic!("broken")).unwrap();
    let payload = catch_unwind(AssertUnwindSafe(|| generator.next())).unwrap_err();
    assert_eq!(payload.downcast_ref(), Some(&"broken"));
    assert_eq!(generator.next(), None);
}

#[test]
fn dropping_an_unstarted_coroutine_drops_its_closure() {
    let token = Rc::new(());
    let held = Rc::clone(&token);
    drop(Coroutine::<(), (), ()>::new(move |_, ()| panic!("ran with {held:?}")).unwrap());
    assert_eq!(Rc::strong_count(&token), 1);
}

#[test]
fn dropping_a_suspended_coroutine_runs_destructors_inside_out() {
    let log = Log::new();
    let (outer_guard, inner_guard) = (log.on_drop("outer"), log.on_drop("inner"));
    let mut outer = Coroutine::new(move |yielder, ()| {
        let _guard = outer_guard;
        let mut inner = Coroutine::new(move |yielder, ()| {
            let _guard = inner_guard;
            yielder.suspend(());
        })
        .unwrap();
        inner.next();
        yielder.suspend(());
    })
    .unwrap();
    outer.next();
    assert!(log.take().is_empty());
    drop(outer);
    assert_eq!(log.take(), ["inner", "outer"]);
}

#[test]
fn a_drop_finishes_when_the_unwind_is_caught() {
    let log = Log::new();
    let guard = log.on_drop("once");
    let mut stubborn = Coroutine::new(move |yielder, ()| {
        let _guard = guard;
        for _ in 0..3 {
            assert!(catch_unwind(AssertUnwindSafe(|| yielder.suspend(()))).is_err());
        }
        yielder.suspend(());
    })
    .unwrap();
    stubborn.next();
    assert!(stubborn.into_stack().is_some());
    assert_eq!(log.take(), ["once"]);
}

#[test]
fn a_coroutine_that_never_gives_in_is_leaked() {
    let mut stubborn = Coroutine::<(), (), ()>::new(|yielder, ()| {
        loop {
            let _ = catch_unwind(AssertUnwindSafe(|| yielder.suspend(())));
        }
    })
    .unwrap();
    stubborn.next();
    assert!(stubborn.into_stack().is_none());
}

#[test]
fn a_suspended_coroutine_can_be_dropped_by_a_panic() {
    let log = Log::new();
    let guard = log.on_drop(());
    let unwound = catch_unwind(AssertUnwindSafe(|| {
        let mut generator =
            Coroutine::new(move |yielder, ()| (guard, yielder.suspend(())).1).unwrap();
        generator.next();
        panic!("outer");
    }));
    assert!(unwound.is_err() && !std::thread::panicking());
    assert_eq!(log.take().len(), 1);
}

#[test]
#[cfg_attr(target_env = "msvc", ignore = "Wine finds too few names in a PDB file")]
fn a_backtrace_continues_into_the_resumer() {
    #[inline(never)]
    fn frame_inside() -> String {
        black_box(Backtrace::force_capture().to_string())
    }
    #[inline(never)]
    fn frame_outside() -> Resumed<(), String> {
        let build = CoroutineBuilder::new().stack_size(1 << 20).measure_stack();
        black_box(build.build(|_, ()| black_box(frame_inside())).unwrap().resume(()).unwrap())
    }
    let Resumed::Returned(text) = frame_outside() else { panic!("it suspended") };
    assert!(text.find("frame_inside").unwrap() < text.rfind("frame_outside").unwrap(), "{text}");
}

#[test]
fn only_a_coroutine_resumed_through_the_task_can_block_it() {
    run(|cx| {
        let inner = cx.clone();
        let mut sleeper = Coroutine::<(), _, ()>::new(move |yielder, ()| {
            loop {
                yielder.suspend(inner.sleep(ms(5)));
            }
        })
        .unwrap();
        assert_eq!(sleeper.next(), Some(Err(Error::WrongContext)));
        assert_eq!(cx.resume(&mut sleeper, ()).unwrap(), Resumed::Yielded(Ok(())));
        assert_eq!(cx.now(), at(5));
        assert_eq!(sleeper.next(), Some(Err(Error::WrongContext)));
    });
}

#[test]
fn a_coroutines_timeout_ends_when_it_suspends() {
    run(|cx| {
        let inner = cx.clone();
        let mut generator = Coroutine::new(move |yielder, ()| {
            let result = inner.timeout(ms(1), || {
                yielder.suspend(());
                Ok::<_, Error>(())
            });
            result.and_then(|()| inner.sleep(ms(20)))
        })
        .unwrap();
        cx.timeout(ms(2), || Ok::<_, Error>(cx.resume(&mut generator, ()).unwrap())).unwrap();
        cx.sleep(ms(10)).unwrap();
        assert_eq!(cx.resume(&mut generator, ()).unwrap(), Resumed::Returned(Ok(())));
    });
}

#[test]
fn a_scoped_task_cannot_use_its_parents_yielder() {
    run(|cx| {
        let inner = cx.clone();
        let mut parent = Coroutine::<(), (), _>::new(move |yielder, ()| {
            inner.scope(|scope| {
                panic_message(scope.spawn(|_| yielder.suspend(())).unwrap().join(&inner))
            })
        })
        .unwrap();
        let message = "a yielder was used outside its own coroutine".to_owned();
        assert_eq!(cx.resume(&mut parent, ()).unwrap(), Resumed::Returned(message));
    });
}

#[test]
fn a_cancellation_reaches_the_scopes_of_every_nested_coroutine() {
    fn nest(cx: &cokern::Cx, depth: u32) -> u32 {
        let Some(below) = depth.checked_sub(1) else {
            return cx.shield(|| cx.sleep(ms(10))).map_or(0, |()| 0);
        };
        cx.scope(|scope| {
            let child = scope.spawn(|cx| (cx.sleep(ms(100)), cx.now())).unwrap();
            let own = cx.clone();
            let mut inner = Coroutine::<(), (), _>::new(move |_, ()| nest(&own, below)).unwrap();
            let resumed = cx.maybe_grow(usize::MAX, 256 << 10, || cx.resume(&mut inner, ()));
            let Ok(Ok(Resumed::Returned(count))) = resumed else { panic!("{resumed:?}") };
            let at_once = (Err(Error::Cancelled), cokern::Instant::ZERO + ms(1));
            count + u32::from(child.join(cx).unwrap() == at_once)
        })
    }
    run(|cx| {
        let task = cx.spawn(|cx| nest(cx, 5)).unwrap();
        cx.sleep(ms(1)).unwrap();
        task.cancel();
        assert_eq!(task.join(cx).unwrap(), 5);
    });
}
