//! Kernels on one thread that share a primitive, and embedders that run code when they are woken.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Wake, Waker};
use std::time::Duration;

use cokern::poller::{Events, Source, Timeout, Watch};
use cokern::pool::Pool;
use cokern::sync::Mutex;
use cokern::{Budget, Cx, Error, Instant, Kernel, Poller, Result, channel, select};
use cokern_mock::Mock;

use crate::support::{Log, ms, run};

fn step<P>(kernel: &mut Kernel<P>) -> bool {
    kernel.step(Budget::slices(100)).unwrap().is_finished()
}

#[test]
fn two_kernels_take_turns_at_a_mutex_and_a_channel() {
    let mut kernels = [(); 2].map(|()| Kernel::new(Mock::new()));
    let (mutex, (sender, receiver)) = (Rc::new(Mutex::new(Vec::new())), channel::bounded(0));
    let other = mutex.clone();
    kernels[0]
        .spawn(move |cx| (0..5).try_for_each(|n| other.lock(cx).map(|mut it| it.push(n))))
        .unwrap()
        .detach();
    kernels[0].spawn(move |cx| (0..5).try_for_each(|n| sender.send(cx, n))).unwrap().detach();
    let shared = mutex.clone();
    let task = kernels[1].spawn(move |cx| {
        let mut guard = shared.lock(cx)?;
        receiver.iter(cx).try_for_each(|message| message.map(|n| guard.push(10 + n)))
    });
    assert!((0..20).any(|_| step(&mut kernels[1]) & step(&mut kernels[0])));
    assert_eq!(task.unwrap().try_join().unwrap().unwrap(), Ok(()));
    assert_eq!(*mutex.try_lock().unwrap(), [10, 11, 12, 13, 14, 0, 1, 2, 3, 4]);
}

#[test]
fn a_report_does_not_mistake_a_holder_of_another_kernel() {
    let [mut first, mut second] = [(); 2].map(|()| Kernel::new(Mock::new()));
    let mutex = Rc::new(Mutex::new(()));
    for kernel in [&mut first, &mut second] {
        let mutex = mutex.clone();
        kernel
            .spawn(move |cx| mutex.lock(cx).and_then(|_held| cx.sleep(Duration::MAX)))
            .unwrap()
            .detach();
        step(kernel);
    }
    let report = second.run().unwrap_err().to_string();
    assert!(report.contains("task 1: waits in Mutex::lock, at"), "{report}");
}

#[test]
fn a_report_names_the_worker_of_a_job_only_on_its_own_kernel() {
    let [mut home, mut away] = [(); 2].map(|()| Kernel::new(Mock::new()));
    let pool = Pool::new(home.cx(), 2).unwrap();
    let stuck = |cx: &Cx| cx.sleep(Duration::MAX);
    let started = pool.try_submit(stuck).unwrap();
    home.spawn(move |cx| pool.submit(cx, stuck).unwrap().wait(cx)).unwrap().detach();
    away.spawn(move |cx| started.wait(cx)).unwrap().detach();
    let [home, away] = [&mut home, &mut away].map(|kernel| kernel.run().unwrap_err().to_string());
    assert!(home.contains("task 2: waits in JobHandle::join for task 3"), "{home}");
    assert!(away.contains("task 1: waits in JobHandle::join, at"), "{away}");
}

#[test]
fn a_report_does_not_mistake_a_joined_task_or_job_of_another_kernel() {
    let [mut home, mut away] = [(); 2].map(|()| Kernel::new(Mock::new()));
    let stuck = |cx: &Cx| cx.sleep(Duration::MAX);
    let [joined, selected] = [(); 2].map(|()| home.spawn(stuck).unwrap());
    let job = Pool::new(home.cx(), 1).unwrap().try_submit(stuck).unwrap();
    step(&mut home);
    away.spawn(move |cx| joined.wait(cx)).unwrap().detach();
    away.spawn(move |cx| select!(cx; () = join(&selected) => ())).unwrap().detach();
    away.spawn(move |cx| select!(cx; () = job(&job) => ())).unwrap().detach();
    let report = away.run().unwrap_err().to_string();
    assert!(!report.contains("for task"), "{report}");
}

#[test]
fn a_task_can_use_the_pool_of_another_kernel() {
    let [mut home, mut away] = [(); 2].map(|()| Kernel::new(Mock::new()));
    let pool = Pool::new(home.cx(), 1).unwrap();
    let task = away.spawn(move |cx| {
        [1, 2].map(|n| pool.submit(cx, move |_| n).unwrap()).map(|job| job.join(cx).unwrap())
    });
    assert!((0..20).any(|_| step(&mut away) & step(&mut home)));
    assert_eq!(task.unwrap().try_join().unwrap().unwrap(), [1, 2]);
}

#[test]
fn a_leaked_waiter_is_harmless() {
    let (sender, receiver) = channel::bounded(1);
    let kernel = Kernel::new(Mock::new());
    // Each wait has a new shield, so dropping the kernel cannot end it.
    let stubborn = move |cx: &cokern::Cx| {
        while cx.shield(|| select!(cx; it = recv(&receiver) => it)).is_err() {}
    };
    kernel.spawn(stubborn).unwrap().detach();
    drop(kernel);
    run(move |cx| {
        (0..2).for_each(|n| sender.send(cx, n).unwrap());
        assert_eq!(cx.timeout(ms(1), || sender.send(cx, 2)).unwrap_err().error, Error::TimedOut);
    });
}

thread_local! {
    static EAGER: RefCell<Option<Kernel<Eager>>> = const { RefCell::new(None) };
}

/// An embedder that steps its kernel from inside its waker.
struct Eager;

impl Wake for Eager {
    fn wake(self: Arc<Self>) {
        EAGER.with_borrow_mut(|kernel| kernel.as_mut().map(step));
    }
}

impl Poller for Eager {
    fn now(&self) -> Instant {
        Instant::ZERO
    }

    fn watch(&mut self, _: Watch) -> Result<()> {
        Err(Error::Unsupported)
    }

    fn unwatch(&mut self, _: Source) {}

    fn poll(&mut self, _: Timeout, _: &mut Events<'_>) -> Result<()> {
        Ok(())
    }

    fn waker(&self) -> Waker {
        Arc::new(Self).into()
    }
}

fn start_eager() -> Cx {
    let mut kernel = Kernel::new(Eager);
    // Firmware leaves alerts out until an embedder has stepped a kernel.
    kernel.step(Budget::default()).unwrap();
    let cx = kernel.cx().clone();
    EAGER.set(Some(kernel));
    cx
}

#[test]
fn a_new_worker_cannot_retire_before_it_has_seen_its_job() {
    let cx = start_eager();
    let pool = Pool::builder(1).idle_timeout(Duration::ZERO).build(&cx).unwrap();
    let job = pool.try_submit(|_| 7).unwrap();
    assert_eq!(job.try_join().unwrap().unwrap(), 7);
    drop(EAGER.take());
}

#[test]
fn a_woken_task_may_run_before_the_call_that_woke_it_returns() {
    let cx = start_eager();
    let (log, pool) = (Log::new(), Pool::new(&cx, 3).unwrap());
    let (sender, receiver) = channel::bounded(1);
    for first in [0, 2] {
        let sender = sender.clone();
        cx.spawn(move |cx| (first..first + 2).try_for_each(|n| sender.send(cx, n)))
            .unwrap()
            .detach();
    }
    assert_eq!([(); 4].map(|()| receiver.try_recv().unwrap()), [0, 1, 2, 3]);
    for _ in 0..3 {
        let (receiver, log) = (receiver.clone(), log.clone());
        pool.try_submit(move |cx| log.push(receiver.recv(cx))).unwrap().detach();
    }
    sender.try_send(7).unwrap();
    drop(sender);
    assert_eq!(log.take(), [Ok(7), Err(Error::Closed), Err(Error::Closed)]);
    drop(pool);
    assert_eq!(cx.counters().live, 0);
    drop(EAGER.take());
}
