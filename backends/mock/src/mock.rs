//! The scripted poller.

mod flag;

use alloc::collections::BTreeMap;
use alloc::rc::Rc;
use alloc::sync::Arc;
use core::cell::RefCell;
use core::task::Waker;
use core::time::Duration;

use cokern::poller::{Events, Interest, Source, Timeout, Watch};
use cokern::{Error, Instant, Poller, Result};

use flag::Flag;

/// A poller whose clock is virtual, and whose sources are ready when the test says so.
///
/// Time stands still while tasks run, and jumps to the next deadline or scripted event when all of
/// them wait. Clones share their state: give one to the kernel, and keep one to script it.
///
/// ```
/// use std::time::Duration;
/// use cokern::poller::{Interest, Source};
/// use cokern::{Instant, Kernel};
///
/// let mock = cokern_mock::Mock::new();
/// let mut kernel = Kernel::new(mock.clone());
/// let (button, pressed_at) = (Source(1), Instant::ZERO + Duration::from_secs(5));
/// mock.trigger_at(pressed_at, button, Interest::READABLE);
///
/// let task = kernel.spawn(move |cx| cx.wait(button, Interest::READABLE).map(|_| cx.now()))?;
/// assert_eq!(kernel.join(task)??, pressed_at);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Mock {
    state: Rc<RefCell<State>>,
    woken: Arc<Flag>,
}

#[derive(Debug, Default)]
struct State {
    now: Instant,
    watches: BTreeMap<Source, Watch>,
    /// Readiness that no watch has reported yet.
    ready: BTreeMap<Source, Interest>,
    /// By time, then by the order of scripting.
    script: BTreeMap<(Instant, u64), (Source, Interest)>,
    scripted: u64,
    refusal: Option<Error>,
}

impl Mock {
    /// A poller at time zero with nothing ready.
    pub fn new() -> Self {
        Self::default()
    }

    /// Moves the clock on, as if the caller had worked for that long.
    pub fn advance(&self, duration: Duration) {
        self.state.borrow_mut().now += duration;
    }

    /// Makes `source` ready until a watch has reported that.
    pub fn trigger(&self, source: Source, ready: Interest) {
        self.trigger_at(Instant::ZERO, source, ready);
    }

    /// Does a [`trigger`](Mock::trigger) at `time`.
    pub fn trigger_at(&self, time: Instant, source: Source, ready: Interest) {
        let state = &mut *self.state.borrow_mut();
        state.scripted += 1;
        state.script.insert((time, state.scripted), (source, ready));
    }

    /// Makes the next [`watch`](Poller::watch) fail with `error`.
    pub fn refuse_next_watch(&self, error: Error) {
        self.state.borrow_mut().refusal = Some(error);
    }

    /// What `source` is being watched for.
    pub fn watched(&self, source: Source) -> Interest {
        self.state.borrow().watches.get(&source).map(Watch::interest).unwrap_or_default()
    }
}

impl State {
    fn report(&mut self, events: &mut Events<'_>) -> bool {
        while let Some(due) = self.script.first_entry().filter(|first| first.key().0 <= self.now) {
            let (source, ready) = due.remove();
            *self.ready.entry(source).or_default() |= ready;
        }
        let watching = self.watches.len();
        self.ready.retain(|source, ready| {
            if let Some(&watch) =
                self.watches.get(source).filter(|watch| watch.interest().intersects(*ready))
            {
                self.watches.remove(source);
                events.push(watch, *ready & watch.interest());
                *ready -= watch.interest();
            }
            !ready.is_empty()
        });
        self.watches.len() < watching
    }
}

impl Poller for Mock {
    fn is_virtual(&self) -> bool {
        true
    }

    fn now(&self) -> Instant {
        self.state.borrow().now
    }

    fn watch(&mut self, watch: Watch) -> Result<()> {
        let state = &mut *self.state.borrow_mut();
        state.refusal.take().map_or(Ok(()), Err)?;
        state.watches.insert(watch.source(), watch);
        Ok(())
    }

    fn unwatch(&mut self, source: Source) {
        self.state.borrow_mut().watches.remove(&source);
    }

    fn poll(&mut self, timeout: Timeout, events: &mut Events<'_>) -> Result<()> {
        let state = &mut *self.state.borrow_mut();
        let deadline = match timeout {
            Timeout::Immediate => Instant::ZERO,
            Timeout::At(time) => time,
            Timeout::Never => Instant::NEVER,
        };
        while !(state.report(events) | self.woken.take()) && state.now < deadline {
            match state
                .script
                .first_key_value()
                .map_or(deadline, |((time, _), _)| deadline.min(*time))
            {
                // Only another thread can end this wait.
                Instant::NEVER => self.woken.wait(),
                next => state.now = next,
            }
        }
        Ok(())
    }

    fn waker(&self) -> Waker {
        Arc::clone(&self.woken).into()
    }
}
