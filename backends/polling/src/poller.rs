//! The poller.

use std::fmt;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Wake, Waker};
use std::time::Duration;

use cokern::net::Sockets;
use cokern::poller::{Events, Source, Timeout, Watch};
use cokern::{Instant, Poller, Result, Shared};
use cokern_os::backend::{Origin, WatchedSockets, now};

use crate::registry::Registry;

/// Apple's `kevent` refuses a very long wait. The kernel polls again after one that ends early.
const LONGEST_WAIT: Duration = Duration::from_secs(24 * 60 * 60);

/// A [`Poller`] for every hosted system. A [`Source`] is a descriptor, or on Windows a socket.
///
/// In the child of a `fork`, it and its sockets fail with [`Error::Forked`](cokern::Error::Forked),
/// and can be dropped without disturbing the parent.
pub struct Polling {
    system: Arc<SystemPoller>,
    registry: Registry,
    sockets: Rc<WatchedSockets>,
    batch: polling::Events,
}

/// The system's poller, which stays open for as long as any waker for it.
struct SystemPoller {
    /// `None` only while it is dropped.
    poller: Option<polling::Poller>,
    origin: Origin,
}

impl SystemPoller {
    #[inline]
    fn get(&self) -> Result<&polling::Poller> {
        self.origin.check()?;
        Ok(self.poller.as_ref().expect("it has not been dropped"))
    }
}

impl Wake for SystemPoller {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        // A waker cannot fail, and the systems' calls do so only without memory.
        let _ = self.get().map(polling::Poller::notify);
    }
}

impl Drop for SystemPoller {
    fn drop(&mut self) {
        // Dropping it would remove the timer and the waker from the epoll set, which the parent shares.
        if self.origin.check().is_err() {
            std::mem::forget(self.poller.take());
        }
    }
}

impl Polling {
    /// Opens a poller.
    ///
    /// # Errors
    /// The system's, such as running out of descriptors.
    pub fn new() -> Result<Self> {
        let origin = Origin::here()?;
        let system = Arc::new(SystemPoller { poller: Some(polling::Poller::new()?), origin });
        let sockets = Rc::<WatchedSockets>::default();
        let registry = Registry::new(Rc::clone(&sockets));
        Ok(Self { system, registry, sockets, batch: polling::Events::new() })
    }
}

/// Windows frees a source's state only when its last completion is taken from the port.
#[cfg(windows)]
impl Drop for Polling {
    fn drop(&mut self) {
        let Ok(poller) = self.system.get() else { return };
        for _ in 0..=self.registry.clear(poller) / self.batch.capacity().get() {
            self.batch.clear();
            let _ = poller.wait(&mut self.batch, Some(Duration::ZERO));
        }
    }
}

impl Poller for Polling {
    #[inline]
    fn now(&self) -> Instant {
        now()
    }

    fn watch(&mut self, watch: Watch) -> Result<()> {
        self.registry.watch(self.system.get()?, watch)
    }

    fn unwatch(&mut self, source: Source) {
        if let Ok(poller) = self.system.get() {
            self.registry.unwatch(poller, source);
        }
    }

    fn poll(&mut self, timeout: Timeout, events: &mut Events<'_>) -> Result<()> {
        let poller = self.system.get()?;
        let mut limit = match timeout {
            _ if self.registry.report_due(events) => Some(Duration::ZERO),
            Timeout::Immediate => Some(Duration::ZERO),
            Timeout::At(deadline) => Some((deadline - now()).min(LONGEST_WAIT)),
            Timeout::Never => None,
        };
        // A wake stays queued, so with nothing watched there is nothing to look for.
        while limit != Some(Duration::ZERO) || self.registry.is_watching() {
            self.batch.clear();
            let count = poller.wait(&mut self.batch, limit)?;
            self.registry.report(poller, &self.batch, events);
            // The batch also holds events that are not counted. If it may have been full, fetch the rest,
            // or their tasks could time out first. Each watch is reported once, so this ends.
            if count < self.batch.capacity().get() / 2 {
                break;
            }
            limit = Some(Duration::ZERO);
        }
        Ok(())
    }

    fn waker(&self) -> Waker {
        Arc::clone(&self.system).into()
    }

    fn sockets(&self) -> Option<Shared<dyn Sockets>> {
        Some(Rc::clone(&self.sockets).into())
    }
}

impl fmt::Debug for Polling {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Polling").field("sockets", &self.sockets).finish_non_exhaustive()
    }
}
