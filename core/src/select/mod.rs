//! Waiting for the first of several things.
//!
//! [`select!`](crate::select!) takes a fixed list; [`Cx::select`] takes any number of [`Case`]s.

#![allow(unsafe_code)]

#[doc(hidden)]
#[deny(unsafe_code)]
pub mod arms;
mod case;
mod event;
#[deny(unsafe_code)]
mod socket;
#[deny(unsafe_code)]
mod syntax;

use core::cell::Cell;
use core::ptr::NonNull;
use core::task::Waker;

pub use case::Case;
pub(crate) use case::Target;
use case::{Enlisted, Kind};
#[doc(hidden)]
pub use event::{Event, Selector};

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
        let clock = || if deadline == Instant::NEVER { Instant::ZERO } else { self.now() };
        let mut now = clock();
        let otherwise = cases.iter().position(|case| matches!(case.kind, Kind::Otherwise));
        let cannot_wait = otherwise.is_some() || deadline <= now;
        loop {
            let ask_again = socket::ask_sockets(self, cases, cannot_wait)?;
            if let Some(index) = self.take_ready(cases, now)? {
                return Ok(index);
            }
            if let Some(index) = otherwise {
                return Ok(index);
            }
            if let Some(index) = self.wait_for_any(cases, deadline.min(ask_again))? {
                return Ok(index);
            }
            // However late the task runs, a timeout that was due first has still expired first.
            now = clock().min(self.deadline());
        }
    }

    /// Makes one of the cases happen, if any is ready. After finding that none is, it runs no user
    /// code but that of events.
    fn take_ready(&self, cases: &[Case<'_>], now: Instant) -> Result<Option<usize>> {
        let check = |case: &&Case<'_>| {
            case.was_ready.set(case.is_ready(now));
            case.was_ready.get()
        };
        // A policy, or another thread that gets there first, can spoil the choice.
        while let count @ 1.. = cases.iter().filter(check).count() {
            let mut ready = cases.iter().enumerate().filter(|(_, case)| case.was_ready.get());
            if let Some((index, case)) = ready.nth(self.choose(count)) {
                match case.attempt() {
                    Ok(()) | Err(Error::Closed) => return Ok(Some(index)),
                    Err(Error::WouldBlock) => {}
                    Err(error) => return Err(error),
                }
            }
        }
        Ok(None)
    }

    /// Blocks until a case has happened, or gives `None` when an event or a socket may be ready.
    #[track_caller]
    fn wait_for_any(&self, cases: &mut [Case<'_>], deadline: Instant) -> Result<Option<usize>> {
        // SAFETY: `run_race` runs user code only inside `without_suspending`, or at its end.
        let (task, race) = (unsafe { self.blockable() }?, Race::default());
        let mut has_events = false;
        for case in cases.iter_mut() {
            case.enlisted = match case.kind {
                Kind::Local(operation) if operation.is_enabled() => {
                    Some(Enlisted::Local(Waiter::new(task, operation.slot, Some(&race))))
                }
                Kind::Socket(..) => {
                    Some(Enlisted::Local(Waiter::new(task, NonNull::dangling(), Some(&race))))
                }
                Kind::Signal(_) => Some(Enlisted::Signal(SignalWaiter::new(task.waker()))),
                Kind::Event(_) => {
                    has_events = true;
                    Some(Enlisted::Event(Cell::new(None)))
                }
                _ => None,
            };
        }
        // An event's `is_ready` is user code, which may have made an earlier case ready.
        let mut locals = cases.iter().filter_map(Case::local_waiter);
        let outcome = if has_events && locals.any(|(operation, _)| operation.target.is_ready()) {
            Ok(None)
        } else {
            // SAFETY: `blockable` has shown that we run on the task, and the waiters are new.
            unsafe { self.run_race(task, cases, &race, deadline, has_events) }
        };
        // A waker that stayed would keep the task's storage from being reused.
        cases.iter_mut().for_each(|case| case.enlisted = None);
        outcome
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
        has_events: bool,
    ) -> Result<Option<usize>> {
        let locals = || cases.iter().filter_map(Case::local_waiter);
        let signals = || cases.iter().filter_map(Case::signal_waiter);
        let events = || cases.iter().filter_map(Case::event_key);
        let sockets = || cases.iter().filter_map(Case::socket_waiter);
        let joined = Cell::new(locals().find_map(|(operation, _)| operation.target.task(self)));
        let mut wait = Wait::new("select").until(deadline).for_candidate(&joined);
        // However late the task runs, a timeout that was due first has still expired first.
        let expired = || deadline <= self.scheduler().now().min(task.deadline());

        let mut keep_waiting = Ok(true);
        // SAFETY: each waiter is withdrawn before this frame ends, and the cases are borrowed until
        // then. Enlisting with a signal can run user code, so it comes after the lists; it never
        // unwinds. Events can, so they are enlisted with once `_leave` exists, and left last.
        unsafe {
            locals().for_each(|(operation, waiter)| operation.target.waiters().push(waiter));
            sockets().for_each(|(list, waiter)| list.push(waiter));
            task.header().without_suspending(|| {
                signals().for_each(|(signal, waiter)| signal.enlist(waiter))
            });
            let _leave = Defer(|| {
                locals().for_each(|(operation, waiter)| {
                    operation.target.waiters().remove(waiter);
                    operation.target.left();
                });
                sockets().for_each(|(list, waiter)| list.remove(waiter));
                signals().for_each(|(signal, waiter)| _ = signal.withdraw(waiter));
                if has_events {
                    race.close();
                    for (event, key) in events() {
                        key.take().into_iter().for_each(|key| event.withdraw(key));
                    }
                }
            });
            let mut is_external =
                signals().next().is_some() || cases.iter().any(Case::socket_is_external);
            if has_events {
                task.header().without_suspending(|| {
                    is_external |= events().any(|(event, _)| event.is_external());
                    keep_waiting = enlist_with_events(cases, &task.waker().into(), race);
                });
            }
            if is_external {
                wait = wait.external();
            }
            while matches!(keep_waiting, Ok(true))
                && race.is_open()
                && !signals().any(|(_, waiter)| waiter.is_granted())
                && !expired()
            {
                // A wake does not say whose it is, so any could be an event's.
                keep_waiting = self.park_once(task, &wait).map(|()| !has_events);
            }
        }

        let won = |case: &Case<'_>| {
            (case.local_waiter())
                .is_some_and(|(_, waiter)| race.waiter() == Some(NonNull::from(waiter)))
        };
        let mut winner = cases.iter().position(won).or_else(|| race.claimed());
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
        if winner.is_some() {
            return Ok(winner);
        }
        if sockets().next().is_some() {
            return keep_waiting.map(|_| None);
        }
        let first_due = || cases.iter().take_while(|case| case.due() > deadline).count();
        keep_waiting.map(|only_the_deadline_ended_it| only_the_deadline_ended_it.then(first_due))
    }
}

/// Returns false as soon as an event turns out to be ready.
#[cfg_attr(not(feature = "std"), expect(unused_variables))]
fn enlist_with_events(cases: &[Case<'_>], waker: &Waker, race: &Race) -> Result<bool> {
    for (index, case) in cases.iter().enumerate() {
        let Some((event, key)) = case.event_key() else { continue };
        key.set(event.enlist(&Selector {
            waker,
            #[cfg(feature = "std")]
            race,
            #[cfg(feature = "std")]
            index,
        })?);
        if key.get().is_none() {
            return Ok(false);
        }
    }
    Ok(true)
}
