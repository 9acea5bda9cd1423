//! Every blocking call, cancelled and timed out before, during and at the end of its wait.

use std::cell::Cell;
use std::mem::forget;

use cokern::pool::Pool;
use cokern::sync::{Barrier, Condvar, Mutex, RwLock, Semaphore, WaitGroup};
use cokern::{Cx, Error, Kernel, Result, Signal, channel, select};
use cokern_mock::Mock;

use crate::support::{at, ms, run, settle};

/// A call that blocks until `release` has been called once.
#[derive(Clone, Copy)]
struct Subject<'a> {
    call: &'a dyn Fn(&Cx) -> Result<()>,
    release: &'a dyn Fn(),
}

type Trial = fn(&Cx, Subject<'_>);
/// Makes a subject, and passes it on.
type Maker = fn(&Cx, &dyn Fn(Subject<'_>));

/// Shows that a failed call has left no trace: the next still waits, and one release ends that.
fn still_works(cx: &Cx, subject: Subject<'_>) {
    cx.scope(|scope| {
        let next = scope.spawn(subject.call).unwrap();
        settle(cx);
        assert!(!next.is_finished());
        (subject.release)();
        assert_eq!(next.join(cx).unwrap(), Ok(()));
    });
}

fn cancelled(cx: &Cx, subject: Subject<'_>) {
    for waits in [false, true] {
        cx.scope(|scope| {
            let victim = scope.spawn(subject.call).unwrap();
            if waits {
                settle(cx);
            }
            victim.cancel();
            assert_eq!(victim.join(cx).unwrap(), Err(Error::Cancelled));
        });
    }
    still_works(cx, subject);
}

fn timed_out(cx: &Cx, subject: Subject<'_>) {
    for millis in [0, 5] {
        assert_eq!(cx.timeout(ms(millis), || (subject.call)(cx)), Err(Error::TimedOut));
        assert_eq!(cx.now(), at(millis));
    }
    still_works(cx, subject);
}

fn outside_a_task(cx: &Cx, subject: Subject<'_>) {
    assert_eq!((subject.call)(Kernel::new(Mock::new()).cx()), Err(Error::WrongContext));
    still_works(cx, subject);
}

fn released_and_cancelled<const CANCEL_FIRST: bool>(cx: &Cx, subject: Subject<'_>) {
    cx.scope(|scope| {
        let victim = scope.spawn(subject.call).unwrap();
        settle(cx);
        if CANCEL_FIRST {
            victim.cancel();
        }
        (subject.release)();
        victim.cancel();
        assert_eq!(victim.join(cx).unwrap(), Ok(()));
    });
}

fn released_at_the_timeout(cx: &Cx, subject: Subject<'_>) {
    cx.scope(|scope| {
        let victim = scope.spawn(|cx| {
            cx.timeout_at(at(5), || (subject.call)(cx))?;
            cx.sleep(ms(3)).map(|()| cx.now())
        });
        cx.sleep_until(at(5)).unwrap();
        (subject.release)();
        assert_eq!(victim.unwrap().join(cx).unwrap(), Ok(at(8)));
    });
}

fn the_next_in_line_takes_over(cx: &Cx, subject: Subject<'_>) {
    cx.scope(|scope| {
        let [victim, next] = [(); 2].map(|()| scope.spawn(subject.call).unwrap());
        settle(cx);
        victim.cancel();
        assert_eq!(victim.join(cx).unwrap(), Err(Error::Cancelled));
        (subject.release)();
        assert_eq!(next.join(cx).unwrap(), Ok(()));
    });
}

/// Trials that need the release to complete the call, with no other task in between.
const RACES: &[Trial] =
    &[released_and_cancelled::<false>, released_and_cancelled::<true>, released_at_the_timeout];
const FAILURES: &[Trial] = &[cancelled, timed_out, outside_a_task, the_next_in_line_takes_over];

/// Makes a new subject for each trial.
fn put_through(trials: &[&[Trial]], make: Maker) {
    for trial in trials.concat() {
        run(move |cx| make(cx, &|subject| trial(cx, subject)));
    }
}

fn check(make: Maker) {
    put_through(&[FAILURES, RACES], make);
}

#[test]
fn mutex_lock() {
    check(|_, trial| {
        let mutex = Mutex::new(());
        let held = Cell::new(mutex.try_lock().ok());
        trial(Subject { call: &|cx| mutex.lock(cx).map(forget), release: &|| held.set(None) });
    });
}

#[test]
fn rw_lock_read() {
    check(|_, trial| {
        let lock = RwLock::new(());
        let held = Cell::new(lock.try_write().ok());
        trial(Subject { call: &|cx| lock.read(cx).map(forget), release: &|| held.set(None) });
    });
}

#[test]
fn rw_lock_write() {
    check(|_, trial| {
        let lock = RwLock::new(());
        let held = Cell::new(lock.try_read().ok());
        trial(Subject { call: &|cx| lock.write(cx).map(forget), release: &|| held.set(None) });
    });
}

#[test]
fn semaphore_acquire() {
    check(|_, trial| {
        let semaphore = Semaphore::new(1);
        let call = &|cx: &Cx| semaphore.acquire_many(cx, 2).map(forget);
        trial(Subject { call, release: &|| semaphore.add_permits(1) });
    });
}

#[test]
fn condvar_wait() {
    check(|_, trial| {
        let (mutex, condvar) = (Mutex::new(()), Condvar::new());
        let call = &|cx: &Cx| Ok(condvar.wait(cx, mutex.try_lock()?).map(drop)?);
        trial(Subject { call, release: &|| condvar.notify_one() });
    });
}

#[test]
fn wait_group_wait() {
    check(|_, trial| {
        let group = WaitGroup::new();
        group.add(1);
        trial(Subject { call: &|cx| group.wait(cx), release: &|| group.done() });
    });
}

#[test]
fn barrier_wait() {
    // Two that wait would release each other.
    put_through(&[&FAILURES[..3], RACES], |cx, trial| {
        let barrier = Barrier::new(2);
        let release = &|| assert!(barrier.wait(cx).unwrap().is_leader());
        trial(Subject { call: &|cx| barrier.wait(cx).map(drop), release });
    });
}

#[test]
fn send() {
    check(|_, trial| {
        let (sender, receiver) = channel::bounded(1);
        sender.try_send(1).unwrap();
        let release = &|| assert_eq!(receiver.try_recv(), Ok(1));
        let call = &|cx: &Cx| Ok(sender.send(cx, 2).inspect_err(|it| assert_eq!(it.value, 2))?);
        trial(Subject { call, release });
        assert_eq!([receiver.try_recv(), receiver.try_recv()], [Ok(2), Err(Error::WouldBlock)]);
    });
}

#[test]
fn recv() {
    check(|_, trial| {
        let (sender, receiver) = channel::bounded(0);
        let call = &|cx: &Cx| receiver.recv(cx).map(|message| assert_eq!(message, 1));
        trial(Subject { call, release: &|| sender.try_send(1).unwrap() });
    });
}

#[test]
fn select_send() {
    check(|_, trial| {
        let (sender, receiver) = channel::bounded(0);
        let call = &|cx: &Cx| {
            let mut offer = Some(1);
            let sent = select!(cx; sent = send(&sender, &mut offer) => sent, () = deadline(at(99)) => panic!());
            assert_eq!(offer.is_none(), sent.is_ok());
            sent?
        };
        trial(Subject { call, release: &|| assert_eq!(receiver.try_recv(), Ok(1)) });
    });
}

#[test]
fn select_recv() {
    check(|_, trial| {
        let ((sender, receiver), quiet) = (channel::bounded(0), Signal::new());
        let call =
            &|cx: &Cx| select!(cx; it = recv(&receiver) => it, () = signal(&quiet) => panic!())?;
        trial(Subject { call, release: &|| sender.try_send(()).unwrap() });
    });
}

#[test]
fn select_signal() {
    check(|_, trial| {
        let signal = Signal::new();
        let call = &|cx: &Cx| select!(cx; () = signal(&signal) => ());
        trial(Subject { call, release: &|| signal.raise() });
    });
}

#[test]
fn select_join() {
    put_through(&[FAILURES], |cx, trial| {
        let task = cx.spawn(|cx| cx.sleep(ms(99))).unwrap();
        let call = &|cx: &Cx| select!(cx; () = join(&task) => ());
        trial(Subject { call, release: &|| task.cancel() });
    });
}

#[test]
fn pool_submit() {
    check(|cx, trial| {
        let pool = Pool::new(cx, 1).unwrap();
        let submit = |cx: &Cx| Ok(pool.submit(cx, |cx| cx.sleep(ms(99))).map(drop)?);
        submit(cx).unwrap();
        trial(Subject { call: &submit, release: &|| pool.set_capacity(2).unwrap() });
        assert_eq!((pool.running(), pool.waiting()), (2, 0));
    });
}

#[test]
fn pool_wait_shutdown_and_join() {
    fn waiting_for_a_job<const CALL: u8>(cx: &Cx, trial: &dyn Fn(Subject<'_>)) {
        let pool = Pool::new(cx, 1).unwrap();
        let job = pool.submit(cx, |cx| cx.sleep(ms(99))).unwrap();
        let call = &|cx: &Cx| match CALL {
            0 => pool.wait(cx),
            1 => pool.shutdown(cx, ms(50)),
            _ => job.wait(cx),
        };
        trial(Subject { call, release: &|| job.cancel() });
    }
    for make in [waiting_for_a_job::<0>, waiting_for_a_job::<1>, waiting_for_a_job::<2>] {
        put_through(&[FAILURES], make);
    }
}

#[test]
fn a_great_many_waiters_can_leave_in_any_order() {
    run(|cx| {
        let (semaphore, served) = (Semaphore::new(0), Cell::new(0));
        let wait = |cx: &Cx| semaphore.acquire(cx).map(|_| served.update(|count| count + 1));
        cx.scope(|scope| {
            let spawn = |_| cx.task().stack_size(16 << 10).spawn_scoped(scope, wait).unwrap();
            let waiters: Vec<_> = (0..6000).map(spawn).collect();
            cx.sleep(ms(1)).unwrap();
            waiters.iter().rev().step_by(2).for_each(|waiter| waiter.cancel());
            cx.sleep(ms(1)).unwrap();
            semaphore.add_permits(1);
        });
        assert_eq!(served.get(), 3000);
    });
}
