//! Runs a program on a real kernel, and tells the model of every call.

use std::cell::RefCell;
use std::panic::{self, AssertUnwindSafe};
use std::rc::Rc;
use std::time::Duration;

use cokern::channel::{self, Receiver, Sender};
use cokern::kernel::{Priority, Step};
use cokern::poller::{Interest, Source};
use cokern::sync::Mutex;
use cokern::task::TaskBuilder;
use cokern::{Budget, Cx, Error, Instant, JoinHandle, Kernel, Poller, Result};
use cokern_mock::Mock;

use crate::model::{Call, Model, Region};
use crate::program::{CHANNELS, LOCKS, Op, Program, SOURCES, Task};

/// Boxed, so that the sanitizer sees a message that is lost or dropped twice.
type Message = Box<u64>;

pub struct Machine {
    mock: Mock,
    /// Whether the poller tells the truth. If not, nothing about time or sources is checked.
    honest: bool,
    model: RefCell<Model>,
    channels: [(Sender<Message>, Receiver<Message>); CHANNELS],
    locks: [Mutex<()>; LOCKS],
    handles: RefCell<Vec<Rc<JoinHandle<()>>>>,
    budget: Budget,
}

fn millis(count: u8) -> Duration {
    Duration::from_millis((count % 8).into())
}

fn builder<'a>(cx: &'a Cx, task: &Task) -> TaskBuilder<'a> {
    // Mostly normal, since any other priority turns direct hand-overs off.
    cx.task().priority(match task.priority {
        254 => Priority::Low,
        255 => Priority::High,
        _ => Priority::Normal,
    })
}

/// Runs `f`, and calls `failed` if a panic passes through.
fn on_panic<T>(f: impl FnOnce() -> T, failed: impl FnOnce()) -> T {
    panic::catch_unwind(AssertUnwindSafe(f)).unwrap_or_else(|payload| {
        failed();
        panic::resume_unwind(payload)
    })
}

impl Machine {
    /// Spawns the program's tasks. `mock` is, or is behind, the kernel's poller.
    pub fn start(cx: &Cx, mock: &Mock, honest: bool, program: &Program) -> Rc<Self> {
        let capacities = program.capacities.map(|capacity| usize::from(capacity % 4));
        let mut model = Model::default();
        (model.channels.iter_mut().zip(capacities))
            .for_each(|(channel, size)| channel.capacity = size);
        let slices = program.slices.map(|count| Budget::slices(1 + usize::from(count % 4)));
        let machine = Rc::new(Self {
            mock: mock.clone(),
            honest,
            model: RefCell::new(model),
            channels: capacities.map(channel::bounded),
            locks: Default::default(),
            handles: RefCell::default(),
            budget: slices.unwrap_or_default(),
        });
        program.tasks.iter().for_each(|task| machine.spawn(cx, task));
        machine
    }

    pub fn budget(&self) -> Budget {
        self.budget
    }

    /// Runs until nothing more can happen, closes the kernel, and demands that every task ends.
    pub fn finish<P: Poller>(&self, mut kernel: Kernel<P>) {
        self.run_dry(&mut kernel);
        let mut model = self.model.borrow_mut();
        model.closed = true;
        model.tasks.iter().for_each(|(region, _)| region.cancelled.set(true));
        drop(model);
        kernel.close();
        assert!(self.run_dry(&mut kernel).is_finished(), "left over:\n{}", kernel.cx().dump());
        self.handles.take();
    }

    fn run_dry<P: Poller>(&self, kernel: &mut Kernel<P>) -> Step {
        loop {
            let before = kernel.cx().counters().switches;
            let step = kernel.step(self.budget).unwrap();
            if step.has_ready() || kernel.cx().counters().switches != before {
                continue;
            }
            if self.honest {
                self.check_at_rest(step);
            }
            let Some(next) = step.next_deadline() else { return step };
            self.mock.advance(next - self.mock.now());
        }
    }

    fn check_at_rest(&self, step: Step) {
        let model = self.model.borrow();
        let next = model.check_blocked(self.mock.now());
        assert_eq!(step.next_deadline().unwrap_or(Instant::NEVER), next);
        for (expected, (_, receiver)) in model.channels.iter().zip(&self.channels) {
            assert_eq!(receiver.len(), expected.held_before(u64::MAX));
        }
        let waits = (0..SOURCES).map(|source| model.pending(Call::Wait(source)) > 0);
        assert!(
            waits.clone().eq((0..SOURCES).map(|n| !self.mock.watched(Source(n as u64)).is_empty()))
        );
        let is_stuck =
            !model.calls.is_empty() && next == Instant::NEVER && !{ waits }.any(|any| any);
        assert_eq!((step.is_finished(), step.is_deadlocked()), (model.calls.is_empty(), is_stuck));
    }

    fn spawn(self: &Rc<Self>, cx: &Cx, task: &Task) {
        let (machine, body) = (Rc::clone(self), task.body.clone());
        let (region, index) = (Region::new(None, Instant::NEVER), self.handles.borrow().len());
        let own = Rc::clone(&region);
        let spawned = builder(cx, task).spawn(move |cx| {
            let end = || machine.model.borrow_mut().tasks[index].1 = true;
            let _ = on_panic(|| machine.run(cx, &own, &body), end);
            end();
        });
        assert_eq!(spawned.is_err(), self.model.borrow().closed);
        if let Ok(handle) = spawned {
            self.handles.borrow_mut().push(Rc::new(handle));
            self.model.borrow_mut().tasks.push((region, false));
        }
    }

    fn task(&self, pick: u8) -> (usize, Rc<JoinHandle<()>>) {
        let handles = self.handles.borrow();
        let index = usize::from(pick) % handles.len();
        (index, Rc::clone(&handles[index]))
    }

    /// Makes a blocking call, which gets its tick. Fails only if the call was interrupted.
    fn call<T>(
        &self,
        region: &Rc<Region>,
        call: Call,
        f: impl FnOnce(u64) -> Result<T>,
    ) -> Result<Result<T>> {
        let interrupted = || region.end() <= self.mock.now();
        let (tick, doomed) = (self.model.borrow_mut().tick(), interrupted());
        self.model.borrow_mut().calls.insert(tick, (call, Rc::clone(region)));
        let outcome = f(tick);
        self.model.borrow_mut().calls.remove(&tick);
        if matches!(outcome, Err(Error::Cancelled)) {
            assert!(!self.honest || interrupted(), "{call:?} was interrupted for no reason");
            return Err(Error::Cancelled);
        }
        // A task that has ended can be joined regardless.
        assert!(!(self.honest && doomed) || matches!(call, Call::Join(_)), "{call:?} went on");
        Ok(outcome)
    }

    fn run(self: &Rc<Self>, cx: &Cx, region: &Rc<Region>, body: &[Op]) -> Result<()> {
        let grown = |op| cx.maybe_grow(64 << 10, 256 << 10, || self.perform(cx, region, op));
        body.iter().try_for_each(|op| grown(op).unwrap())
    }

    fn perform(self: &Rc<Self>, cx: &Cx, region: &Rc<Region>, op: &Op) -> Result<()> {
        let model = || self.model.borrow_mut();
        match *op {
            Op::Yield => self.call(region, Call::Yield, |_| cx.yield_now())?.unwrap(),
            Op::Sleep(time) => {
                let until = cx.now() + millis(time);
                self.call(region, Call::Sleep(until), |_| cx.sleep_until(until))?.unwrap();
                assert!(cx.now() == until || !self.honest && cx.now() > until);
            }
            Op::Wait(pick) => {
                let index = usize::from(pick) % SOURCES;
                let wait = |_| cx.wait(Source(index as u64), Interest::READABLE);
                let ready = self.call(region, Call::Wait(index), wait)?;
                assert!(
                    !self.honest || ready == Ok(Interest::READABLE) && model().triggered[index].0
                );
                model().triggered[index].1 = false;
            }
            Op::Trigger(pick) => {
                let index = usize::from(pick) % SOURCES;
                model().triggered[index] = (true, true);
                self.mock.trigger(Source(index as u64), Interest::READABLE);
            }
            Op::Spawn(ref task) => self.spawn(cx, task),
            Op::Join(pick) => {
                let (index, handle) = self.task(pick);
                self.call(region, Call::Join(index), |_| handle.wait(cx))?.unwrap();
                assert!(model().tasks[index].1, "a task was joined before its end");
            }
            Op::Cancel(pick) => {
                let (index, handle) = self.task(pick);
                model().tasks[index].0.cancelled.set(true);
                handle.cancel();
            }
            // Not `panic!`, which the fuzzer takes for a finding.
            Op::Panic => panic::resume_unwind(Box::new(())),
            Op::Send(pick) => self.send(cx, region, usize::from(pick) % CHANNELS)?,
            Op::Receive(pick) => {
                let index = usize::from(pick) % CHANNELS;
                let got =
                    self.call(region, Call::Receive(index), |_| self.channels[index].1.recv(cx))?;
                model().received(index, got.ok().map(|message| *message));
            }
            Op::Close(pick) => {
                model().channels[usize::from(pick) % CHANNELS].closed = true;
                self.channels[usize::from(pick) % CHANNELS].0.close();
            }
            Op::Lock(pick, ref body) => {
                let index = usize::from(pick) % LOCKS;
                let _guard =
                    self.call(region, Call::Lock(index), |_| self.locks[index].lock(cx))?.unwrap();
                let set = |locked| std::mem::replace(&mut model().locked[index], locked);
                assert!(!set(true), "two tasks hold one lock");
                let outcome = on_panic(|| self.run(cx, region, body), || _ = set(false));
                set(false);
                outcome?;
            }
            Op::Timeout(time, ref body) => self.timeout(cx, region, time, body)?,
            Op::Shield(time, ref body) => {
                cx.shield(|| self.timeout(cx, &Region::new(None, Instant::NEVER), time, body))?;
            }
            Op::Ignore(ref body) => _ = self.run(cx, region, body),
            Op::Scope { ref children, ref body, then_cancel } => {
                let group = &Region::new(Some(region), Instant::NEVER);
                let cancel = || group.cancelled.set(true);
                cx.scope(|scope| {
                    for child in children {
                        let run =
                            move |cx: &Cx| on_panic(|| self.run(cx, group, &child.body), cancel);
                        builder(cx, child).spawn_scoped(scope, run).unwrap().detach();
                    }
                    let outcome = on_panic(|| self.run(cx, region, body), cancel);
                    if then_cancel {
                        cancel();
                        scope.cancel();
                    }
                    outcome
                })?;
            }
        }
        Ok(())
    }

    fn send(&self, cx: &Cx, region: &Rc<Region>, index: usize) -> Result<()> {
        let send = |tick| {
            let was_closed = self.model.borrow().channels[index].closed;
            self.model.borrow_mut().channels[index].messages.insert(tick, None);
            let outcome = self.channels[index].0.send(cx, Box::new(tick));
            let mut model = self.model.borrow_mut();
            let (now, channel) = (model.tick(), &mut model.channels[index]);
            if let Err(refused) = &outcome {
                assert_eq!(channel.messages.remove(&refused.value), Some(None), "sent and refused");
                assert!(refused.error == Error::Cancelled || channel.closed);
            } else {
                assert!(!was_closed, "a closed channel took a message");
                channel.messages.entry(tick).and_modify(|sent| *sent = Some(now));
            }
            outcome.map_err(Error::from)
        };
        self.call(region, Call::Send(index), send).map(drop)
    }

    fn timeout(self: &Rc<Self>, cx: &Cx, outer: &Rc<Region>, time: u8, body: &[Op]) -> Result<()> {
        let (deadline, mut inner) = (cx.now() + millis(time), Ok(()));
        let outcome = cx.timeout_at(deadline, || {
            inner = self.run(cx, &Region::new(Some(outer), deadline), body);
            inner
        });
        let is_own = outer.end() > self.mock.now();
        let expected = inner.map_err(|error| if is_own { Error::TimedOut } else { error });
        assert!(!self.honest || outcome == expected, "{outcome:?} in place of {expected:?}");
        outcome.or_else(|error| if error == Error::TimedOut { Ok(()) } else { Err(error) })
    }
}
