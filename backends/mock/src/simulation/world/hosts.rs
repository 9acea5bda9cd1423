//! The names of a run's hosts, and the random faults that stop one.

use std::rc::Rc;
use std::time::Duration;

use cokern::kernel::Wait;
use cokern::{Cx, Instant};
use fnv::FnvHashMap;

use super::World;
use super::journal::Journal;
use crate::simulation::choice::Kind;
use crate::simulation::settings::{OUTAGES, Odds, outage};

/// Hosts are numbered from zero, in the order in which they are first named.
#[derive(Default)]
pub(crate) struct Hosts {
    numbers: FnvHashMap<Rc<str>, usize>,
    all: Vec<Host>,
}

struct Host {
    name: Rc<str>,
    is_server: bool,
    has_had_failed_sync: bool,
    /// Since it was last started.
    has_had_disk_fault: bool,
}

/// What a failed sync has lost shows only after a power cut, so that becomes this many times as likely.
const CUTS_AFTER_FAILED_SYNC: u64 = 10;
const TIME_TO_RESTART: Duration = Duration::from_millis(100);

impl Hosts {
    pub(crate) fn len(&self) -> usize {
        self.all.len()
    }

    pub(crate) fn find(&self, name: &str) -> Option<usize> {
        self.numbers.get(name).copied()
    }

    /// `name` is new.
    pub(crate) fn add(&mut self, name: &str) -> usize {
        if self.all.is_empty() {
            self.numbers.reserve(7);
            self.all.reserve(7);
        }
        let name = Rc::<str>::from(name);
        self.numbers.insert(Rc::clone(&name), self.all.len());
        self.all.push(Host {
            name,
            is_server: false,
            has_had_failed_sync: false,
            has_had_disk_fault: false,
        });
        self.all.len() - 1
    }

    /// Only servers stop at random, since only they can be started again.
    pub(crate) fn set_server(&mut self, host: usize, is_server: bool) {
        self.all[host].is_server = is_server;
    }

    pub(crate) fn set_disk_fault(&mut self, host: usize, has_had: bool) {
        self.all[host].has_had_disk_fault = has_had;
    }

    /// Set by a failed sync, and cleared by a power cut.
    pub(crate) fn set_failed_sync(&mut self, host: usize, has_had: bool) {
        self.all[host].has_had_failed_sync = has_had;
    }
}

/// How a host stops.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stop {
    Crash,
    PowerCut,
    Pause,
}

/// A random stop, for the run's loop to carry out before any task runs.
#[derive(Clone, Copy)]
pub(crate) struct Outage {
    pub(crate) host: usize,
    pub(crate) stop: Stop,
    pub(crate) length: Duration,
}

impl World {
    pub(crate) fn host_name(&self, host: usize) -> Rc<str> {
        Rc::clone(&self.hosts.borrow().all[host].name)
    }

    /// Perhaps has `host` crash or lose power, as it sends or changes its disk. Returns true if that
    /// comes first, so that the call has no effect.
    #[inline]
    pub(crate) fn dies_first(&self, host: usize) -> bool {
        let faults = self.faults.get();
        let choose = |stop, kind, odds| self.choose_outage(host, stop, kind, odds, 2 * OUTAGES);
        let choice = choose(Stop::Crash, Kind::Crash, faults.crashes)
            .or_else(|| choose(Stop::PowerCut, Kind::PowerCut, faults.power_cuts));
        choice.is_some_and(|choice| choice <= OUTAGES)
    }

    /// A server's function has returned an error. Giving up is a right answer to a disk that fails, so
    /// then it is treated as a process that exits and that a supervisor starts again. Returns whether it has
    /// had such a fault.
    pub(crate) fn server_has_failed(&self, host: usize) -> bool {
        let Host { is_server, has_had_disk_fault, .. } = self.hosts.borrow().all[host];
        if is_server && has_had_disk_fault && self.outage.get().is_none() {
            self.outage.set(Some(Outage { host, stop: Stop::Crash, length: TIME_TO_RESTART }));
        }
        has_had_disk_fault
    }

    /// Perhaps has `host` pause, and returns whether it does.
    #[inline]
    pub(crate) fn pauses(&self, host: usize) -> bool {
        let odds = self.faults.get().pauses;
        self.choose_outage(host, Stop::Pause, Kind::Pause, odds, OUTAGES).is_some()
    }

    /// If a random stop has just been chosen, hands the calling task over to it.
    #[inline]
    pub(crate) fn meet_outage(&self, cx: &Cx, wait: &Wait<'_>) {
        if self.outage.get().is_some() {
            self.give_way(cx, wait);
        }
    }

    /// Parks the calling task, if it can park, behind those that are ready. Its call has had its effect.
    pub(crate) fn give_way(&self, cx: &Cx, wait: &Wait<'_>) {
        let Some(waker) = cx.waker().ok().filter(|_| !std::thread::panicking()) else { return };
        self.journal(Journal::acted);
        waker.wake();
        let (wait, mut has_parked) = (wait.uncancellable().until(Instant::NEVER), false);
        _ = cx.park_until(&wait, || std::mem::replace(&mut has_parked, true).then_some(()));
    }

    #[inline]
    fn choose_outage(
        &self,
        host: usize,
        stop: Stop,
        kind: Kind,
        odds: Odds,
        ways: u64,
    ) -> Option<u64> {
        if odds == Odds::NEVER || self.outage.get().is_some() {
            return None;
        }
        let odds = match self.hosts.borrow().all[host] {
            Host { is_server: false, .. } => return None,
            Host { has_had_failed_sync: true, .. } if stop == Stop::PowerCut => {
                odds.times(CUTS_AFTER_FAILED_SYNC)
            }
            _ => odds,
        };
        let choice = self.fault(kind, odds, ways)?;
        self.outage.set(Some(Outage { host, stop, length: outage(choice) }));
        self.request_return_to_loop();
        Some(choice)
    }
}
