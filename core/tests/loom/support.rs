use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::task::{Wake, Waker};
use std::time::Duration;

use cokern::poller::{Events, Source, Timeout, Watch};
use cokern::{Cx, Instant, Kernel, Poller, Result};
use loom::cell::UnsafeCell;
use loom::sync::Notify;

/// The only timeout that the poller lets expire, and it does so at once.
pub(crate) const TICK: Duration = Duration::from_micros(1);

/// Plain memory. It is shared through `std`'s `Arc`, which loom cannot see synchronise.
#[derive(Default)]
pub(crate) struct Letter(UnsafeCell<u32>);

// SAFETY: loom fails the model at any access that races.
unsafe impl Sync for Letter {}

impl Letter {
    pub(crate) fn write(&self, value: u32) {
        // SAFETY: see `Sync`.
        self.0.with_mut(|place| unsafe { *place = value });
    }

    pub(crate) fn read(&self) -> u32 {
        // SAFETY: see `Sync`.
        self.0.with(|place| unsafe { *place })
    }
}

static BELLS: AtomicUsize = AtomicUsize::new(0);

/// The poller's waker. The kernel drops it along with its own memory.
pub(crate) struct Bell {
    pub(crate) notify: Notify,
    alive: Letter,
}

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        self.alive.read();
        self.notify.notify();
    }
}

impl Drop for Bell {
    fn drop(&mut self) {
        self.alive.write(0);
        BELLS.fetch_sub(1, Ordering::Relaxed);
    }
}

pub(crate) struct Sleeper {
    now: Instant,
    pub(crate) bell: Arc<Bell>,
}

impl Poller for Sleeper {
    fn now(&self) -> Instant {
        self.now
    }

    fn watch(&mut self, _: Watch) -> Result<()> {
        unreachable!("no model has a source")
    }

    fn unwatch(&mut self, _: Source) {}

    fn poll(&mut self, timeout: Timeout, _: &mut Events<'_>) -> Result<()> {
        match timeout {
            Timeout::Immediate => {}
            Timeout::At(time) if time <= self.now + TICK => self.now = time.max(self.now),
            // Idle stacks set a later timer, which depends on other tests and would hide a lost wake.
            _ => self.bell.notify.wait(),
        }
        Ok(())
    }

    fn waker(&self) -> Waker {
        Arc::clone(&self.bell).into()
    }
}

pub(crate) fn kernel() -> Kernel<Sleeper> {
    BELLS.fetch_add(1, Ordering::Relaxed);
    let bell = Arc::new(Bell { notify: Notify::new(), alive: Letter::default() });
    Kernel::new(Sleeper { now: Instant::ZERO, bell })
}

/// Runs `f` as the only task of a new kernel.
pub(crate) fn run<T: 'static>(f: impl FnOnce(&Cx) -> T + 'static) -> T {
    let mut kernel = kernel();
    let task = kernel.spawn(f).unwrap();
    kernel.join(task).unwrap()
}

/// Explores `body`, and checks that it frees each kernel. `LOOM_MAX_PREEMPTIONS` looks deeper.
pub(crate) fn model(body: fn()) {
    // Loom needs each run to repeat, and models would meet at the lock of the process's stacks.
    static ALONE: Mutex<()> = Mutex::new(());
    let _alone = ALONE.lock();
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound.get_or_insert(2);
    builder.check(move || {
        body();
        assert_eq!(BELLS.load(Ordering::Relaxed), 0, "a kernel was leaked");
    });
}
