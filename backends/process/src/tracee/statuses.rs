//! Hearing of stops and ends through a descriptor, so that one `poll` waits for those and for calls.
//! `waitid` cannot be polled, so a thread does the waiting.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};
use std::thread::{self, JoinHandle};

use libc::pid_t;
use rustix::event::{EventfdFlags, eventfd};

use super::sys;

pub(super) struct Statuses {
    /// Counts the messages, and one more once the process has ended.
    count: Arc<OwnedFd>,
    messages: Receiver<(pid_t, i32)>,
    thread: JoinHandle<()>,
}

impl Statuses {
    /// It leaves the process itself unreaped, so that no other can get its id while that is in use.
    pub(super) fn watch(process: pid_t) -> io::Result<Self> {
        let count = Arc::new(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::SEMAPHORE)?);
        let (shared, (sender, messages)) = (Arc::clone(&count), mpsc::channel());
        let watch = move || {
            let announce = || _ = rustix::io::write(&shared, &1_u64.to_ne_bytes());
            while let Ok((thread, has_ended)) = sys::await_status(process)
                && (thread, has_ended) != (process, true)
            {
                if let Ok(Some(status)) = sys::take_status(thread, thread == process) {
                    _ = sender.send((thread, status));
                    announce();
                }
            }
            announce();
        };
        let thread = thread::Builder::new().name("cokern-statuses".into()).spawn(watch)?;
        Ok(Self { count, messages, thread })
    }

    /// Readable while `take` would not wait.
    pub(super) fn descriptor(&self) -> BorrowedFd<'_> {
        self.count.as_fd()
    }

    /// The next thread and its status, or `None` once the process has ended.
    pub(super) fn take(&self) -> Option<(pid_t, i32)> {
        rustix::io::retry_on_intr(|| rustix::io::read(&self.count, &mut [0; 8])).ok()?;
        self.messages.try_recv().ok()
    }

    /// Waits until the process has ended.
    pub(super) fn finish(self) {
        _ = self.thread.join();
    }
}
