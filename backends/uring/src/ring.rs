//! The two queues: pushing, entering the kernel, and passing completions on.

#![allow(unsafe_code)]

use std::cell::{Cell, RefCell};
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::sync::Arc;
use std::time::Duration;

use cokern::kernel::SingleWaiter;
use cokern::{Error, Result};
use cokern_linux::driver::{Notifier, Origin, Timer};
use io_uring::types::{Fd, SubmitArgs, Timespec};
use io_uring::{EnterFlags, IoUring, cqueue, opcode, squeue};

use crate::key::Key;
use crate::teardown::Teardown;

/// For calls on files. Linux's default is four for each processor, which a few slow calls use up.
const FILE_WORKERS: u32 = 256;

/// Where the result of a task's operation goes.
pub(crate) struct Landing {
    /// Only [`Ring::reap`] may set it: once it is set, the task frees the operation's buffer.
    result: Cell<Option<i32>>,
    waiter: *const SingleWaiter,
}

impl Landing {
    #[inline(always)]
    pub(crate) fn new(waiter: &SingleWaiter) -> Self {
        Self { result: Cell::new(None), waiter }
    }

    /// A count of bytes or a negated `errno`, once the operation has completed.
    #[inline(always)]
    pub(crate) fn result(&self) -> Option<i32> {
        self.result.get()
    }
}

/// How long [`Ring::enter`] waits for a completion.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Patience {
    None,
    For(Duration),
    Endless,
}

/// The part of the poller that sockets share, and may outlive it with.
pub(crate) struct Ring {
    uring: RefCell<IoUring>,
    /// Dropped after the ring.
    _teardown: Teardown,
    /// Where all that waits for readiness does so. The sockets' table owns it, and this too.
    epoll: RawFd,
    /// That has had an event since it was last asked.
    pub(crate) epoll_is_due: Cell<bool>,
    /// The calls on sockets that are queued or running.
    pub(crate) socket_calls: Cell<usize>,
    pub(crate) notifier: Arc<Notifier>,
    /// Only a host's loop needs it: a poll passes its timeout to the kernel.
    pub(crate) timer: Timer,
    /// The notifier's completion has been taken, and no poll has ended for it yet.
    pub(crate) woken: Cell<bool>,
    origin: Origin,
}

/// The error for a call that sets a ring up.
pub(crate) fn refusal(error: std::io::Error) -> Error {
    match error.raw_os_error() {
        Some(libc::ENOSYS | libc::EPERM | libc::EACCES | libc::EINVAL) => Error::NoIoUring,
        _ => error.into(),
    }
}

impl Ring {
    pub(crate) fn new(entries: u32, epoll: RawFd, origin: Origin) -> Result<Self> {
        // Deferred work runs only inside our own calls: it interrupts no task, and comes in batches.
        let mut builder = IoUring::builder();
        builder.setup_single_issuer().setup_defer_taskrun().setup_taskrun_flag().setup_submit_all();
        let uring = builder.setup_cqsize(entries * 2).build(entries).map_err(refusal)?;
        // With fewer, files are only slower.
        let _ = uring.submitter().register_iowq_max_workers(&mut [FILE_WORKERS, 0]);
        let ring = Self {
            _teardown: Teardown::of(&uring, origin)?,
            uring: RefCell::new(uring),
            epoll,
            epoll_is_due: Cell::new(false),
            socket_calls: Cell::new(0),
            notifier: Notifier::new(origin)?,
            timer: Timer::new()?,
            woken: Cell::new(false),
            origin,
        };
        [Key::Notifier, Key::Timer, Key::Epoll]
            .into_iter()
            .try_for_each(|key| ring.poll_edges(key))?;
        // A sandbox may let the ring be made, and deny only its use.
        ring.enter(Patience::None).map_err(|_| Error::NoIoUring)?;
        Ok(ring)
    }

    /// Fails in the child of a `fork`, where the queues are still shared with the parent.
    #[inline]
    pub(crate) fn check_origin(&self) -> Result<()> {
        self.origin.check()
    }

    /// Has Linux signal `eventfd` for each completion, and for deferred work.
    pub(crate) fn register_eventfd(&self, eventfd: RawFd) -> Result<()> {
        Ok(self.uring.borrow().submitter().register_eventfd(eventfd)?)
    }

    /// Queues an entry. If the queue is full, it first submits what is there.
    ///
    /// # Safety
    /// What `entry` and `key` point to stays valid until its completion has been reaped.
    #[inline]
    pub(crate) unsafe fn push(&self, entry: squeue::Entry, key: Key) -> Result<()> {
        self.origin.check()?;
        let entry = entry.user_data(key.into());
        // SAFETY: as the caller promises.
        while unsafe { self.uring.borrow_mut().submission().push(&entry) }.is_err() {
            self.make_room()?;
        }
        Ok(())
    }

    /// Submits what is queued and passes on what has completed, without waiting.
    #[cold]
    fn make_room(&self) -> Result<()> {
        self.enter(Patience::None)?;
        self.reap()
    }

    /// Submits what is queued and passes on all that is due. One entry may run only a part of it.
    pub(crate) fn catch_up(&self) -> Result<()> {
        // This is nearly always enough, and arms no timer.
        if self.may_have_work() {
            self.make_room()?;
        }
        while self.is_behind()? {
            self.reap()?;
        }
        Ok(())
    }

    /// Asks for a completion whenever the descriptor of `key` becomes readable, and now if it is.
    fn poll_edges(&self, key: Key) -> Result<()> {
        let fd = match key {
            Key::Epoll => self.epoll,
            Key::Timer => self.timer.as_fd().as_raw_fd(),
            Key::Notifier => self.notifier.as_fd().as_raw_fd(),
            Key::Task(_) | Key::Ignored => return Ok(()),
        };
        // SAFETY: neither points to anything.
        unsafe {
            self.push(opcode::PollAdd::new(Fd(fd), libc::POLLIN as u32).multi(true).build(), key)
        }
    }

    /// Asks for the operation of `key` to end early. It may have ended, or be past stopping.
    pub(crate) fn cancel(&self, key: Key) -> Result<()> {
        // SAFETY: the kernel only compares the key. Entries are taken in order, so it cannot meet a
        // later operation with the same one.
        unsafe { self.push(opcode::AsyncCancel::new(key.into()).build(), Key::Ignored) }
    }

    /// Whether [`enter`](Self::enter) may have anything to do besides waiting.
    ///
    /// No loop may rely on this turning false. Linux raises its flag after it has queued deferred
    /// work, which can have run by then, and lowers it only when there is more to run.
    pub(crate) fn may_have_work(&self) -> bool {
        self.has_deferred_work() || !self.uring.borrow_mut().submission().is_empty()
    }

    /// Whether completions may be missing from the queue until the next entry.
    pub(crate) fn has_deferred_work(&self) -> bool {
        let mut uring = self.uring.borrow_mut();
        let queue = uring.submission();
        queue.taskrun() || queue.cq_overflow()
    }

    /// Enters if that may be of use, and tells whether anything is left to submit or to reap.
    pub(crate) fn is_behind(&self) -> Result<bool> {
        if self.may_have_work() {
            // A wait for one completion times out only once all deferred work has run.
            self.enter(Patience::For(Duration::ZERO))?;
        }
        let mut uring = self.uring.borrow_mut();
        let (_, submissions, completions) = uring.split();
        Ok(!submissions.is_empty() || !completions.is_empty())
    }

    /// Whether a poll would have something to report without entering.
    pub(crate) fn has_news(&self) -> bool {
        self.woken.get()
            || self.epoll_is_due.get()
            || !self.uring.borrow_mut().completion().is_empty()
    }

    /// Submits what is queued and collects what has completed, overflow included.
    pub(crate) fn enter(&self, patience: Patience) -> Result<()> {
        self.origin.check()?;
        let mut uring = self.uring.borrow_mut();
        let queued = uring.submission().len() as u32;
        let (limit, mut arguments);
        arguments = SubmitArgs::new();
        if let Patience::For(duration) = patience {
            limit = Timespec::from(duration);
            arguments = arguments.timespec(&limit);
        }
        let mut flags = EnterFlags::GETEVENTS | EnterFlags::EXT_ARG;
        // Otherwise an idle server counts as waiting for a disk.
        flags.set(EnterFlags::NO_IOWAIT, uring.params().is_feature_no_iowait());
        let wanted = u32::from(patience != Patience::None);
        // SAFETY: the argument is of the kind that `EXT_ARG` asks for; `push` vouches for the entries.
        match unsafe { uring.submitter().enter(queued, wanted, flags.bits(), Some(&arguments)) } {
            // `EBUSY` and `EAGAIN` ask for completions to be reaped first. The entries stay queued.
            Err(error)
                if !matches!(
                    error.raw_os_error(),
                    Some(libc::ETIME | libc::EINTR | libc::EBUSY | libc::EAGAIN)
                ) =>
            {
                Err(error.into())
            }
            _ => Ok(()),
        }
    }

    /// Passes on every completion in the queue.
    pub(crate) fn reap(&self) -> Result<()> {
        self.origin.check()?;
        // Not borrowed in between: what follows from a completion may push, and so reap.
        let next = || self.uring.borrow_mut().completion().next();
        while let Some(completion) = next() {
            let key = completion.user_data().into();
            match key {
                // SAFETY: `push` was promised so, and each task's operation completes once.
                Key::Task(landing) => unsafe {
                    (*landing).result.set(Some(completion.result()));
                    (*(*landing).waiter).notify();
                    continue;
                },
                Key::Epoll => self.epoll_is_due.set(true),
                Key::Timer => self.timer.fired(),
                Key::Notifier => self.woken.set(true),
                Key::Ignored => {}
            }
            // The kernel ends a repeating poll when the completion queue overflows.
            if !cqueue::more(completion.flags()) {
                self.poll_edges(key)?;
            }
        }
        Ok(())
    }
}
