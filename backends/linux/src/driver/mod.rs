//! What the two Linux pollers are built from. Not for other users: it may change in any release.

mod clock;
mod descriptors;
mod engine;
mod file;
mod fork;
mod notifier;
mod options;
mod slot;
mod sockets;
mod sys;

use std::os::fd::RawFd;

pub use clock::{Timer, now};
use cokern::poller::{Interest, Source};
use cokern::{Cx, Error, Failure, Kernel, Poller, Result};
pub use descriptors::Descriptors;
pub(crate) use engine::Engine;
pub use engine::{Accepted, Completion, Readiness};
pub use file::FileOperation;
pub use fork::Origin;
pub use notifier::Notifier;
use rustix::event::PollFlags;
pub use slot::{Kind, Side, Slot};
pub use sys::{SOCKET_FLAGS, check_open, os};

/// As much as a process's main thread usually has. Only what is used is committed.
const MAIN_STACK_BYTES: usize = 8 << 20;

/// Runs `main` as a task of a new kernel, and then shuts that down.
pub fn run<T: 'static>(
    poller: impl Poller + 'static,
    main: impl FnOnce(&Cx) -> T + 'static,
) -> Result<T, Failure> {
    let mut kernel = Kernel::new(poller);
    let task = kernel.task().name("main").stack_size(MAIN_STACK_BYTES).spawn(main)?;
    kernel.join(task)
}

/// The descriptor that a source stands for.
pub fn descriptor(source: Source) -> Result<RawFd> {
    source.0.try_into().map_err(|_| Error::from_errno(libc::EBADF))
}

const WAYS: [(Interest, PollFlags); 3] = [
    (Interest::READABLE, PollFlags::IN),
    (Interest::WRITABLE, PollFlags::OUT),
    (Interest::PRIORITY, PollFlags::PRI),
];

/// The `poll` events to ask for. epoll and io_uring use the same bits.
pub fn events_for(interest: Interest) -> u32 {
    let asked = WAYS.iter().filter(|(way, _)| interest.contains(*way));
    asked.map(|(_, flag)| u32::from(flag.bits())).sum()
}

/// What reported `poll` events amount to.
#[inline]
pub fn readiness(events: u32) -> Interest {
    let events = PollFlags::from_bits_retain(events as u16);
    if events.intersects(PollFlags::ERR | PollFlags::HUP | PollFlags::NVAL) {
        return Interest::all();
    }
    WAYS.iter().filter(|(_, flag)| events.contains(*flag)).map(|(way, _)| *way).collect()
}
