//! Pollers, wakers, policies and listeners that suspend or panic in the middle of the kernel's work.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Wake, Waker};

use cokern::coroutine::CoroutineBuilder;
use cokern::inspect::{State, Subject, TaskId};
use cokern::kernel::{Call, Policy, Priority};
use cokern::poller::{Events, Source, Timeout, Watch};
use cokern::sync::{Condvar, Mutex};
use cokern::{Budget, Coroutine, Cx, Instant, Kernel, Poller, Yielder, channel};
use cokern_mock::Mock;
use cryo::{CryoRef, LocalLock, with_cryo};

use crate::support::{Log, panic_message, settle};

thread_local! {
    /// What the next callback does.
    static NEXT: RefCell<Option<Box<dyn FnOnce()>>> = const { RefCell::new(None) };
}

fn call_back() {
    if let Some(action) = NEXT.take() {
        action();
    }
}

/// Has the next callback suspend the coroutine of `yielder`, during `call`.
fn suspending(yielder: &Yielder<(), ()>, call: impl FnOnce()) {
    with_cryo(yielder, |yielder| {
        let lent: CryoRef<_, LocalLock> = yielder.borrow();
        NEXT.set(Some(Box::new(move || lent.suspend(()))));
        call();
        assert!(NEXT.take().is_none(), "no callback was made");
    });
}

/// Calls back when it is asked the time, or else when it is woken.
struct Meddler {
    in_clock: bool,
}

impl Wake for Meddler {
    fn wake(self: Arc<Self>) {
        call_back();
    }
}

impl Poller for Meddler {
    fn now(&self) -> Instant {
        if self.in_clock {
            call_back();
        }
        Instant::ZERO
    }

    fn watch(&mut self, _: Watch) -> cokern::Result<()> {
        Ok(())
    }

    fn unwatch(&mut self, _: Source) {}

    fn poll(&mut self, _: Timeout, _: &mut Events<'_>) -> cokern::Result<()> {
        Ok(())
    }

    fn waker(&self) -> Waker {
        Arc::new(Self { ..*self }).into()
    }
}

impl Policy for Meddler {
    fn pick(&self, _: &mut dyn Iterator<Item = (TaskId, Priority)>) -> usize {
        0
    }

    fn preempt(&self, _: Call) -> bool {
        call_back();
        true
    }

    fn choose(&self, _: usize) -> usize {
        0
    }
}

/// Makes `call` in a coroutine of a task, and demands that a callback's suspend is refused.
#[track_caller]
fn is_refused(mut kernel: Kernel<impl Poller>, call: impl FnOnce(&Cx) + 'static) {
    let cx = kernel.cx().clone();
    let mut coroutine =
        Coroutine::new(move |yielder, ()| suspending(yielder, || call(&cx))).unwrap();
    let task = kernel.spawn(move |cx| cx.resume(&mut coroutine, ())).unwrap();
    assert!(panic_message(kernel.join(task).unwrap()).starts_with("a yielder was used"));
}

#[test]
fn a_policy_cannot_suspend_the_call_that_asks_it() {
    let kernel =
        || Kernel::builder(Mock::new()).policy(Rc::new(Meddler { in_clock: false })).build();
    is_refused(kernel(), |cx| cx.checkpoint("test").unwrap());
    is_refused(kernel(), |cx| cx.yield_now().unwrap());
    is_refused(kernel(), |cx| {
        cx.maybe_grow(usize::MAX, 1 << 20, || cx.yield_now()).unwrap().unwrap()
    });
}

#[test]
fn a_clock_cannot_suspend_the_call_that_reads_it() {
    is_refused(Kernel::new(Meddler { in_clock: true }), |cx| cx.checkpoint("test").unwrap());
}

#[test]
fn a_listener_cannot_suspend_while_it_holds_a_tasks_name() {
    let listener = Rc::new(|_: Subject<'_>, _: State<'_>| call_back());
    is_refused(Kernel::builder(Mock::new()).listener(listener).build(), |cx| {
        cx.syscall("test", || ())
    });
}

#[test]
fn neither_a_coroutine_nor_its_listener_can_suspend_the_one_that_resumed_it() {
    is_refused(Kernel::new(Mock::new()), |cx| {
        let mut inner = Coroutine::<(), (), ()>::new(|_, ()| call_back()).unwrap();
        panic!("{}", panic_message(cx.resume(&mut inner, ())));
    });
    is_refused(Kernel::new(Mock::new()), |cx| {
        let listener = Rc::new(|_: Subject<'_>, state: State<'_>| {
            if state == State::Running {
                call_back();
            }
        });
        let mut inner =
            CoroutineBuilder::new().listener(listener).build::<(), (), (), _>(|_, ()| ()).unwrap();
        _ = cx.resume(&mut inner, ());
    });
}

#[test]
fn another_kernels_waker_cannot_suspend_a_task_that_is_in_a_queue() {
    let (mut kernel, mut other) =
        (Kernel::new(Mock::new()), Kernel::new(Meddler { in_clock: false }));
    let (cx, mutex) = (kernel.cx().clone(), Rc::new(Mutex::new(())));
    let wanted = Rc::clone(&mutex);
    let body = move |yielder: &Yielder<(), ()>, ()| {
        let guard = mutex.lock(&cx).unwrap();
        cx.yield_now().unwrap();
        suspending(yielder, || drop(Condvar::new().wait(&cx, guard)));
    };
    let mut coroutine = Coroutine::new(body).unwrap();
    let task = kernel.spawn(move |cx| cx.resume(&mut coroutine, ())).unwrap();
    while other.cx().counters().spawned == 0 {
        kernel.step(Budget::slices(1)).unwrap();
        if wanted.try_lock().is_err() {
            let wanted = Rc::clone(&wanted);
            other.spawn(move |cx| wanted.lock(cx).map(drop)).unwrap().detach();
        }
    }
    other.step(Budget::default()).unwrap();
    kernel.step(Budget::default()).unwrap();
    assert!(NEXT.take().is_none() && !task.is_finished());
    other.run().unwrap();
    task.cancel();
    assert_eq!(kernel.join(task).unwrap().unwrap(), cokern::Resumed::Returned(()));
}

#[test]
fn a_wakers_panic_does_not_reach_the_code_that_woke_a_task() {
    let (mut kernel, (sender, receiver)) =
        (Kernel::new(Meddler { in_clock: false }), channel::bounded(0));
    let task = kernel.spawn(move |cx| receiver.recv(cx)).unwrap();
    kernel.step(Budget::default()).unwrap();
    NEXT.set(Some(Box::new(|| panic!("in a waker"))));
    sender.try_send(7).unwrap();
    assert!(NEXT.take().is_none());
    assert_eq!(kernel.join(task).unwrap(), Ok(7));
}

#[test]
fn a_system_call_is_announced_only_for_the_task_that_makes_it() {
    let (log, calls) = (Log::new(), Rc::new(Cell::new(0)));
    let (heard, counted) = (log.clone(), Rc::clone(&calls));
    let listener = Rc::new(move |_: Subject<'_>, state: State<'_>| {
        if let State::InSyscall(name) = state {
            heard.push(name);
        }
    });
    let mut kernel = Kernel::builder(Mock::new()).listener(listener).build();
    let task = kernel.spawn(move |cx| {
        let (outer, mut inner) = (cx.clone(), Kernel::new(Mock::new()));
        let _task = inner.spawn(move |_| outer.syscall("foreign", || counted.set(1))).unwrap();
        inner.run().unwrap();
        cx.syscall("own", || settle(cx));
    });
    kernel.join(task.unwrap()).unwrap();
    assert_eq!((log.take(), calls.get()), (vec!["own"], 1));
}
