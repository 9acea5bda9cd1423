use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use cokern::{Cx, Error, select};
use cokern_os::sync::{broadcast, unbounded};

use crate::support::{LONG, SHORT, run, settle};

#[test]
fn a_slow_receiver_is_told_what_it_missed_and_sees_the_close_last() {
    let (sender, slow) = broadcast::channel(3);
    let quick = sender.subscribe();
    for n in 0..10 {
        assert_eq!((sender.send(n), quick.try_recv()), (Ok(2), Ok(n)));
    }
    let late = slow.resubscribe();
    assert_eq!((slow.len(), late.try_recv()), (3, Err(Error::WouldBlock)));
    drop(sender);
    let got = [(); 5].map(|()| slow.try_recv());
    assert_eq!(got, [Err(Error::Lagged(7)), Ok(7), Ok(8), Ok(9), Err(Error::Closed)]);
    assert_eq!([quick.try_recv(), late.try_recv()], [Err(Error::Closed); 2]);
}

#[test]
fn a_send_fails_only_while_nobody_could_receive_it() {
    let sender = broadcast::Sender::new(usize::MAX);
    assert_eq!(sender.send(1).unwrap_err().value, 1);
    let receiver = sender.subscribe();
    assert_eq!(sender.send(2), Ok(1));
    sender.close();
    assert_eq!(sender.send(3).unwrap_err().error, Error::Closed);
    assert_eq!([receiver.try_recv(), receiver.try_recv()], [Ok(2), Err(Error::Closed)]);
}

#[test]
#[should_panic = "a capacity of at least one"]
fn a_capacity_of_zero_is_refused() {
    broadcast::channel::<()>(0);
}

#[test]
fn a_message_is_dropped_once_nobody_is_left_to_get_it() {
    let ((sender, first), message) = (broadcast::channel(2), Arc::new(()));
    let second = sender.subscribe();
    (0..5).for_each(|_| _ = sender.send(Arc::clone(&message)));
    assert_eq!(Arc::strong_count(&message), 3);
    for receiver in [&first, &first, &second, &second] {
        _ = receiver.try_recv();
    }
    assert_eq!(Arc::strong_count(&message), 2);
    drop((first, second));
    assert_eq!(Arc::strong_count(&message), 1);
}

#[test]
fn a_message_may_hold_ends_of_its_own_channel() {
    #[derive(Clone)]
    struct Message(
        #[allow(dead_code)] broadcast::Sender<Self>,
        #[allow(dead_code)] Arc<broadcast::Receiver<Self>>,
    );
    let (sender, receiver) = broadcast::channel(1);
    for _ in 0..3 {
        sender.send(Message(sender.clone(), Arc::new(sender.subscribe()))).unwrap();
    }
    assert!(receiver.try_recv().is_err() && receiver.try_recv().is_ok());
    assert_eq!(sender.receiver_count(), 2);
}

#[test]
fn receivers_are_still_woken_when_those_before_them_give_up() {
    run(|cx| {
        let sender = broadcast::Sender::new(1);
        let tasks = [(); 5].map(|()| {
            let receiver = sender.subscribe();
            cx.spawn(move |cx| cx.timeout(LONG, || receiver.recv(cx))).unwrap()
        });
        settle(cx);
        [0, 1, 3].into_iter().for_each(|index| tasks[index].cancel());
        settle(cx);
        sender.send(7).unwrap();
        let (cancelled, start) = (Err(Error::Cancelled), cx.now());
        let got = tasks.map(|task| task.join(cx).unwrap());
        assert_eq!(got, [cancelled, cancelled, Ok(7), cancelled, Ok(7)]);
        assert!(cx.now() < start + LONG / 2, "only their timeouts woke them");
    });
}

#[test]
fn receivers_keep_up_with_a_sender_of_their_kernel_that_yields() {
    run(|cx| {
        let sender = broadcast::Sender::new(4);
        let tasks = [false, false, true].map(|selects| {
            let receiver = sender.subscribe();
            let next = move |cx: &Cx| match selects {
                true => select! { cx; message = recv(&receiver) => message }?,
                false => receiver.recv(cx),
            };
            cx.spawn(move |cx| (0..500).map(|_| next(cx)).sum::<Result<u32, _>>()).unwrap()
        });
        for _ in 0..500 {
            _ = sender.send(1);
            cx.yield_now().unwrap();
        }
        assert_eq!(tasks.map(|task| task.join(cx).unwrap()), [Ok(500); 3]);
    });
}

#[test]
fn a_case_that_loses_keeps_its_message_and_a_lag_is_an_outcome() {
    run(|cx| {
        let ((room, messages), (sender, others)) = (broadcast::channel(1), unbounded());
        let next = || {
            select! { cx;
                message = recv(&messages) => message,
                message = recv(&others) => message,
            }
        };
        assert_eq!(cx.timeout(SHORT, next), Err(Error::TimedOut));
        let own = sender.clone();
        // A select may yield before it waits, and would then find both cases ready.
        let send_all =
            move |cx: &Cx| (cx.sleep(SHORT), own.try_send(0), room.send(1), room.send(2));
        cx.spawn(send_all).unwrap().detach();
        let got = [(); 4].map(|()| next().unwrap());
        assert_eq!(got, [Ok(0), Err(Error::Lagged(1)), Ok(2), Err(Error::Closed)]);
    });
}

#[test]
fn a_send_allocates_nothing_for_each_receiver() {
    static RECEIVED: AtomicUsize = AtomicUsize::new(0);
    run(|cx| {
        let sender = broadcast::Sender::new(1);
        for me in 0..200 {
            let receiver = sender.subscribe();
            let next = move |cx: &Cx| match me % 2 {
                0 => select! { cx; message = recv(&receiver) => message }?,
                _ => receiver.recv(cx),
            };
            let work = move |cx: &Cx| {
                while next(cx).is_ok() {
                    RECEIVED.fetch_add(1, Ordering::Relaxed);
                }
            };
            cx.spawn(work).unwrap().detach();
        }
        let round = || {
            sender.send(()).unwrap();
            while RECEIVED.compare_exchange(200, 0, Ordering::Relaxed, Ordering::Relaxed).is_err() {
                cx.yield_now().unwrap();
            }
        };
        (0..3).for_each(|_| round());
        assert!(allocation_counter::measure(round).count_total < 5);
    });
}
