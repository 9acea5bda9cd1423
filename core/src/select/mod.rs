//! Waiting for the first of several things.
//!
//! [`select!`](crate::select!) takes a fixed list; [`Cx::select`] takes any number of [`Case`]s.

#![allow(unsafe_code)]

#[doc(hidden)]
#[deny(unsafe_code)]
pub mod arms;
mod case;
mod drain;
mod event;
#[deny(unsafe_code)]
mod socket;
#[deny(unsafe_code)]
mod survey;
#[deny(unsafe_code)]
mod syntax;

use core::cell::Cell;
use core::mem;
use core::ptr::NonNull;
use core::task::Waker;

pub use case::Case;
pub(crate) use case::Target;
use case::{Enlisted, Kind, KindOf};
#[doc(hidden)]
pub use event::{Event, Selector};
use survey::{Survey, refresh_sockets};

use crate::base::unwind::Defer;
use crate::base::{Error, Instant, Result};
use crate::kernel::{Cx, Race, TaskPtr, Wait, Waiter};
use crate::net::WakeOrigin;
use crate::sync::SignalWaiter;

const MOST_INLINED_CASES: usize = 4;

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
        self.select_by(cases, |_, case| case.kind)
    }

    /// [`Cx::select`] for the macro. A short one is inlined, and keeps only the code for its own kinds of
    /// case, which saves a third of its instructions.
    #[doc(hidden)]
    #[cfg_attr(not(any(bare_metal, debug_assertions)), inline(always))]
    #[track_caller]
    pub fn select_array<const N: usize>(&self, cases: &mut [Case<'_>; N]) -> Result<usize> {
        if cfg!(bare_metal) || N > MOST_INLINED_CASES {
            return self.select(cases);
        }
        let mut kinds = [Kind::Otherwise; N];
        kinds.iter_mut().zip(&*cases).for_each(|(kind, case)| *kind = case.kind);
        self.select_by(cases, |index, _| kinds[index])
    }

    #[cfg_attr(not(any(bare_metal, debug_assertions)), inline(always))]
    #[track_caller]
    fn select_by<'a>(&self, cases: &mut [Case<'a>], kind_of: impl KindOf<'a>) -> Result<usize> {
        self.checkpoint("select")?;
        // After a wait, the task's own deadline. However late it runs, a timeout that was due first has
        // still expired first.
        let mut latest = None;
        loop {
            let survey = Survey::of(self, cases, kind_of, false)?;
            let mut now = Instant::ZERO;
            if survey.deadline != Instant::NEVER {
                now = self.now().min(latest.unwrap_or(Instant::NEVER));
            }
            let cannot_wait = survey.otherwise.is_some() || survey.deadline <= now;
            if cannot_wait && survey.has_sockets && latest.is_none() {
                refresh_sockets(self, cases)?;
            }
            if latest.is_some()
                && survey.deadline <= now
                && let Some(index) = self.take_ready_before_deadlines(cases)?
            {
                return Ok(index);
            }
            if let Some(index) = self.take_ready(cases, kind_of, now)?.or(survey.otherwise) {
                return Ok(index);
            }
            if let Some(index) = self.wait_for_any(cases, kind_of, &survey)? {
                return Ok(index);
            }
            latest = Some(self.deadline());
        }
    }

    /// Makes one of the cases happen, if any is ready. After finding that none is, it runs no user
    /// code but that of events.
    #[cfg_attr(not(any(bare_metal, debug_assertions)), inline(always))]
    fn take_ready<'a>(
        &self,
        cases: &[Case<'a>],
        kind_of: impl KindOf<'a>,
        now: Instant,
    ) -> Result<Option<usize>> {
        // A policy, or another thread that gets there first, can spoil the choice.
        loop {
            let mut count = 0;
            for (index, case) in cases.iter().enumerate() {
                case.was_ready.set(case.is_ready(kind_of(index, case), now));
                count += usize::from(case.was_ready.get());
            }
            if count == 0 {
                return Ok(None);
            }
            let mut ready = cases.iter().enumerate().filter(|(_, case)| case.was_ready.get());
            if let Some((index, case)) = ready.nth(self.choose(count)) {
                match case.attempt() {
                    Ok(()) | Err(Error::Closed) => return Ok(Some(index)),
                    Err(Error::WouldBlock) => {}
                    Err(error) => return Err(error),
                }
            }
        }
    }

    /// What has ended a wait came in time, however late the task runs.
    #[cold]
    #[inline(never)]
    fn take_ready_before_deadlines(&self, cases: &[Case<'_>]) -> Result<Option<usize>> {
        self.take_ready(cases, |_, case| case.kind, Instant::ZERO)
    }

    /// Blocks until a case has happened, or gives `None` when an event or a socket may be ready.
    #[track_caller]
    #[cfg_attr(not(any(bare_metal, debug_assertions)), inline(always))]
    fn wait_for_any<'a>(
        &self,
        cases: &mut [Case<'a>],
        kind_of: impl KindOf<'a>,
        survey: &Survey,
    ) -> Result<Option<usize>> {
        // SAFETY: `run_race` runs user code only inside `without_suspending`, or at its end.
        let task = unsafe { self.blockable() }?;
        // An event's `is_ready` is user code, which may have made an earlier case ready.
        let is_local_and_ready = |case: &Case<'_>| {
            matches!(case.kind, Kind::Local(_)) && case.is_ready(case.kind, Instant::ZERO)
        };
        if survey.has_events && cases.iter().any(is_local_and_ready) {
            return Ok(None);
        }
        // SAFETY: `blockable` has shown that we run on the task, and the survey has left no waiter.
        let outcome = unsafe { self.run_race(task, cases, kind_of, survey) };
        // A waker that stayed would keep the task's storage from being reused.
        if survey.has_signals {
            cases.iter_mut().for_each(|case| case.enlisted.clear());
        }
        outcome
    }

    /// # Safety
    /// The caller runs on `task`, which is current. No case is enlisted. `kind_of` gives their own kinds,
    /// and `survey` is of them.
    #[track_caller]
    #[cfg_attr(not(any(bare_metal, debug_assertions)), inline(always))]
    unsafe fn run_race<'a>(
        &self,
        task: TaskPtr,
        cases: &[Case<'a>],
        kind_of: impl KindOf<'a>,
        survey: &Survey,
    ) -> Result<Option<usize>> {
        let &Survey { has_signals, has_events, origin, .. } = survey;
        let mut is_external = origin.contains(WakeOrigin::EXTERNAL);
        let deadline = survey.deadline.min(survey.ask_again);
        let signals = || cases.iter().filter_map(Case::signal_waiter);
        let events = || cases.iter().filter_map(Case::event_key);
        let (race, joined) = (&Race::default(), Cell::new(None));
        let mut wait = Wait::new("select").until(deadline).for_candidate(&joined);
        // However late the task runs, a timeout that was due first has still expired first.
        let expired = || deadline <= self.scheduler().now().min(task.deadline());

        let mut keep_waiting = Ok(true);
        // SAFETY: each waiter is withdrawn before this frame ends, and the cases are borrowed until
        // then. Enlisting with a signal can run user code, so it comes after the lists; it never
        // unwinds. Events can, so they are enlisted with once `on_panic` exists, and left last.
        unsafe {
            for (index, case) in cases.iter().enumerate() {
                match kind_of(index, case) {
                    Kind::Local(operation) if operation.is_enabled() => {
                        joined.update(|first| first.or_else(|| operation.target.task(self)));
                        let waiter = Waiter::new(task, operation.slot, Some(race));
                        case.join_list(operation.target.waiters(), waiter);
                    }
                    Kind::Socket(..) => {
                        if let Some(list) = case.socket_list() {
                            // The slot is never read. It marks the waiter for `grant_past_selects`.
                            let slot = NonNull::from(race).cast();
                            case.join_list(list, Waiter::new(task, slot, Some(race)));
                        }
                    }
                    Kind::Signal(_) => {
                        case.enlisted.set(Enlisted::Signal(SignalWaiter::new(task.waker())));
                    }
                    Kind::Event(_) => _ = case.enlisted.set(Enlisted::Event(Cell::new(None))),
                    _ => {}
                }
            }
            if has_signals {
                task.header().without_suspending(|| {
                    signals().for_each(|(signal, waiter)| signal.enlist(waiter))
                });
            }
            let on_panic = Defer(move || leave(cases, |_, case| case.kind, race, true));
            if has_events {
                task.header().without_suspending(|| {
                    is_external |= events().any(|(event, _)| event.is_external());
                    keep_waiting = enlist_with_events(cases, &task.waker().into(), race);
                });
            }
            if is_external {
                wait = wait.external();
            }
            let is_undecided = || {
                race.is_open()
                    && !(has_signals && signals().any(|(_, waiter)| waiter.is_granted()))
                    && !expired()
            };
            while matches!(keep_waiting, Ok(true)) && is_undecided() {
                #[cfg(feature = "std")]
                if origin.contains(WakeOrigin::POLLER) {
                    keep_waiting = self.park_on_sockets(cases, wait, is_undecided).map(|()| false);
                    break;
                }
                // A wake does not say whose it is, so any could be an event's.
                keep_waiting = self.park_once(task, &wait).map(|()| !has_events);
            }
            mem::forget(on_panic);
            leave(cases, kind_of, race, has_signals || has_events);
        }

        let won = |case: &Case<'_>| {
            case.local_waiter().is_some_and(|waiter| race.waiter() == Some(NonNull::from(waiter)))
        };
        let mut winner = cases.iter().position(won).or_else(|| race.claimed());
        // Another thread can grant a signal after a different case has won. It is raised again, so
        // that it is not lost.
        for (index, case) in cases.iter().enumerate().take_while(|_| has_signals) {
            if let Some((signal, _)) =
                case.signal_waiter().filter(|(_, waiter)| waiter.is_granted())
                && *winner.get_or_insert(index) != index
            {
                signal.pass_on();
            }
        }
        if winner.is_some() {
            return Ok(winner);
        }
        if survey.has_sockets {
            return keep_waiting.map(|_| None);
        }
        let first_due = || cases.iter().take_while(|case| case.due() > deadline).count();
        keep_waiting.map(|only_the_deadline_ended_it| only_the_deadline_ended_it.then(first_due))
    }
}

/// Withdraws from everything that the cases have enlisted with.
///
/// # Safety
/// The lists that they have joined are still there, and `has_wakers` is set if any is a signal or an event.
#[cfg_attr(not(any(bare_metal, debug_assertions)), inline(always))]
unsafe fn leave<'a>(cases: &[Case<'a>], kind_of: impl KindOf<'a>, race: &Race, has_wakers: bool) {
    // SAFETY: as the caller promises.
    unsafe {
        for (index, case) in cases.iter().enumerate() {
            case.leave_list(kind_of(index, case));
        }
        if has_wakers {
            for (signal, waiter) in cases.iter().filter_map(Case::signal_waiter) {
                signal.withdraw(waiter);
            }
            race.close();
            for (event, key) in cases.iter().filter_map(Case::event_key) {
                key.take().into_iter().for_each(|key| event.withdraw(key));
            }
        }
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
