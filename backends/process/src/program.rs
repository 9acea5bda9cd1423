//! The test's side: adding a program as a host, and asking what it has done.

use std::fmt;
use std::process::{Command, ExitStatus};
use std::rc::{Rc, Weak};
use std::time::Duration;

use cokern_mock::Sim;

use crate::launch::Launcher;
use crate::state::output::Stream;

/// Adds real programs to a [`Sim`].
pub trait Processes {
    /// Adds a host that runs `command`, and runs it again whenever it is restarted, like a
    /// [`server`](Sim::server). A crash or a power cut is `SIGKILL`.
    ///
    /// The command gives the program, its arguments, its variables and its directory, which is `/`
    /// otherwise. The program inherits no variables but gets a usual `PATH` and `HOME`. Its standard
    /// streams are the [`Program`]'s, whatever the command says of them.
    ///
    /// The run fails with [`Cause::Exit`](cokern_mock::Cause::Exit) if the program ends when that is not
    /// [expected](Program::expect_exit). It fails with
    /// [`Cause::Unsupported`](cokern_mock::Cause::Unsupported) if the program cannot be started, or makes
    /// a call that is not simulated.
    ///
    /// # Panics
    /// As [`Sim::server`].
    #[track_caller]
    fn process(&self, name: &str, command: Command) -> Program;
}

impl Processes for Sim {
    fn process(&self, name: &str, command: Command) -> Program {
        let launcher = Rc::new(Launcher::new(command));
        let own_name = Rc::<str>::from(name);
        let server = Rc::downgrade(&own_name);
        let program = Program { sim: self.clone(), name: name.into(), launcher, server };
        let Program { sim, launcher, .. } = program.clone();
        self.server(name, move |cx| launcher.run(cx, sim.host_access(&own_name)));
        program
    }
}

/// A program that runs as a host. Dropping this leaves it running.
#[derive(Clone)]
pub struct Program {
    sim: Sim,
    name: Rc<str>,
    launcher: Rc<Launcher>,
    /// The host's function owns this. It is gone once the name has been given to something else.
    server: Weak<str>,
}

impl Program {
    /// Lets the program end, in any way and at any time, without failing the run.
    ///
    /// Otherwise it may end only during a [`wait`](Self::wait), or successfully after a
    /// [signal](Sim::signal) from the test. One that fails after a random fault of its disk is restarted,
    /// as a [`server`](Sim::server) is.
    #[allow(clippy::return_self_not_must_use)]
    pub fn expect_exit(self) -> Self {
        self.launcher.may_exit.set(true);
        self
    }

    /// Gives each start from now on `input` as its standard input, as if that were a file.
    #[allow(clippy::return_self_not_must_use)]
    pub fn stdin(self, input: impl Into<Vec<u8>>) -> Self {
        self.launcher.input.replace(Some(input.into()));
        self
    }

    /// Runs all hosts until the program has ended, and returns how. If its host crashes, this waits on
    /// for the next start.
    ///
    /// # Panics
    /// In a task.
    #[track_caller]
    pub fn wait(&self) -> ExitStatus {
        self.wait_within(Duration::MAX)
    }

    /// As [`wait`](Self::wait), but the run fails if that takes more than `limit` of virtual time.
    #[track_caller]
    pub fn wait_within(&self, limit: Duration) -> ExitStatus {
        let before = self.launcher.may_exit.replace(true);
        let status = self.sim.run_until(&self.name, limit, || self.status());
        self.launcher.may_exit.set(before);
        status
    }

    /// How its latest start has ended. `None` while that runs, and if a crash or a power cut has cut it
    /// short.
    pub fn status(&self) -> Option<ExitStatus> {
        let (start, status) = self.launcher.exit.get()?;
        // A restart counts as soon as the test asks for it, which is before the launcher hears of it.
        let is_restarted = self.server.strong_count() > 0
            && self.sim.host_access(&self.name).is_some_and(|host| host.start_number() != start);
        (!is_restarted).then_some(status)
    }

    /// What it has written to its standard output, in all its starts so far. Bytes that are not UTF-8
    /// are replaced.
    pub fn stdout(&self) -> String {
        String::from_utf8_lossy(&self.stdout_bytes()).into_owned()
    }

    /// [`stdout`](Self::stdout), byte for byte.
    pub fn stdout_bytes(&self) -> Vec<u8> {
        self.launcher.output.borrow().bytes(Stream::Out).to_vec()
    }

    /// As [`stdout`](Self::stdout), for its standard error.
    pub fn stderr(&self) -> String {
        String::from_utf8_lossy(self.launcher.output.borrow().bytes(Stream::Error)).into_owned()
    }
}

impl fmt::Debug for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Program").field("host", &self.name).field("status", &self.status()).finish()
    }
}
