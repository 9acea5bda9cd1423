use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Wake, Waker};
use std::time::Duration;

use cokern::kernel::{Wait, WaitQueue};
use cokern::poller::{Events, Source, Timeout, Watch};
use cokern::{Budget, Cx, Error, Instant, Kernel, Poller, Signal};
use cokern_mock::Mock;

use crate::support::{at, ms};

#[test]
fn a_time_budget_is_over_by_at_most_one_slice() {
    let slice = Duration::from_micros(100);
    let mock = Mock::new();
    let mut kernel = Kernel::new(mock.clone());
    for _ in 0..1000 {
        let mock = mock.clone();
        let body = move |cx: &Cx| {
            mock.advance(slice);
            cx.yield_now()?;
            mock.advance(slice);
            cx.sleep_until(at(1000))
        };
        kernel.spawn(body).unwrap().detach();
    }
    for _ in 0..100 {
        let start = mock.now();
        kernel.step(Budget::time(ms(2))).unwrap();
        assert!((ms(2)..=ms(2) + slice).contains(&(mock.now() - start)));
    }
    let idle = kernel.step(Budget::time(ms(2))).unwrap();
    assert_eq!(
        (idle.has_ready(), idle.next_deadline(), mock.now()),
        (false, Some(at(1000)), at(200))
    );
}

#[test]
fn a_time_budget_also_stops_a_task_that_never_has_to_wait() {
    let mock = Mock::new();
    let mut kernel = Kernel::new(mock.clone());
    let clock = mock.clone();
    let body = move |cx: &Cx| {
        while cx.checkpoint("always ready").is_ok() {
            clock.advance(ms(1) / 10);
        }
    };
    kernel.spawn(body).unwrap().detach();
    for _ in 0..20 {
        let start = mock.now();
        let step = kernel.step(Budget::time(ms(2))).unwrap();
        assert!(mock.now() - start < ms(3), "{:?}", mock.now() - start);
        assert_eq!((step.has_ready(), step.next_deadline()), (true, Some(mock.now())));
    }
}

#[test]
fn slices_are_counted_and_the_default_budget_ends() {
    let mut kernel = Kernel::new(Mock::new());
    for _ in 0..3 {
        kernel.spawn(|cx| while cx.yield_now().is_ok() {}).unwrap().detach();
    }
    for (budget, switches) in [(0, 0), (1, 1), (500, 501)] {
        kernel.step(Budget::slices(budget)).unwrap();
        assert_eq!(kernel.cx().counters().switches, switches);
    }
    assert!(kernel.step(Budget::default()).unwrap().has_ready());
    kernel.close();
    assert!(kernel.step(Budget::default()).unwrap().is_finished());
}

/// Counts the uses of its waker, and can fail.
#[derive(Default)]
struct Doorbell {
    rings: Arc<Rings>,
    flushed: Option<Timeout>,
    broken: bool,
}

#[derive(Default)]
struct Rings(AtomicUsize);

impl Wake for Rings {
    fn wake(self: Arc<Self>) {
        self.0.fetch_add(1, Ordering::Relaxed);
    }
}

impl Poller for Doorbell {
    fn now(&self) -> Instant {
        Instant::ZERO
    }

    fn watch(&mut self, _: Watch) -> cokern::Result<()> {
        Err(Error::Unsupported)
    }

    fn unwatch(&mut self, _: Source) {}

    fn poll(&mut self, _: Timeout, _: &mut Events<'_>) -> cokern::Result<()> {
        if self.broken { Err(Error::Other) } else { Ok(()) }
    }

    fn waker(&self) -> Waker {
        Arc::clone(&self.rings).into()
    }

    fn flush(&mut self, next: Timeout) -> cokern::Result<()> {
        self.flushed = Some(next);
        Ok(())
    }
}

#[test]
fn the_embedder_hears_of_whatever_makes_a_task_ready_between_steps() {
    static SIGNAL: Signal = Signal::new();
    let mut kernel = Kernel::new(Doorbell::default());
    // Firmware leaves alerts out until an embedder has stepped a kernel.
    if cfg!(cokern_usage) {
        kernel.step(Budget::default()).unwrap();
    }
    let (rings, queue) = (Arc::clone(&kernel.poller().rings), Rc::new(WaitQueue::new()));
    let mut expect_one_ring = |cause: &mut dyn FnMut(&Cx), deadlocked| {
        assert_eq!(rings.0.load(Ordering::Relaxed), 0);
        cause(kernel.cx());
        assert_eq!(rings.0.swap(0, Ordering::Relaxed), 1);
        let step = kernel.step(Budget::default()).unwrap();
        assert_eq!((step.has_ready(), step.is_deadlocked()), (false, deadlocked));
    };
    let (inner, mut task) = (Rc::clone(&queue), None);
    let mut body = Some(move |cx: &Cx| {
        inner.wait(cx, &Wait::new("queue"))?;
        SIGNAL.wait(cx)?;
        cx.sleep(Duration::MAX)
    });
    expect_one_ring(&mut |cx| task = cx.spawn(body.take().unwrap()).ok(), true);
    expect_one_ring(&mut |_| queue.notify_all(), false);
    expect_one_ring(&mut |_| (0..3).for_each(|_| SIGNAL.raise()), true);
    expect_one_ring(&mut |_| task.as_ref().unwrap().cancel(), false);
    assert_eq!(kernel.join(task.unwrap()).unwrap(), Err(Error::Cancelled));
    kernel.spawn(|_| ()).unwrap().detach();
    assert_eq!(rings.0.load(Ordering::Relaxed), 1);
}

#[test]
fn a_pollers_error_ends_the_step_and_loses_nothing() {
    let mut kernel = Kernel::new(Doorbell { broken: true, ..Doorbell::default() });
    let task = kernel.spawn(|cx| cx.sleep(ms(7))).unwrap();
    assert_eq!(kernel.step(Budget::default()), Err(Error::Other));
    kernel.poller().broken = false;
    kernel.step(Budget::default()).unwrap();
    assert_eq!(kernel.poller().flushed, Some(Timeout::At(at(7))));
    drop(kernel);
    assert_eq!(task.try_join().unwrap().unwrap(), Err(Error::Cancelled));
}

#[test]
fn a_turn_waits_even_without_tasks_and_says_so_before_it_runs_any() {
    let mut kernel = Kernel::new(Mock::new());
    let (waker, cx) = (kernel.waker(), kernel.cx().clone());
    let outside = std::thread::spawn(|| waker.wake());
    kernel.turn(Instant::NEVER, || assert!(!cx.has_ready())).unwrap();
    outside.join().unwrap();

    let task = kernel.spawn(|cx| cx.sleep(ms(5))).unwrap();
    kernel.turn(Instant::NEVER, || assert!(cx.has_ready())).unwrap();
    assert!(!cx.has_ready());
    kernel.turn(Instant::NEVER, || assert!(cx.has_ready() && !task.is_finished())).unwrap();
    assert!(task.is_finished());
}
