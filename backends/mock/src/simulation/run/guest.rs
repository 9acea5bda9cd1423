//! What `cokern-process` needs of a host, beyond the `Cx` of its tasks.

use std::fmt::Display;
use std::net::{IpAddr, SocketAddr};
use std::path::Path;
use std::rc::{Rc, Weak};
use std::time::{Duration, SystemTime};

use cokern::machine::{FileId, FileStatus};
use cokern::net::SocketId;
use cokern::{Error, Result};

use super::process::Process;
use crate::simulation::net::{SocketObserver, SocketState, ipv4_of, ipv6_of};
use crate::simulation::trace::Text;
use crate::simulation::world::Cause;
use crate::simulation::world::journal::Journal;

/// A real process that a host's tasks serve.
pub trait Guest {
    /// The test sends it a signal. Returns false if that kills it.
    fn signal(&self, number: i32) -> bool;

    /// Its host has crashed, or the run is over. Its sockets and files take no more calls.
    fn kill(&self);
}

/// One start of a host. None of its calls parks or meets a random fault.
#[derive(Clone)]
pub struct HostAccess(pub(super) Rc<Process>);

impl std::fmt::Debug for HostAccess {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("HostAccess").field(&self.name()).finish()
    }
}

/// The host itself.
impl HostAccess {
    /// Its name.
    pub fn name(&self) -> &str {
        &self.0.host_name
    }

    /// Tells this start from the host's others. It counts from 1.
    pub fn start_number(&self) -> u32 {
        self.0.actor.boot
    }

    /// Whether it has crashed, or the run is over.
    pub fn is_dead(&self) -> bool {
        self.0.is_dead()
    }

    /// Tells `guest` of this start's signals and of its death.
    pub fn attach(&self, guest: Weak<dyn Guest>) {
        self.0.guest.replace(Some(guest));
    }

    /// The name and the addresses of every host so far.
    pub fn all_hosts(&self) -> Vec<(Rc<str>, [IpAddr; 2])> {
        let world = self.0.world();
        let hosts = 0..world.hosts.borrow().len();
        hosts.map(|host| (world.host_name(host), [ipv4_of(host), ipv6_of(host)])).collect()
    }

    /// The program has given up. If its disk has had a random fault, this has the host restarted as a
    /// [`server`](crate::Sim::server) would be, and returns true.
    pub fn excuse_failure(&self) -> bool {
        self.0.world().server_has_failed(self.0.devices().host)
    }

    /// Fails the run.
    pub fn fail(&self, cause: Cause, message: &str) {
        let lines = Vec::from_iter(message.lines().map(|line| Text(line).to_string()));
        self.0.world().fail(cause, lines.join("\n"));
    }
}

/// The running task's line in the trace.
impl HostAccess {
    /// Leaves the place in the source out of all its lines.
    pub fn omit_locations(&self) {
        self.0.world().journal(Journal::omit_locations);
    }

    /// Has a report rather show an earlier call of the task's turn.
    pub fn mark_minor(&self) {
        self.0.world().journal(Journal::mark_minor);
    }

    /// Adds a detail that is the same in every replay.
    pub fn describe(&self, detail: impl Display) {
        self.0.world().journal(|journal| journal.describe(detail));
    }

    /// Adds a text that the program has chosen.
    pub fn quote(&self, text: impl Display) {
        self.0.world().journal(|journal| journal.quote(text));
    }

    /// Adds the bytes that the call has moved.
    pub fn moved(&self, bytes: &[u8]) {
        self.0.world().journal(|journal| journal.moved(bytes));
    }

    /// Adds the call's error, unless the network or the disk has added one.
    pub fn failed(&self, error: Error) {
        self.0.world().journal(|journal| journal.failed_once(error));
    }
}

/// Its disk.
#[allow(clippy::missing_errors_doc)]
impl HostAccess {
    /// What is at `path`.
    pub fn status(&self, path: &Path) -> Result<FileStatus> {
        self.0.devices().disk().status_at(path)
    }

    /// Makes a directory and those above it, where they are missing, as if they had always been there.
    pub fn provide_directory(&self, path: &Path) -> Result<()> {
        self.0.devices().disk().provide_directory(path)
    }

    /// Makes the names that lead to `path` outlast a power cut.
    pub fn sync_names(&self, path: &Path) -> Result<()> {
        path.ancestors().try_for_each(|name| self.0.devices().disk().sync_name(name))
    }

    /// Makes a file as if it had always been there, whole or not at all.
    pub fn provide_file(&self, path: &Path, contents: &[u8]) -> Result<()> {
        let devices = self.0.devices();
        devices.disk().provide_file(path, contents, devices.system_time())
    }

    /// Sets whether writes to an open file go to its end.
    pub fn set_append(&self, id: FileId, appends: bool) -> Result<()> {
        self.0.files.set_append(id, appends)
    }

    /// Changes the permission bits or the time of what is at `path`.
    pub fn set_status(&self, path: &Path, mode: Option<u32>, time: Option<Duration>) -> Result<()> {
        self.0.devices().disk().set_status_at(path, mode, time.map(since_1970))
    }

    /// The size of the disk, and how much of that is free, in bytes.
    pub fn disk_space(&self) -> [u64; 2] {
        self.0.devices().disk().space()
    }

    /// [`set_status`](Self::set_status) for an open file. Returns the new status.
    pub fn set_file_status(
        &self,
        id: FileId,
        mode: Option<u32>,
        time: Option<Duration>,
    ) -> Result<FileStatus> {
        self.0.files.set_status(id, mode, time.map(since_1970))
    }
}

fn since_1970(time: Duration) -> SystemTime {
    SystemTime::UNIX_EPOCH.checked_add(time).unwrap_or(SystemTime::UNIX_EPOCH)
}

/// Its sockets.
#[allow(clippy::missing_errors_doc)]
impl HostAccess {
    /// Opens a TCP socket, on `port` or else a free one, which begins to connect to `target`.
    pub fn start_connect(&self, port: Option<u16>, target: SocketAddr) -> Result<SocketId> {
        self.0.sockets.start_connect(port, target)
    }

    /// Gives up a connection that has had no answer.
    pub fn time_out(&self, id: SocketId) -> Result<()> {
        self.0.sockets.time_out(id)
    }

    /// What `poll` and `ioctl` would say of a socket.
    pub fn socket_state(&self, id: SocketId) -> Result<SocketState> {
        self.0.sockets.state(id)
    }

    /// Takes a socket's pending error, as `SO_ERROR` does.
    pub fn take_error(&self, id: SocketId) -> Result<Option<Error>> {
        self.0.sockets.take_error(id)
    }

    /// Calls `observer` whenever a socket may have become ready. It must not use the network.
    pub fn observe(&self, id: SocketId, observer: SocketObserver) -> Result<()> {
        self.0.sockets.observe(id, observer)
    }
}
