//! Tasks that do not end when they are cancelled, and waits that nothing can end.

use std::future::pending;
use std::task::Waker;
use std::thread;
use std::time::Duration;

use cokern::kernel::Wait;
use cokern::poller::{Events, Source, Timeout, Watch};
use cokern::{Budget, Cx, Error, Failure, Instant, Kernel, Poller, channel};
use cokern_mock::Mock;

use crate::support::{Log, at, ms};

#[test]
fn a_shutdown_names_stragglers_and_the_drop_then_lifts_their_shields() {
    let mut kernel = Kernel::new(Mock::new());
    let body = |cx: &Cx| [(); 3].map(|()| cx.shield(|| cx.sleep(ms(100))));
    let task = kernel.task().name("straggler").spawn(body).unwrap();
    assert!(matches!(kernel.shutdown(ms(10)), Err(Failure::Error(Error::TimedOut))));
    assert_eq!(kernel.cx().now(), at(10));
    assert_eq!(kernel.cx().tasks().next().unwrap().name(), "straggler");
    drop(kernel);
    assert_eq!(task.try_join().unwrap().unwrap(), [Err(Error::Cancelled); 3]);
}

#[test]
fn a_task_that_cannot_be_ended_keeps_its_stack() {
    let (mut kernel, log) = (Kernel::new(Mock::new()), Log::new());
    let guard = log.on_drop(());
    let stuck =
        move |cx: &Cx| (guard, cx.park_until(&Wait::new("test").uncancellable(), || None::<()>)).1;
    let spinning = |cx: &Cx| while cx.sleep(ms(1)).is_err() {};
    let tasks = (kernel.spawn(stuck).unwrap(), kernel.spawn(spinning).unwrap());
    kernel.shutdown(Duration::ZERO).unwrap_err();
    drop(kernel);
    tasks.0.cancel();
    assert!(!tasks.0.is_finished() && !tasks.1.is_finished() && log.take().is_empty());
}

#[test]
fn a_task_that_was_stuck_in_a_dropped_kernel_takes_no_message() {
    let (kernel, (sender, receiver)) = (Kernel::new(Mock::new()), channel::bounded(1));
    let other = receiver.clone();
    kernel.spawn(move |cx| cx.shield(|| other.recv(cx))).unwrap().detach();
    drop(kernel);
    sender.try_send(7).unwrap();
    assert_eq!(receiver.try_recv(), Ok(7));
}

/// A frame loop's poller after its last frame.
struct Stopped(u64);

impl Poller for Stopped {
    fn now(&self) -> Instant {
        Instant::ZERO
    }

    fn watch(&mut self, _: Watch) -> cokern::Result<()> {
        Ok(())
    }

    fn unwatch(&mut self, _: Source) {}

    fn poll(&mut self, _: Timeout, _: &mut Events<'_>) -> cokern::Result<()> {
        self.0 += 1;
        assert!(self.0 < 60_000, "it spins");
        thread::sleep(ms(1));
        Ok(())
    }

    fn waker(&self) -> Waker {
        Waker::noop().clone()
    }
}

#[test]
fn a_shutdown_ends_when_the_clock_has_stopped() {
    let mut kernel = Kernel::new(Stopped(0));
    let task = kernel.spawn(|cx| cx.shield(|| cx.sleep(ms(1)))).unwrap();
    assert!(matches!(kernel.shutdown(Duration::MAX), Err(Failure::Error(Error::TimedOut))));
    drop(kernel);
    assert_eq!(task.try_join().unwrap().unwrap(), Err(Error::Cancelled));
}

#[track_caller]
fn is_deadlocked(body: fn(&Cx) -> cokern::Result<()>) -> bool {
    let mut kernel = Kernel::new(Mock::new());
    kernel.spawn(body).unwrap().detach();
    (0..5).any(|_| kernel.step(Budget::default()).unwrap().is_deadlocked())
}

#[test]
fn a_park_or_a_future_with_no_waker_is_a_deadlock() {
    assert!(is_deadlocked(Cx::park));
    assert!(is_deadlocked(|cx| cx.block_on(pending())));
    assert!(!is_deadlocked(|cx| cx.waker().and_then(|_kept| cx.park())));
}

#[test]
fn dropping_the_last_waker_on_another_thread_shows_the_deadlock() {
    let mut kernel = Kernel::new(Mock::new());
    let (sender, receiver) = std::sync::mpsc::channel();
    let task = kernel.spawn(move |cx| {
        sender.send([cx.waker().unwrap(), cx.waker().unwrap()]).unwrap();
        std::iter::repeat_with(|| cx.park()).take_while(Result::is_ok).count()
    });
    let mut is_stuck = || (0..5).any(|_| kernel.step(Budget::default()).unwrap().is_deadlocked());
    assert!(!is_stuck());
    let stuck = receiver.recv().unwrap().map(|waker| {
        thread::spawn(|| drop(waker)).join().unwrap();
        is_stuck()
    });
    // Looking at it does not wake it.
    assert_eq!((stuck, kernel.cx().tasks().count()), ([false, true], 1));
    kernel.step(Budget::default()).unwrap();
    kernel.close();
    assert_eq!(kernel.join(task.unwrap()).unwrap(), 1);
}

#[test]
fn a_scope_that_a_coroutine_takes_out_of_a_shield_is_cancelled() {
    let mut kernel = Kernel::new(Mock::new());
    let body = |cx: &Cx| {
        let own = cx.clone();
        let mut coroutine = cokern::Coroutine::new(move |yielder, ()| {
            own.scope(|scope| {
                scope.spawn(|cx| cx.sleep(ms(1_000))).unwrap().detach();
                yielder.suspend(());
            });
        });
        let coroutine = coroutine.as_mut().unwrap();
        cx.shield(|| cx.resume(coroutine, ())).and_then(|_| cx.resume(coroutine, ())).map(drop)
    };
    kernel.spawn(body).unwrap().detach();
    kernel.step(Budget::default()).unwrap();
    kernel.shutdown(ms(10)).unwrap();
}

#[test]
fn the_search_for_deadlocks_does_not_move_a_virtual_clock() {
    let mut kernel = Kernel::new(Mock::new());
    let task = kernel.spawn(|cx| {
        let (lock, signal) = (cokern::sync::Mutex::new(()), cokern::Signal::new());
        cx.scope(|tasks| {
            let _held = lock.lock(cx);
            tasks.spawn(|cx| lock.lock(cx).map(drop)).unwrap().detach();
            thread::scope(|threads| {
                threads.spawn(|| (thread::sleep(ms(20)), signal.raise()));
                signal.wait(cx).unwrap();
            });
        });
        cx.now()
    });
    assert!(kernel.join(task.unwrap()).unwrap() < at(1_000));
}

#[test]
fn an_embedder_is_told_to_step_again_for_the_search_for_deadlocks() {
    let mut kernel = Kernel::new(Stopped(0));
    let twice = |cx: &Cx| {
        let lock = cokern::sync::Mutex::new(());
        lock.lock(cx).and_then(|_held| lock.lock(cx).map(drop))
    };
    kernel.spawn(twice).unwrap().detach();
    assert!(kernel.step(Budget::default()).unwrap().next_deadline().is_some());
}
