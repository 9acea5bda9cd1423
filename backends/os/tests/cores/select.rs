use std::rc::Rc;
use std::sync::Arc;
use std::thread;

use cokern::select::Case;
use cokern::{Error, Signal, channel, select};
use cokern_os::sync::{bounded, unbounded};

use crate::support::{LONG, SHORT, hold_until, join, run, runtime, settle, this_thread};

#[test]
fn only_the_first_case_takes_effect() {
    run(|cx| {
        let ((first, firsts), (second, seconds)) = (unbounded(), bounded(1));
        let ((third, thirds), (near, nears)) = (bounded(0), channel::bounded(0));
        let task = cx.spawn(move |cx| {
            let mut offer = Some(3);
            let got = select! { cx;
                message = recv(&firsts) => message,
                message = recv(&seconds) => message,
                message = recv(&nears) => message,
                _ = send(&third, &mut offer) => unreachable!(),
            };
            (got, offer, seconds.try_recv())
        });
        settle(cx);
        // All before the task can run.
        let other = move || (first.try_send(1), second.try_send(2), thirds.try_recv());
        assert_eq!(thread::spawn(other).join().unwrap(), (Ok(()), Ok(()), Err(Error::WouldBlock)));
        assert_eq!(near.try_send(4).unwrap_err().error, Error::WouldBlock);
        assert_eq!(task.unwrap().join(cx).unwrap(), (Ok(Ok(1)), Some(3), Ok(2)));
    });
}

#[test]
fn a_waiter_behind_a_lost_case_gets_the_message() {
    run(|cx| {
        let ((sender, receiver), (near, nears)) = (bounded(0), channel::bounded(0));
        let behind = receiver.clone();
        let selecting = cx.spawn(move |cx| {
            select! { cx; message = recv(&receiver) => message, message = recv(&nears) => message }
        });
        settle(cx);
        let behind = cx.spawn(move |cx| behind.recv(cx)).unwrap();
        settle(cx);
        near.try_send(1).unwrap();
        sender.try_send(2).unwrap();
        assert_eq!(selecting.unwrap().join(cx).unwrap(), Ok(Ok(1)));
        assert_eq!(behind.join(cx).unwrap(), Ok(2));
    });
}

#[test]
fn a_rendezvous_meets_another_select_or_a_try_but_never_itself() {
    let (runtime, (sender, receiver)) = (runtime(2), bounded(0));
    let (own_sender, own_receiver) = (sender.clone(), receiver.clone());
    run(move |cx| {
        let mut offer = Some(0);
        let met = select! { cx;
            _ = send(&own_sender, &mut offer) => true,
            _ = recv(&own_receiver) => true,
            () = deadline(cx.now() + SHORT) => false,
        };
        assert_eq!((met, offer), (Ok(false), Some(0)));
    });
    let twice =
        move |cx: &cokern::Cx| [(); 2].map(|()| select! { cx; got = recv(&receiver) => got });
    let receiving = runtime.job().core(0).spawn(twice).unwrap();
    hold_until(|| sender.try_send(1).is_ok());
    let sending = move |cx: &cokern::Cx| {
        let mut offer = Some(2);
        select! { cx; sent = send(&sender, &mut offer) => sent }
    };
    assert_eq!(join(runtime.job().core(1).spawn(sending).unwrap()), Ok(Ok(())));
    assert_eq!(join(receiving), [Ok(Ok(1)), Ok(Ok(2))]);
}

#[test]
fn closing_ends_a_case_and_a_timeout_takes_nothing() {
    run(|cx| {
        let ((sender, receiver), mut offer) = (bounded(0), Some(1));
        let mut send = || select! { cx; sent = send(&sender, &mut offer) => sent };
        assert_eq!(cx.timeout(SHORT, &mut send), Err(Error::TimedOut));
        assert_eq!(receiver.try_recv(), Err(Error::WouldBlock));
        cx.spawn(move |_| drop(receiver)).unwrap().detach();
        assert_eq!((send(), offer), (Ok(Err(Error::Closed)), Some(1)));

        // A slot that disables its case does so even on a closed channel.
        let (_, closed) = unbounded();
        let (mut full, mut empty) = (Some(1), None);
        let cases = &mut [
            Case::recv(&closed, &mut full),
            Case::send(&sender, &mut empty),
            Case::deadline(cx.now() + SHORT),
        ];
        assert_eq!((cx.select(cases), full), (Ok(2), Some(1)));
    });
}

#[test]
fn a_message_that_came_before_a_cancellation_is_delivered() {
    run(|cx| {
        let (sender, receiver) = bounded(0);
        let task = cx.spawn(move |cx| select! { cx; got = recv(&receiver) => got }).unwrap();
        settle(cx);
        sender.try_send(1).unwrap();
        task.cancel();
        assert_eq!(task.join(cx).unwrap(), Ok(Ok(1)));
    });
}

#[test]
fn a_job_is_a_case_and_keeps_its_result() {
    let (runtime, (finish, finished)) = (runtime(1), bounded(0));
    let job = runtime.spawn(move |cx| finished.recv(cx)).unwrap();
    run(move |cx| {
        assert_eq!(select! { cx; () = job(&job) => true, () = otherwise() => false }, Ok(false));
        cx.spawn(move |cx| finish.send(cx, 7)).unwrap().detach();
        cx.timeout(LONG, || select! { cx; () = job(&job) => {} }).unwrap();
        assert_eq!(select! { cx; () = join(&job) => true, () = otherwise() => false }, Ok(true));
        assert_eq!(job.join(this_thread()).unwrap(), Ok(7));
    });
}

#[test]
fn arms_see_through_pointers() {
    run(|cx| {
        let ((sender, receiver), (near, nears)) = (unbounded::<u8>(), channel::unbounded::<u8>());
        let (receiver, nears, stop) = (Arc::new(receiver), Rc::new(nears), Box::new(Signal::new()));
        let (task, by_reference) = (Box::new(cx.spawn(|_| ()).unwrap()), &near);
        let mut nothing = None;
        let ended = select! { cx;
            _ = recv(&receiver) => false,
            _ = recv(&nears) => false,
            _ = send(&by_reference, &mut nothing) => false,
            () = signal(&stop) => false,
            () = join(&task) => true,
        };
        assert_eq!((ended, sender.len()), (Ok(true), 0));
    });
}
