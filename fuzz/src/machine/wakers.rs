//! Wakers, and the calls that wait for them: `park` and `block_on`.

use std::future::poll_fn;
use std::rc::Rc;
use std::task::{Poll, Waker};

use cokern::{Cx, Result};

use super::{Machine, on_panic};
use crate::model::{Call, Origin, Region};
use crate::program::{Body, EVENTS, Future, Notice};

fn event(pick: u8) -> usize {
    usize::from(pick) % EVENTS
}

impl Machine {
    fn leave_waker(&self, event: usize, origin: Origin, waker: Waker) {
        self.model().wakes.made(origin);
        self.wakers[event].borrow_mut().push((origin, waker));
    }

    pub(super) fn leave_own_waker(&self, cx: &Cx, pick: u8) {
        let origin = Origin { task: cx.task_id().unwrap(), future: None };
        self.leave_waker(event(pick), origin, cx.waker().unwrap());
    }

    pub(super) fn notify(&self, pick: u8, notice: Notice) {
        let (wakes, mut wakers) = (&mut self.model().wakes, self.wakers[event(pick)].borrow_mut());
        if notice == Notice::WakeByRef {
            for (origin, waker) in wakers.iter() {
                wakes.used(*origin);
                waker.wake_by_ref();
            }
            return;
        }
        wakes.raises[event(pick)] += u64::from(notice == Notice::Raise);
        for (origin, waker) in wakers.drain(..) {
            wakes.dropped(origin);
            if notice == Notice::Raise {
                wakes.used(origin);
                waker.wake();
            }
        }
    }

    /// A park may return without a wake, so only one that stays blocked can be wrong.
    pub(super) fn park(&self, cx: &Cx, region: &Rc<Region>, event: Option<u8>) -> Result<()> {
        let task = cx.task_id().unwrap();
        event.inspect(|&pick| self.leave_own_waker(cx, pick));
        self.call(region, Call::Park(task), |_| cx.park())?.unwrap();
        self.model().wakes.unparked.remove(&task);
        Ok(())
    }

    pub(super) fn block_on(
        self: &Rc<Self>,
        cx: &Cx,
        region: &Rc<Region>,
        future: &Future,
    ) -> Result<()> {
        let (task, event) = (cx.task_id().unwrap(), event(future.event));
        let raises = || self.model().wakes.raises[event];
        let (before, mut self_wakes, mut body) =
            (raises(), future.self_wakes % 4, future.body.as_ref());
        // The raises when the last poll ended.
        let mut at_last_poll = None;
        let outcome = self.call(region, Call::BlockOn(task), |tick| {
            let origin = Origin { task, future: Some(tick) };
            cx.block_on(poll_fn(|context| {
                self.model().wakes.to_poll.remove(&tick);
                if raises() != before {
                    return Poll::Ready(Ok(tick));
                }
                self.leave_waker(event, origin, context.waker().clone());
                if let Some(left) = self_wakes.checked_sub(1) {
                    self_wakes = left;
                    self.model().wakes.used(origin);
                    context.waker().wake_by_ref();
                }
                let ran = body.take().map(|body| self.run_in_poll(cx, region, origin, body));
                at_last_poll = Some(raises());
                if let Some(Err(error)) = ran { Poll::Ready(Err(error)) } else { Poll::Pending }
            }))
            .inspect_err(|_| {
                let had_last_word = at_last_poll.is_none_or(|seen| seen == raises());
                assert!(had_last_word, "a future that had become ready was given up");
            })?
            .map(|output| assert_eq!(output, tick))
        });
        outcome.map(Result::unwrap)
    }

    fn run_in_poll(
        self: &Rc<Self>,
        cx: &Cx,
        region: &Rc<Region>,
        origin: Origin,
        body: &Body,
    ) -> Result<()> {
        // The task now waits in the body's calls, and the poll's own waker is alive meanwhile.
        let tick = origin.future.unwrap();
        let call = self.model().calls.remove(&tick).unwrap();
        self.model().wakes.made(origin);
        let leave = || self.model().wakes.dropped(origin);
        let outcome = on_panic(|| self.run(cx, region, body), leave);
        leave();
        self.model().calls.insert(tick, call);
        outcome
    }
}
