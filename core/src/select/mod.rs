//! Waiting for the first of several things.
//!
//! [`select!`](crate::select!) takes a fixed list; [`Cx::select`] takes any number of [`Case`]s.

#![allow(unsafe_code)]

mod case;
#[deny(unsafe_code)]
mod syntax;

use core::cell::Cell;
use core::ptr::NonNull;

pub use case::Case;
pub(crate) use case::Target;
use case::{Enlisted, Kind};

use crate::base::unwind::Defer;
use crate::base::{Error, Instant, Result};
use crate::kernel::{Cx, Race, TaskPtr, Wait, Waiter};
use crate::sync::SignalWaiter;

impl Cx {
    /// Blocks until one of `cases` has happened, and returns its index. The others have no effect:
    /// no message is sent or taken, and no raise is used up.
    ///
    /// Among cases that are ready at once, it [chooses](Cx::choose) evenly. With none that can
    /// happen, it waits until it is cancelled. It takes time in proportion to their number.
    ///
    /// ```
    /// use cokern::select::Case;
    /// # let mut kernel = cokern::Kernel::new(cokern_mock::Mock::new());
    /// # let task = kernel.spawn(|cx| {
    /// let channels = [(); 3].map(|()| cokern::channel::unbounded());
    /// channels[2].0.send(cx, "hello")?;
    ///
    /// let mut slots = [None; 3];
    /// let pairs = channels.iter().zip(&mut slots);
    /// let mut cases: Vec<_> = pairs.map(|((_, receiver), slot)| Case::recv(receiver, slot)).collect();
    /// let index = cx.select(&mut cases)?;
    /// assert_eq!((index, slots[index]), (2, Some("hello")));
    /// # cokern::Result::<()>::Ok(()) }).unwrap();
    /// # kernel.join(task).unwrap().unwrap();
    /// ```
    ///
    /// # Errors
    /// As [any blocking call](Cx#errors-of-blocking-calls), or [`Error::OutOfMemory`] if a channel
    /// cannot grow. No case has then happened.
    #[track_caller]
    pub fn select(&self, cases: &mut [Case<'_>]) -> Result<usize> {
        self.checkpoint("select")?;
        let deadline = cases.iter().map(Case::due).min().unwrap_or(Instant::NEVER);
        let now = if deadline == Instant::NEVER { Instant::ZERO } else { self.now() };
        if let Some(index) = self.take_ready(cases, now)? {
            return Ok(index);
        }
        if let Some(index) = cases.iter().position(|case| matches!(case.kind, Kind::Otherwise)) {
            return Ok(index);
        }

        // SAFETY: `run_race` runs user code only inside `without_suspending`, or at its end.
        let (task, race) = (unsafe { self.blockable() }?, Race::new(None));
        for case in cases.iter_mut() {
            case.enlisted = match case.kind {
                Kind::Local(operation) if operation.is_enabled() => {
                    Some(Enlisted::Local(Waiter::new(task, operation.slot, Some(&race))))
                }
                Kind::Signal(_) => Some(Enlisted::Signal(SignalWaiter::new(task.waker()))),
                _ => None,
            };
        }
        // SAFETY: `blockable` has shown that we run on the task, and the waiters are new.
        let outcome = unsafe { self.run_race(task, cases, &race, deadline) };
        // A waker that stayed would keep the task's storage from being reused.
        cases.iter_mut().for_each(|case| case.enlisted = None);
        outcome
    }

    /// Makes one of the cases happen, if any is ready. No user code runs after finding that none is.
    fn take_ready(&self, cases: &[Case<'_>], now: Instant) -> Result<Option<usize>> {
        let ready = || cases.iter().enumerate().filter(|(_, case)| case.is_ready(now));
        // A policy, or another thread that takes a signal, can spoil the choice.
        while let count @ 1.. = ready().count() {
            if let Some((index, case)) = ready().nth(self.choose(count)) {
                match case.attempt() {
                    Ok(()) | Err(Error::Closed) => return Ok(Some(index)),
                    Err(Error::WouldBlock) => {}
                    Err(error) => return Err(error),
                }
            }
        }
        Ok(None)
    }

    /// # Safety
    /// The caller runs on `task`, which is current. Each waiter is new, and is for `task` and `race`.
    #[track_caller]
    unsafe fn run_race(
        &self,
        task: TaskPtr,
        cases: &[Case<'_>],
        race: &Race,
        deadline: Instant,
    ) -> Result<usize> {
        let locals = || cases.iter().filter_map(Case::local_waiter);
        let signals = || cases.iter().filter_map(Case::signal_waiter);
        let joined = Cell::new(locals().find_map(|(operation, _)| operation.target.task(self)));
        let wait = Wait::new("select").until(deadline).for_candidate(&joined);
        let wait = if signals().next().is_some() { wait.external() } else { wait };
        // However late the task runs, a timeout that was due first has still expired first.
        let expired = || deadline <= self.scheduler().now().min(task.deadline());

        let mut parked = Ok(());
        // SAFETY: each waiter is withdrawn before this frame ends, and the cases are borrowed until
        // then. Enlisting with a signal can run user code, so it comes last; it never unwinds.
        unsafe {
            locals().for_each(|(operation, waiter)| operation.target.waiters().push(waiter));
            task.header().without_suspending(|| {
                signals().for_each(|(signal, waiter)| signal.enlist(waiter))
            });
            let _leave = Defer(|| {
                locals().for_each(|(operation, waiter)| {
                    operation.target.waiters().remove(waiter);
                    operation.target.left();
                });
                signals().for_each(|(signal, waiter)| _ = signal.withdraw(waiter));
            });
            while parked.is_ok()
                && race.get().is_none()
                && !signals().any(|(_, waiter)| waiter.is_granted())
                && !expired()
            {
                parked = self.park_once(task, &wait);
            }
        }

        let won = |case: &Case<'_>| {
            case.local_waiter().is_some_and(|(_, waiter)| race.get() == Some(NonNull::from(waiter)))
        };
        let mut winner = cases.iter().position(won);
        // Another thread can grant a signal after a different case has won. It is raised again, so
        // that it is not lost.
        for (index, case) in cases.iter().enumerate() {
            if let Some((signal, _)) =
                case.signal_waiter().filter(|(_, waiter)| waiter.is_granted())
                && *winner.get_or_insert(index) != index
            {
                signal.raise();
            }
        }
        match winner {
            Some(index) => Ok(index),
            None => parked.map(|()| cases.iter().take_while(|case| case.due() > deadline).count()),
        }
    }
}
