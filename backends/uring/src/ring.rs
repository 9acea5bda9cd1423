//! The submission and completion queues, and the `io_uring_enter` call.

#![allow(unsafe_code)]

use std::cell::{Cell, RefCell};
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::sync::Arc;
use std::time::Duration;

use cokern::kernel::SingleWaiter;
use cokern::{Error, Result};
use cokern_os::backend::Origin;
use cokern_os::driver::{Notifier, Timer, avoiding_standard_streams};
use io_uring::types::{Fd, SubmitArgs, Timespec};
use io_uring::{EnterFlags, IoUring, cqueue, opcode, squeue};

use crate::key::Key;
use crate::teardown::Teardown;

/// The most worker threads for file calls. Linux's default of four a processor is used up by a few
/// slow calls.
const FILE_WORKERS: u32 = 256;

/// Where the result of a task's operation goes, and whom it wakes. It lives on the task's stack.
pub(crate) struct CompletionSlot {
    /// Only [`Ring::reap`] may set it: once it is set, the task frees the operation's buffer.
    result: Cell<Option<i32>>,
    waiter: *const SingleWaiter,
}

impl CompletionSlot {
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
pub(crate) enum WaitLimit {
    NoWait,
    For(Duration),
    Forever,
}

/// The io_uring instance. The poller shares it with the descriptor table, which may outlive the
/// poller.
pub(crate) struct Ring {
    uring: RefCell<IoUring>,
    /// Declared after `uring`, so that it is dropped after it.
    _teardown: Teardown,
    /// The epoll instance, for all waits on readiness. The descriptor table owns both it and this
    /// ring.
    epoll: RawFd,
    /// `epoll` has become readable since its events were last collected.
    pub(crate) epoll_is_due: Cell<bool>,
    /// The calls on sockets that are queued or running.
    pub(crate) socket_calls: Cell<usize>,
    pub(crate) notifier: Arc<Notifier>,
    /// Only for an outer event loop. `poll` passes its timeout to `io_uring_enter` instead.
    pub(crate) timer: Timer,
    /// The waker has been called, so the next poll must not block.
    pub(crate) woken: Cell<bool>,
    origin: Origin,
}

/// Converts an error from setting up a ring: an old Linux or a sandbox gives `NoIoUring`.
pub(crate) fn setup_error(error: std::io::Error) -> Error {
    match error.raw_os_error() {
        Some(libc::ENOSYS | libc::EPERM | libc::EACCES | libc::EINVAL) => Error::NoIoUring,
        _ => error.into(),
    }
}

impl Ring {
    pub(crate) fn new(entries: u32, epoll: RawFd, origin: Origin) -> Result<Self> {
        // With `DEFER_TASKRUN`, Linux finishes operations ("deferred work") only inside
        // `io_uring_enter`. So it never interrupts a task, and completions come in batches.
        let mut builder = IoUring::builder();
        builder.setup_single_issuer().setup_defer_taskrun().setup_taskrun_flag().setup_submit_all();
        builder.setup_cqsize(entries * 2);
        let uring = avoiding_standard_streams(|| builder.build(entries)).map_err(setup_error)?;
        // If this fails, file calls only get fewer workers.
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
        ring.enter(WaitLimit::NoWait).map_err(|_| Error::NoIoUring)?;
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
        self.enter(WaitLimit::NoWait)?;
        self.reap()
    }

    /// Submits and reaps until nothing is left. One `enter` may run only part of the deferred work.
    pub(crate) fn catch_up(&self) -> Result<()> {
        // Try without a timeout first: that is nearly always enough, and Linux arms no timer for
        // it.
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

    /// Asks Linux to cancel the operation of `key`, which may have ended or be too far along to
    /// stop.
    pub(crate) fn cancel(&self, key: Key) -> Result<()> {
        // SAFETY: Linux only compares the key. It takes entries in order, so this cannot cancel a
        // later operation that has the same key.
        unsafe { self.push(opcode::AsyncCancel::new(key.into()).build(), Key::Ignored) }
    }

    /// Whether [`enter`](Self::enter) may have anything to do besides waiting.
    ///
    /// Do not loop until this is false. Linux sets its flag after queueing deferred work, which may
    /// have run by then, and clears it only when it next has work to run.
    pub(crate) fn may_have_work(&self) -> bool {
        self.has_deferred_work() || !self.uring.borrow_mut().submission().is_empty()
    }

    /// Whether Linux may be holding completions back until the next [`enter`](Self::enter).
    pub(crate) fn has_deferred_work(&self) -> bool {
        let mut uring = self.uring.borrow_mut();
        let queue = uring.submission();
        queue.taskrun() || queue.cq_overflow()
    }

    /// Calls [`enter`](Self::enter) if needed, and returns whether anything is left to submit or to
    /// reap.
    pub(crate) fn is_behind(&self) -> Result<bool> {
        if self.may_have_work() {
            // Unlike `NoWait`, a wait with a zero timeout runs deferred work until there is a
            // completion or none is left.
            self.enter(WaitLimit::For(Duration::ZERO))?;
        }
        let mut uring = self.uring.borrow_mut();
        let (_, submissions, completions) = uring.split();
        Ok(!submissions.is_empty() || !completions.is_empty())
    }

    /// Whether a poll already has something to report, and so must not block.
    pub(crate) fn has_events(&self) -> bool {
        self.woken.get()
            || self.epoll_is_due.get()
            || !self.uring.borrow_mut().completion().is_empty()
    }

    /// Submits what is queued and collects what has completed, overflow included.
    pub(crate) fn enter(&self, wait_limit: WaitLimit) -> Result<()> {
        self.origin.check()?;
        let mut uring = self.uring.borrow_mut();
        let queued = uring.submission().len() as u32;
        let (limit, mut arguments);
        arguments = SubmitArgs::new();
        if let WaitLimit::For(duration) = wait_limit {
            limit = Timespec::from(duration);
            arguments = arguments.timespec(&limit);
        }
        let mut flags = EnterFlags::GETEVENTS | EnterFlags::EXT_ARG;
        // Otherwise Linux counts an idle server's time as iowait.
        flags.set(EnterFlags::NO_IOWAIT, uring.params().is_feature_no_iowait());
        let wanted = u32::from(wait_limit != WaitLimit::NoWait);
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
        // Borrow for one completion at a time: handling it may call `push`, which may call `reap`.
        let next = || self.uring.borrow_mut().completion().next();
        while let Some(completion) = next() {
            let key = completion.user_data().into();
            match key {
                // SAFETY: `push`'s caller keeps the slot and its waiter alive until this, its only
                // completion.
                Key::Task(slot) => unsafe {
                    (*slot).result.set(Some(completion.result()));
                    (*(*slot).waiter).notify();
                    continue;
                },
                Key::Epoll => self.epoll_is_due.set(true),
                Key::Timer => self.timer.fired(),
                Key::Notifier => self.woken.set(true),
                Key::Ignored => {}
            }
            // Linux ends a multishot poll when the completion queue overflows, so start it again.
            if !cqueue::more(completion.flags()) {
                self.poll_edges(key)?;
            }
        }
        Ok(())
    }
}
