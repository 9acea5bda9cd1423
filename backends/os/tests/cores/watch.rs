use cokern::{Error, select};
use cokern_os::sync::watch;

use crate::support::{SHORT, run, settle, this_thread};

#[test]
fn a_receiver_sees_only_the_latest_value_and_then_the_close() {
    let (sender, receiver) = watch::channel(0);
    assert_eq!(receiver.has_changed(), Ok(false));
    (1..=3).for_each(|n| sender.send(n).unwrap());
    let (twin, late) = (receiver.clone(), sender.subscribe());
    drop(sender);
    assert_eq!((*receiver.borrow(), receiver.has_changed()), (3, Ok(true)));
    assert_eq!([(); 2].map(|()| receiver.changed(this_thread())), [Ok(()), Err(Error::Closed)]);
    assert_eq!((twin.has_changed(), late.has_changed()), (Ok(true), Err(Error::Closed)));
    assert_eq!((*twin.borrow_and_update(), twin.has_changed()), (3, Err(Error::Closed)));
    assert_eq!(*late.wait_for(this_thread(), |&n| n == 3).unwrap(), 3);
    assert_eq!(late.wait_for(this_thread(), |&n| n == 4).unwrap_err(), Error::Closed);
}

#[test]
fn a_borrowed_value_holds_up_no_sender() {
    let sender = watch::Sender::new(vec![1]);
    assert_eq!(sender.send(vec![]).unwrap_err().error, Error::Closed);
    let receiver = sender.subscribe();
    let before = receiver.borrow();
    assert!(!sender.send_if_modified(|_| false));
    assert_eq!(receiver.has_changed(), Ok(false));
    sender.send_modify(|list| list.push(2));
    assert_eq!(receiver.has_changed(), Ok(true));
    assert_eq!((&*before, &*sender.send_replace(vec![])), (&vec![1], &vec![1, 2]));
}

#[test]
fn waits_end_with_a_change_or_a_close_and_a_timeout_marks_nothing() {
    run(|cx| {
        let (sender, receiver) = watch::channel(0);
        let changed = || select! { cx; changed = changed(&receiver) => changed };
        assert_eq!(cx.timeout(SHORT, changed), Err(Error::TimedOut));
        let waiters = [2, 3].map(|wanted| {
            let own = receiver.clone();
            cx.spawn(move |cx| own.wait_for(cx, |&n| n == wanted).map(|n| *n)).unwrap()
        });
        for n in [1, 2] {
            settle(cx);
            sender.send(n).unwrap();
        }
        assert_eq!(changed(), Ok(Ok(())));
        cx.spawn(move |cx| cx.sleep(SHORT).map(|()| drop(sender))).unwrap().detach();
        assert_eq!(changed(), Ok(Err(Error::Closed)));
        assert_eq!(waiters.map(|task| task.join(cx).unwrap()), [Ok(2), Err(Error::Closed)]);
    });
}

#[test]
fn a_change_that_comes_as_a_time_limit_expires_is_no_expiry() {
    run(|cx| {
        let (sender, receiver) = watch::channel(0);
        let first = receiver.clone();
        let _leader = cx.spawn(move |cx| first.changed(cx)).unwrap();
        settle(cx);
        let send = move |cx: &cokern::Cx| {
            cx.sleep(SHORT).unwrap();
            sender.send(1).unwrap();
        };
        cx.spawn(send).unwrap().detach();
        cx.yield_now().unwrap();
        // Both timers are due when the kernel next looks, the sender's first.
        cx.spawn(|_| std::thread::sleep(SHORT * 3)).unwrap().detach();
        let outcome = cx.time_limit(SHORT, || receiver.changed(cx).and(Err::<(), _>(Error::Full)));
        assert_eq!(outcome.ok(), Some(Err(Error::Full)));
    });
}
