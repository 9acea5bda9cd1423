//! What a descriptor stands for, and whether a call on it would wait.

use std::cell::{Cell, RefCell};
use std::ffi::OsString;
use std::fs::File;
use std::path::PathBuf;
use std::rc::Rc;

use cokern::Cx;
use cokern::machine::FileId;
use cokern::net::{Direction, SocketId};

use super::activity::{Activity, ERROR, Events, HANG_UP, IN, OUT, Watches};
use super::epoll::Epoll;
use super::generated::Device;
use super::output::Stream;
use super::overlay::Status;
use super::process::{Process, Thread};
use super::socket::Socket;
use super::timer::Timer;
use crate::stop::Result;

/// Descriptors that were duplicated share one.
pub(crate) struct OpenFile {
    cx: Cx,
    pub(crate) object: Object,
    /// The mode of access and the flags that `F_GETFL` gives.
    pub(crate) flags: Cell<i32>,
    /// For all that can seek, except files on the disk, which keeps theirs.
    pub(crate) position: Cell<u64>,
    /// What `flock` has given it, or zero.
    pub(crate) lock: Cell<i32>,
    pub(crate) activity: Rc<Activity>,
    /// Tells it from all that the process has opened before.
    pub(crate) serial: u64,
}

pub(crate) enum Object {
    /// A file on the simulated disk, and its number there.
    Disk(FileId, u64),
    /// A file of the real machine, which is open only for reading.
    Real(File, Status),
    /// A file that the simulator makes up.
    Generated(Vec<u8>, Status),
    /// With its names and their types, as of when they were first read.
    Directory(RefCell<PathBuf>, RefCell<Vec<(OsString, u32)>>),
    Device(Device),
    Output(Stream),
    Pipe(SocketId),
    Socket(Socket),
    Epoll(Epoll),
    /// An `eventfd`.
    Counter {
        value: Cell<u64>,
        is_semaphore: bool,
    },
    /// A `timerfd`.
    Timer {
        timer: Cell<Timer>,
        expirations: Cell<u64>,
        clock: i32,
    },
    /// A `signalfd`, and the signals that it takes.
    Signals(Cell<u64>),
}

pub(crate) fn when(holds: bool, events: Events) -> Events {
    if holds { events } else { 0 }
}

impl OpenFile {
    pub(crate) fn new(process: &Process, object: Object, flags: i32) -> Rc<Self> {
        let (cx, flags, serial) = (process.cx.clone(), Cell::new(flags), process.next_serial());
        // Every `signalfd` hears of every signal.
        let is_for_signals = matches!(object, Object::Signals(_));
        let activity = is_for_signals.then(|| Rc::clone(&process.signal_activity));
        let (position, lock, activity) = (Cell::new(0), Cell::new(0), activity.unwrap_or_default());
        Rc::new(Self { cx, object, flags, position, lock, activity, serial })
    }

    pub(crate) fn has_flag(&self, flag: i32) -> bool {
        self.flags.get() & flag != 0
    }

    pub(crate) fn allows(&self, direction: Direction) -> bool {
        let only = if direction == Direction::Read { libc::O_RDONLY } else { libc::O_WRONLY };
        let mode = self.flags.get() & (libc::O_ACCMODE | libc::O_PATH);
        mode == only || mode == libc::O_RDWR
    }

    /// Whether it is of the kind that is always ready, and that `epoll` refuses.
    pub(crate) fn is_file(&self) -> bool {
        use Object::{Device, Directory, Disk, Generated, Real};
        matches!(self.object, Disk(..) | Real(..) | Generated(..) | Directory(..) | Device(_))
    }

    /// Has the network tell this file of the changes of socket `id`.
    pub(crate) fn observe(&self, process: &Process, id: SocketId) -> Result<()> {
        let activity = Rc::clone(&self.activity);
        Ok(process.host.observe(id, Rc::new(move |direction| activity.notify(direction)))?)
    }

    /// Those of `wanted` that hold for `thread`, and any error or hang-up. `watches` gets what could
    /// change that.
    pub(crate) fn poll(
        &self,
        process: &Process,
        thread: &Thread,
        wanted: Events,
        watches: &mut Watches,
    ) -> Result<Events> {
        watches.add(&self.activity, wanted);
        let events = match &self.object {
            Object::Socket(socket) => socket.poll(process, watches)?,
            Object::Pipe(id) => {
                let state = process.host.socket_state(*id)?;
                if self.allows(Direction::Read) {
                    when(state.available > 0, IN) | when(state.has_input_ended, HANG_UP)
                } else {
                    when(state.is_writable, OUT) | when(state.has_output_ended, ERROR)
                }
            }
            Object::Epoll(epoll) => when(!epoll.ready(process, thread, watches)?.is_empty(), IN),
            Object::Counter { value, .. } => {
                when(value.get() > 0, IN) | when(value.get() < u64::MAX - 1, OUT)
            }
            Object::Timer { timer, expirations, .. } => {
                let mut current = timer.get();
                if let count @ 1.. = current.expire(self.cx.now()) {
                    expirations.update(|earlier| earlier.saturating_add(count));
                    self.activity.notify(Direction::Read);
                }
                timer.set(current);
                watches.add_time(current.due);
                when(expirations.get() > 0, IN)
            }
            Object::Signals(set) => {
                when(process.signals.borrow().pending_for(thread.id) & set.get() != 0, IN)
            }
            Object::Output(_) => OUT,
            _ => IN | OUT,
        };
        Ok(events & (wanted | ERROR | HANG_UP))
    }
}

impl Drop for OpenFile {
    fn drop(&mut self) {
        if self.lock.get() != 0 {
            self.activity.notify(Direction::Read);
        }
        let socket = match &self.object {
            Object::Disk(id, _) => return self.cx.files().iter().for_each(|disk| disk.close(*id)),
            Object::Pipe(id) => Some(*id),
            Object::Socket(socket) => socket.id.get(),
            _ => None,
        };
        if let (Some(id), Ok(sockets)) = (socket, self.cx.sockets()) {
            sockets.close(&self.cx, id);
        }
    }
}
