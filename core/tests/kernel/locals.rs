use std::any::Any;
use std::cell::{Cell, RefCell};

use cokern::{Coroutine, Cx, Error, Kernel, Resumed, coroutine_local};
use cokern_mock::Mock;

use crate::support::{Log, on_drop, run};

#[repr(align(64))]
struct Aligned(u8);

coroutine_local! {
    static NUMBER: Cell<u32> = Cell::new(5);
    static ALIGNED: Aligned = Aligned(9);
    static FIRST: RefCell<Option<Box<dyn Any>>> = RefCell::default();
    static SECOND: RefCell<Option<Box<dyn Any>>> = RefCell::default();
}

#[test]
fn each_task_and_coroutine_has_its_own_value() {
    run(|cx| {
        NUMBER.with(cx, |number| number.set(1)).unwrap();
        assert_eq!(cx.spawn(|cx| NUMBER.with(cx, Cell::take)).unwrap().join(cx).unwrap(), Ok(5));
        assert_eq!(cx.maybe_grow(usize::MAX, 64 << 10, || NUMBER.with(cx, Cell::get)), Ok(Ok(1)));

        let inner = cx.clone();
        let mut coroutine = Coroutine::new(move |yielder, ()| {
            NUMBER.with(yielder, |number| yielder.suspend(number.replace(2))).unwrap();
            NUMBER.with(&inner, Cell::get)
        })
        .unwrap();
        assert_eq!(coroutine.resume(()).unwrap(), Resumed::Yielded(5));
        assert_eq!(cx.resume(&mut coroutine, ()).unwrap(), Resumed::Returned(Ok(2)));
        assert_eq!(NUMBER.with(cx, Cell::get), Ok(1));
    });
    assert_eq!(NUMBER.with(Kernel::new(Mock::new()).cx(), Cell::get), Err(Error::WrongContext));
}

#[test]
fn values_are_aligned_in_reserved_room_and_beyond_it() {
    run(|cx| {
        for bytes in (0..300).step_by(7) {
            let body = |cx: &Cx| {
                NUMBER.with(cx, |number| number.set(77))?;
                let aligned =
                    ALIGNED.with(cx, |value| (value.0, (&raw const *value).addr() % 64))?;
                NUMBER.with(cx, |number| (aligned, number.get()))
            };
            let task = cx.task().name("abc").locals(bytes).spawn(body).unwrap();
            task.wait(cx).unwrap();
            assert_eq!(task.name(), "abc");
            assert_eq!(task.join(cx).unwrap(), Ok(((9, 0), 77)));
        }
        assert_eq!(
            cx.task().locals(usize::MAX).spawn(|_| ()).unwrap_err().error,
            Error::StackTooSmall
        );
    });
}

#[test]
fn values_are_dropped_newest_first_before_the_join_even_after_a_panic() {
    run(|cx| {
        let log = Log::new();
        let inner = log.clone();
        let task = cx.spawn(move |cx| {
            for key in [&FIRST, &SECOND] {
                let (own, log) = (cx.clone(), inner.clone());
                let guard = on_drop(move || log.push((FIRST.with(&own, |_| ()), own.yield_now())));
                key.with(cx, |slot| slot.replace(Some(Box::new(guard)))).unwrap();
            }
            panic!("with locals");
        });
        assert!(task.unwrap().join(cx).is_err());
        assert_eq!(log.take(), [(Ok(()), Ok(())), (Err(Error::Closed), Ok(()))]);
    });
}

#[test]
fn a_dropped_coroutine_drops_its_values() {
    let log = Log::new();
    let guard = log.on_drop(());
    let mut coroutine = Coroutine::new(|yielder, ()| {
        FIRST.with(yielder, |slot| slot.replace(Some(Box::new(guard)))).unwrap();
        yielder.suspend(());
    })
    .unwrap();
    coroutine.next();
    drop(coroutine);
    assert_eq!(log.take().len(), 1);
}
