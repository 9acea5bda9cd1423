//! Catching the console's control events, and passing them to those who want them.
//!
//! Windows calls the handler on a new thread, so it may take a lock.

#![allow(unsafe_code)]

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;
use std::{io, thread};

use cokern::Result;
use windows_sys::Win32::System::Console::{
    CTRL_BREAK_EVENT, CTRL_C_EVENT, CTRL_CLOSE_EVENT, CTRL_SHUTDOWN_EVENT, SetConsoleCtrlHandler,
};
use windows_sys::core::BOOL;

use super::SignalKind;
use crate::sync::lock;

/// Keeps some signals caught until it is dropped.
#[derive(Debug)]
pub(super) struct Subscription(u64);

type Deliver = Box<dyn Fn(SignalKind) + Send>;

struct Registry {
    subscribers: BTreeMap<u64, (BTreeSet<SignalKind>, Deliver)>,
    /// Zero until the handler is installed. That stays, and passes on what nobody wants.
    last_id: u64,
}

static REGISTRY: Mutex<Registry> =
    Mutex::new(Registry { subscribers: BTreeMap::new(), last_id: 0 });

impl Subscription {
    pub(super) fn new(kinds: BTreeSet<SignalKind>, deliver: Deliver) -> Result<Self> {
        let mut registry = lock(&REGISTRY);
        // SAFETY: the handler is a plain function, which may run on any thread.
        if registry.last_id == 0 && unsafe { SetConsoleCtrlHandler(Some(on_event), 1) } == 0 {
            return Err(io::Error::last_os_error().into());
        }
        registry.last_id += 1;
        let id = registry.last_id;
        registry.subscribers.insert(id, (kinds, deliver));
        Ok(Self(id))
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        lock(&REGISTRY).subscribers.remove(&self.0);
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
    let registry = lock(&REGISTRY);
    let wanting = registry.subscribers.values().filter(|(kinds, _)| kinds.contains(&kind));
    let is_caught = wanting.map(|(_, deliver)| deliver(kind)).count() > 0;
    drop(registry);
    // After these two the process ends as soon as the handler returns, so it does not.
    if is_caught && matches!(event, CTRL_CLOSE_EVENT | CTRL_SHUTDOWN_EVENT) {
        loop {
            thread::park();
        }
    }
    is_caught.into()
}
