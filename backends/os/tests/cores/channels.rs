use std::sync::Arc;
use std::thread;

use cokern::{Error, Rejected};
use cokern_os::sync::{Caller, bounded, unbounded};

use crate::support::{SHORT, join, run, runtime, settle, this_thread};

#[test]
fn messages_pass_in_order_from_a_thread_through_two_cores_and_back() {
    let runtime = runtime(2);
    for capacity in [0, 1, 16, usize::MAX] {
        let (first, mut last) = bounded(capacity);
        for core in 0..2 {
            let (output, next) = bounded(capacity);
            let input = std::mem::replace(&mut last, next);
            let relay = move |cx: &_| input.iter(cx).try_for_each(|n| output.send(cx, n.unwrap()));
            runtime.job().core(core).spawn(relay).unwrap().detach();
        }
        thread::spawn(move || (0..500).try_for_each(|n| first.send(this_thread(), n)));
        assert!(last.iter(this_thread()).eq((0..500).map(Ok)));
    }
}

#[test]
fn calls_that_do_not_wait_say_why_they_fail() {
    let (sender, receiver) = bounded(1);
    assert_eq!(receiver.try_recv(), Err(Error::WouldBlock));
    sender.try_send(1).unwrap();
    assert_eq!(sender.try_send(2), Err(Rejected::new(2, Error::WouldBlock)));
    assert_eq!((sender.len(), sender.capacity()), (1, Some(1)));
    assert_eq!(unbounded::<()>().0.capacity(), None);
    receiver.close();
    assert_eq!(sender.try_send(3), Err(Rejected::new(3, Error::Closed)));
    assert_eq!((receiver.try_recv(), receiver.try_recv()), (Ok(1), Err(Error::Closed)));
}

#[test]
fn a_timeout_hands_the_message_back_and_leaves_no_trace() {
    run(|cx| {
        let (sender, receiver) = bounded(0);
        let timed_out = Err(Rejected::new(1, Error::TimedOut));
        assert_eq!(cx.timeout(SHORT, || sender.send(cx, 1)), timed_out);
        assert_eq!(sender.send(Caller::thread_for(SHORT), 1), timed_out);
        assert_eq!(cx.timeout(SHORT, || receiver.recv(cx)), Err(Error::TimedOut));
        assert_eq!(receiver.recv(Caller::thread_for(SHORT)), Err(Error::TimedOut));
        assert_eq!(sender.try_send(2).unwrap_err().error, Error::WouldBlock);
    });
}

#[test]
fn waiters_are_served_in_order_and_a_message_beats_cancellation() {
    run(|cx| {
        let (sender, receiver) = bounded(4);
        let tasks = [(); 4].map(|()| {
            let receiver = receiver.clone();
            let task = cx.spawn(move |cx| receiver.recv(cx)).unwrap();
            settle(cx);
            task
        });
        tasks[1].cancel();
        settle(cx);
        sender.try_send('a').unwrap();
        tasks[0].cancel();
        sender.try_send('b').unwrap();
        drop(sender);
        let got = tasks.map(|task| task.join(cx).unwrap());
        assert_eq!(got, [Ok('a'), Err(Error::Cancelled), Ok('b'), Err(Error::Closed)]);
    });
}

#[test]
fn the_last_receiver_drops_the_messages_and_releases_the_senders() {
    let (runtime, message) = (runtime(1), Arc::new(()));
    let (sender, receiver) = bounded(1);
    sender.try_send(Arc::clone(&message)).unwrap();
    let (second, _kept) = (Arc::clone(&message), sender.clone());
    let job = runtime.spawn(move |cx| sender.send(cx, second).map_err(Error::from)).unwrap();
    assert_eq!(job.wait(Caller::thread_for(SHORT)), Err(Error::TimedOut));
    drop(receiver);
    assert_eq!(join(job), Err(Error::Closed));
    assert_eq!(Arc::strong_count(&message), 1);
}

#[test]
fn a_task_that_always_gets_a_quick_answer_does_not_starve_a_timer() {
    run(|cx| {
        let ((request, requests), (reply, replies)) = (bounded(1), bounded(1));
        let echo =
            move || requests.iter(this_thread()).try_for_each(|n| reply.send(this_thread(), n));
        let (echo, sleeper) = (thread::spawn(echo), cx.spawn(|cx| cx.sleep(SHORT)).unwrap());
        while !sleeper.is_finished() {
            request.send(cx, 1).unwrap();
            assert_eq!(replies.recv(cx), Ok(Ok(1)));
        }
        drop(request);
        echo.join().unwrap().unwrap();
    });
}

#[test]
fn a_kernel_that_has_shut_down_does_not_pass_for_the_end_of_the_messages() {
    let (sender, receiver) = unbounded();
    sender.try_send(1).unwrap();
    drop(sender);
    assert!(receiver.iter(&run(cokern::Cx::clone)).eq([Err(Error::Closed)]));
    assert!(receiver.iter(this_thread()).eq([Ok(1)]));
}
