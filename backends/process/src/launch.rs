//! One start of a program, from its command to the verdict on its end.

use std::cell::{Cell, RefCell};
use std::ffi::OsStr;
use std::os::unix::fs::PermissionsExt;
use std::path::{self, Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::rc::Rc;
use std::{env, fmt, fs, io};

use cokern::Cx;
use cokern_mock::{Cause, HostAccess};

use crate::calls;
use crate::state::generated::Device;
use crate::state::open_file::Object;
use crate::state::output::{Output, Stream};
use crate::state::overlay::Status;
use crate::state::process::{Ending, Process, Thread};
use crate::stop::{Result, Stop};
use crate::tracee::Tracee;

/// The test's own variables differ from one machine to the next, and between a search and its replay.
const VARIABLES: [(&str, &str); 2] = [("HOME", "/"), ("PATH", "/usr/local/bin:/usr/bin:/bin")];

pub(crate) struct Launcher {
    command: Command,
    pub(crate) input: RefCell<Option<Vec<u8>>>,
    pub(crate) output: Rc<RefCell<Output>>,
    pub(crate) may_exit: Cell<bool>,
    /// The number of the latest start, and how that has ended, once it has.
    pub(crate) exit: Cell<Option<(u32, ExitStatus)>>,
}

/// What a trace shows of a start's end.
pub(crate) struct Summary(Option<ExitStatus>);

impl fmt::Debug for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Some(status) => write!(f, "{status}"),
            None => f.write_str("killed by the simulator"),
        }
    }
}

impl Launcher {
    pub(crate) fn new(command: Command) -> Self {
        let (input, output, may_exit, exit) = Default::default();
        Self { command, input, output, may_exit, exit }
    }

    /// The function of the host. It starts nothing if the host has crashed before its first step.
    pub(crate) fn run(&self, cx: &Cx, host: Option<HostAccess>) -> Summary {
        let Some(host) = host.filter(|_| cx.closes_by().is_none()) else { return Summary(None) };
        let fail = |cause, what: String| {
            let (program, name) = (self.command.get_program().display(), host.name());
            host.fail(cause, &format!("program '{program}' on host '{name}' {what}"));
        };
        self.exit.set(None);
        self.output.borrow_mut().begin_start();
        let process = match self.start(cx, &host) {
            Ok(process) => process,
            Err(error) => {
                fail(Cause::Unsupported, format!("cannot be started: {error}"));
                return Summary(None);
            }
        };
        let last_lines = || self.output.borrow().last_lines();
        match calls::serve_process(&process) {
            _ if host.is_dead() => {}
            Ending::Exited(status) => {
                let is_expected =
                    self.may_exit.get() || status.success() && process.was_signalled.get();
                if !is_expected && !status.success() && host.excuse_failure() {
                    return Summary(Some(*status));
                } else if !is_expected {
                    fail(
                        Cause::Exit,
                        format!("ended unexpectedly, with {status}\n{}", last_lines()),
                    );
                }
                self.exit.set(Some((host.start_number(), *status)));
                return Summary(Some(*status));
            }
            Ending::Refused(what) => fail(Cause::Unsupported, format!("{what}\n{}", last_lines())),
            Ending::Cancelled => {}
        }
        Summary(None)
    }

    fn start(&self, cx: &Cx, host: &HostAccess) -> io::Result<Rc<Process>> {
        let path = self.find_program()?;
        let mut command = Command::new(&path);
        command.args(self.command.get_args()).env_clear().envs(VARIABLES);
        for (name, value) in self.command.get_envs() {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        let real = Tracee::start(command, &calls::filter())?;
        let set_up = || -> Result<_> {
            let (tracee, output) = (Rc::clone(&real.tracee), Rc::clone(&self.output));
            let process = Rc::new(Process::new(cx, host.clone(), tracee, output)?);
            host.attach(Rc::downgrade(&process) as _);
            self.open_streams(&process)?;
            self.enter_directory(&process)?;
            let thread = Rc::new(Thread::new(process.id, real));
            calls::begin_program(&process, &thread, &path)?;
            process.threads.borrow_mut().insert(thread.id, thread);
            Ok(process)
        };
        set_up().map_err(|stop| match stop {
            Stop::Errno(code) => io::Error::from_raw_os_error(code),
            Stop::Refused(why) => io::Error::other(why),
            _ => io::Error::other("it was killed"),
        })
    }

    fn open_streams(&self, process: &Process) -> Result<()> {
        let input = self.input.borrow().clone().map_or(Object::Device(Device::Null), |bytes| {
            let (mode, length) = (libc::S_IFREG | 0o444, bytes.len() as u64);
            Object::Generated(bytes, Status { mode, length, ..Status::default() })
        });
        process.open(input, libc::O_RDONLY)?;
        process.open(Object::Output(Stream::Out), libc::O_WRONLY)?;
        process.open(Object::Output(Stream::Error), libc::O_WRONLY).map(drop)
    }

    /// The command's directory is made on the simulated disk, if it is nowhere.
    fn enter_directory(&self, process: &Process) -> Result<()> {
        let (root, Some(wanted)) = (Path::new("/"), self.command.get_current_dir()) else {
            return Ok(());
        };
        let find = || process.resolve(root, wanted, true)?.existing();
        if find().is_err() {
            process.host.provide_directory(&root.join(wanted))?;
        }
        let place = find()?;
        if !place.entry.is_directory() {
            return Err(Stop::Refused(format!("{} is not a directory", wanted.display())));
        }
        process.directory.replace(place.path);
        Ok(())
    }

    /// Looks on the real machine, as `std` would. Links stay, since some programs go by their name.
    fn find_program(&self) -> io::Result<PathBuf> {
        let program = self.command.get_program();
        if program.as_encoded_bytes().contains(&b'/') {
            return path::absolute(program);
        }
        let own = self.command.get_envs().find(|(name, _)| *name == "PATH").and_then(|it| it.1);
        let paths = own.map(OsStr::to_owned).or_else(|| env::var_os("PATH")).unwrap_or_default();
        let is_executable = |path: &PathBuf| {
            fs::metadata(path).is_ok_and(|it| it.is_file() && it.permissions().mode() & 0o111 != 0)
        };
        let found = env::split_paths(&paths).map(|path| path.join(program)).find(is_executable);
        path::absolute(found.ok_or_else(|| io::Error::other("it is in no directory of PATH"))?)
    }
}
