//! Signals. The real kernel has the handlers and the masks too, and builds a handler's frame. But a signal
//! is pending only here, until the end of a call of a thread that takes it.

use std::collections::BTreeMap;

use libc::{SIGCHLD, SIGCONT, SIGURG, SIGWINCH};

use super::timer::Timer;

pub(crate) const LAST_SIGNAL: i32 = 64;
/// From here on, each signal is queued. Of the others, one at a time is pending.
const FIRST_QUEUED: i32 = 32;
pub(crate) const UNBLOCKABLE: u64 = bit(libc::SIGKILL) | bit(libc::SIGSTOP);
/// Stands for the timer of `alarm` and `setitimer` among those of `timer_create`.
pub(crate) const ALARM: i32 = -1;

/// A signal's place in a set.
pub(crate) const fn bit(signal: i32) -> u64 {
    1 << (signal - 1)
}

#[derive(Clone, Copy)]
pub(crate) struct Signal {
    pub(crate) number: i32,
    /// Its `si_code`.
    pub(crate) code: i32,
    /// The process that sent it, or the timer.
    pub(crate) sender: i32,
    pub(crate) value: u64,
    /// `None` if it is for any thread.
    pub(crate) thread: Option<u32>,
}

impl Signal {
    pub(crate) fn new(number: i32, code: i32) -> Self {
        Self { number, code, sender: 0, value: 0, thread: None }
    }

    /// As a `siginfo_t`.
    pub(crate) fn info(&self) -> [i32; 32] {
        let user = if self.code == libc::SI_TIMER { 0 } else { super::process::USER as i32 };
        let (low, high) = (self.value as i32, (self.value >> 32) as i32);
        let mut info = [0; 32];
        info[..8].copy_from_slice(&[self.number, 0, self.code, 0, self.sender, user, low, high]);
        info
    }

    fn is_for(&self, thread: u32) -> bool {
        self.thread.is_none_or(|target| target == thread)
    }
}

/// As `sigaction` has set it.
#[derive(Clone, Copy, Default)]
pub(crate) struct Action {
    pub(crate) handler: usize,
    pub(crate) flags: i32,
    pub(crate) restorer: u64,
    pub(crate) mask: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Effect {
    Ignored,
    Handled,
    Kills,
    Stops,
}

/// A timer that sends a signal, unless it has none.
pub(crate) struct SignalTimer {
    pub(crate) timer: Timer,
    pub(crate) clock: i32,
    pub(crate) signal: Option<Signal>,
    /// How many expirations its last signal stood for, besides one.
    pub(crate) overruns: u64,
}

#[derive(Default)]
pub(crate) struct Signals {
    pub(crate) actions: BTreeMap<i32, Action>,
    pub(crate) timers: BTreeMap<i32, SignalTimer>,
    pending: Vec<Signal>,
}

impl Signals {
    pub(crate) fn action(&self, number: i32) -> Action {
        self.actions.get(&number).copied().unwrap_or_default()
    }

    pub(crate) fn set_action(&mut self, number: i32, action: Action) {
        self.actions.insert(number, action);
        if self.effect(number) == Effect::Ignored {
            self.pending.retain(|signal| signal.number != number);
        }
    }

    pub(crate) fn effect(&self, number: i32) -> Effect {
        match (self.action(number).handler, number) {
            (libc::SIG_IGN, _) | (libc::SIG_DFL, SIGCHLD | SIGCONT | SIGURG | SIGWINCH) => {
                Effect::Ignored
            }
            (libc::SIG_DFL, libc::SIGSTOP..=libc::SIGTTOU) => Effect::Stops,
            (libc::SIG_DFL, _) => Effect::Kills,
            _ => Effect::Handled,
        }
    }

    pub(crate) fn push(&mut self, signal: Signal) {
        let is_same =
            |other: &Signal| (other.number, other.thread) == (signal.number, signal.thread);
        let is_queued = signal.number >= FIRST_QUEUED && signal.code != libc::SI_TIMER;
        if is_queued || !self.pending.iter().any(is_same) {
            self.pending.push(signal);
        }
    }

    /// The set of those that are pending for `thread`, or for any.
    pub(crate) fn pending_for(&self, thread: u32) -> u64 {
        let own = self.pending.iter().filter(|signal| signal.is_for(thread));
        own.fold(0, |set, signal| set | bit(signal.number))
    }

    /// The index of the lowest signal for `thread` that is `wanted`.
    pub(crate) fn find(&self, thread: u32, wanted: impl Fn(&Signal) -> bool) -> Option<usize> {
        let all = self.pending.iter().enumerate();
        let found = all.filter(|(_, signal)| signal.is_for(thread) && wanted(signal));
        found.min_by_key(|(_, signal)| signal.number).map(|(index, _)| index)
    }

    pub(crate) fn take(&mut self, index: usize) -> Signal {
        self.pending.remove(index)
    }

    /// Takes the lowest signal for `thread` that is in `set`.
    pub(crate) fn take_from(&mut self, thread: u32, set: u64) -> Option<Signal> {
        self.find(thread, |signal| set & bit(signal.number) != 0).map(|index| self.take(index))
    }
}
