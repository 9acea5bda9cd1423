//! The pool and its jobs.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use cokern::pool::{JobHandle, Pool};
use cokern::{Cx, Error, Instant, Poller, Result};

use super::tasks::{ending, priority};
use super::{Machine, Value, millis, on_panic};
use crate::model::{Call, Ending, Model, Region, Runner};
use crate::program::{Admission, Body, PoolOp, PoolSettings, Task};

/// Part of the idle timeout. All other timers are due at whole milliseconds, so a worker's timer
/// cannot hide a fault in one of them.
const IDLE_OFFSET_NANOS: u64 = 500_000;

fn capacity(pick: u8) -> usize {
    1 + usize::from(pick % 4)
}

pub struct Jobs {
    pool: Pool,
    preallocated: usize,
    idle_timeout: Option<Duration>,
    handles: RefCell<Vec<(u64, Rc<JobHandle<Value>>)>>,
}

impl Jobs {
    pub fn new(cx: &Cx, model: &Rc<RefCell<Model>>, settings: &PoolSettings) -> Self {
        let capacity = capacity(settings.capacity);
        let preallocated = usize::from(settings.preallocated) % (capacity + 1);
        let max_waiting = settings.max_waiting.map_or(usize::MAX, |most| usize::from(most % 4));
        let offset = Duration::from_nanos(IDLE_OFFSET_NANOS);
        let idle_timeout = settings.idle_timeout.map(|time| millis(time) + offset);
        model.borrow_mut().pool.configure(capacity, false);
        model.borrow_mut().pool.max_waiting = max_waiting;
        let model = Rc::clone(model);
        let builder = Pool::builder(capacity)
            .preallocate(preallocated)
            .max_waiting(max_waiting)
            .idle_timeout(idle_timeout.unwrap_or(Duration::MAX))
            .panic_handler(move |_| {
                let unhandled = &mut model.borrow_mut().pool.unhandled_panics;
                *unhandled = unhandled.checked_sub(1).expect("a panic was handled twice");
            });
        let pool = builder.build(cx).unwrap();
        Self { pool, preallocated, idle_timeout, handles: RefCell::default() }
    }

    pub fn pick(&self, pick: u8) -> Option<(u64, Rc<JobHandle<Value>>)> {
        let handles = self.handles.borrow();
        usize::from(pick).checked_rem(handles.len()).map(|index| handles[index].clone())
    }

    /// Returns the number of idle workers.
    pub fn check_at_rest(&self, model: &Model, now: Instant, next_deadline: Instant) -> usize {
        let (pool, expected) = (&self.pool, &model.pool);
        assert_eq!(pool.waiting(), expected.check_at_rest());
        assert_eq!((pool.running(), pool.is_closed()), (expected.unfinished, expected.closed));
        for (id, handle) in self.handles.borrow().iter() {
            assert_eq!(handle.is_finished(), expected.ending(*id).is_some());
        }
        assert!(pool.idle() == 0 || !expected.closed && !model.closed, "a worker has not left");
        if let Some(timeout) = self.idle_timeout.filter(|_| pool.idle() > self.preallocated) {
            assert!(next_deadline <= now + timeout, "an idle worker has no timer");
        }
        pool.idle()
    }

    /// Whether `time` can be that of an idle worker's timer.
    pub fn may_retire_at(&self, now: Instant, time: Instant) -> bool {
        self.pool.idle() > 0
            && time.as_nanos() % 1_000_000 == IDLE_OFFSET_NANOS
            && self.idle_timeout.is_some_and(|timeout| now < time && time <= now + timeout)
    }
}

/// What a job's closure owns. It tells the model if the pool drops the job without running it.
struct Submission {
    machine: Rc<Machine>,
    id: u64,
    region: Rc<Region>,
    body: Body,
    started: bool,
}

impl Submission {
    fn run(mut self, cx: &Cx) -> Value {
        self.started = true;
        let (machine, worker) = (&self.machine, cx.task_id().unwrap().as_u64());
        machine.model().pool.taken(self.id, true);
        machine.model().priorities.insert(worker, self.region.runner.priority);
        let end = |ending| {
            machine.model().priorities.remove(&worker);
            machine.model().pool.ended(self.id, ending);
        };
        let _ = on_panic(|| machine.run(cx, &self.region, &self.body), || end(Ending::Panicked));
        end(Ending::Returned(self.id));
        Box::new(self.id)
    }
}

impl Drop for Submission {
    fn drop(&mut self) {
        let pool = &mut self.machine.model().pool;
        if !self.started && pool.jobs.contains_key(&self.id) {
            pool.taken(self.id, false);
            pool.ended(self.id, Ending::NeverStarted);
        }
    }
}

impl Machine {
    pub(super) fn submit(
        self: &Rc<Self>,
        cx: &Cx,
        region: &Rc<Region>,
        job: &Task,
        admission: Admission,
        detach: bool,
    ) -> Result<()> {
        let deadline = match admission {
            Admission::WaitFor(time) => cx.now() + millis(time),
            Admission::Wait | Admission::Try => Instant::NEVER,
        };
        let (id, priority) = (self.model().tick(), priority(job));
        let own = Region::root(Runner { priority, in_job: true });
        let (machine, body) = (Rc::clone(self), job.body.clone());
        let submission = Submission { machine, id, region: Rc::clone(&own), body, started: false };
        let function = move |cx: &Cx| submission.run(cx);
        let builder = self.jobs.pool.job().priority(priority).deadline(deadline);
        let tries = matches!(admission, Admission::Try);

        self.model().pool.offer(id);
        let outcome = if tries {
            builder.try_submit(function).map_err(Error::from)
        } else {
            let submit = |_| builder.submit(cx, function).map_err(Error::from);
            self.call(region, Call::Submit(deadline), submit).flatten()
        };
        let mut model = self.model();
        match outcome {
            Ok(handle) => {
                assert!(!model.closed, "a closed kernel took a job");
                model.pool.accepted(id, own);
                if !detach {
                    self.jobs.handles.borrow_mut().push((id, Rc::new(handle)));
                }
            }
            Err(error) => match model.pool.refused(id, error, !tries && !region.runner.in_job) {
                Ok(()) => {}
                Err(Error::Closed) if model.closed => {}
                Err(Error::TimedOut) if self.has_passed(deadline) => {}
                Err(Error::Cancelled) if !tries => return Err(error),
                Err(_) => panic!("a job was refused for no reason: {error:?}"),
            },
        }
        Ok(())
    }

    pub(super) fn join_job(&self, cx: &Cx, region: &Rc<Region>, pick: u8) -> Result<()> {
        let Some((id, handle)) = self.jobs.pick(pick) else { return Ok(()) };
        self.call(region, Call::JoinJob(id), |_| handle.wait(cx))?.unwrap();
        assert!(self.model().pool.ending(id).is_some(), "a job was joined before its end");
        // The last to wait takes the result, so that the pool can reuse the job's record.
        if Rc::strong_count(&handle) == 2 {
            self.jobs.handles.borrow_mut().retain(|other| other.0 != id);
            self.collect_job(id, handle);
        }
        Ok(())
    }

    fn collect_job(&self, id: u64, handle: Rc<JobHandle<Value>>) {
        let result = Rc::into_inner(handle).unwrap().try_join().unwrap();
        assert_eq!(Some(ending(result)), self.model().pool.ending(id));
    }

    /// Demands that every job has ended, and checks the results that nobody has taken.
    pub(super) fn collect_jobs(&self) {
        assert_eq!(self.model().pool.unfinished, 0, "a job was lost");
        self.jobs.handles.take().into_iter().for_each(|(id, handle)| self.collect_job(id, handle));
    }

    pub(super) fn cancel_job(&self, pick: u8) {
        if let Some((id, handle)) = self.jobs.pick(pick) {
            self.model().pool.jobs[&id].region.cancelled.set(true);
            handle.cancel();
        }
    }

    pub(super) fn control_pool(&self, cx: &Cx, region: &Rc<Region>, op: PoolOp) -> Result<()> {
        let pool = &self.jobs.pool;
        let set_closed = |closed| {
            let expected = &mut self.model().pool;
            expected.configure(expected.capacity, closed);
        };
        match op {
            PoolOp::Wait => self.wait_for_pool(cx, region)?,
            PoolOp::CancelAll => {
                self.model().pool.cancel_all();
                pool.cancel_all();
            }
            PoolOp::SetCapacity(pick) => {
                let closed = self.model().pool.closed;
                self.model().pool.configure(capacity(pick), closed);
                pool.set_capacity(capacity(pick)).unwrap();
            }
            PoolOp::Close => {
                set_closed(true);
                pool.close();
            }
            PoolOp::Shutdown(grace) => {
                set_closed(true);
                self.shut_down_pool(cx, region, millis(grace))?;
            }
            PoolOp::Reopen => {
                set_closed(false);
                let outcome = pool.reopen();
                assert!(outcome.is_ok() || self.model().closed, "{outcome:?} from a reopen");
            }
        }
        Ok(())
    }

    fn wait_for_pool(&self, cx: &Cx, region: &Rc<Region>) -> Result<()> {
        let (drains, was_empty) = {
            let pool = &self.model().pool;
            (pool.drains, pool.unfinished == 0)
        };
        let outcome = self.call(region, Call::WaitForPool, |_| self.jobs.pool.wait(cx))?;
        assert_eq!(outcome.err(), region.runner.in_job.then_some(Error::WouldBlock));
        let drained = was_empty || self.model().pool.drains != drains;
        assert!(outcome.is_err() || drained, "a wait for the pool ended while jobs ran");
        Ok(())
    }

    fn shut_down_pool(&self, cx: &Cx, region: &Rc<Region>, grace: Duration) -> Result<()> {
        let (pool, deadline) = (&self.jobs.pool, self.mock.now() + grace);
        let outcome =
            self.call(region, Call::ShutDownPool(deadline), |_| pool.shutdown(cx, grace))?;
        let expected = &self.model().pool;
        assert_eq!(outcome == Err(Error::WouldBlock), region.runner.in_job);
        let allowed = match outcome {
            Ok(()) => !expected.closed || expected.unfinished + pool.idle() == 0,
            Err(Error::TimedOut) => self.has_passed(deadline),
            Err(error) => error == Error::WouldBlock,
        };
        assert!(allowed, "{outcome:?} from a shutdown of the pool");
        Ok(())
    }
}
