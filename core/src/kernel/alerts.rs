//! Telling a host that waits between steps of a task that has become ready.

use super::scheduler::Scheduler;
use super::{Cx, TaskPtr};
use crate::base::usage;

/// The kernels whose hosts have to be alerted, so that many tasks can be woken before any user code
/// runs.
#[derive(Default)]
pub(crate) struct Alerts(Option<Cx>);

impl Alerts {
    /// Runs `wakes`, and then alerts the hosts of the tasks that it woke.
    #[inline(always)]
    pub(crate) fn after<T>(wakes: impl FnOnce(&mut Self) -> T) -> T {
        let mut alerts = Self::default();
        let value = wakes(&mut alerts);
        alerts.send();
        value
    }

    /// Makes `task` ready if it is parked.
    #[inline(always)]
    pub(crate) fn wake(&mut self, task: TaskPtr) {
        task.scheduler().wake_quietly(task);
        self.add(task.scheduler());
    }

    /// Alerts `scheduler`'s host along with the others. Until then, no other call does.
    #[inline(always)]
    pub(crate) fn add(&mut self, scheduler: &Scheduler) {
        if usage::STEPS.possible() && scheduler.host_waits.get() {
            self.0 = Some(Self::link(scheduler, self.0.take()));
        }
    }

    #[cold]
    fn link(scheduler: &Scheduler, rest: Option<Cx>) -> Cx {
        scheduler.host_waits.set(false);
        scheduler.next_alert.set(rest);
        scheduler.cx()
    }

    /// Runs the pollers' wakers.
    #[inline(always)]
    pub(crate) fn send(self) {
        #[cold]
        fn send_from(first: Cx) {
            let mut next = Some(first);
            while let Some(cx) = next {
                next = cx.scheduler().next_alert.take();
                cx.scheduler().inbox().notify();
            }
        }
        if let Some(first) = self.0 {
            send_from(first);
        }
    }
}

impl Scheduler {
    /// Tells a waiting host that a task has become ready between steps. This runs the poller's
    /// waker, which is user code: nothing that tasks own may be borrowed or used across it.
    #[inline(always)]
    pub(crate) fn alert_host(&self) {
        let mut alerts = Alerts::default();
        alerts.add(self);
        alerts.send();
    }
}
