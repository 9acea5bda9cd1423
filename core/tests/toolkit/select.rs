//! Select.

use std::sync::Arc;

use cokern::pool::Pool;
use cokern::select::Case;
use cokern::{Cx, Error, Kernel, Signal, channel, select};
use cokern_mock::Mock;

use crate::support::{at, ms, run, settle};

#[test]
fn only_the_first_case_takes_effect() {
    run(|cx| {
        let [(first, from_first), (second, from_second)] = [(); 2].map(|()| channel::bounded(1));
        let (out, from_out) = channel::bounded(0);
        let task = cx.spawn(move |cx| {
            let mut outgoing = Some(9);
            let got = select! { cx;
                message = recv(&from_first) => message,
                message = recv(&from_second) => message,
                _ = send(&out, &mut outgoing) => Ok(0),
            };
            (got, outgoing, from_first.try_recv())
        });
        settle(cx);
        second.try_send(2).unwrap();
        first.try_send(1).unwrap();
        assert_eq!(from_out.try_recv(), Err(Error::WouldBlock));
        assert_eq!(task.unwrap().join(cx).unwrap(), (Ok(Ok(2)), Some(9), Ok(1)));
    });
}

#[test]
fn a_waiter_behind_a_lost_case_gets_the_message() {
    run(|cx| {
        let [(first, from_first), (second, from_second)] = [(); 2].map(|()| channel::bounded(0));
        cx.scope(|scope| {
            let either =
                |cx: &Cx| select!(cx; a = recv(&from_first) => a, b = recv(&from_second) => b);
            let either = scope.spawn(either).unwrap();
            let behind = scope.spawn(|cx| from_second.recv(cx)).unwrap();
            settle(cx);
            first.try_send(1).unwrap();
            second.try_send(2).unwrap();
            assert_eq!((either.join(cx).unwrap(), behind.join(cx).unwrap()), (Ok(Ok(1)), Ok(2)));
        });
    });
}

#[test]
fn a_select_meets_another_but_never_itself() {
    run(|cx| {
        let (sender, receiver) = channel::bounded(0);
        let trade = |cx: &Cx, own: u8| {
            let (mut offer, end) = (Some(own), cx.now() + ms(1));
            select! { cx;
                _ = send(&sender, &mut offer) => Some(own),
                message = recv(&receiver) => message.ok(),
                () = deadline(end) => None,
            }
        };
        assert_eq!(trade(cx, 1), Ok(None));
        cx.scope(|scope| {
            let other = scope.spawn(|cx| trade(cx, 2)).unwrap();
            let traded = trade(cx, 1).unwrap().unwrap();
            assert_eq!(other.join(cx).unwrap(), Ok(Some(traded)));
        });
    });
}

#[test]
fn ready_cases_are_chosen_evenly() {
    run(|cx| {
        let (signal, (sender, receiver), mut counts) =
            (Signal::new(), channel::unbounded(), [0; 4]);
        for _ in 0..3000 {
            signal.raise();
            sender.try_send(()).unwrap();
            let index = select! { cx;
                _ = recv(&receiver) => 0,
                () = signal(&signal) => 1,
                () = deadline(at(0)) => 2,
                () = otherwise() => 3,
            };
            counts[index.unwrap()] += 1;
        }
        assert!(counts[..3].iter().all(|count| (850..1150).contains(count)), "{counts:?}");
        assert_eq!((counts[3], receiver.len()), (0, 3000 - counts[0]));
    });
}

#[test]
fn a_closed_channel_is_ready_and_a_disabled_case_is_not() {
    run(|cx| {
        let (sender, receiver) = channel::bounded(0);
        let (closer, mut unsent) = (sender.clone(), Some(1));
        cx.spawn(move |_| closer.close()).unwrap().detach();
        assert_eq!(select!(cx; sent = send(&sender, &mut unsent) => sent), Ok(Err(Error::Closed)));
        assert_eq!(select!(cx; message = recv(&receiver) => message), Ok(Err(Error::Closed)));
        let mut nothing = None;
        let chosen = select! { cx;
            _ = recv(&receiver), if unsent.is_none() => 0,
            _ = send(&sender, &mut nothing) => 1,
            () = otherwise() => 2,
        };
        assert_eq!(chosen, Ok(2));
        let mut cases = [Case::recv(&receiver, &mut unsent), Case::never()];
        assert_eq!(cx.timeout(ms(1), || cx.select(&mut cases)), Err(Error::TimedOut));
        assert_eq!(cx.timeout(ms(1), || cx.select(&mut [])), Err(Error::TimedOut));
    });
}

#[test]
fn raises_that_come_second_are_kept() {
    run(|cx| {
        let ((sender, receiver), signals) = (channel::bounded(0), [Signal::new(), Signal::new()]);
        let any = |cx: &Cx| {
            select! { cx;
                () = signal(&signals[0]) => 0,
                () = signal(&signals[1]) => 1,
                _ = recv(&receiver) => 2,
            }
        };
        for (message, expected) in [(true, (2, [true, true])), (false, (0, [false, true]))] {
            cx.scope(|scope| {
                let task = scope.spawn(any).unwrap();
                settle(cx);
                signals.iter().for_each(Signal::raise);
                if message {
                    sender.try_send(()).unwrap();
                }
                let index = task.join(cx).unwrap().unwrap();
                assert_eq!((index, signals.each_ref().map(Signal::take)), expected);
            });
        }
    });
}

#[test]
fn another_thread_can_end_a_select() {
    let (signal, mut kernel) = (Arc::new(Signal::new()), Kernel::new(Mock::new()));
    let raiser = signal.clone();
    let task = kernel.spawn(move |cx| select!(cx; () = signal(&signal) => 1)).unwrap();
    assert!(!kernel.step(cokern::Budget::slices(9)).unwrap().is_deadlocked());
    std::thread::spawn(move || raiser.raise());
    assert_eq!(kernel.join(task).unwrap(), Ok(1));
}

#[test]
fn handles_can_move_and_be_joined_after_a_select() {
    run(|cx| {
        let nap = |millis| move |cx: &Cx| cx.sleep(ms(millis)).map(|()| millis);
        let (slow, pool) = (cx.spawn(nap(3)).unwrap(), Pool::new(cx, 1).unwrap());
        let quick = pool.submit(cx, nap(2)).unwrap();
        let first = select!(cx; () = join(&slow) => None, () = job(&quick) => quick.join(cx).ok());
        assert_eq!(first, Ok(Some(Ok(2))));
        let slow = Box::new(slow);
        let second =
            select!(cx; () = join(&slow) => slow.join(cx).ok(), () = deadline(at(9)) => None);
        assert_eq!((second, cx.now()), (Ok(Some(Ok(3))), at(3)));
    });
}

#[test]
fn the_earliest_deadline_or_timeout_wins_however_late_the_task_runs() {
    for (limit, expected) in [(1, Err(Error::TimedOut)), (3, Ok(1))] {
        let mock = Mock::new();
        let mut kernel = Kernel::new(mock.clone());
        let task = kernel.spawn(move |cx| {
            cx.timeout(ms(limit), || cx.select(&mut [5, 2].map(|time| Case::deadline(at(time)))))
        });
        kernel.spawn(move |_| mock.advance(ms(10))).unwrap().detach();
        assert_eq!(kernel.join(task.unwrap()).unwrap(), expected);
    }
}
