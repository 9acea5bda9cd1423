//! Waiting for a request to stop.
//!
//! A handler may make only async-signal-safe calls, so it just posts a semaphore. A thread, started
//! on first use, waits on that and forwards the signal to the listeners.

#![allow(unsafe_code)]

use std::cell::UnsafeCell;
use std::ffi::c_int;
use std::mem::{self, MaybeUninit};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{fmt, ptr};

use cokern::Result;

use crate::origin::PerProcess;
use crate::sync::{self, Caller, Receiver, Sender, lock};
use crate::{mask, threads};

/// A request to stop.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum StopSignal {
    /// `SIGINT`, which Ctrl-C sends.
    Interrupt,
    /// `SIGTERM`, which `kill` and service managers send.
    Terminate,
}

impl fmt::Display for StopSignal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Interrupt => "SIGINT",
            Self::Terminate => "SIGTERM",
        })
    }
}

/// Catches `SIGINT` and `SIGTERM` for as long as it exists. Each one hears every signal.
///
/// When the last is dropped, the signals get their earlier handling back. So drop it after the
/// first signal, and a second Ctrl-C ends a slow shutdown.
///
/// ```no_run
/// # fn main_task(cx: &cokern::Cx) -> cokern::Result<()> {
/// let signal = cokern_linux::StopSignals::new()?.wait(cx)?;
/// println!("stopping on {signal}");
/// # Ok(()) }
/// ```
#[derive(Debug)]
pub struct StopSignals(Receiver<StopSignal>);

const CAUGHT: [(c_int, StopSignal); 2] =
    [(libc::SIGINT, StopSignal::Interrupt), (libc::SIGTERM, StopSignal::Terminate)];

struct Listeners {
    senders: Vec<Sender<StopSignal>>,
    earlier: Vec<libc::sigaction>,
}

static LISTENERS: Mutex<Listeners> =
    Mutex::new(Listeners { senders: Vec::new(), earlier: Vec::new() });
static PENDING: [AtomicBool; CAUGHT.len()] = [const { AtomicBool::new(false) }; _];
/// Set once this process has its semaphore and its forwarding thread.
static STARTED: PerProcess<()> = PerProcess::new();
static SEMAPHORE: Semaphore = Semaphore(UnsafeCell::new(MaybeUninit::uninit()));

struct Semaphore(UnsafeCell<MaybeUninit<libc::sem_t>>);

// SAFETY: a semaphore is made to be shared, and is only passed to its own functions.
unsafe impl Sync for Semaphore {}

impl StopSignals {
    /// Starts catching. A signal from now on is kept until it is waited for.
    ///
    /// # Errors
    /// [`Error::TooManyThreads`](cokern::Error::TooManyThreads).
    pub fn new() -> Result<Self> {
        let mut listeners = lock(&LISTENERS);
        if STARTED.get().is_none() {
            // SAFETY: nothing in this process uses the semaphore until `STARTED` says so.
            unsafe { libc::sem_init(SEMAPHORE.0.get().cast(), 0, 0) };
            mask::with_signals_blocked(|| threads::spawn("signals", forward_signals))?;
            STARTED.get_or_init(|| ());
        }
        if listeners.senders.is_empty() {
            // SAFETY: all zeroes is a valid `sigaction`.
            let mut action: libc::sigaction = unsafe { mem::zeroed() };
            action.sa_sigaction = on_signal as *const () as usize;
            action.sa_flags = libc::SA_RESTART | libc::SA_ONSTACK;
            listeners.earlier = CAUGHT.map(|(number, _)| exchange(number, &action)).into();
        }
        let (sender, receiver) = sync::bounded(CAUGHT.len());
        listeners.senders.push(sender);
        Ok(Self(receiver))
    }

    /// Blocks until a signal has come. Several in quick succession may count as one.
    ///
    /// # Errors
    /// As [any blocking call](Caller#errors-of-blocking-calls). A signal is kept for the next wait.
    #[track_caller]
    pub fn wait<'c>(&self, caller: impl Into<Caller<'c>>) -> Result<StopSignal> {
        self.0.recv(caller)
    }
}

impl Drop for StopSignals {
    fn drop(&mut self) {
        let mut listeners = lock(&LISTENERS);
        self.0.close();
        listeners.senders.retain(|sender| !sender.is_closed());
        if listeners.senders.is_empty() {
            for ((number, _), earlier) in CAUGHT.into_iter().zip(&listeners.earlier) {
                exchange(number, earlier);
            }
        }
    }
}

fn exchange(number: c_int, action: &libc::sigaction) -> libc::sigaction {
    let mut earlier = *action;
    // SAFETY: the action is ours or one that was installed before. With a signal that can be
    // caught, the call cannot fail.
    unsafe { libc::sigaction(number, ptr::from_ref(action), &mut earlier) };
    earlier
}

extern "C" fn on_signal(number: c_int) {
    // SAFETY: each call is safe in a handler, and `STARTED` shows that the semaphore is set up.
    unsafe {
        if STARTED.get().is_none() {
            // The child of a `fork` has no forwarding thread. Take the default action, so that
            // Ctrl-C still ends it.
            libc::signal(number, libc::SIG_DFL);
            libc::raise(number);
        } else if let Some(index) = CAUGHT.iter().position(|caught| caught.0 == number)
            && !PENDING[index].swap(true, Ordering::AcqRel)
        {
            let errno = *libc::__errno_location();
            libc::sem_post(SEMAPHORE.0.get().cast());
            *libc::__errno_location() = errno;
        }
    }
}

fn forward_signals() {
    loop {
        // SAFETY: the semaphore was set up before this thread started.
        unsafe { libc::sem_wait(SEMAPHORE.0.get().cast()) };
        for (pending, (_, signal)) in PENDING.iter().zip(CAUGHT) {
            if pending.swap(false, Ordering::AcqRel) {
                // If the channel is full, its listener already has a signal to return.
                lock(&LISTENERS).senders.iter().for_each(|sender| _ = sender.try_send(signal));
            }
        }
    }
}
