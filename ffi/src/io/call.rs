//! One blocking call, from its first try to its result.

use core::cell::{Cell, OnceCell};
use core::ffi::c_int;
use core::sync::atomic::Ordering::SeqCst;
use core::task::Waker;
use core::time::Duration;

use cokern::kernel::{Wait, Watcher};
use cokern::poller::{Interest, Source};
use cokern::{Cx, Error, Instant};

use super::descriptor::Patience;
use super::fork;
use super::hold::Hold;
use super::interruption::Entry;
use crate::context::{Task, inside};
use crate::status::{Errno, Result};

/// A task that has made this many calls without parking gives way to the others.
const GREEDY_STREAK: u8 = 16;

/// Whose rules a call follows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Manner {
    /// The C API's: it always waits, and signals do not end it.
    Api,
    /// Those of the libc call that it stands in for.
    Hooked,
}

/// A blocking call of the calling task.
#[derive(Debug)]
pub struct Call<'a> {
    pub(super) task: &'a Task,
    name: &'static str,
    pub(super) manner: Manner,
    waker: OnceCell<Waker>,
    entry: Entry,
    hold: Hold,
    pub(super) patience: Patience,
    /// It is on a file, which never waits, so libraries do not expect to be interleaved there.
    pub(super) exclusive: Cell<bool>,
}

impl Call<'_> {
    /// Runs `f` inside, as the call `name` on `fd`, which is negative for none.
    pub fn run<T>(
        task: &Task,
        name: &'static str,
        manner: Manner,
        fd: c_int,
        f: impl FnOnce(&Call<'_>) -> Result<T>,
    ) -> Result<T> {
        let body = || {
            if manner == Manner::Api {
                // A wait that is already over only checks for cancellation. A switch would let
                // another task close `fd` before the call holds it.
                match task.cx.park_until(&Wait::new(name).until(Instant::ZERO), || None) {
                    Ok(()) | Err(Error::TimedOut) => {}
                    Err(error) => return Err(error.into()),
                }
            }
            let call = Call {
                task,
                name,
                manner,
                waker: OnceCell::new(),
                entry: Entry::new(task.serial),
                hold: Hold::new(fd, manner == Manner::Hooked),
                patience: Patience::default(),
                exclusive: Cell::new(false),
            };
            let result = task.cx.syscall(name, || f(&call));
            // SAFETY: the call ends here.
            unsafe {
                call.entry.leave();
                call.hold.leave();
            }
            if manner == Manner::Api || !call.exclusive.get() {
                task.habits.streak.update(|count| (count + 1) % GREEDY_STREAK);
                // The child of a `vfork` shares the tasks' memory, but must not run them.
                if task.habits.streak.get() == 0 && !fork::is_unannounced() {
                    // The result stands, so a cancellation is left for the next call that waits.
                    let _ = task.cx.yield_now();
                }
            }
            result
        };
        inside(|| task.bounded(body))
    }

    /// The task's kernel.
    pub fn cx(&self) -> &Cx {
        &self.task.cx
    }

    /// Its descriptor. A park can change the number, so it is asked for anew each time.
    pub fn fd(&self) -> c_int {
        self.hold.fd()
    }

    /// Whether it goes on after a signal handler that has `SA_RESTART`. At first it does not.
    pub fn set_restarts(&self, restarts: bool) {
        self.entry.restarts.store(restarts, SeqCst);
    }

    /// Lets the signals with a bit in `mask` leave it alone.
    pub fn set_mask(&self, mask: u64) {
        self.entry.masked.set(mask);
    }

    /// Lets signals and closes reach it from now on.
    fn enter(&self) -> Result<&Waker> {
        if let Some(waker) = self.waker.get() {
            return Ok(waker);
        }
        let waker = self.cx().waker()?;
        // SAFETY: a call exists only in `run`, which lends it out and then leaves.
        unsafe {
            self.hold.enter(&waker);
            if self.manner == Manner::Hooked {
                self.entry.enter(&waker);
            }
        }
        Ok(self.waker.get_or_init(|| waker))
    }

    /// Holds a second descriptor, as the call does its own.
    ///
    /// # Errors
    /// `EPERM` if the kernel is gone.
    pub fn keep(&self, fd: c_int) -> Result<Kept> {
        let (kept, waker) = (Kept(Box::new(Hold::new(fd, true))), self.cx().waker()?);
        // SAFETY: the hold is on the heap, and leaves before that is freed.
        unsafe { kept.0.enter(&waker) };
        Ok(kept)
    }

    /// Whether a signal has come since this was first asked, for a call that parks by itself.
    pub fn is_interrupted(&self) -> bool {
        self.enter().is_ok() && self.entry.interrupted.load(SeqCst)
    }

    /// Parks until one of `watchers` may be ready, and returns true, or until `until`.
    ///
    /// # Errors
    /// `EINTR` after a signal; `ECANCELED`.
    pub fn park(&self, watchers: &mut [Watcher], until: Instant) -> Result<bool> {
        let parked = self.park_holding(core::slice::from_ref(&self.hold), watchers, until);
        parked.unwrap_or(Ok(true))
    }

    /// [`Call::park`] on several descriptors.
    ///
    /// # Errors
    /// As [`Call::park`].
    pub fn park_on(&self, list: &WatchList, until: Instant) -> Result<bool> {
        let waker = self.enter()?;
        // SAFETY: the holds are on the heap, and leave before that is freed.
        list.holds.iter().for_each(|hold| unsafe { hold.enter(waker) });
        loop {
            let open =
                list.holds.iter().map(Hold::fd).zip(&list.interests).filter(|(fd, _)| *fd >= 0);
            let mut watchers: Vec<_> =
                open.map(|(fd, &interest)| Watcher::new(Source(fd as u64), interest)).collect();
            match self.park_holding(&list.holds, &mut watchers, until) {
                Some(parked) => return parked,
                None if list.holds.iter().any(|hold| hold.fd() < 0) => return Ok(true),
                None => {}
            }
        }
    }

    /// `None` if one of `holds` has moved, so that `watchers` are out of date.
    fn park_holding(
        &self,
        holds: &[Hold],
        watchers: &mut [Watcher],
        until: Instant,
    ) -> Option<Result<bool>> {
        if let Err(error) = self.enter() {
            return Some(Err(error));
        }
        let wait = Wait::new(self.name).until(until).external();
        let parked = self.cx().park_on_until(&wait, watchers, || {
            self.entry.interrupted.load(SeqCst) || holds.iter().any(|hold| hold.moved.load(SeqCst))
        });
        if parked != Err(Error::Cancelled) {
            self.task.habits.streak.set(0);
        }
        let moved = holds.iter().filter(|hold| hold.moved.swap(false, SeqCst)).count();
        (moved == 0).then(|| match parked {
            Ok(()) if watchers.iter().all(|watcher| watcher.ready().is_empty()) => {
                Err(Errno(libc::EINTR))
            }
            Ok(()) => Ok(true),
            Err(Error::TimedOut) => Ok(false),
            Err(error) => Err(error.into()),
        })
    }

    /// Runs `f` on a helper thread. Once that has started, the task waits for it whatever happens.
    /// Other tasks run first, so `f` must itself ask for [`Call::fd`].
    ///
    /// # Errors
    /// `ECANCELED`, or the reason why no thread could be started.
    ///
    /// # Safety
    /// `f` may run on another thread while the task is parked, and its result may come back.
    pub unsafe fn offload<T>(&self, f: impl FnOnce() -> T) -> Result<T> {
        struct Sent<T>(T);
        // SAFETY: as the caller promises.
        unsafe impl<T> Send for Sent<T> {}

        // SAFETY: as in `enter`.
        unsafe { self.hold.enter(&self.cx().waker()?) };
        let f = Sent(f);
        Ok(cokern_linux::blocking::unblock_scoped_as(
            self.cx(),
            self.name,
            move || Sent({ f }.0()),
        )?
        .0)
    }
}

/// A descriptor that keeps its file if it is closed meanwhile.
#[derive(Debug)]
pub struct Kept(Box<Hold>);

impl Kept {
    /// As [`Call::fd`].
    pub fn fd(&self) -> c_int {
        self.0.fd()
    }
}

impl Drop for Kept {
    fn drop(&mut self) {
        // SAFETY: it ends here.
        unsafe { self.0.leave() };
    }
}

/// Descriptors to wait on, which keep their files if they are closed meanwhile.
#[derive(Debug, Default)]
pub struct WatchList {
    holds: Vec<Hold>,
    interests: Vec<Interest>,
}

impl FromIterator<(c_int, Interest)> for WatchList {
    fn from_iter<I: IntoIterator<Item = (c_int, Interest)>>(wanted: I) -> Self {
        let (holds, interests) =
            wanted.into_iter().map(|(fd, interest)| (Hold::new(fd, true), interest)).unzip();
        Self { holds, interests }
    }
}

impl Drop for WatchList {
    fn drop(&mut self) {
        // SAFETY: the list ends here.
        self.holds.iter().for_each(|hold| unsafe { hold.leave() });
    }
}

/// Growing pauses, for what nothing announces.
#[derive(Debug, Default)]
pub struct Backoff {
    pauses: u32,
    /// Wakes in a row that led nowhere.
    vain_wakes: u32,
}

impl Backoff {
    const SHORTEST: Duration = Duration::from_micros(50);
    const LONGEST: Duration = Duration::from_millis(20);

    /// When to look again.
    pub fn next(&mut self, cx: &Cx) -> Instant {
        let pause = Self::SHORTEST * (1 << self.pauses);
        self.pauses += u32::from(pause < Self::LONGEST);
        cx.now() + pause.min(Self::LONGEST)
    }

    /// Notes a wake that led nowhere, and returns whether it is time to pause. A descriptor can be
    /// ready for good in a way that is of no use to the call, which would otherwise spin.
    pub fn is_spinning(&mut self) -> bool {
        self.vain_wakes = self.vain_wakes.saturating_add(1);
        self.vain_wakes > 3
    }
}
