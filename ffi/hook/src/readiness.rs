//! `poll`, `select`, `epoll_wait` and the waits for signals. Every result comes from the real call,
//! made with a zero timeout. The task parks in between, until a descriptor may be ready.

#![allow(unsafe_code)]

use core::ffi::{c_int, c_ulong};
use core::time::Duration;
use core::{ptr, slice};
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};

use cokern::poller::Interest;
use cokern_ffi::io::{self, Backoff, Call};
use cokern_ffi::status::{Errno, Result};
use cokern_ffi::sys::{self, checked};
use cokern_os::driver::{NumberLock, PrivateFd};
use libc::{epoll_event, fd_set, nfds_t, pollfd, siginfo_t, sigset_t};

use crate::interpose::{errno, forward, hooked_on, interpose, is_hooked, only_if, or_errno};
use crate::time::{self, Time, Timespec, Timeval, milliseconds};

type Mask = *const sigset_t;

interpose! {
    fn poll, __poll(list: *mut pollfd, count: nfds_t, timeout: c_int) -> c_int =
        |real| wait_for_list(list, count, WaitCall::new("poll", milliseconds(timeout), ptr::null(), &real));
    fn ppoll(list: *mut pollfd, count: nfds_t, timeout: *const Timespec, mask: Mask) -> c_int, time64 __ppoll64 =
        |real| wait_for_list(list, count, WaitCall::new("ppoll", time::timeout(timeout)?, mask, &real));
    fn __ppoll_chk(list: *mut pollfd, count: nfds_t, timeout: *const Timespec, mask: Mask, room: usize) -> c_int, time64 __ppoll64_chk = |real| {
        fits(count, room)?;
        wait_for_list(list, count, WaitCall::new("ppoll", time::timeout(timeout)?, mask, &real))
    };

    fn select, __select(count: c_int, read: *mut fd_set, write: *mut fd_set, except: *mut fd_set, timeout: *mut Timeval) -> c_int, time64 __select64 = |real| {
        let (limit, start) = (time::timeout(timeout)?, is_hooked().then(std::time::Instant::now)?);
        let ready = wait_for_sets(count, [read, write, except], WaitCall::new("select", limit, ptr::null(), &real))?;
        if let Some(timeout) = timeout.as_mut() {
            *timeout = Timeval::new(if ready == 0 { Duration::ZERO } else { limit.saturating_sub(start.elapsed()) });
        }
        Some(ready)
    };
    fn pselect(count: c_int, read: *mut fd_set, write: *mut fd_set, except: *mut fd_set, timeout: *const Timespec, mask: Mask) -> c_int, time64 __pselect64 =
        |real| wait_for_sets(count, [read, write, except], WaitCall::new("pselect", time::timeout(timeout)?, mask, &real));

    fn epoll_wait(fd: c_int, events: *mut epoll_event, room: c_int, timeout: c_int) -> c_int =
        |real| wait_for_events(fd, events, room, WaitCall::new("epoll_wait", milliseconds(timeout), ptr::null(), &real));
    fn epoll_pwait(fd: c_int, events: *mut epoll_event, room: c_int, timeout: c_int, mask: Mask) -> c_int =
        |real| wait_for_events(fd, events, room, WaitCall::new("epoll_pwait", milliseconds(timeout), mask, &real));
    fn epoll_pwait2(fd: c_int, events: *mut epoll_event, room: c_int, timeout: *const Timespec, mask: Mask) -> c_int, time64 __epoll_pwait2_time64 =
        |real| only_if(is_hooked()).and_then(|()| wait_for_events(fd, events, room, WaitCall::new("epoll_pwait2", time::timeout(timeout)?, mask, &real)));

    fn sigsuspend, __sigsuspend(mask: Mask) -> c_int =
        |real| only_if(!mask.is_null()).and_then(|()| wait_for_list(ptr::null_mut(), 0, WaitCall::new("sigsuspend", Duration::MAX, mask, &real)));
    fn sigtimedwait(set: Mask, details: *mut siginfo_t, timeout: *const Timespec) -> c_int, time64 __sigtimedwait64 =
        |real| only_if(is_hooked()).and_then(|()| wait_for_signal(set.as_ref()?, details, WaitCall::new("sigtimedwait", time::timeout(timeout)?, ptr::null(), &real)));
}

forward! {
    fn __poll_chk(list: *mut pollfd, count: nfds_t, timeout: c_int, room: usize) -> c_int =
        |real| fits(count, room).map_or_else(real, |()| poll(list, count, timeout));
    fn sigwaitinfo(set: Mask, details: *mut siginfo_t) -> c_int = |_| sigtimedwait(set, details, ptr::null());
    fn sigwait(set: Mask, taken: *mut c_int) -> c_int = |real| loop {
        if !is_hooked() {
            return real();
        }
        match checked(sigwaitinfo(set, ptr::null_mut())) {
            Ok(signal) => *taken = signal as c_int,
            Err(Errno(libc::EINTR)) => continue,
            Err(Errno(code)) => return code,
        }
        return 0;
    };
}

/// The check of a `_FORTIFY_SOURCE` variant. If it fails, the real function aborts the program.
fn fits(count: nfds_t, room: usize) -> Option<()> {
    only_if(count as usize <= room / size_of::<pollfd>())
}

/// The arguments that all of these calls share.
struct WaitCall<'a> {
    name: &'static str,
    timeout: Duration,
    mask: Mask,
    /// The epoll descriptor that it waits on, or -1.
    fd: c_int,
    real: &'a dyn Fn() -> c_int,
}

impl<'a> WaitCall<'a> {
    fn new(name: &'static str, timeout: Duration, mask: Mask, real: &'a dyn Fn() -> c_int) -> Self {
        Self { name, timeout, mask, fd: -1, real }
    }

    /// Makes the call: the real one if the timeout is zero, and otherwise `f`.
    fn run(&self, f: impl FnOnce(&Call<'_>) -> Result<usize>) -> Option<c_int> {
        let at_once = || io::without_interrupting(|| checked((self.real)()));
        let body = |call: &Call<'_>| if self.timeout.is_zero() { at_once() } else { f(call) };
        hooked_on(self.name, self.fd, body).map(or_errno)
    }

    /// Repeats `look` until it returns a count or the timeout passes. `watchers` lists the
    /// descriptors to park on; it is called only after Linux has accepted the arguments in a first
    /// `look`. A pending signal in `awaited` also wakes the task.
    unsafe fn wait(
        &self,
        call: &Call<'_>,
        awaited: Option<sigset_t>,
        mut look: impl FnMut() -> c_int,
        watchers: impl FnOnce() -> Vec<(c_int, Interest)>,
    ) -> Result<usize> {
        let mut look = || match checked(look()) {
            // SAFETY: the mask is the caller's.
            Ok(0) if !self.mask.is_null() => unsafe { take_signals(self.mask) },
            result => result,
        };
        let (end, ready) = (call.cx().now() + self.timeout, look()?);
        if ready > 0 {
            return Ok(ready);
        }
        let (mut backoff, mut paused) = (Backoff::default(), false);
        // SAFETY: as above.
        let admitted = unsafe { self.mask.as_ref() }.map(|mask| admit_signals(call, mask));
        let signals = awaited.or(admitted).map(signal_descriptor);
        // If no `signalfd` could be opened, nothing wakes us for a signal, so retry on a timer.
        let must_poll = matches!(signals, Some(Err(_)));
        let mut watchers = watchers();
        // The `signalfd` must keep its number until the call holds that.
        let lock = signals.is_some().then(NumberLock::take);
        let pending =
            signals.iter().flatten().map(|fd| (fd.as_fd().as_raw_fd(), Interest::READABLE));
        watchers.extend(pending);
        let list = call.keep(watchers.iter().map(|&(fd, _)| fd))?;
        drop(lock);
        loop {
            let until = if paused || must_poll { end.min(backoff.next(call.cx())) } else { end };
            // As in Linux, an event wakes only one of those who wait on an epoll set.
            let queues = self.fd >= 0 && self.mask.is_null();
            if paused {
                call.leave_queue();
            }
            let watches = !paused && (!queues || call.is_first_for_set());
            let woken = if watches {
                call.park_on(&list, watchers.iter().map(|&(_, interest)| interest), until)
            } else {
                call.park(&mut [], until)
            }?;
            let ready = look()?;
            if ready > 0 || (!woken && until == end) {
                return Ok(ready);
            }
            paused = woken && !paused && backoff.is_spinning();
        }
    }
}

/// Gives `mask` to the call, and returns the signals that it does not block, to be watched with a
/// `signalfd`. They stay blocked, so that their handlers run only within this call.
fn admit_signals(call: &Call<'_>, mask: &sigset_t) -> sigset_t {
    // SAFETY: the sets are valid.
    unsafe {
        let (mut admitted, mut masked) = (core::mem::zeroed(), 0_u64);
        for signal in 1..=64 {
            match libc::sigismember(mask, signal) {
                1 => masked |= 1 << (signal - 1),
                _ => _ = libc::sigaddset(&mut admitted, signal),
            }
        }
        call.set_mask(masked);
        admitted
    }
}

/// A descriptor that is readable while one of `set` is pending.
fn signal_descriptor(set: sigset_t) -> Result<PrivateFd> {
    // SAFETY: the set is valid.
    let open = || match unsafe { libc::signalfd(-1, &set, libc::SFD_CLOEXEC) } {
        -1 => Err(std::io::Error::last_os_error().into()),
        // SAFETY: the new descriptor is ours.
        fd => Ok(unsafe { OwnedFd::from_raw_fd(fd) }),
    };
    Ok(PrivateFd::open(open)?)
}

unsafe fn wait_for_signal(
    set: &sigset_t,
    details: *mut siginfo_t,
    waiting: WaitCall<'_>,
) -> Option<c_int> {
    // SAFETY: the contract of `sigtimedwait`.
    waiting.run(|call| unsafe {
        let look = || match libc::sigtimedwait(set, details, &Timespec::new(Duration::ZERO)) {
            -1 if errno() == libc::EAGAIN => 0,
            signal => signal,
        };
        let signal = waiting.wait(call, Some(*set), look, Vec::new)?;
        if signal == 0 { Err(sys::AGAIN) } else { Ok(signal) }
    })
}

/// Runs the handlers of pending signals that `mask` lets in, and fails with `EINTR` if there were any.
unsafe fn take_signals(mask: Mask) -> Result<usize> {
    io::without_interrupting(|| {
        // SAFETY: the caller vouches for the mask.
        checked(unsafe { libc::ppoll(ptr::null_mut(), 0, &Timespec::new(Duration::ZERO), mask) })
    })
}

unsafe fn wait_for_list(list: *mut pollfd, count: nfds_t, waiting: WaitCall<'_>) -> Option<c_int> {
    let interest = |events| {
        let mut interest = Interest::empty();
        interest.set(
            Interest::READABLE,
            events & (libc::POLLIN | libc::POLLRDNORM | libc::POLLRDHUP) != 0,
        );
        interest.set(
            Interest::WRITABLE,
            events & (libc::POLLOUT | libc::POLLWRNORM | libc::POLLWRBAND) != 0,
        );
        // An entry with no events must still wake for errors and hang-ups. Any watch reports those,
        // so use the one that fires least.
        interest.set(
            Interest::PRIORITY,
            events & (libc::POLLPRI | libc::POLLRDBAND) != 0 || interest.is_empty(),
        );
        interest
    };
    // SAFETY: the contract of `poll`.
    waiting.run(|call| unsafe {
        let watchers = || {
            let entries = (0..count as usize)
                .map(|index| list.add(index).read())
                .filter(|entry| entry.fd >= 0);
            entries.map(|entry| (entry.fd, interest(entry.events))).collect()
        };
        waiting.wait(call, None, || libc::poll(list, count, 0), watchers)
    })
}

unsafe fn wait_for_events(
    fd: c_int,
    events: *mut epoll_event,
    room: c_int,
    waiting: WaitCall<'_>,
) -> Option<c_int> {
    let waiting = WaitCall { fd, ..waiting };
    // SAFETY: the contract of `epoll_wait`.
    waiting.run(|call| unsafe {
        waiting.wait(
            call,
            None,
            || libc::epoll_wait(call.fd(), events, room, 0),
            || vec![(call.fd(), Interest::READABLE)],
        )
    })
}

unsafe fn wait_for_sets(
    count: c_int,
    sets: [*mut fd_set; 3],
    waiting: WaitCall<'_>,
) -> Option<c_int> {
    const BITS: usize = c_ulong::BITS as usize;
    let count = usize::try_from(count).ok()?;
    // SAFETY: the contract of `select`: each set that is not null has `count` bits.
    waiting.run(|call| unsafe {
        let count =
            if count > libc::FD_SETSIZE { count.min(table_size().unwrap_or(count)) } else { count };
        let words = |set: *mut fd_set| match set.is_null() {
            true => &mut [],
            false => slice::from_raw_parts_mut(set.cast::<c_ulong>(), count.div_ceil(BITS)),
        };
        // `select` overwrites its sets, so each try starts from a copy.
        let asked = sets.map(|set| words(set).to_vec());
        let restore =
            || sets.iter().zip(&asked).for_each(|(&set, asked)| words(set).copy_from_slice(asked));
        let look = || {
            restore();
            libc::select(
                count as c_int,
                sets[0],
                sets[1],
                sets[2],
                &mut Timeval::new(Duration::ZERO),
            )
        };
        let watchers = || {
            let interest = |fd: usize| {
                let has = |set: &Vec<c_ulong>| {
                    set.get(fd / BITS).is_some_and(|word| word >> (fd % BITS) & 1 == 1)
                };
                Interest::all()
                    .iter()
                    .zip(&asked)
                    .filter(|(_, set)| has(set))
                    .map(|(one, _)| one)
                    .collect::<Interest>()
            };
            let wanted = (0..count)
                .map(|fd| (fd, interest(fd)))
                .filter(|(_, interest)| !interest.is_empty());
            wanted.map(|(fd, interest)| (fd as c_int, interest)).collect()
        };
        waiting.wait(call, None, look, watchers).inspect_err(|_: &Errno| restore())
    })
}

/// The size of the descriptor table. Linux reads no more bits than that, and some programs rely on
/// it: they pass their descriptor limit as the count, with sets that are much smaller.
fn table_size() -> Option<usize> {
    let status = std::fs::read_to_string("/proc/thread-self/status").ok()?;
    status.lines().find_map(|line| line.strip_prefix("FDSize:"))?.trim().parse().ok()
}
