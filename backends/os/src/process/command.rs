//! Describing a child, and starting it.

#![allow(unsafe_code)]

use std::ffi::OsStr;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{self, CommandArgs, CommandEnvs, ExitStatus, Output, Stdio};
use std::{fmt, io};

use cokern::kernel::Wait;
use cokern::{Cx, Result};

use super::{Child, signals};
use crate::blocking::{Purpose, run_scoped};
use crate::sys::with_callers_signals;
use crate::table::Table;

/// A program to run, as [`std::process::Command`] and its [Unix extension](CommandExt).
///
/// A child starts with no signal blocked or ignored, and with none of cokern's descriptors.
pub struct Command {
    inner: process::Command,
    /// Whether the program has chosen each stream. The defaults depend on how the child is started.
    has_stdin: bool,
    has_stdout: bool,
    has_stderr: bool,
    kill_on_drop: bool,
    resets_signals: bool,
}

impl Command {
    /// Runs `program`, which is looked up in `PATH` unless it has a slash.
    pub fn new(program: impl AsRef<OsStr>) -> Self {
        let (has_stdin, has_stdout, has_stderr, kill_on_drop, resets_signals) = Default::default();
        let inner = process::Command::new(program);
        Self { inner, has_stdin, has_stdout, has_stderr, kill_on_drop, resets_signals }
    }

    /// Adds an argument.
    pub fn arg(&mut self, arg: impl AsRef<OsStr>) -> &mut Self {
        self.inner.arg(arg);
        self
    }

    /// Adds arguments.
    pub fn args(&mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> &mut Self {
        self.inner.args(args);
        self
    }

    /// Sets the name that the program sees as its own.
    pub fn arg0(&mut self, arg: impl AsRef<OsStr>) -> &mut Self {
        self.inner.arg0(arg);
        self
    }

    /// Sets a variable of the environment.
    pub fn env(&mut self, key: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> &mut Self {
        self.inner.env(key, value);
        self
    }

    /// Sets variables of the environment.
    pub fn envs(
        &mut self,
        variables: impl IntoIterator<Item = (impl AsRef<OsStr>, impl AsRef<OsStr>)>,
    ) -> &mut Self {
        self.inner.envs(variables);
        self
    }

    /// Leaves a variable out of the environment.
    pub fn env_remove(&mut self, key: impl AsRef<OsStr>) -> &mut Self {
        self.inner.env_remove(key);
        self
    }

    /// Leaves out all variables, inherited or set so far.
    pub fn env_clear(&mut self) -> &mut Self {
        self.inner.env_clear();
        self
    }

    /// Sets the working directory.
    pub fn current_dir(&mut self, directory: impl AsRef<Path>) -> &mut Self {
        self.inner.current_dir(directory);
        self
    }

    /// Sets the standard input. For another child's output, pass its
    /// [`into_std`](crate::FdExt::into_std).
    pub fn stdin(&mut self, stream: impl Into<Stdio>) -> &mut Self {
        self.inner.stdin(stream);
        self.has_stdin = true;
        self
    }

    /// Sets the standard output.
    pub fn stdout(&mut self, stream: impl Into<Stdio>) -> &mut Self {
        self.inner.stdout(stream);
        self.has_stdout = true;
        self
    }

    /// Sets the standard error.
    pub fn stderr(&mut self, stream: impl Into<Stdio>) -> &mut Self {
        self.inner.stderr(stream);
        self.has_stderr = true;
        self
    }

    /// Sets the user.
    pub fn uid(&mut self, id: u32) -> &mut Self {
        self.inner.uid(id);
        self
    }

    /// Sets the group.
    pub fn gid(&mut self, id: u32) -> &mut Self {
        self.inner.gid(id);
        self
    }

    /// Sets the process group. With zero the child leads a new one, so Ctrl-C does not reach it.
    pub fn process_group(&mut self, group: i32) -> &mut Self {
        self.inner.process_group(group);
        self
    }

    /// Runs `f` in the child, between `fork` and `exec`.
    ///
    /// # Safety
    /// As [`CommandExt::pre_exec`].
    pub unsafe fn pre_exec(
        &mut self,
        f: impl FnMut() -> io::Result<()> + Send + Sync + 'static,
    ) -> &mut Self {
        // First, so that it does not undo what `f` does to signals.
        self.reset_signals_in_child();
        // SAFETY: as the caller promises.
        unsafe { self.inner.pre_exec(f) };
        self
    }

    /// Whether dropping the [`Child`] kills it. By default it runs on.
    pub fn kill_on_drop(&mut self, kill: bool) -> &mut Self {
        self.kill_on_drop = kill;
        self
    }

    /// The program.
    pub fn get_program(&self) -> &OsStr {
        self.inner.get_program()
    }

    /// The arguments.
    pub fn get_args(&self) -> CommandArgs<'_> {
        self.inner.get_args()
    }

    /// The variables that have been set or removed.
    pub fn get_envs(&self) -> CommandEnvs<'_> {
        self.inner.get_envs()
    }

    /// The working directory, if one has been set.
    pub fn get_current_dir(&self) -> Option<&Path> {
        self.inner.get_current_dir()
    }

    /// Starts the child, and blocks until the program has been loaded. By default it inherits the
    /// three standard streams.
    ///
    /// # Errors
    /// The system's: for a missing program `ENOENT`, which becomes [`io::ErrorKind::NotFound`].
    /// [`Error::Unsupported`](cokern::Error::Unsupported) on a backend that is not Linux's. Otherwise
    /// as [any blocking call](Cx#errors-of-blocking-calls). After an error there is no child.
    #[track_caller]
    pub fn spawn(&mut self, cx: &Cx) -> Result<Child> {
        self.start(cx, Wait::new("Command::spawn"), Stdio::inherit, Stdio::inherit)
    }

    /// Runs the child to its end. By default it inherits the three standard streams.
    ///
    /// # Errors
    /// As [`spawn`](Self::spawn). If the call is cancelled or times out, the child is killed and reaped.
    #[track_caller]
    pub fn status(&mut self, cx: &Cx) -> Result<ExitStatus> {
        let wait = Wait::new("Command::status");
        let child = self.start(cx, wait, Stdio::inherit, Stdio::inherit)?;
        child.finish_or_kill(cx, wait, |child| child.wait_as(cx, wait))
    }

    /// Runs the child to its end, and collects what it writes. By default it has no input, and both
    /// outputs are collected.
    ///
    /// # Errors
    /// As [`spawn`](Self::spawn) and [`Child::wait_with_output`]. If the call is cancelled or times out,
    /// the child is killed and reaped.
    #[track_caller]
    pub fn output(&mut self, cx: &Cx) -> Result<Output> {
        self.start(cx, Wait::new("Command::output"), Stdio::null, Stdio::piped)?
            .wait_with_output(cx)
    }

    #[track_caller]
    fn start(
        &mut self,
        cx: &Cx,
        wait: Wait<'_>,
        default_input: fn() -> Stdio,
        default_output: fn() -> Stdio,
    ) -> Result<Child> {
        cx.checkpoint("Command::spawn")?;
        Table::of(cx)?;
        if !self.has_stdin {
            self.inner.stdin(default_input());
        }
        if !self.has_stdout {
            self.inner.stdout(default_output());
        }
        if !self.has_stderr {
            self.inner.stderr(default_output());
        }
        let spawn = with_callers_signals(|| {
            // Only if needed: with a hook `std` has to `fork`, which costs more the larger we are.
            if !self.resets_signals && signals::any_would_be_inherited() {
                self.reset_signals_in_child();
            }
            self.inner.spawn()
        });
        // On a helper, since it blocks until the `exec`, and a child inherits its thread's pinning.
        let child = run_scoped(cx, Purpose::Children, wait, spawn)??;
        Child::new(cx, child, self.kill_on_drop)
    }

    fn reset_signals_in_child(&mut self) {
        if !std::mem::replace(&mut self.resets_signals, true) {
            // SAFETY: `reset` is async-signal-safe.
            unsafe { self.inner.pre_exec(signals::reset) };
        }
    }
}

impl fmt::Debug for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.fmt(f)
    }
}
