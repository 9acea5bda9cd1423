//! Channels.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;

use cokern::channel::{self, ChannelStorage, Sender};
use cokern::{Error, Rejected};

use crate::support::{Log, at, ms, on_drop, run, settle};

#[test]
fn a_rendezvous_send_lasts_until_the_receive() {
    run(|cx| {
        let (sender, receiver) = channel::bounded(0);
        assert_eq!(sender.try_send(0), Err(Rejected::new(0, Error::WouldBlock)));
        let task = cx.spawn(move |cx| sender.send(cx, 1).map(|()| cx.now())).unwrap();
        cx.sleep(ms(5)).unwrap();
        assert_eq!((receiver.len(), receiver.try_recv()), (0, Ok(1)));
        assert_eq!(task.join(cx).unwrap(), Ok(at(5)));
    });
}

#[test]
fn waiting_senders_and_receivers_are_served_in_order() {
    for capacity in 0..3 {
        run(move |cx| {
            let ((sender, receiver), log) = (&channel::bounded(capacity), &Log::new());
            cx.scope(|scope| {
                for id in 0..5 {
                    scope.spawn(move |cx| sender.send(cx, id).unwrap()).unwrap().detach();
                }
                settle(cx);
                assert_eq!([(); 5].map(|()| receiver.recv(cx).unwrap()), [0, 1, 2, 3, 4]);
                for id in 0..5 {
                    scope
                        .spawn(move |cx| log.push((id, receiver.recv(cx).unwrap())))
                        .unwrap()
                        .detach();
                }
                settle(cx);
                (0..5).for_each(|message| sender.try_send(message).unwrap());
                assert_eq!(receiver.try_recv(), Err(Error::WouldBlock));
            });
            assert_eq!(log.take(), [0, 1, 2, 3, 4].map(|id| (id, id)));
        });
    }
}

#[test]
fn closing_hands_waiting_values_back_and_keeps_the_buffer() {
    run(|cx| {
        let (sender, receiver) = channel::bounded(1);
        sender.send(cx, 1).unwrap();
        let other = sender.clone();
        let waiting = cx.spawn(move |cx| other.send(cx, 2)).unwrap();
        settle(cx);
        receiver.close();
        assert_eq!(sender.send(cx, 3), Err(Rejected::new(3, Error::Closed)));
        assert_eq!([receiver.recv(cx), receiver.recv(cx)], [Ok(1), Err(Error::Closed)]);
        assert_eq!(waiting.join(cx).unwrap(), Err(Rejected::new(2, Error::Closed)));
    });
}

#[test]
fn iterating_ends_with_the_last_sender_and_reports_a_timeout() {
    run(|cx| {
        let (sender, receiver) = channel::unbounded();
        drop(sender.clone());
        sender.send(cx, 1).unwrap();
        let seen = cx.timeout(ms(1), || Ok::<Vec<_>, Error>(receiver.iter(cx).collect())).unwrap();
        assert_eq!(seen, [Ok(1), Err(Error::Cancelled)]);
        cx.spawn(move |cx| sender.send(cx, 2)).unwrap().detach();
        assert_eq!(receiver.iter(cx).collect::<Vec<_>>(), [Ok(2)]);
    });
}

#[test]
fn the_last_receiver_drops_messages_that_use_their_own_channel() {
    struct Message(Sender<Message>, Rc<()>);
    impl Drop for Message {
        fn drop(&mut self) {
            assert!(self.0.is_closed() && Rc::strong_count(&self.1) > 1);
        }
    }
    let ((sender, receiver), alive) = (channel::unbounded(), Rc::new(()));
    // Enough to overflow the stack, if dropping one went on to drop the next.
    (0..100_000).for_each(|_| sender.try_send(Message(sender.clone(), alive.clone())).unwrap());
    drop(receiver);
    assert_eq!(Rc::strong_count(&alive), 1);
}

#[test]
fn a_panicking_message_does_not_leak_the_others() {
    let log = &Log::new();
    let (sender, receiver) = channel::unbounded();
    for id in 0..3 {
        let message = on_drop(move || {
            log.push(id);
            assert_ne!(id, 1);
        });
        sender.try_send(message).unwrap();
    }
    assert!(catch_unwind(AssertUnwindSafe(|| drop(receiver))).is_err());
    assert_eq!(log.take(), [0, 1, 2]);
    drop(sender);
}

#[test]
fn a_huge_capacity_takes_no_memory_and_messages_may_have_no_size() {
    let (sender, receiver) = channel::bounded(usize::MAX - 1);
    sender.try_send([7u64; 32]).unwrap();
    assert_eq!((receiver.capacity(), receiver.try_recv()), (Some(usize::MAX - 1), Ok([7; 32])));
    let (sender, receiver) = channel::unbounded();
    (0..1000).for_each(|_| sender.try_send(()).unwrap());
    assert_eq!(receiver.capacity(), None);
    assert_eq!(std::iter::from_fn(|| receiver.try_recv().ok()).count(), 1000);
}

#[test]
fn storage_is_free_again_after_the_last_end() {
    static STORAGE: ChannelStorage<Rc<u8>, 2> = ChannelStorage::new();
    let message = Rc::new(1);
    for _ in 0..2 {
        let (sender, receiver) = STORAGE.channel().unwrap();
        let sent = [(); 3].map(|()| sender.try_send(message.clone()).is_ok());
        assert_eq!(sent, [true, true, false]);
        drop(sender);
        assert_eq!(STORAGE.channel().unwrap_err(), Error::NoStorage);
        assert_eq!(receiver.try_recv(), Ok(message.clone()));
    }
    assert_eq!(Rc::strong_count(&message), 1);
}

#[test]
fn a_oneshot_delivers_once_or_closes() {
    static STORAGE: ChannelStorage<u8, 1> = ChannelStorage::new();
    run(|cx| {
        let (sender, receiver) = STORAGE.oneshot().unwrap();
        cx.spawn(move |_| sender.send(1)).unwrap().detach();
        assert_eq!([receiver.recv(cx), receiver.recv(cx)], [Ok(1), Err(Error::Closed)]);
        let (_, unanswered) = channel::oneshot::<u8>();
        assert_eq!(unanswered.recv(cx), Err(Error::Closed));
        let (sender, _) = channel::oneshot();
        assert!(sender.is_closed());
        assert_eq!(sender.send(2), Err(Rejected::new(2, Error::Closed)));
    });
}
