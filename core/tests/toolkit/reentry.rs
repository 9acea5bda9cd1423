//! Destructors that block, suspend, panic or come back into the call that runs them.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;

use cokern::pool::{JobHandle, Pool};
use cokern::{Coroutine, Error, Failure, Yielder, channel};

use crate::support::{Log, OnDrop, ms, on_drop, run, settle};

#[test]
fn a_message_may_suspend_its_coroutine_while_the_channel_drops_it() {
    let log = Log::new();
    let seen = log.clone();
    let mut coroutine = Coroutine::new(move |yielder: &Yielder<(), usize>, ()| {
        let (sender, receiver) = channel::unbounded();
        for index in 0..9 {
            let log = log.clone();
            let message = on_drop(move || {
                yielder.suspend(index);
                log.push(index);
            });
            assert!(sender.try_send(message).is_ok());
        }
        drop(receiver);
    })
    .unwrap();
    assert!(coroutine.by_ref().take(3).eq(0..3));
    assert_eq!(seen.take(), [0, 1]);
    assert!(coroutine.eq(3..9));
    assert_eq!(seen.take(), [2, 3, 4, 5, 6, 7, 8]);
}

#[test]
fn an_unclaimed_result_may_submit_the_job_that_reuses_its_record() {
    run(|cx| {
        let (pool, next) = (Pool::new(cx, 1).unwrap(), Rc::new(Cell::new(None)));
        let (again, slot) = (pool.clone(), next.clone());
        let result = on_drop(move || slot.set(again.try_submit(|_| String::from("next")).ok()));
        let first = pool.submit(cx, |_| result).unwrap();
        first.wait(cx).unwrap();
        drop(first);
        assert_eq!(next.take().unwrap().join(cx).unwrap(), "next");
    });
}

#[test]
fn a_cancelled_function_may_drop_its_own_handle_and_block_or_panic() {
    run(|cx| {
        let pool = Pool::new(cx, 2).unwrap();
        let (own, slot) = (cx.clone(), Rc::new(Cell::new(None::<JobHandle<()>>)));
        let handle = slot.clone();
        let blocks = on_drop(move || {
            drop(handle.take());
            own.sleep(ms(1)).unwrap();
        });
        let panics = on_drop(|| panic!("in a destructor"));
        slot.set(pool.try_submit(|_| drop(blocks)).ok());
        let second = pool.try_submit(|_| drop(panics)).unwrap();
        pool.cancel_all();
        assert!(matches!(second.join(cx), Err(Failure::Panicked(_))));
        assert_eq!((pool.wait(cx), slot.take().is_none()), (Ok(()), true));
        assert_eq!(pool.submit(cx, |_| 7).unwrap().join(cx).unwrap(), 7);
    });
}

#[test]
fn a_waiting_sender_gets_its_value_back_when_a_held_message_panics() {
    run(|cx| {
        let (sender, receiver) = channel::bounded::<OnDrop<fn()>>(1);
        assert!(sender.try_send(on_drop(|| panic!("in a destructor"))).is_ok());
        let waiting = cx.spawn(move |cx| sender.send(cx, on_drop(|| ())).map_err(Error::from));
        settle(cx);
        assert!(catch_unwind(AssertUnwindSafe(|| drop(receiver))).is_err());
        assert_eq!(waiting.unwrap().join(cx).unwrap(), Err(Error::Closed));
    });
}
