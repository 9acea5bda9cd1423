//! Random programs on a poller that breaks every rule. Memory stays sound, no message is lost, and
//! once the lies run out every task can still be shut down.

#![no_main]

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;
use std::task::Waker;

use arbitrary::Arbitrary;
use cokern::poller::{Events, Interest, Source, Timeout, Watch};
use cokern::{Cx, Error, Instant, Poller, Result};
use cokern_fuzz::{Machine, Program, SOURCES};
use cokern_mock::Mock;

/// Each call of the poller takes one.
#[derive(Arbitrary, Clone, Copy, Debug)]
enum Lie {
    None,
    Fail,
    DoNothing,
    /// A clock reading, earlier or far later.
    Time(u32, u8),
    /// A report of an earlier watch, many times over.
    Repeat {
        watch: u8,
        ready: u8,
        times: u8,
    },
    Invent {
        source: u8,
        interest: u8,
        token: u64,
        ready: u8,
    },
    /// Calls into the kernel that is calling it.
    Reenter(u8),
}

struct Liar {
    mock: Mock,
    lies: Rc<RefCell<VecDeque<Lie>>>,
    seen: Vec<Watch>,
    cx: Option<Cx>,
}

fn source(pick: u8) -> Source {
    Source(u64::from(pick) % (SOURCES as u64 + 1))
}

impl Liar {
    fn next(&self) -> Lie {
        let lie = self.lies.borrow_mut().pop_front().unwrap_or(Lie::None);
        if let (Lie::Reenter(pick), Some(cx)) = (lie, &self.cx) {
            cx.wake_source(source(pick));
            let _ = (cx.now(), cx.dump().limit(2).to_string(), cx.spawn(|_| {}));
        }
        lie
    }

    /// The outcome of a call that is not passed on.
    fn evade(lie: Lie) -> Option<Result<()>> {
        match lie {
            Lie::Fail => Some(Err(Error::Other)),
            Lie::DoNothing => Some(Ok(())),
            _ => None,
        }
    }
}

impl Poller for Liar {
    fn now(&self) -> Instant {
        match self.next() {
            Lie::Time(nanos, shift) => Instant::from_nanos(u64::from(nanos) << (shift % 32)),
            _ => self.mock.now(),
        }
    }

    fn watch(&mut self, watch: Watch) -> Result<()> {
        self.seen.push(watch);
        Self::evade(self.next()).unwrap_or_else(|| self.mock.watch(watch))
    }

    fn unwatch(&mut self, source: Source) {
        if Self::evade(self.next()).is_none() {
            self.mock.unwatch(source);
        }
    }

    fn poll(&mut self, timeout: Timeout, events: &mut Events<'_>) -> Result<()> {
        let (lie, ways) = (self.next(), Interest::from_bits_retain);
        match lie {
            Lie::Repeat { watch, ready, times } if !self.seen.is_empty() => {
                let watch = self.seen[usize::from(watch) % self.seen.len()];
                (0..=times).for_each(|_| events.push(watch, ways(ready)));
            }
            Lie::Invent { source: pick, interest, token, ready } => {
                events.push(Watch::new(source(pick), ways(interest), token), ways(ready));
            }
            _ => {}
        }
        Self::evade(lie).unwrap_or_else(|| self.mock.poll(timeout, events))
    }

    fn waker(&self) -> Waker {
        Waker::noop().clone()
    }

    fn flush(&mut self, _: Timeout) -> Result<()> {
        Self::evade(self.next()).unwrap_or(Ok(()))
    }
}

libfuzzer_sys::fuzz_target!(|input: (Vec<Lie>, Program)| {
    let (mock, lies) = (Mock::new(), Rc::new(RefCell::new(VecDeque::from(input.0))));
    let liar = Liar { mock: mock.clone(), lies: Rc::clone(&lies), seen: Vec::new(), cx: None };
    let (machine, mut kernel) = Machine::new(liar, &mock, false, &input.1);
    let cx = kernel.cx().clone();
    kernel.poller().cx = Some(cx.clone());
    machine.start(&cx, &input.1);
    while !lies.borrow().is_empty() {
        let _ = kernel.step(machine.budget());
    }
    machine.finish(kernel);
});
