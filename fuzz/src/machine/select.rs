//! A select, of whose cases exactly one happens.

use std::rc::Rc;

use cokern::pool::JobHandle;
use cokern::select::Case;
use cokern::{Cx, Instant, JoinHandle, Poller, Result};

use super::channels::channel;
use super::{Machine, Value, millis};
use crate::model::{Call, Region};
use crate::program::Choice;

/// What one case borrows, and what the model needs to judge it.
enum Operand {
    Send { index: usize, slot: Option<Value>, message: u64, was_closed: bool },
    Receive { index: usize, slot: Option<Value> },
    Join(usize, Rc<JoinHandle<Value>>),
    Job(u64, Rc<JobHandle<Value>>),
    Deadline(Instant),
    Otherwise,
}

impl Operand {
    fn as_call(&self) -> Call {
        match *self {
            Self::Send { index, .. } => Call::Send(index),
            Self::Receive { index, .. } => Call::Receive(index),
            Self::Join(index, _) => Call::Join(index),
            Self::Job(id, _) => Call::JoinJob(id),
            Self::Deadline(time) => Call::Sleep(time),
            Self::Otherwise => Call::Yield,
        }
    }
}

impl Machine {
    pub(super) fn select(&self, cx: &Cx, region: &Rc<Region>, choices: &[Choice]) -> Result<()> {
        let mut operands = Vec::from_iter(choices.iter().map(|&choice| self.operand(cx, choice)));
        let calls = Rc::from_iter(operands.iter().map(Operand::as_call));
        let outcome = self.call(region, Call::Select(Rc::clone(&calls)), |tick| {
            cx.select(&mut Vec::from_iter(operands.iter_mut().map(|one| self.case(one, tick))))
        });
        let winner = outcome.map(Result::unwrap);
        for (position, operand) in operands.into_iter().enumerate() {
            self.judge_case(operand, winner == Ok(position));
        }
        if calls[winner?] == Call::Yield {
            let now = if self.honest { self.mock.now() } else { Instant::ZERO };
            let ready = calls.iter().find(|case| self.model().is_surely_ready(case, now));
            assert_eq!(ready, None, "a select took its default though a case was ready");
        }
        Ok(())
    }

    fn operand(&self, cx: &Cx, choice: Choice) -> Operand {
        match choice {
            Choice::Send(pick) => {
                let (index, was_closed) =
                    (channel(pick), self.model().channels[channel(pick)].closed);
                Operand::Send { index, slot: None, message: 0, was_closed }
            }
            Choice::Receive(pick) => Operand::Receive { index: channel(pick), slot: None },
            Choice::Join(pick) => {
                let (index, handle) = self.task(pick);
                Operand::Join(index, handle)
            }
            Choice::Job(pick) => match self.jobs.pick(pick) {
                Some((id, handle)) => Operand::Job(id, handle),
                None => Operand::Deadline(Instant::NEVER),
            },
            Choice::Timeout(time) => Operand::Deadline(cx.now() + millis(time)),
            Choice::Otherwise => Operand::Otherwise,
        }
    }

    /// A send gets its message here, once the select has a tick.
    fn case<'a>(&'a self, operand: &'a mut Operand, tick: u64) -> Case<'a> {
        match operand {
            Operand::Send { index, slot, message, .. } => {
                *message = self.model().offer(*index, tick);
                *slot = Some(Box::new(*message));
                Case::send(&self.channels[*index].0, slot)
            }
            Operand::Receive { index, slot } => Case::recv(&self.channels[*index].1, slot),
            Operand::Join(_, handle) => Case::join(handle),
            Operand::Job(_, handle) => Case::job(handle),
            Operand::Deadline(time) => Case::deadline(*time),
            Operand::Otherwise => Case::otherwise(),
        }
    }

    fn judge_case(&self, operand: Operand, won: bool) {
        let mut model = self.model();
        match operand {
            Operand::Send { index, slot: Some(kept), .. } => {
                model.channels[index].returned(*kept);
                assert!(!won || model.channels[index].closed, "a send won and sent nothing");
            }
            Operand::Send { index, slot: None, message, was_closed } => {
                assert!(won, "a case that lost has sent a message");
                assert!(!was_closed, "a closed channel took a message");
                model.sent(index, message);
            }
            Operand::Receive { index, slot } if won => model.received(index, slot.map(|got| *got)),
            Operand::Receive { slot, .. } => {
                assert_eq!(slot, None, "a case that lost has taken a message");
            }
            Operand::Deadline(time) => assert!(!won || self.has_passed(time), "an early timeout"),
            Operand::Join(..) | Operand::Job(..) => {
                let ended = model.is_surely_ready(&operand.as_call(), Instant::ZERO);
                assert!(!won || ended, "a select joined what had not ended");
            }
            Operand::Otherwise => {}
        }
    }
}
