//! A poller made of C callbacks.

#![allow(unsafe_code)]

use core::ffi::{c_int, c_uint, c_void};
use core::task::Waker;

use cokern::poller::{Events, Interest, Source, Timeout, Watch};
use cokern::{Error, Instant, Poller};

use super::options::check_reserved;
use crate::status::{Result, required, status};

/// A source can be read, or has simply happened.
pub const COKERN_READABLE: c_uint = 1;
/// A source can be written.
pub const COKERN_WRITABLE: c_uint = 2;
/// A source has urgent data.
pub const COKERN_PRIORITY: c_uint = 4;
/// A deadline that does not arrive.
pub const COKERN_NEVER: u64 = u64::MAX;

const _: () = assert!(
    COKERN_READABLE == Interest::READABLE.bits() as c_uint
        && COKERN_WRITABLE == Interest::WRITABLE.bits() as c_uint
        && COKERN_PRIORITY == Interest::PRIORITY.bits() as c_uint
);

pub(super) fn interest(bits: c_uint) -> Result<Interest> {
    required(u8::try_from(bits).ok().and_then(Interest::from_bits))
}

/// Where a poller's `poll` reports.
pub struct cokern_events;

/// A kernel's connection to the world. Every callback is required, and gets `context` first. None
/// may call cokern, except `poll` for `cokern_events_push`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct cokern_poller {
    /// The poller's own.
    pub context: *mut c_void,
    /// The time in nanoseconds, which never goes back.
    pub now: Option<unsafe extern "C" fn(context: *mut c_void) -> u64>,
    /// Starts a watch, in place of any earlier one on `source`. `poll` reports it once, when the
    /// source is ready, also if it was before. Returns 0 or a negative errno.
    pub watch: Option<
        unsafe extern "C" fn(
            context: *mut c_void,
            source: u64,
            interest: c_uint,
            token: u64,
        ) -> c_int,
    >,
    /// Ends the watch on `source`, if there is one.
    pub unwatch: Option<unsafe extern "C" fn(context: *mut c_void, source: u64)>,
    /// Reports the watches that are due. If none is, it first waits for one, for `wake` or until
    /// `deadline`, which is 0 in a step. Returns 0 or a negative errno.
    pub poll: Option<
        unsafe extern "C" fn(
            context: *mut c_void,
            deadline: u64,
            events: *mut cokern_events,
        ) -> c_int,
    >,
    /// Ends the wait of `poll`, now or the next time, or asks the embedder for a step. It may be called
    /// from any thread or signal handler until the kernel has been freed.
    pub wake: Option<unsafe extern "C" fn(context: *mut c_void)>,
    /// Must be zero.
    pub reserved: [usize; 4],
}

/// Reports, from `poll`, that a watch is `ready`, which ends it. The other three arguments are those
/// that `watch` was given. An error or a hang-up counts as ready in every way.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cokern_events_push(
    events: *mut cokern_events,
    source: u64,
    interest: c_uint,
    token: u64,
    ready: c_uint,
) -> c_int {
    status(|| {
        // SAFETY: `poll` was given this pointer, and has not returned.
        let events = required(unsafe { events.cast::<Events<'_>>().as_mut() })?;
        let watch = Watch::new(Source(source), self::interest(interest)?, token);
        events.push(watch, self::interest(ready)?);
        Ok(())
    })
}

/// The caller's table, checked to have no null callback.
pub(super) struct Callbacks {
    table: cokern_poller,
    waking: waking::WakerSource,
}

impl Callbacks {
    /// # Safety
    /// The table is as the header says, and outlives the kernel.
    pub(super) unsafe fn new(table: &cokern_poller) -> Result<Self> {
        check_reserved(&table.reserved)?;
        required(table.now.and(table.watch).and(table.unwatch).and(table.poll).and(table.wake))?;
        Ok(Self { table: *table, waking: waking::WakerSource::new(table) })
    }
}

/// Calls one of the table's functions.
macro_rules! call {
    ($table:expr, $callback:ident $(, $argument:expr)*) => {{
        let (callback, context) = ($table.$callback, $table.context);
        // SAFETY: `Callbacks::new` has found it set, and its caller vouches for it.
        unsafe { callback.unwrap_unchecked()(context $(, $argument)*) }
    }};
}

fn outcome(status: c_int) -> cokern::Result<()> {
    if status < 0 { Err(Error::Os(status.saturating_neg())) } else { Ok(()) }
}

impl Poller for Callbacks {
    fn now(&self) -> Instant {
        Instant::from_nanos(call!(self.table, now))
    }

    fn watch(&mut self, watch: Watch) -> cokern::Result<()> {
        let interest = watch.interest().bits().into();
        outcome(call!(self.table, watch, watch.source().0, interest, watch.token()))
    }

    fn unwatch(&mut self, source: Source) {
        call!(self.table, unwatch, source.0);
    }

    fn poll(&mut self, timeout: Timeout, events: &mut Events<'_>) -> cokern::Result<()> {
        let deadline = match timeout {
            Timeout::Immediate => 0,
            Timeout::At(deadline) => deadline.as_nanos(),
            Timeout::Never => COKERN_NEVER,
        };
        outcome(call!(self.table, poll, deadline, core::ptr::from_mut(events).cast()))
    }

    fn waker(&self) -> Waker {
        self.waking.waker()
    }
}

/// Other threads may hold a waker after the kernel has been freed, when `wake` may no longer be
/// called. So dropping the source disables its wakers, and waits for calls in progress.
#[cfg(target_os = "linux")]
mod waking {
    use std::sync::Arc;
    use std::sync::atomic::{AtomicUsize, Ordering};
    use std::task::{Wake, Waker};

    use super::cokern_poller;

    const CLOSED: usize = 1;
    const ONE_CALLER: usize = 2;

    struct WakeCallback {
        table: cokern_poller,
        /// The `CLOSED` bit, plus `ONE_CALLER` for each call in progress.
        state: AtomicUsize,
    }

    // SAFETY: only `wake` is called, which the header says any thread may do.
    unsafe impl Send for WakeCallback {}
    // SAFETY: as above.
    unsafe impl Sync for WakeCallback {}

    impl Wake for WakeCallback {
        fn wake(self: Arc<Self>) {
            if self.state.fetch_add(ONE_CALLER, Ordering::Acquire) & CLOSED == 0 {
                call!(self.table, wake);
            }
            self.state.fetch_sub(ONE_CALLER, Ordering::Release);
        }
    }

    pub(super) struct WakerSource(Arc<WakeCallback>);

    impl WakerSource {
        pub(super) fn new(table: &cokern_poller) -> Self {
            Self(Arc::new(WakeCallback { table: *table, state: AtomicUsize::new(0) }))
        }

        pub(super) fn waker(&self) -> Waker {
            self.0.clone().into()
        }
    }

    impl Drop for WakerSource {
        fn drop(&mut self) {
            while self.0.state.fetch_or(CLOSED, Ordering::Acquire) >= ONE_CALLER {
                std::thread::yield_now();
            }
        }
    }
}

/// A freestanding kernel hands no waker to anyone, so the caller's table outlives them all.
#[cfg(not(target_os = "linux"))]
mod waking {
    use core::task::{RawWaker, RawWakerVTable, Waker};

    use super::cokern_poller;

    static VTABLE: RawWakerVTable =
        RawWakerVTable::new(|table| RawWaker::new(table, &VTABLE), wake, wake, drop);

    fn wake(table: *const ()) {
        // SAFETY: the table outlives the kernel.
        let table = unsafe { &*table.cast::<cokern_poller>() };
        call!(table, wake);
    }

    pub(super) struct WakerSource(*const cokern_poller);

    impl WakerSource {
        pub(super) fn new(table: &cokern_poller) -> Self {
            Self(table)
        }

        pub(super) fn waker(&self) -> Waker {
            // SAFETY: the functions only read the table.
            unsafe { Waker::new(self.0.cast(), &VTABLE) }
        }
    }
}
