//! Catching the console's control events, and passing them to those who want them.
//!
//! Windows calls the handler on a new thread, so it may take a lock.

#![allow(unsafe_code)]

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::{io, thread};

use cokern::Result;
use windows_sys::Win32::System::Console::{
    CTRL_BREAK_EVENT, CTRL_C_EVENT, CTRL_CLOSE_EVENT, CTRL_SHUTDOWN_EVENT, SetConsoleCtrlHandler,
};
use windows_sys::core::BOOL;

use super::SignalKind;
use super::subscribers::{Deliver, Subscribers};
use crate::sync::lock;

/// Keeps some signals caught until it is dropped.
#[derive(Debug)]
pub(super) struct Subscription(u64);

struct Registry {
    subscribers: Subscribers,
    /// The handler stays once it is installed, and passes on what nobody wants.
    has_handler: bool,
}

static REGISTRY: Mutex<Registry> =
    Mutex::new(Registry { subscribers: Subscribers::new(), has_handler: false });

impl Subscription {
    pub(super) fn new(kinds: BTreeSet<SignalKind>, deliver: Deliver) -> Result<Self> {
        let mut registry = lock(&REGISTRY);
        // SAFETY: the handler is a plain function, which may run on any thread.
        if !registry.has_handler && unsafe { SetConsoleCtrlHandler(Some(on_event), 1) } == 0 {
            return Err(io::Error::last_os_error().into());
        }
        registry.has_handler = true;
        Ok(Self(registry.subscribers.add(kinds, deliver)))
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        lock(&REGISTRY).subscribers.remove(self.0);
    }
}

/// Returns whether it has handled the event. If not, the next handler gets it, and the last ends the
/// process.
extern "system" fn on_event(event: u32) -> BOOL {
    let kind = match event {
        CTRL_C_EVENT => SignalKind::interrupt(),
        CTRL_BREAK_EVENT | CTRL_CLOSE_EVENT | CTRL_SHUTDOWN_EVENT => SignalKind::terminate(),
        _ => return 0,
    };
    let is_caught = lock(&REGISTRY).subscribers.deliver(kind);
    // After these two the process ends as soon as the handler returns, so it does not.
    if is_caught && matches!(event, CTRL_CLOSE_EVENT | CTRL_SHUTDOWN_EVENT) {
        loop {
            thread::park();
        }
    }
    is_caught.into()
}
