//! Firmware in cokern's simulator, where a test or a model of a device plays the interrupts.
//!
//! A [`Chip`] is a simulated host that has interrupts. Each is given a span of time, and the simulator
//! searches for the moment within it at which the firmware goes wrong. A handler comes between two
//! tasks' turns, or in the middle of one: around any call of a [`Queue`](crate::Queue) or [`access`] to
//! a device, and before a signal is raised or taken, or one of the [`statics!`](crate::statics) is used.
//! It never comes inside a critical section or another handler.
//!
//! ```
//! use std::time::Duration;
//! use cokern_bare::{Queue, simulation::Chip};
//!
//! static KEYS: Queue<u8, 4> = Queue::new();
//!
//! cokern_mock::Simulation::new().check(|sim| {
//!     let chip = Chip::new(sim);
//!     let firmware = chip.run(|cx| KEYS.pop(cx));
//!     chip.interrupt("KEYPAD", ..=Duration::from_millis(5), || KEYS.try_push(7).unwrap());
//!     assert_eq!(sim.join(firmware), Ok(7));
//! });
//! ```
//!
//! Queues and signals start afresh in each run. Declare other statics with [`statics!`](crate::statics).

mod mask;

use core::cell::{Cell, RefCell};
use core::fmt;
use core::ops::{Bound, RangeBounds};
use core::time::Duration;
use std::boxed::Box;
use std::rc::{Rc, Weak};
use std::vec::Vec;

use cokern::machine::{set_interrupt_point, simulated_caller, simulated_run};
use cokern::poller::{Interest, Source};
use cokern::{Cx, Error, Instant, Result, Signal};
use cokern_mock::{Host, Sim};

/// The name of the firmware's host.
const HOST: &str = "chip";
/// An interrupt's span is cut into this many steps, which keeps an exhaustive search short.
const STEPS: u32 = 16;
/// How likely an interrupt whose span has begun is to come at each point of a task's turn.
const CHANCE_AT_A_POINT: f64 = 0.125;

std::thread_local!(static CURRENT: RefCell<Weak<State>> = const { RefCell::new(Weak::new()) });

/// The microcontroller of a simulated run. Its clones are handles to the same one.
#[derive(Clone)]
pub struct Chip(Rc<State>);

struct State {
    sim: Sim,
    run: Option<u64>,
    /// The address of the firmware's kernel, once that runs.
    kernel: Cell<Option<usize>>,
    /// The sources that have fired before the firmware's host was added. `None` afterwards.
    fired_early: RefCell<Option<Vec<Source>>>,
    pending: RefCell<Vec<Pending>>,
    pending_changed: Signal,
    /// A handler or an access is running.
    is_indivisible: Cell<bool>,
    has_stopped: Cell<bool>,
}

struct Pending {
    name: &'static str,
    earliest: Instant,
    /// When it comes, unless it has come in the middle of a turn.
    due: Instant,
    handler: Box<dyn FnOnce()>,
}

impl Chip {
    /// The chip of this run. It adds a host called `interrupts`, which runs the handlers that come
    /// between turns.
    ///
    /// # Panics
    /// If the run has one already: two would share the firmware's statics.
    #[track_caller]
    pub fn new(sim: &Sim) -> Self {
        assert!(current().is_none(), "a simulated run has one chip");
        let state = Rc::new(State {
            sim: sim.clone(),
            run: simulated_run(),
            kernel: Cell::new(None),
            fired_early: RefCell::new(Some(Vec::new())),
            pending: RefCell::default(),
            pending_changed: Signal::new(),
            is_indivisible: Cell::new(false),
            has_stopped: Cell::new(false),
        });
        CURRENT.set(Rc::downgrade(&state));
        set_interrupt_point(|| current().iter().for_each(|state| state.perhaps_deliver()));
        let own = Rc::clone(&state);
        sim.host("interrupts", move |cx| {
            _ = own.deliver_when_due(cx);
            // Handlers may hold the chip, which would keep them both for ever.
            own.has_stopped.set(true);
            drop(own.pending.take());
        });
        Self(state)
    }

    /// Adds the firmware's host, called `chip`, with `main` as its first task.
    ///
    /// # Panics
    /// As [`Sim::host`].
    #[track_caller]
    pub fn run<T: 'static>(&self, main: impl FnOnce(&Cx) -> T + 'static) -> Host<T> {
        let state = Rc::clone(&self.0);
        let host = self.0.sim.host(HOST, move |cx| {
            state.kernel.set(Some(cx.kernel_address()));
            main(cx)
        });
        self.0.fired_early.take().into_iter().flatten().for_each(fire);
        host
    }

    /// Calls `handler` once, as an interrupt, at some time in `span` from now. Both of its ends count.
    /// Reports call it `name`, and shrinking moves it towards the start of the span.
    ///
    /// The test, a task and a handler can all call this. Interrupts whose spans overlap come in either
    /// order, so for a stream of them, have each handler ask for the next.
    ///
    /// # Panics
    /// If the span has no end, or ends before it starts.
    #[track_caller]
    pub fn interrupt(
        &self,
        name: &'static str,
        span: impl RangeBounds<Duration>,
        handler: impl FnOnce() + 'static,
    ) {
        let time = |bound: Bound<&Duration>| match bound {
            Bound::Included(time) | Bound::Excluded(time) => Some(*time),
            Bound::Unbounded => None,
        };
        let start = time(span.start_bound()).unwrap_or_default();
        let length = time(span.end_bound()).and_then(|end| end.checked_sub(start));
        let length = length.expect("an interrupt's span needs an end, no earlier than its start");
        let state = &self.0;
        if state.has_stopped.get() {
            return;
        }
        let steps = if length.is_zero() { 0 } else { state.sim.random(0..u64::from(STEPS) + 1) };
        let earliest = state.sim.now() + start;
        let due = earliest + length / STEPS * steps as u32;
        state.pending.borrow_mut().push(Pending {
            name,
            earliest,
            due,
            handler: Box::new(handler),
        });
        // The caller may be a model that is in the middle of a change.
        state.indivisibly(|| state.pending_changed.raise());
    }
}

impl fmt::Debug for Chip {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Chip")
            .field("pending", &self.0.pending.borrow().len())
            .finish_non_exhaustive()
    }
}

impl State {
    fn deliver_when_due(&self, cx: &Cx) -> Result<()> {
        loop {
            let next =
                self.pending.borrow().iter().map(|one| one.due).enumerate().min_by_key(|one| one.1);
            let due = next.map_or(Instant::NEVER, |(_, due)| due);
            match next {
                Some((index, _)) if due <= self.sim.now() => {
                    self.deliver(index);
                    cx.checkpoint("interrupt")?;
                }
                _ => match cx.timeout(due - self.sim.now(), || self.pending_changed.wait(cx)) {
                    Ok(()) | Err(Error::TimedOut) => {}
                    error => return error,
                },
            }
        }
    }

    /// A point in a turn of one of the firmware's tasks.
    #[track_caller]
    fn perhaps_deliver(&self) {
        let caller = simulated_caller().map(|cx| cx.kernel_address());
        if caller.is_none()
            || caller != self.kernel.get()
            || self.is_indivisible.get()
            || std::thread::panicking()
        {
            return;
        }
        let now = self.sim.now();
        let mut index = 0;
        while let Some(earliest) = self.earliest(index) {
            if earliest <= now && !mask::in_critical_section() && self.sim.chance(CHANCE_AT_A_POINT)
            {
                self.deliver(index);
            } else {
                index += 1;
            }
        }
    }

    fn earliest(&self, index: usize) -> Option<Instant> {
        self.pending.borrow().get(index).map(|one| one.earliest)
    }

    #[track_caller]
    fn deliver(&self, index: usize) {
        let interrupt = self.pending.borrow_mut().remove(index);
        self.sim.note(format_args!("interrupt {}", interrupt.name));
        self.indivisibly(interrupt.handler);
    }

    fn indivisibly<T>(&self, f: impl FnOnce() -> T) -> T {
        let outer = self.is_indivisible.replace(true);
        let value = f();
        self.is_indivisible.set(outer);
        value
    }
}

fn current() -> Option<Rc<State>> {
    let state = CURRENT.try_with(|current| current.borrow().upgrade()).ok().flatten();
    state.filter(|state| state.run == simulated_run())
}

/// Runs `f` as one access to a device's register: an interrupt may come just before it or just after,
/// but not during it. A model of a device wraps each read and write in this. Outside a task of a
/// [`Chip`], it only calls `f`.
#[track_caller]
pub fn access<T>(f: impl FnOnce() -> T) -> T {
    let Some(state) = current() else { return f() };
    state.perhaps_deliver();
    let value = state.indivisibly(f);
    state.perhaps_deliver();
    value
}

#[track_caller]
pub(crate) fn fire(source: Source) {
    let state =
        current().expect("on a hosted target, an interrupt needs a simulation with a `Chip`");
    match &mut *state.fired_early.borrow_mut() {
        Some(early) => early.push(source),
        None => state.sim.trigger(HOST, source, Interest::READABLE | Interest::WRITABLE),
    }
}
