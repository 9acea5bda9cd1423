//! Spawning, yielding, joining and cancelling.

use std::rc::Rc;

use cokern::kernel::Priority;
use cokern::{Cx, Error, Failure, Instant, JoinHandle, Result};

use super::{Machine, Value, on_panic};
use crate::model::{Call, Ending, Region, Runner};
use crate::program::{Body, Task};

pub fn priority(task: &Task) -> Priority {
    // Mostly normal, since any other priority turns direct hand-overs off.
    match task.priority % 8 {
        6 => Priority::Low,
        7 => Priority::High,
        _ => Priority::Normal,
    }
}

pub fn ending(result: Result<Value, Failure>) -> Ending {
    match result {
        Ok(value) => Ending::Returned(*value),
        Err(Failure::Panicked(_)) => Ending::Panicked,
        Err(Failure::Error(Error::NeverStarted)) => Ending::NeverStarted,
        Err(failure) => panic!("a join failed: {failure}"),
    }
}

impl Machine {
    pub(super) fn yield_now(&self, cx: &Cx, region: &Rc<Region>) -> Result<()> {
        self.call(region, Call::Yield, |tick| {
            self.model().arrivals.arrive(region.runner.priority, tick);
            let outcome = cx.yield_now();
            self.model().arrivals.serve(region.runner.priority, tick);
            outcome
        })
        .map(Result::unwrap)
    }

    /// The newest task, whose spawn began at `tick`, waits for its first turn.
    fn spawned(&self, cx: &Cx, priority: Priority, tick: u64) {
        let mut model = self.model();
        model.priorities.insert(cx.counters().spawned as u64, priority);
        model.arrivals.arrive(priority, tick);
    }

    pub(super) fn spawn(self: &Rc<Self>, cx: &Cx, task: &Task) {
        let (machine, body, priority) = (Rc::clone(self), task.body.clone(), priority(task));
        let region = Region::root(Runner { priority, in_job: false });
        let (own, index) = (Rc::clone(&region), self.handles.borrow().len());
        let tick = self.model().tick();
        let spawned = cx.task().priority(priority).spawn(move |cx| {
            machine.model().arrivals.serve(priority, tick);
            let end = |ending| machine.model().tasks[index].1 = Some(ending);
            let _ = on_panic(|| machine.run(cx, &own, &body), || end(Ending::Panicked));
            end(Ending::Returned(tick));
            Box::new(tick)
        });
        assert_eq!(spawned.is_err(), self.model().closed);
        if let Ok(handle) = spawned {
            self.spawned(cx, priority, tick);
            self.handles.borrow_mut().push(Rc::new(handle));
            self.model().tasks.push((region, None));
        }
    }

    pub(super) fn task(&self, pick: u8) -> (usize, Rc<JoinHandle<Value>>) {
        let handles = self.handles.borrow();
        let index = usize::from(pick) % handles.len();
        (index, Rc::clone(&handles[index]))
    }

    pub(super) fn join(&self, cx: &Cx, region: &Rc<Region>, pick: u8) -> Result<()> {
        let (index, handle) = self.task(pick);
        self.call(region, Call::Join(index), |_| handle.wait(cx))?.unwrap();
        assert!(self.model().tasks[index].1.is_some(), "a task was joined before its end");
        Ok(())
    }

    pub(super) fn cancel(&self, pick: u8) {
        let (index, handle) = self.task(pick);
        self.model().tasks[index].0.cancelled.set(true);
        handle.cancel();
    }

    pub(super) fn scope(
        self: &Rc<Self>,
        cx: &Cx,
        region: &Rc<Region>,
        children: &[Task],
        body: &Body,
        then_cancel: bool,
    ) -> Result<()> {
        let group = &region.inner(region.runner, Instant::NEVER);
        let cancel = || group.cancelled.set(true);
        cx.scope(|scope| {
            for child in children {
                let (priority, tick) = (priority(child), self.model().tick());
                let own = group.inner(Runner { priority, ..region.runner }, Instant::NEVER);
                let run = move |cx: &Cx| {
                    self.model().arrivals.serve(priority, tick);
                    on_panic(|| self.run(cx, &own, &child.body), cancel)
                };
                cx.task().priority(priority).spawn_scoped(scope, run).unwrap().detach();
                self.spawned(cx, priority, tick);
            }
            let outcome = on_panic(|| self.run(cx, region, body), cancel);
            if then_cancel {
                cancel();
                scope.cancel();
            }
            outcome
        })
    }
}
