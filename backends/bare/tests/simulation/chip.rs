//! When interrupts come, what starts afresh, and the adapters on a simulated chip.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::convert::Infallible;
use std::rc::Rc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use cokern::poller::Interest;
use cokern::{Error, Instant, Signal};
use cokern_bare::simulation::{Chip, access};
use cokern_bare::{Delay, Parking, Queue, QueueReader, interrupt, statics};
use cokern_mock::{Sim, Simulation};
use embedded_hal::delay::DelayNs;
use embedded_io::{ErrorType, Read, ReadReady};

use crate::MILLISECOND;

#[test]
fn statics_start_afresh_in_each_run_on_each_thread() {
    static QUEUE: Queue<u64, 2> = Queue::new();
    static SIGNAL: Signal = Signal::new();
    statics! {
        static COUNT: AtomicU32 = AtomicU32::new(5);
    }
    Simulation::new().check_parallel(4, |sim: &Sim| {
        assert!(QUEUE.is_empty() && !SIGNAL.take() && COUNT.fetch_add(1, Relaxed) == 5);
        let (chip, own) = (Chip::new(sim), sim.random(0..1 << 40));
        let firmware = chip.run(|cx| {
            let unfired =
                cx.timeout(MILLISECOND, || cx.wait(interrupt::source(3), Interest::READABLE));
            assert_eq!(unfired, Err(Error::TimedOut));
            SIGNAL.wait(cx).and_then(|()| QUEUE.pop(cx))
        });
        chip.interrupt("DEVICE", ..=MILLISECOND, move || {
            std::thread::yield_now();
            QUEUE.try_push(own).unwrap();
            SIGNAL.raise();
        });
        assert_eq!((sim.join(firmware), COUNT.load(Relaxed)), (Ok(own), 6));
        // All this is left for the next run to find.
        QUEUE.try_push(0).unwrap();
        SIGNAL.raise();
        interrupt::fire(3);
    });
    assert!(QUEUE.is_empty() && !SIGNAL.take() && COUNT.load(Relaxed) == 5);
}

#[test]
fn a_queue_and_a_signal_that_move_keep_their_state() {
    Simulation::new().seeds(0..3).check(|_| {
        let (queue, signal) = (Queue::<u8, 1>::new(), Signal::new());
        queue.try_push(1).unwrap();
        signal.raise();
        let moved = Box::new((queue, signal));
        assert_eq!((moved.0.try_pop(), moved.1.take()), (Ok(1), true));
    });
}

#[test]
fn an_interrupt_comes_at_both_ends_of_its_span_and_never_outside() {
    let times = Rc::new(RefCell::new(BTreeSet::new()));
    Simulation::new().check(|sim| {
        let (times, clock) = (Rc::clone(&times), sim.clone());
        let note = move || _ = times.borrow_mut().insert(clock.now() - Instant::ZERO);
        Chip::new(sim).interrupt("TIMER", 2 * MILLISECOND..=4 * MILLISECOND, note);
        sim.sleep(9 * MILLISECOND);
    });
    let times = times.borrow();
    assert_eq!((times.first(), times.last()), (Some(&(2 * MILLISECOND)), Some(&(4 * MILLISECOND))));
    assert_eq!(times.len(), 17);
}

#[test]
fn an_interrupt_splits_a_turn_but_not_a_critical_section_an_access_or_a_handler() {
    let seen = Rc::new(RefCell::new(BTreeSet::new()));
    Simulation::new().check(|sim| {
        let (chip, place) = (Chip::new(sim), Rc::new(Cell::new("before")));
        let (own, seen) = (chip.clone(), Rc::clone(&seen));
        let firmware = chip.run(move |_| {
            for _ in 0..2 {
                let (place, seen) = (Rc::clone(&place), Rc::clone(&seen));
                own.interrupt("DEVICE", ..=MILLISECOND, move || {
                    let outer = place.replace("handler");
                    seen.borrow_mut().insert(outer);
                    access(|| ());
                    place.set(outer);
                });
            }
            place.set("critical section");
            critical_section::with(|_| access(|| ()));
            place.set("turn");
            access(|| {
                place.set("access");
                access(|| ());
                place.set("turn");
            });
            place.set("after");
        });
        sim.join(firmware);
        sim.sleep(2 * MILLISECOND);
    });
    assert_eq!(*seen.borrow(), BTreeSet::from(["after", "turn"]));
}

#[test]
fn a_source_remembers_one_early_interrupt_and_wakes_for_a_later_one() {
    Simulation::new().seeds(0..100).check(|sim| {
        let chip = Chip::new(sim);
        interrupt::fire(7);
        interrupt::fire(7);
        let firmware = chip.run(|cx| {
            let wait = || cx.wait(interrupt::source(7), Interest::READABLE).map(|_| cx.now());
            [wait(), wait()]
        });
        chip.interrupt("DEVICE", 5 * MILLISECOND..=5 * MILLISECOND, || interrupt::fire(7));
        assert_eq!(sim.join(firmware), [Ok(Instant::ZERO), Ok(Instant::ZERO + 5 * MILLISECOND)]);
    });
}

#[test]
fn the_adapters_park_in_virtual_time() {
    static BYTES: Queue<u8, 4> = Queue::new();
    static READY: Signal = Signal::new();
    struct Port;
    impl ErrorType for Port {
        type Error = Infallible;
    }
    impl ReadReady for Port {
        fn read_ready(&mut self) -> Result<bool, Infallible> {
            Ok(!BYTES.is_empty())
        }
    }
    impl Read for Port {
        fn read(&mut self, buffer: &mut [u8]) -> Result<usize, Infallible> {
            buffer[0] = BYTES.try_pop().unwrap();
            Ok(1)
        }
    }
    fn send(chip: Chip, bytes: &'static [u8]) {
        let Some((&byte, rest)) = bytes.split_first() else { return };
        chip.clone().interrupt("UART", ..=MILLISECOND, move || {
            BYTES.try_push(byte).unwrap();
            READY.raise();
            send(chip, rest);
        });
    }
    Simulation::new().check(|sim| {
        let chip = Chip::new(sim);
        let firmware = chip.run(|cx| {
            let (mut first, mut second) = ([0; 2], [0; 2]);
            Parking::new(cx, Port, |cx, _, _| READY.wait(cx)).read_exact(&mut first).unwrap();
            QueueReader::new(cx, &BYTES).read_exact(&mut second).unwrap();
            let start = cx.now();
            Delay::new(cx).delay_ms(60_000);
            (first, second, (cx.now() - start).as_millis())
        });
        send(chip, b"abcd");
        assert_eq!(sim.join(firmware), (*b"ab", *b"cd", 60_000));
    });
}

#[test]
fn misuse_is_named() {
    let message = |test: fn(&Sim)| Simulation::new().run(test).unwrap_err().to_string();
    assert!(message(|_| interrupt::fire(1)).contains("needs a simulation with a `Chip`"));
    assert!(message(|sim| _ = [Chip::new(sim), Chip::new(sim)]).contains("has one chip"));
    assert!(
        message(|sim| Chip::new(sim).interrupt("A", MILLISECOND.., || ())).contains("needs an end")
    );
}
