use std::cell::Cell;
use std::hint::black_box;
use std::rc::Rc;
use std::task::Waker;
use std::time::Duration;

use cokern::poller::{Events, Source, Timeout, Watch};
use cokern::task::TaskBuilder;
use cokern::{Budget, Coroutine, Cx, Instant, Kernel, Poller};

use crate::support::{page_scale, passes_in_child, resident_bytes};

const TASKS: usize = 2_000;
const HOUR: Duration = Duration::from_secs(3600);
/// `swapcontext` keeps a frame below the saved context, so nothing is trimmed with it.
const TRIMS: bool = cokern_asm::STACK_OVERHEAD == 0;

/// A clock that the kernel takes for a real one.
struct Clock(Rc<Cell<Instant>>);

impl Poller for Clock {
    fn now(&self) -> Instant {
        self.0.get()
    }

    fn poll(&mut self, timeout: Timeout, _: &mut Events<'_>) -> cokern::Result<()> {
        if let Timeout::At(time) = timeout {
            self.0.set(time);
        }
        Ok(())
    }

    fn watch(&mut self, _: Watch) -> cokern::Result<()> {
        Err(cokern::Error::Unsupported)
    }

    fn unwatch(&mut self, _: Source) {}

    fn waker(&self) -> Waker {
        Waker::noop().clone()
    }
}

#[cfg(windows)]
pub(crate) fn real_time_kernel() -> Kernel<impl Poller> {
    Kernel::new(Clock(Rc::new(Cell::new(Instant::ZERO))))
}

/// Steps only when the kernel asks for that.
struct Embedder {
    kernel: Kernel<Clock>,
    clock: Rc<Cell<Instant>>,
    start: usize,
}

impl Embedder {
    fn with_tasks(configure: fn(TaskBuilder<'_>) -> TaskBuilder<'_>, body: fn(&Cx)) -> Self {
        let (clock, start) = (Rc::new(Cell::new(Instant::ZERO)), resident_bytes());
        let kernel = Kernel::builder(Clock(clock.clone())).stack_size(256 << 10).build();
        (0..TASKS).for_each(|_| configure(kernel.task()).spawn(body).unwrap().detach());
        Self { kernel, clock, start }
    }

    /// Returns the next deadline that is more than `duration` away.
    fn step_for(&mut self, duration: Duration) -> Option<Instant> {
        let end = self.clock.get() + duration;
        loop {
            match self.kernel.step(Budget::default()).unwrap().next_deadline() {
                Some(deadline) if deadline <= end => self.clock.set(deadline),
                later => return later,
            }
        }
    }

    /// Whether the tasks still have the pages of their deep call after twelve seconds.
    fn keeps_pages(&mut self) -> bool {
        self.step_for(Duration::from_secs(12));
        let each = (resident_bytes() - self.start) / TASKS;
        let most_if_trimmed = 22_000 + 8_000 * page_scale();
        assert!(!(most_if_trimmed..100_000).contains(&each), "{each}");
        each > most_if_trimmed
    }

    fn finish(mut self) {
        self.kernel.run().unwrap();
        assert_eq!(self.kernel.cx().counters().failed, 0);
    }
}

#[inline(never)]
fn touch_100_kib() {
    black_box(&mut [1u8; 100 << 10]);
}

/// Goes deep, and then sleeps with a frame that must last.
fn dig_and_sleep(cx: &Cx) {
    let mut live = [0x5A_u8; 6000];
    black_box(&mut live);
    touch_100_kib();
    cx.sleep(HOUR).unwrap();
    assert!(black_box(&live).iter().all(|&byte| byte == 0x5A));
}

#[test]
fn a_long_parked_task_gives_back_its_deep_pages_each_time_and_then_needs_no_timer() {
    passes_in_child(|| {
        let mut embedder =
            Embedder::with_tasks(|task| task, |cx| (0..2).for_each(|_| dig_and_sleep(cx)));
        for hours in [1, 2] {
            assert_eq!(embedder.keeps_pages(), !TRIMS);
            let next = embedder.step_for(Duration::ZERO).unwrap();
            assert_eq!(next, Instant::ZERO + hours * HOUR);
            embedder.clock.set(next);
        }
        embedder.finish();
    });
}

#[test]
fn a_task_that_wakes_often_keeps_its_pages() {
    passes_in_child(|| {
        let mut embedder = Embedder::with_tasks(
            |task| task,
            |cx| {
                touch_100_kib();
                (0..10).for_each(|_| cx.sleep(Duration::from_secs(3)).unwrap());
            },
        );
        assert!(embedder.keeps_pages());
        embedder.finish();
    });
}

#[test]
fn the_segment_or_coroutine_that_a_task_is_parked_on_is_trimmed() {
    passes_in_child(|| {
        let on_segment =
            |cx: &Cx| cx.maybe_grow(usize::MAX, 256 << 10, || dig_and_sleep(cx)).unwrap();
        let in_coroutine = |cx: &Cx| {
            let inner = cx.clone();
            let builder = cokern::coroutine::CoroutineBuilder::new().stack_size(256 << 10);
            let mut coroutine: Coroutine<(), (), ()> =
                builder.build(move |_, ()| dig_and_sleep(&inner)).unwrap();
            cx.resume(&mut coroutine, ()).unwrap();
        };
        for body in [on_segment, in_coroutine] {
            let mut embedder = Embedder::with_tasks(|task| task, body);
            assert_eq!(embedder.keeps_pages(), !TRIMS);
            embedder.finish();
        }
    });
}

#[test]
fn painted_stacks_and_those_of_c_stay_whole() {
    passes_in_child(|| {
        let mut painted = Embedder::with_tasks(|task| task.measure_stack(), dig_and_sleep);
        assert!(painted.keeps_pages());
        let marks = painted.kernel.cx().tasks().map(|task| task.stack_high_water_mark.unwrap());
        assert!(marks.max().unwrap() < 150 << 10);
        let mut c =
            Embedder::with_tasks(|task| task, |cx| (cx.forbid_trimming(), dig_and_sleep(cx)).1);
        assert!(c.keeps_pages());
        c.kernel.spawn(|cx| (cx.forbid_trimming(), cx.sleep(HOUR / 2))).unwrap().detach();
        let later = c.clock.get() + Duration::from_secs(60);
        assert!(c.step_for(Duration::from_secs(2)).unwrap() > later, "they need no sweeps");
        [painted, c].into_iter().for_each(Embedder::finish);
    });
}

#[test]
fn tasks_may_end_and_wake_in_the_middle_of_a_sweep() {
    passes_in_child(|| {
        // A sweep's pieces are a millisecond apart, and start every four seconds or so.
        let mut embedder = Embedder::with_tasks(
            |task| task,
            |cx| {
                let number = cx.counters().switches as u64;
                let nap = Duration::from_micros(4_000_000 * (1 + number % 3) + number * 7 % 3_000);
                for _ in 0..1 + number % 2 {
                    touch_100_kib();
                    cx.sleep(nap).unwrap();
                    cx.spawn(|cx| cx.sleep(Duration::from_secs(9))).unwrap().detach();
                }
            },
        );
        assert_eq!(embedder.step_for(HOUR), None);
        assert!(
            embedder.kernel.cx().counters().live == 0
                && resident_bytes() < embedder.start + (2 << 20) * page_scale()
        );
        embedder.finish();
    });
}
