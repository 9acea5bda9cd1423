use std::rc::Rc;

use cokern::{Error, Signal, channel, select};
use cokern_os::sync::Semaphore;

use crate::support::{run, settle};

#[test]
fn a_large_request_holds_up_later_ones_until_it_gives_up() {
    static SEMAPHORE: Semaphore = Semaphore::new(1);
    run(|cx| {
        let [large, small] = [2, 1].map(|count| {
            let task = cx.spawn(move |cx| SEMAPHORE.acquire_many(cx, count)).unwrap();
            settle(cx);
            task
        });
        assert_eq!(SEMAPHORE.try_acquire().unwrap_err(), Error::WouldBlock);
        assert!(!small.is_finished());
        large.cancel();
        small.join(cx).unwrap().unwrap().forget();
        assert_eq!(SEMAPHORE.available_permits(), 0);
        SEMAPHORE.add_permits(2);
        drop(SEMAPHORE.try_acquire_many(2).unwrap());
        assert_eq!(SEMAPHORE.available_permits(), 2);
    });
}

#[test]
fn a_case_takes_a_permit_only_if_it_wins_and_a_close_ends_it() {
    static NEVER: Signal = Signal::new();
    run(|cx| {
        let (semaphore, (sender, others)) = (Rc::new(Semaphore::new(0)), channel::bounded(0));
        let tasks = [(); 3].map(|()| {
            let (semaphore, others) = (Rc::clone(&semaphore), others.clone());
            let task = cx.spawn(move |cx| {
                select! { cx;
                    permit = acquire(&semaphore) => permit.map(Some),
                    other = recv(&others) => other.map(|()| None),
                    () = signal(&NEVER) => unreachable!(),
                }
            });
            settle(cx);
            task.unwrap()
        });
        sender.try_send(()).unwrap();
        semaphore.add_permits(1);
        semaphore.close();
        let got = tasks.map(|task| task.join(cx).unwrap().unwrap().map(|permit| permit.is_some()));
        assert_eq!(got, [Ok(false), Ok(true), Err(Error::Closed)]);
        assert_eq!(semaphore.available_permits(), 1);
        assert_eq!(semaphore.acquire(cx).unwrap_err(), Error::Closed);
    });
}
