//! Runs a program on a real kernel, and tells the model of every call.

mod channels;
mod embedder;
mod pool;
mod select;
mod tasks;
mod wakers;

use std::cell::{RefCell, RefMut};
use std::panic::{self, AssertUnwindSafe};
use std::rc::Rc;
use std::task::Waker;
use std::time::Duration;

use cokern::channel::{Receiver, Sender};
use cokern::poller::{Interest, Source};
use cokern::sync::Mutex;
use cokern::{Budget, Cx, Error, Instant, JoinHandle, Poller, Result};
use cokern_mock::Mock;

use crate::model::{Call, Model, Origin, Region};
use crate::program::{Body, CHANNELS, EVENTS, LOCKS, Op, SOURCES};

/// A message or a result. Boxed, so that the sanitizer sees one that is lost or dropped twice.
type Value = Box<u64>;

pub struct Machine {
    mock: Mock,
    /// Whether the poller tells the truth. If not, nothing about time or sources is checked.
    honest: bool,
    model: Rc<RefCell<Model>>,
    channels: [(Sender<Value>, Receiver<Value>); CHANNELS],
    locks: [Mutex<()>; LOCKS],
    handles: RefCell<Vec<Rc<JoinHandle<Value>>>>,
    jobs: pool::Jobs,
    /// Those that were left with each event.
    wakers: [RefCell<Vec<(Origin, Waker)>>; EVENTS],
    budget: Budget,
}

fn millis(count: u8) -> Duration {
    Duration::from_millis((count % 8).into())
}

/// Runs `f`, and calls `failed` if a panic passes through.
fn on_panic<T>(f: impl FnOnce() -> T, failed: impl FnOnce()) -> T {
    panic::catch_unwind(AssertUnwindSafe(f)).unwrap_or_else(|payload| {
        failed();
        panic::resume_unwind(payload)
    })
}

impl Machine {
    fn model(&self) -> RefMut<'_, Model> {
        self.model.borrow_mut()
    }

    fn has_passed(&self, deadline: Instant) -> bool {
        !self.honest || deadline <= self.mock.now()
    }

    /// Makes a blocking call, which gets its tick. Fails only if the call was interrupted.
    fn call<T>(
        &self,
        region: &Rc<Region>,
        call: Call,
        f: impl FnOnce(u64) -> Result<T>,
    ) -> Result<Result<T>> {
        let (tick, doomed) = self.begin_call(region, call);
        let outcome = f(tick);
        self.end_call(tick, doomed, outcome.as_ref().err().copied()).map(|()| outcome)
    }

    /// Returns its tick, and whether it is interrupted from the start.
    fn begin_call(&self, region: &Rc<Region>, call: Call) -> (u64, bool) {
        let tick = self.model().tick();
        self.model().calls.insert(tick, (call, Rc::clone(region)));
        (tick, self.honest && self.has_passed(region.end()))
    }

    fn end_call(&self, tick: u64, doomed: bool, error: Option<Error>) -> Result<()> {
        let (call, region) = self.model().calls.remove(&tick).unwrap();
        if error == Some(Error::Cancelled) {
            assert!(self.has_passed(region.end()), "{call:?} was interrupted for no reason");
            return Err(Error::Cancelled);
        }
        // What has ended can be joined regardless.
        assert!(!doomed || matches!(call, Call::Join(_) | Call::JoinJob(_)), "{call:?} went on");
        Ok(())
    }

    fn run(self: &Rc<Self>, cx: &Cx, region: &Rc<Region>, body: &Body) -> Result<()> {
        let grown = |op| cx.maybe_grow(64 << 10, 256 << 10, || self.perform(cx, region, op));
        body.0.iter().try_for_each(|op| grown(op).unwrap())
    }

    fn perform(self: &Rc<Self>, cx: &Cx, region: &Rc<Region>, op: &Op) -> Result<()> {
        match *op {
            Op::Yield => self.yield_now(cx, region)?,
            Op::Spin(count) => (0..count % 24).try_for_each(|_| self.yield_now(cx, region))?,
            Op::Sleep(time) => {
                let until = cx.now() + millis(time);
                self.call(region, Call::Sleep(until), |_| cx.sleep_until(until))?.unwrap();
                assert!(cx.now() == until || !self.honest && cx.now() > until);
            }
            Op::Wait(pick) => self.wait(cx, region, usize::from(pick) % SOURCES)?,
            Op::Trigger(pick) => {
                let index = usize::from(pick) % SOURCES;
                self.model().triggered[index] = (true, true);
                self.mock.trigger(Source(index as u64), Interest::READABLE);
            }
            Op::Spawn(ref task) => self.spawn(cx, task),
            Op::Join(pick) => self.join(cx, region, pick)?,
            Op::Cancel(pick) => self.cancel(pick),
            // Not `panic!`, which the fuzzer takes for a finding.
            Op::Panic => panic::resume_unwind(Box::new(())),
            Op::Send(pick) => self.send(cx, region, pick)?,
            Op::Receive(pick) => self.receive(cx, region, pick)?,
            Op::Close(pick) => self.close(pick),
            Op::Select(ref choices) => self.select(cx, region, choices)?,
            Op::Lock(pick, ref body) => self.lock(cx, region, usize::from(pick) % LOCKS, body)?,
            Op::Timeout(time, ref body) => self.timeout(cx, region, time, body)?,
            Op::Shield(time, ref body) => {
                cx.shield(|| self.timeout(cx, &Region::root(region.runner), time, body))?;
            }
            Op::Ignore(ref body) => _ = self.run(cx, region, body),
            Op::Scope { ref children, ref body, then_cancel } => {
                self.scope(cx, region, children, body, then_cancel)?;
            }
            Op::Submit { ref job, admission, detach } => {
                self.submit(cx, region, job, admission, detach)?;
            }
            Op::JoinJob(pick) => self.join_job(cx, region, pick)?,
            Op::CancelJob(pick) => self.cancel_job(pick),
            Op::Pool(op) => self.control_pool(cx, region, op)?,
            Op::Park(event) => self.park(cx, region, event)?,
            Op::LeaveWaker(event) => self.leave_own_waker(cx, event),
            Op::BlockOn(ref future) => self.block_on(cx, region, future)?,
            Op::Notify(event, notice) => self.notify(event, notice),
        }
        Ok(())
    }

    fn wait(&self, cx: &Cx, region: &Rc<Region>, index: usize) -> Result<()> {
        let wait = |_| cx.wait(Source(index as u64), Interest::READABLE);
        let ready = self.call(region, Call::Wait(index), wait)?;
        let triggered = &mut self.model().triggered[index];
        assert!(!self.honest || ready == Ok(Interest::READABLE) && triggered.0);
        triggered.1 = false;
        Ok(())
    }

    fn lock(
        self: &Rc<Self>,
        cx: &Cx,
        region: &Rc<Region>,
        index: usize,
        body: &Body,
    ) -> Result<()> {
        let _guard = self.call(region, Call::Lock(index), |_| self.locks[index].lock(cx))?.unwrap();
        let set = |locked| std::mem::replace(&mut self.model().locked[index], locked);
        assert!(!set(true), "two tasks hold one lock");
        let outcome = on_panic(|| self.run(cx, region, body), || _ = set(false));
        set(false);
        outcome
    }

    fn timeout(self: &Rc<Self>, cx: &Cx, outer: &Rc<Region>, time: u8, body: &Body) -> Result<()> {
        let (deadline, mut inner) = (cx.now() + millis(time), Ok(()));
        let outcome = cx.timeout_at(deadline, || {
            inner = self.run(cx, &outer.inner(outer.runner, deadline), body);
            inner
        });
        let is_own = outer.end() > self.mock.now();
        let expected = inner.map_err(|error| if is_own { Error::TimedOut } else { error });
        assert!(!self.honest || outcome == expected, "{outcome:?} in place of {expected:?}");
        outcome.or_else(|error| if error == Error::TimedOut { Ok(()) } else { Err(error) })
    }
}
