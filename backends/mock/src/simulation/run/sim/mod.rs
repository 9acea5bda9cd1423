//! `Sim`: the test's handle for starting hosts, running them and causing faults.

mod choices;
mod devices;
mod guests;
mod outages;

use std::any::Any;
use std::net::IpAddr;
use std::panic::{self, Location};
use std::rc::Rc;
use std::time::Duration;
use std::{fmt, io};

use cokern::{Cx, Instant, JoinHandle};

use super::cluster::{Cluster, Failed, Halt};
use super::process::Process;
use crate::simulation::net::{ipv4_of, ipv6_of};
use crate::simulation::os_errors::portable_debug;
use crate::simulation::trace::Text;
use crate::simulation::world::{By, Cause, World};

/// How much of a host's result a trace shows.
const LONGEST_RESULT: usize = 200;

/// The world of one run. Hosts run only while the test is in [`join`](Sim::join),
/// [`join_within`](Sim::join_within) or [`sleep`](Sim::sleep), and after it returns.
///
/// When the run fails, those calls unwind the test. A clone can be moved into a task, to make
/// choices, notes, partitions and triggers there.
///
/// # Panics
/// A call that starts, stops or runs hosts panics in a task. A call that names a host panics if
/// there is none of that name, unless it says otherwise.
#[derive(Clone)]
pub struct Sim(pub(super) Rc<Cluster>);

/// A host whose function returns a `T`. Dropping it leaves the host running.
pub struct Host<T> {
    main: JoinHandle<T>,
    process: Rc<Process>,
}

impl<T> Host<T> {
    /// Whether its function has returned. One that has crashed before that never does.
    pub fn is_finished(&self) -> bool {
        self.main.is_finished()
    }
}

impl<T> fmt::Debug for Host<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, finished) = (&self.process.host_name, self.is_finished());
        f.debug_struct("Host").field("name", name).field("finished", &finished).finish()
    }
}

fn or_unwind<T>(outcome: Result<T, Failed>) -> T {
    outcome.unwrap_or_else(|failed| panic::resume_unwind(Box::new(failed)))
}

/// Records what a host's function has returned, unless that was because the run is over.
fn note_result(world: &World, cx: &Cx, added_at: &Location<'_>, result: &dyn fmt::Debug) {
    if cx.closes_by().is_none() {
        let text = fmt::from_fn(|f| write!(f, "{:.LONGEST_RESULT$}", portable_debug(result)));
        choices::note(world, "returns", By::Caller(Some(added_at)), text);
    }
}

/// `result`, if it is an error of a type that functions which serve until they fail often return.
fn as_error(result: &dyn Any) -> Option<&dyn fmt::Debug> {
    fn of<E: fmt::Debug + 'static>(result: &dyn Any) -> Option<&dyn fmt::Debug> {
        result
            .downcast_ref::<Result<(), E>>()
            .filter(|result| result.is_err())
            .map(|result| result as _)
    }
    let boxed = || of::<Box<dyn std::error::Error>>(result);
    let own = of::<cokern::Error>(result).or_else(|| of::<cokern::Failure>(result));
    own.or_else(|| of::<io::Error>(result)).or_else(boxed)
}

impl Sim {
    /// The cluster, for a call that only the test may make.
    #[track_caller]
    fn control(&self) -> &Cluster {
        assert!(
            self.0.threads.running().is_none(),
            "only the test may start, stop or wait for hosts; a task blocks through its `Cx`"
        );
        &self.0
    }

    #[track_caller]
    fn find(&self, name: &str) -> usize {
        let Some(host) = self.0.world.hosts.borrow().find(name) else {
            panic!("there is no host named {name:?}");
        };
        host
    }

    /// The host of that name, made ready for a new process.
    #[track_caller]
    fn vacant_host(&self, name: &str) -> usize {
        let host = self.control().find_or_add(name);
        let is_running = self.0.process(host).is_some_and(|process| process.has_tasks());
        assert!(!is_running, "a host named {name:?} is already running");
        host
    }

    /// Adds a host with a kernel of its own, whose first task is `main`. Others reach it by its name.
    ///
    /// The name of a host that has crashed, or whose tasks have all ended, can be used again. The new
    /// host then has that one's disk and clocks.
    ///
    /// # Panics
    /// If a host of that name is running.
    #[track_caller]
    pub fn host<T: 'static>(&self, name: &str, main: impl FnOnce(&Cx) -> T + 'static) -> Host<T> {
        let (host, world, at) =
            (self.vacant_host(name), Rc::clone(&self.0.world), Location::caller());
        self.0.set_server(host, None);
        let (process, main) = self.0.boot(host, move |cx| {
            let result = main(cx);
            as_error(&result).inspect(|error| note_result(&world, cx, at, error));
            result
        });
        Host { main, process }
    }

    /// Adds a host that runs `main` again whenever it is restarted. Only such hosts suffer random
    /// [crashes](crate::Faults::crashes), power cuts and pauses. What `main` captures survives them,
    /// but a lock that a crashed task holds stays locked, and a channel may still serve that task.
    ///
    /// If `main` returns, reports show its result. If that is an `Err` and its disk has had a random fault,
    /// the host is restarted 100 ms later, as by a supervisor.
    ///
    /// # Panics
    /// As [`host`](Sim::host).
    #[track_caller]
    pub fn server<T: fmt::Debug>(&self, name: &str, main: impl Fn(&Cx) -> T + 'static) {
        let (host, world, at) =
            (self.vacant_host(name), Rc::clone(&self.0.world), Location::caller());
        let server = Rc::new(move |cx: &Cx| {
            let result = main(cx);
            note_result(&world, cx, at, &result);
            if format!("{result:?}").starts_with("Err(") {
                world.server_has_failed(host);
            }
        });
        self.0.set_server(host, Some(Rc::clone(&server) as _));
        self.0.boot(host, move |cx| server(cx)).1.detach();
    }

    /// Runs all hosts until the function of `host` returns, and gives its result.
    ///
    /// # Panics
    /// If the host has crashed before that.
    #[track_caller]
    pub fn join<T>(&self, host: Host<T>) -> T {
        self.join_within(host, Duration::MAX)
    }

    /// As [`join`](Sim::join), but the run fails if that takes more than `limit` of virtual time.
    #[track_caller]
    pub fn join_within<T>(&self, host: Host<T>, limit: Duration) -> T {
        let name = &host.process.host_name;
        assert!(
            host.is_finished() || !host.process.is_dead(),
            "host '{}' has crashed, so it never returns",
            Text(name)
        );
        let halt = self.run_hosts(limit, &mut |_| host.is_finished());
        match host.main.try_join() {
            Ok(Ok(value)) => value,
            _ => self.fail_to_join(name, halt, limit),
        }
    }

    #[track_caller]
    fn run_hosts(&self, limit: Duration, done: &mut dyn FnMut(bool) -> bool) -> Halt {
        or_unwind(self.control().advance(self.now() + limit, u64::MAX, done))
    }

    fn fail_to_join<T>(&self, host: &str, halt: Halt, limit: Duration) -> T {
        let name = Text(host);
        let (cause, text) = match halt {
            Halt::Idle => (Cause::Deadlock, format!("deadlock: nothing can wake host '{name}':")),
            _ => (Cause::NoProgress, format!("host '{name}' did not finish within {limit:?}:")),
        };
        // The list has a limit, and should not lack the host that is waited for.
        let mut processes = self.0.processes();
        processes.sort_by_key(|process| *process.host_name != *host);
        or_unwind(Err(self.0.fail(cause, &text, &processes)))
    }

    /// Runs all hosts for `duration` of virtual time. `Duration::MAX` runs them until all is idle.
    #[track_caller]
    pub fn sleep(&self, duration: Duration) {
        self.run_hosts(duration, &mut |_| false);
    }

    /// The virtual time, which starts at zero. It is every host's [`Cx::now`], unless the test has
    /// [made that drift](Sim::set_clock_drift).
    pub fn now(&self) -> Instant {
        self.0.world.now.get()
    }

    /// The IPv4 address of the host with this name. It may be asked for before the host is added.
    pub fn address(&self, name: &str) -> IpAddr {
        ipv4_of(self.0.find_or_add(name))
    }

    /// The same for IPv6.
    pub fn address_v6(&self, name: &str) -> IpAddr {
        ipv6_of(self.0.find_or_add(name))
    }
}

impl fmt::Debug for Sim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sim").field("now", &self.now()).finish_non_exhaustive()
    }
}
