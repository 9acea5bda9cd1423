//! Starting and stopping the hosts of a run.

use std::rc::Rc;

use cokern::{Cx, Instant, JoinHandle};

use super::cluster::Cluster;
use super::process::Process;
use crate::simulation::choice::Actor;
use crate::simulation::disk::HostDevices;
use crate::simulation::world::{By, Outage, Stop};

pub(super) type Server = Rc<dyn Fn(&Cx)>;

pub(super) struct HostRecord {
    pub(super) devices: Rc<HostDevices>,
    /// `None` while it is down.
    pub(super) process: Option<Rc<Process>>,
    pub(super) server: Option<Server>,
    boots: u32,
    /// When its random outage ends, if it is in one that the test has not taken over.
    recovers_at: Option<Instant>,
}

impl Cluster {
    pub(super) fn find_or_add(&self, name: &str) -> usize {
        let found = self.world.hosts.borrow().find(name);
        found.unwrap_or_else(|| {
            let (world, host) = (Rc::clone(&self.world), self.world.hosts.borrow_mut().add(name));
            let (clocks, disk) = Default::default();
            let devices = Rc::new(HostDevices { world, host, clocks, disk });
            self.hosts.borrow_mut().push(HostRecord {
                devices,
                process: None,
                server: None,
                boots: 0,
                recovers_at: None,
            });
            self.network.borrow_mut().add_node();
            host
        })
    }

    pub(super) fn process(&self, host: usize) -> Option<Rc<Process>> {
        self.hosts.borrow()[host].process.clone()
    }

    pub(super) fn devices(&self, host: usize) -> Rc<HostDevices> {
        Rc::clone(&self.hosts.borrow()[host].devices)
    }

    /// The processes of the hosts that are up.
    pub(super) fn processes(&self) -> Vec<Rc<Process>> {
        self.hosts.borrow().iter().filter_map(|host| host.process.clone()).collect()
    }

    pub(super) fn set_server(&self, host: usize, server: Option<Server>) {
        self.world.hosts.borrow_mut().set_server(host, server.is_some());
        let _dropped_after_the_borrow =
            std::mem::replace(&mut self.hosts.borrow_mut()[host].server, server);
    }

    /// `host` is down, or has no tasks left.
    pub(super) fn boot<T: 'static>(
        &self,
        host: usize,
        main: impl FnOnce(&Cx) -> T + 'static,
    ) -> (Rc<Process>, JoinHandle<T>) {
        self.network.borrow_mut().power_on(host, false);
        self.world.hosts.borrow_mut().set_disk_fault(host, false);
        let (devices, actor) = (self.devices(host), self.next_actor(host));
        let (process, task) = Process::start(&self.threads, &self.network, &devices, actor, main);
        let earlier = self.hosts.borrow_mut()[host].process.replace(Rc::clone(&process));
        earlier.inspect(|earlier| self.threads.end(earlier));
        (process, task.unwrap_or_else(|error| panic!("cannot start a host: {error}")))
    }

    fn next_actor(&self, host: usize) -> Actor {
        let boots = &mut self.hosts.borrow_mut()[host].boots;
        *boots += 1;
        self.booted.update(|count| count + 1);
        match self.world.state.borrow().has_version_1_rules {
            true => Actor { boot: self.booted.get(), ..Actor::TEST },
            false => Actor { boot: *boots, ..Actor::of_host(host) },
        }
    }

    /// Starts a server that is down, and returns whether `host` is a server.
    pub(super) fn restart(&self, host: usize) -> bool {
        let Some(server) = self.hosts.borrow()[host].server.clone() else { return false };
        if self.process(host).is_none() {
            self.note("restart", host);
            self.boot(host, move |cx| server(cx)).1.detach();
        }
        true
    }

    pub(super) fn stop(&self, host: usize, how: Stop) {
        // A pause of a host that is down does nothing, so it must not keep that from coming back.
        if how != Stop::Pause || self.process(host).is_some() {
            self.hosts.borrow_mut()[host].recovers_at = None;
        }
        match how {
            Stop::Crash if self.process(host).is_some() => {
                self.note("crash", host);
                self.kill(host);
                self.network.borrow_mut().close_sockets(host);
            }
            Stop::Crash => {}
            Stop::PowerCut => {
                self.note("power_cut", host);
                self.kill(host);
                self.network.borrow_mut().power_off(host);
                self.devices(host).disk().cut_power(&self.world, host);
            }
            Stop::Pause => self.set_paused(host, true),
        }
    }

    /// Freezes the tasks of a host. They are dropped only once the run is over.
    fn kill(&self, host: usize) {
        if let Some(process) = self.hosts.borrow_mut()[host].process.take() {
            process.set_stopped(true);
            process.mark_dead();
            self.dead.borrow_mut().push(process);
        }
    }

    pub(super) fn set_paused(&self, host: usize, paused: bool) {
        if let Some(process) =
            self.process(host).filter(|it| it.is_paused.replace(paused) != paused)
        {
            self.note(if paused { "pause" } else { "resume" }, host);
            process.set_stopped(paused);
        }
    }

    pub(super) fn begin_outage(&self, Outage { host, stop, length }: Outage) {
        self.stop(host, stop);
        let end = self.world.now.get() + length;
        self.hosts.borrow_mut()[host].recovers_at = Some(end);
        self.recoveries.borrow_mut().entry(end).or_default().push((host, stop));
    }

    /// Ends the random outages that last until `now`.
    #[inline]
    pub(super) fn recover(&self, now: Instant) {
        let due = self.recoveries.borrow_mut().remove(&now);
        for (host, stop) in due.into_iter().flatten() {
            if self.hosts.borrow()[host].recovers_at == Some(now) {
                self.end_outage(host, stop);
            }
        }
    }

    fn end_outage(&self, host: usize, stop: Stop) {
        if stop == Stop::Pause {
            return self.set_paused(host, false);
        }
        self.network.borrow_mut().power_on(host, true);
        self.restart(host);
    }

    /// Turns random faults off, and ends all outages.
    pub(super) fn stop_faults(&self) {
        self.world.faults.update(|faults| faults.without_outages());
        self.recoveries.take();
        self.network.borrow_mut().end_outages();
        let count = self.hosts.borrow().len();
        for host in 0..count {
            self.hosts.borrow()[host]
                .devices
                .disk
                .get()
                .inspect(|disk| disk.borrow_mut().end_outage());
            self.end_outage(host, Stop::Pause);
            self.end_outage(host, Stop::PowerCut);
        }
    }

    fn note(&self, what: &'static str, host: usize) {
        self.world.event(what, By::Network, |step| step.describe(self.world.host_name(host)));
    }
}
