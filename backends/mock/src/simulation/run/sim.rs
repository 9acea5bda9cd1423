//! `Sim`: the test's handle for starting hosts, running them and causing faults.

use std::fmt;
use std::net::IpAddr;
use std::ops::Range;
use std::panic::{self, Location};
use std::rc::Rc;
use std::time::Duration;

use cokern::{Cx, Instant, JoinHandle};

use super::cluster::{Cluster, Failed, Stop};
use crate::simulation::choice::Kind;
use crate::simulation::net::address_of;
use crate::simulation::settings::{Faults, Odds, Settings};
use crate::simulation::trace::Text;
use crate::simulation::world::{Cause, World};

/// The world of one run. Hosts run only while the test is in [`join`](Sim::join),
/// [`join_within`](Sim::join_within) or [`sleep`](Sim::sleep), and after it returns.
///
/// When the run fails, those calls unwind the test. A clone can be moved into a task, to make
/// choices, notes and partitions there.
///
/// # Panics
/// A call that starts, crashes or runs hosts panics in a task. A call that names a host panics if
/// there is none of that name.
#[derive(Clone)]
pub struct Sim(pub(super) Rc<Cluster>);

/// A host whose function returns a `T`. Dropping it leaves the host running.
#[derive(Debug)]
pub struct Host<T> {
    main: JoinHandle<T>,
    node: usize,
}

impl<T> Host<T> {
    /// Whether its function has returned.
    pub fn is_finished(&self) -> bool {
        self.main.is_finished()
    }
}

fn or_unwind<T>(outcome: Result<T, Failed>) -> T {
    outcome.unwrap_or_else(|failed| panic::resume_unwind(Box::new(failed)))
}

impl Sim {
    pub(super) fn new(world: &Rc<World>, settings: Settings) -> Self {
        Self(Rc::new(Cluster::new(world, settings)))
    }

    /// The cluster, for a call that only the test may make.
    #[track_caller]
    fn control(&self) -> &Cluster {
        let in_task = self.0.boots.try_borrow_mut().is_err();
        assert!(
            !in_task,
            "only the test may start, crash or wait for hosts; a task blocks through its `Cx`"
        );
        &self.0
    }

    #[track_caller]
    fn node(&self, name: &str) -> usize {
        let Some(node) = self.0.network.borrow().find(name) else {
            panic!("there is no host named {name:?}");
        };
        node
    }

    /// Adds a host with a kernel of its own, whose first task is `main`. Others reach it by its name.
    ///
    /// The name of a host that has crashed, or whose tasks have all ended, can be used again.
    ///
    /// # Panics
    /// If a host of that name is running.
    #[track_caller]
    pub fn host<T: 'static>(&self, name: &str, main: impl FnOnce(&Cx) -> T + 'static) -> Host<T> {
        let cluster = self.control();
        let node = cluster.network.borrow_mut().find_or_add(name);
        cluster
            .boots
            .borrow_mut()
            .retain(|boot| boot.hooks.node() != node || boot.live_tasks() > 0);
        let running = cluster.boots.borrow().iter().any(|boot| boot.hooks.node() == node);
        assert!(!running, "a host named {name:?} is already running");
        cluster.servers.borrow_mut().retain(|server| server.0 != node);
        cluster.network.borrow_mut().nodes[node].may_crash = false;
        Host { main: cluster.boot(node, main), node }
    }

    /// Adds a host that runs `main` again whenever it is restarted. Only such hosts suffer
    /// [random crashes](Faults::crashes). What `main` captures survives them, as a disk would.
    ///
    /// # Panics
    /// As [`host`](Sim::host).
    #[track_caller]
    pub fn server<T>(&self, name: &str, main: impl Fn(&Cx) -> T + 'static) {
        let server = Rc::new(move |cx: &Cx| drop(main(cx)));
        let first = Rc::clone(&server);
        let node = self.host(name, move |cx| first(cx)).node;
        self.0.servers.borrow_mut().push((node, server));
        self.0.network.borrow_mut().nodes[node].may_crash = true;
    }

    /// Runs all hosts until the function of `host` returns, and gives its result.
    ///
    /// # Panics
    /// If the function panicked after its host had crashed.
    #[track_caller]
    pub fn join<T>(&self, host: Host<T>) -> T {
        self.join_within(host, Duration::MAX)
    }

    /// As [`join`](Sim::join), but the run fails if that takes more than `limit` of virtual time.
    #[track_caller]
    pub fn join_within<T>(&self, host: Host<T>, limit: Duration) -> T {
        let cluster = self.control();
        let stop =
            or_unwind(cluster.advance(self.now() + limit, u64::MAX, |_, _| host.is_finished()));
        let task = match host.main.try_join() {
            Ok(Ok(value)) => return value,
            Ok(Err(failure)) => panic!("a crash cancelled the host, which then {failure}"),
            Err(task) => task,
        };
        let name = Text(&cluster.network.borrow().nodes[host.node].name).to_string();
        let (cause, text) = match stop {
            Stop::Idle => (Cause::Deadlock, format!("deadlock: nothing can wake host '{name}':")),
            _ => (Cause::NoProgress, format!("host '{name}' did not finish within {limit:?}:")),
        };
        drop(task);
        let failed = cluster.fail(cause, &text, &*cluster.boots.borrow());
        or_unwind(Err(failed))
    }

    /// Runs all hosts for `duration` of virtual time. `Duration::MAX` runs them until all is idle.
    #[track_caller]
    pub fn sleep(&self, duration: Duration) {
        or_unwind(self.control().advance(self.now() + duration, u64::MAX, |_, _| false));
    }

    /// The virtual time, which starts at zero and is the same on every host.
    pub fn now(&self) -> Instant {
        self.0.world.now.get()
    }

    /// The address of the host with this name. It may be asked for before the host is added.
    pub fn address(&self, name: &str) -> IpAddr {
        address_of(self.0.network.borrow_mut().find_or_add(name))
    }

    /// Kills a host's process, if it is up: its connections are reset, and new ones refused.
    /// To have it fall silent instead, [`isolate`](Sim::isolate) it first.
    ///
    /// Its tasks are then cancelled and run to their end, in no time. Their panics are ignored.
    #[track_caller]
    pub fn crash(&self, name: &str) {
        or_unwind(self.control().crash(self.node(name)));
    }

    /// Starts a [`server`](Sim::server) again, after a [`crash`](Sim::crash) if it is up.
    ///
    /// # Panics
    /// If the host is not a server.
    #[track_caller]
    pub fn restart(&self, name: &str) {
        self.crash(name);
        let is_server = self.0.restart(self.node(name));
        assert!(is_server, "{name:?} was not added with `server`; start it again with `host`");
    }

    /// Stops all traffic between two hosts, also what is on its way. Datagrams are lost. TCP
    /// delivers after the [`heal`](Sim::heal), unless it has given up by then, as Linux would.
    #[track_caller]
    pub fn partition(&self, a: &str, b: &str) {
        let (a, b) = (self.node(a), self.node(b));
        self.0.network.borrow_mut().partition(a, b, Instant::NEVER);
    }

    /// [Partitions](Sim::partition) a host from all that have been added so far.
    #[track_caller]
    pub fn isolate(&self, name: &str) {
        let (node, mut network) = (self.node(name), self.0.network.borrow_mut());
        for other in (0..network.nodes.len()).filter(|other| *other != node) {
            network.partition(node, other, Instant::NEVER);
        }
    }

    /// Ends the partition between two hosts, if there is one.
    #[track_caller]
    pub fn heal(&self, a: &str, b: &str) {
        let (a, b) = (self.node(a), self.node(b));
        self.0.network.borrow_mut().heal(a, b);
    }

    /// Changes what goes wrong at random from now on.
    pub fn set_faults(&self, faults: Faults) {
        self.0.network.borrow_mut().settings.faults = faults;
    }

    /// Ends all faults but short reads and writes: heals every partition, frees stalled packets and
    /// restarts the servers that are down. Then demand progress with [`join_within`](Sim::join_within).
    #[track_caller]
    pub fn stop_faults(&self) {
        let cluster = self.control();
        cluster.world.event("stop_faults", Some(Location::caller()), String::new);
        cluster.network.borrow_mut().stop_faults();
        let nodes = cluster.network.borrow().nodes.len();
        (0..nodes).for_each(|node| _ = cluster.restart(node));
    }

    /// A number in `range`, from the seed. Shrinking moves it towards the start.
    ///
    /// # Panics
    /// If the range is empty.
    #[track_caller]
    pub fn random(&self, range: Range<u64>) -> u64 {
        assert!(!range.is_empty(), "cannot choose from the empty range {range:?}");
        let most = range.end - range.start - 1;
        let value = range.start + self.0.world.draw(Kind::Test, most, |rng| rng.up_to(most));
        self.0.world.event("random", Some(Location::caller()), || value.to_string());
        value
    }

    /// One of `options`, from the seed. Shrinking moves it towards the first.
    ///
    /// # Panics
    /// If there is none.
    #[track_caller]
    pub fn choose<'a, T>(&self, options: &'a [T]) -> &'a T {
        &options[self.random(0..options.len() as u64) as usize]
    }

    /// True with this probability, from the seed. Shrinking moves it towards false.
    ///
    /// # Panics
    /// Unless the probability is from 0 to 1.
    #[track_caller]
    pub fn chance(&self, probability: f64) -> bool {
        let odds = Odds::new(probability);
        let most = u64::from(odds != Odds::NEVER && odds != Odds::ALWAYS);
        let drawn = self.0.world.draw(Kind::Test, most, |rng| rng.happens(odds).into());
        let happens = drawn > 0 || odds == Odds::ALWAYS;
        if happens {
            self.0.world.event("chance", Some(Location::caller()), || "true".into());
        }
        happens
    }

    /// Adds a line to the trace. The text is made only in the few runs that are traced.
    #[track_caller]
    pub fn note(&self, text: impl fmt::Display) {
        if self.0.world.state.borrow().journal.is_some() {
            let text = text.to_string();
            self.0.world.event("note", Some(Location::caller()), || text);
        }
    }
}

impl fmt::Debug for Sim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sim").field("now", &self.now()).finish_non_exhaustive()
    }
}
