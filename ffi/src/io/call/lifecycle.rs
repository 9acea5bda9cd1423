//! The start and end of a blocking call, and the ways in which it can park.

#![allow(unsafe_code)]

use core::cell::{Cell, OnceCell};
use core::ffi::c_int;
use core::sync::atomic::Ordering::SeqCst;
use core::task::Waker;

use cokern::kernel::{Wait, Watcher};
use cokern::poller::{Interest, Source};
use cokern::{Cx, Error, Instant};

use super::wait_state::WaitState;
use crate::context::{Task, switching};
use crate::io::parked::{HeldFd, Interruptible};
use crate::status::{Errno, Result};
use crate::sys::{self, Semantics};

/// A task yields after this many calls without parking. Otherwise a socket that is always ready
/// would starve the other tasks.
const CALLS_BEFORE_YIELD: u8 = 16;

/// A blocking call of the calling task.
#[derive(Debug)]
pub struct Call<'a> {
    pub(crate) task: &'a Task,
    pub(super) name: &'static str,
    pub(crate) semantics: Semantics,
    /// Set once the call is in the tables of parked calls.
    waker: OnceCell<Waker>,
    interruptible: Interruptible,
    pub(super) hold: HeldFd,
    pub(super) wait_state: WaitState,
    /// Set for calls on regular files and plain devices. Those never wait, so libraries do not
    /// expect other tasks to run during them. Also set for standard output and error, which are
    /// written under locks that belong to the thread.
    pub(crate) never_yields: Cell<bool>,
}

/// Takes a call out of the tables that point to it when it ends, also by a panic.
struct Running<'a, 'b>(&'a Call<'b>);

impl Drop for Running<'_, '_> {
    #[inline(always)]
    fn drop(&mut self) {
        // SAFETY: the call ends here.
        unsafe {
            self.0.interruptible.leave();
            self.0.hold.leave();
        }
    }
}

impl Call<'_> {
    /// Runs `f` [`switching`], as the call `name` on `fd`. With no descriptor, `fd` is
    /// negative.
    pub fn run<T>(
        task: &Task,
        name: &'static str,
        semantics: Semantics,
        fd: c_int,
        f: impl FnOnce(&Call<'_>) -> Result<T>,
    ) -> Result<T> {
        let body = || {
            if semantics == Semantics::Api {
                // Check for cancellation with a wait that has already expired. Yielding instead
                // would let another task close `fd` before the call holds it.
                match task.cx.park_until(&Wait::new(name).until(Instant::ZERO), || None) {
                    Ok(()) | Err(Error::TimedOut) => {}
                    Err(error) => return Err(error.into()),
                }
            }
            let call = Call {
                task,
                name,
                semantics,
                waker: OnceCell::new(),
                interruptible: Interruptible::new(task),
                hold: HeldFd::new(fd, semantics == Semantics::Hooked),
                wait_state: WaitState::default(),
                never_yields: Cell::new(sys::is_standard_output(fd)),
            };
            let running = Running(&call);
            let result = task.cx.syscall(name, || f(&call));
            drop(running);
            if matches!(result, Err(Errno(libc::EPIPE))) {
                task.note_raised(libc::SIGPIPE);
            }
            if semantics == Semantics::Api || !call.never_yields.get() {
                task.calls_since_park.update(|count| (count + 1) % CALLS_BEFORE_YIELD);
                // The child of a `vfork` shares the tasks' memory, but must not run them.
                if task.calls_since_park.get() == 0 && !sys::is_vfork_child() {
                    // The call has already happened, so a cancellation is left for the next one
                    // that waits.
                    let _ = task.parking(|| task.cx.yield_now());
                }
            }
            result
        };
        switching(|| task.bounded(body))
    }

    /// The task's kernel.
    pub fn cx(&self) -> &Cx {
        &self.task.cx
    }

    /// The call's descriptor. Read it again after each park: if the descriptor was closed
    /// meanwhile, this is now a duplicate, or negative.
    pub fn fd(&self) -> c_int {
        self.hold.fd()
    }

    /// Sets whether the call keeps waiting after a signal handler with `SA_RESTART`. By default it
    /// fails with `EINTR`.
    pub fn set_restarts(&self, restarts: bool) {
        self.interruptible.restarts.store(restarts, SeqCst);
    }

    /// Sets signals that the task blocks while the call is parked, besides those of its own mask. Bit
    /// 0 of `mask` is signal 1.
    pub fn set_mask(&self, mask: u64) {
        self.interruptible.also_blocked.set(mask);
    }

    /// Adds the call to the tables of parked calls, once, so that a `close` or a signal can wake
    /// it.
    fn enter(&self) -> Result<&Waker> {
        if let Some(waker) = self.waker.get() {
            return Ok(waker);
        }
        let waker = self.cx().waker()?;
        // SAFETY: a `Call` exists only in `run`, which never moves it and calls `leave` at the end.
        unsafe {
            self.hold.enter(&waker);
            if self.semantics == Semantics::Hooked {
                self.interruptible.enter(&waker);
            }
        }
        Ok(self.waker.get_or_init(|| waker))
    }

    /// Keeps the files of other descriptors open for the call, even if they are closed meanwhile. The
    /// call must be over when the result is dropped.
    ///
    /// # Errors
    /// `EPERM` if the kernel is gone.
    pub fn keep(&self, fds: impl IntoIterator<Item = c_int>) -> Result<KeptFds<'_>> {
        let waker = self.cx().waker()?;
        let holds = fds.into_iter().map(|fd| HeldFd::new(fd, true)).collect();
        let kept = KeptFds { holds, own: &self.hold };
        // SAFETY: the holds are on the heap, and leave before that is freed.
        kept.holds.iter().for_each(|hold| unsafe { hold.enter(&waker) });
        Ok(kept)
    }

    /// Lets signals end [`Call::park_until`]. They always end [`Call::park`].
    ///
    /// # Errors
    /// `EPERM` if the kernel is gone.
    pub fn heed_signals(&self) -> Result {
        self.enter().map(drop)
    }

    /// Makes the call keep its file if the descriptor is closed, without heeding signals.
    pub(super) fn hold_file(&self) -> Result {
        // SAFETY: as in `enter`.
        unsafe { self.hold.enter(&self.cx().waker()?) };
        Ok(())
    }

    /// Whether the call must end with `EINTR`.
    fn is_interrupted(&self) -> bool {
        self.interruptible.interrupted.load(SeqCst)
            || self.semantics == Semantics::Hooked && self.task.diversion.is_due()
    }

    /// Runs `park`, in which other tasks run.
    pub(super) fn parking<T>(&self, park: impl FnOnce() -> cokern::Result<T>) -> cokern::Result<T> {
        let also_blocked = self.interruptible.also_blocked.get();
        let parked = self.hold.parking(|| self.task.parking_blocked(also_blocked, park));
        if !matches!(parked, Err(Error::Cancelled)) {
            self.task.calls_since_park.set(0);
        }
        parked
    }

    /// Lets the other ready tasks run first.
    ///
    /// # Errors
    /// `ECANCELED`.
    pub fn yield_now(&self) -> Result {
        Ok(self.parking(|| self.cx().yield_now())?)
    }

    /// Parks the task until `is_done`, which is asked whenever it is woken. Returns false at `until`.
    ///
    /// # Errors
    /// `EINTR` if the call is interrupted; `ECANCELED` if it is `cancellable`.
    pub fn park_until(
        &self,
        until: Instant,
        cancellable: bool,
        is_done: impl Fn() -> bool,
    ) -> Result<bool> {
        let wait = Wait::new(self.name).until(until).external();
        let wait = if cancellable { wait } else { wait.uncancellable() };
        let check = || match is_done() {
            true => Some(Ok(true)),
            false => self.is_interrupted().then_some(Err(Errno(libc::EINTR))),
        };
        match self.parking(|| self.cx().park_until(&wait, check)) {
            Err(Error::TimedOut) => Ok(false),
            outcome => outcome?,
        }
    }

    /// Parks the task. Returns true if one of `watchers` may be ready, and false at `until`.
    ///
    /// # Errors
    /// `EINTR` after a signal; `ECANCELED`.
    pub fn park(&self, watchers: &mut [Watcher], until: Instant) -> Result<bool> {
        let parked = self.park_holding(core::slice::from_ref(&self.hold), watchers, until);
        parked.unwrap_or(Ok(true))
    }

    /// [`Call::park`] on several descriptors, each with its interest.
    ///
    /// # Errors
    /// As [`Call::park`].
    pub fn park_on(
        &self,
        list: &KeptFds<'_>,
        interests: impl Clone + Iterator<Item = Interest>,
        until: Instant,
    ) -> Result<bool> {
        loop {
            let open =
                list.holds.iter().map(HeldFd::fd).zip(interests.clone()).filter(|(fd, _)| *fd >= 0);
            let mut watchers: Vec<_> =
                open.map(|(fd, interest)| Watcher::new(Source(fd as u64), interest)).collect();
            match self.park_holding(&list.holds, &mut watchers, until) {
                Some(parked) => return parked,
                None if list.holds.iter().any(|hold| hold.fd() < 0) => return Ok(true),
                None => {}
            }
        }
    }

    /// Parks once. Returns `None` if one of `holds` was closed meanwhile: `watchers` then name a
    /// stale descriptor, and must be made again.
    fn park_holding(
        &self,
        holds: &[HeldFd],
        watchers: &mut [Watcher],
        until: Instant,
    ) -> Option<Result<bool>> {
        if let Err(error) = self.enter() {
            return Some(Err(error));
        }
        let wait = Wait::new(self.name).until(until).external();
        let parked = self.parking(|| {
            self.cx().park_on_until(&wait, watchers, || {
                self.is_interrupted() || holds.iter().any(|hold| hold.moved.load(SeqCst))
            })
        });
        let moved = holds.iter().filter(|hold| hold.moved.swap(false, SeqCst)).count();
        (moved == 0).then(|| match parked {
            // Woken with nothing ready and nothing closed, so it was a signal.
            Ok(()) if watchers.iter().all(|watcher| watcher.ready().is_empty()) => {
                Err(Errno(libc::EINTR))
            }
            Ok(()) => Ok(true),
            Err(Error::TimedOut) => Ok(false),
            Err(error) => Err(error.into()),
        })
    }
}

/// Descriptors that keep their files if they are closed meanwhile.
#[derive(Debug)]
pub struct KeptFds<'a> {
    holds: Vec<HeldFd>,
    /// That of the call's own descriptor.
    own: &'a HeldFd,
}

impl KeptFds<'_> {
    /// As [`Call::fd`], for the first.
    pub fn first(&self) -> c_int {
        self.holds[0].fd()
    }
}

impl Drop for KeptFds<'_> {
    fn drop(&mut self) {
        // Leaving needs locks, which a `close` holds while it waits for the call.
        self.own.stop_using();
        // SAFETY: the holds end here.
        self.holds.iter().for_each(|hold| unsafe { hold.leave() });
    }
}
