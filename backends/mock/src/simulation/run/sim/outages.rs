//! Stopping hosts and links, and bringing them back.

use std::panic::Location;

use cokern::Instant;

use super::Sim;
use crate::simulation::settings::Faults;
use crate::simulation::world::{By, Stop};

/// Outages.
impl Sim {
    /// Kills a host's process, if it is up, as `kill -9` does. Its tasks run nothing more, not even
    /// destructors, until the run is over. What it has written to its disk stays.
    ///
    /// Its sockets are closed: a peer reads what was sent and then the end, or gets a reset if the host
    /// had left input unread. New connections are refused.
    #[track_caller]
    pub fn crash(&self, name: &str) {
        self.control().stop(self.find(name), Stop::Crash);
    }

    /// As [`crash`](Sim::crash), but the disk may also lose or tear what was not synced, and the host
    /// falls silent. Once it has been started again, a peer gets a reset when it next sends.
    #[track_caller]
    pub fn power_cut(&self, name: &str) {
        self.control().stop(self.find(name), Stop::PowerCut);
    }

    /// Starts a [`server`](Sim::server) again, after a [`crash`](Sim::crash) if it is up.
    ///
    /// # Panics
    /// If the host is not a server.
    #[track_caller]
    pub fn restart(&self, name: &str) {
        self.crash(name);
        let is_server = self.0.restart(self.find(name));
        assert!(is_server, "{name:?} was not added with `server`; start it again with `host`");
    }

    /// Keeps a host's tasks from running, as a long collection or `SIGSTOP` would. Its clocks go on, and
    /// its sockets still take connections and data.
    #[track_caller]
    pub fn pause(&self, name: &str) {
        self.control().stop(self.find(name), Stop::Pause);
    }

    /// Ends a [`pause`](Sim::pause), if there is one.
    #[track_caller]
    pub fn resume(&self, name: &str) {
        self.control().set_paused(self.find(name), false);
    }

    /// Sends a host's process the signal with this number, such as a `SignalKind`. Unless the process
    /// catches it, whichever it is, that is a [`crash`](Sim::crash).
    #[track_caller]
    pub fn signal(&self, name: &str, signal: impl Into<i32>) {
        let (host, number) = (self.find(name), signal.into());
        let Some(process) = self.control().process(host) else { return };
        let by = By::Caller(Some(Location::caller()));
        self.0.world.event("signal", by, |step| step.describe(format_args!("{number} to {name}")));
        if !process.signal(number) {
            self.crash(name);
        }
    }

    /// Stops all traffic between two hosts, also what is on its way. Datagrams are lost. TCP
    /// delivers after the [`heal`](Sim::heal), unless it has given up by then, as Linux would.
    #[track_caller]
    pub fn partition(&self, a: &str, b: &str) {
        let (a, b) = (self.find(a), self.find(b));
        self.0.network.borrow_mut().partition(a, b, Instant::NEVER);
    }

    /// A [`partition`](Sim::partition) that stops only what goes `from` one host `to` another. TCP the
    /// other way soon stalls too, for lack of acknowledgements.
    #[track_caller]
    pub fn partition_one_way(&self, from: &str, to: &str) {
        let (from, to) = (self.find(from), self.find(to));
        self.0.network.borrow_mut().partition_one_way(from, to);
    }

    /// [Partitions](Sim::partition) a host from all that have been added so far.
    #[track_caller]
    pub fn isolate(&self, name: &str) {
        let (host, count) = (self.find(name), self.0.world.hosts.borrow().len());
        for other in (0..count).filter(|other| *other != host) {
            self.0.network.borrow_mut().partition(host, other, Instant::NEVER);
        }
    }

    /// Ends the partition between two hosts, in both directions, if there is one.
    #[track_caller]
    pub fn heal(&self, a: &str, b: &str) {
        let (a, b) = (self.find(a), self.find(b));
        self.0.network.borrow_mut().heal(a, b, Instant::NEVER);
    }

    /// Changes what goes wrong at random from now on.
    pub fn set_faults(&self, faults: Faults) {
        self.0.world.faults.set(faults);
    }

    /// Ends all faults but short reads and writes and wrong clocks: heals every partition, frees stalled
    /// packets and full disks, resumes the hosts that are paused and restarts the servers that are down.
    /// Then demand progress with [`join_within`](Sim::join_within).
    #[track_caller]
    pub fn stop_faults(&self) {
        let cluster = self.control();
        cluster.world.event("stop_faults", By::Caller(Some(Location::caller())), |_| {});
        cluster.stop_faults();
    }
}
