//! Catching signals, and passing them to those who want them.
//!
//! A handler may make only async-signal-safe calls, so it just posts a semaphore. A thread, started
//! on first use, waits on that and forwards the signal to the subscribers.

#![allow(unsafe_code)]

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::c_int;
use std::mem;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use cokern::{Error, Result};

use super::subscribers::{Deliver, Subscribers};
use super::{SignalKind, semaphore};
use crate::sync::lock;
use crate::sys::PerProcess;
use crate::{sys, threads};

/// Keeps some signals caught until it is dropped.
#[derive(Debug)]
pub(super) struct Subscription(u64);

struct Registry {
    subscribers: Subscribers,
    /// For each kind that is caught, how it was handled before, and how many subscribers want it.
    caught: BTreeMap<SignalKind, (libc::sigaction, usize)>,
}

static REGISTRY: Mutex<Registry> =
    Mutex::new(Registry { subscribers: Subscribers::new(), caught: BTreeMap::new() });
/// By number. No architecture has a higher one than 128.
static PENDING: [AtomicBool; 129] = [const { AtomicBool::new(false) }; _];
/// Set once this process has its semaphore and its forwarding thread.
static STARTED: PerProcess<()> = PerProcess::new();

impl Subscription {
    pub(super) fn new(kinds: BTreeSet<SignalKind>, deliver: Deliver) -> Result<Self> {
        let mut registry = lock(&REGISTRY);
        if STARTED.get().is_none() {
            // After a `fork`, these would be the parent's signals.
            PENDING.iter().for_each(|pending| pending.store(false, Ordering::Relaxed));
            // SAFETY: nothing in this process uses the semaphore until `STARTED` says so.
            unsafe { semaphore::set_up() }?;
            sys::with_signals_blocked(|| threads::spawn("signals", forward_signals))?;
            STARTED.get_or_init(|| ());
        }
        for (done, &kind) in kinds.iter().enumerate() {
            if let Err(error) = registry.catch(kind) {
                kinds.iter().take(done).for_each(|&kind| registry.release(kind));
                return Err(error);
            }
        }
        Ok(Self(registry.subscribers.add(kinds, deliver)))
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let mut registry = lock(&REGISTRY);
        for kind in registry.subscribers.remove(self.0) {
            registry.release(kind);
        }
    }
}

impl Registry {
    fn catch(&mut self, kind: SignalKind) -> Result<()> {
        // SAFETY: all zeroes is a valid `sigaction`.
        let mut action: libc::sigaction = unsafe { mem::zeroed() };
        action.sa_sigaction = on_signal as *const () as usize;
        action.sa_flags = libc::SA_RESTART | libc::SA_ONSTACK;
        // Also if it is caught already: in the child of a `fork`, the handler may have removed itself.
        let earlier = exchange(kind, &action)?;
        self.caught.entry(kind).or_insert((earlier, 0)).1 += 1;
        Ok(())
    }

    fn release(&mut self, kind: SignalKind) {
        let Entry::Occupied(mut entry) = self.caught.entry(kind) else { return };
        entry.get_mut().1 -= 1;
        if entry.get().1 == 0 {
            // It cannot fail, having worked for this kind before.
            _ = exchange(kind, &entry.remove().0);
        }
    }
}

/// Installs `action`, and returns the one before. An emulator may keep more signals for itself than
/// the C library does, and refuses those.
fn exchange(kind: SignalKind, action: &libc::sigaction) -> Result<libc::sigaction> {
    let mut earlier = *action;
    // SAFETY: the action is ours or one that was installed before.
    let status = unsafe { libc::sigaction(kind.as_raw_value(), action, &mut earlier) };
    if status == 0 { Ok(earlier) } else { Err(Error::UncatchableSignal) }
}

extern "C" fn on_signal(number: c_int) {
    let errno = errno::errno();
    // SAFETY: each call is safe in a handler, and `STARTED` shows that the semaphore is set up.
    unsafe {
        if STARTED.get().is_none() {
            // The child of a `fork` has no forwarding thread. Take the default action, so that
            // Ctrl-C still ends it.
            libc::signal(number, libc::SIG_DFL);
            libc::raise(number);
        } else if let Some(pending) = PENDING.get(number as usize)
            && !pending.swap(true, Ordering::AcqRel)
        {
            semaphore::post();
        }
    }
    errno::set_errno(errno);
}

fn forward_signals() {
    loop {
        // SAFETY: the semaphore was set up before this thread started.
        unsafe { semaphore::wait() };
        for (number, pending) in (0..).zip(&PENDING) {
            if pending.swap(false, Ordering::AcqRel) {
                lock(&REGISTRY).subscribers.deliver(SignalKind::from_raw(number));
            }
        }
    }
}
