//! A poller on `mio`, with TCP and UDP from `cokern-os`.

use std::collections::HashMap;
use std::io::ErrorKind;
use std::os::fd::RawFd;
use std::sync::Arc;
use std::task::{Wake, Waker};
use std::time::Duration;

use cokern::net::Sockets;
use cokern::poller::{Events, Interest, Source, Timeout, Watch};
use cokern::{Error, Instant, Poller, Result, Shared};
use mio::Token;
use mio::unix::SourceFd;

/// No descriptor has this number.
const WAKER: Token = Token(usize::MAX);

pub(crate) struct Mio {
    poll: mio::Poll,
    batch: mio::Events,
    waker: Waker,
    watches: HashMap<Source, Watch>,
    start: std::time::Instant,
}

struct MioWaker(mio::Waker);

impl Wake for MioWaker {
    fn wake(self: Arc<Self>) {
        let _ = self.0.wake();
    }
}

impl Mio {
    pub(crate) fn new() -> Result<Self> {
        let (poll, batch) = (mio::Poll::new()?, mio::Events::with_capacity(1024));
        let waker = Arc::new(MioWaker(mio::Waker::new(poll.registry(), WAKER)?)).into();
        Ok(Self { poll, batch, waker, watches: HashMap::new(), start: std::time::Instant::now() })
    }
}

impl Poller for Mio {
    fn now(&self) -> Instant {
        Instant::ZERO + self.start.elapsed()
    }

    fn watch(&mut self, watch: Watch) -> Result<()> {
        let fd = RawFd::try_from(watch.source().0).or(Err(Error::InvalidInput))?;
        let interest = match watch.interest() {
            Interest::READABLE => mio::Interest::READABLE,
            Interest::WRITABLE => mio::Interest::WRITABLE,
            _ => mio::Interest::READABLE | mio::Interest::WRITABLE,
        };
        // `mio` reports only changes, but registering again also reports what is ready already.
        let (registry, token) = (self.poll.registry(), Token(fd as usize));
        match registry.reregister(&mut SourceFd(&fd), token, interest) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                registry.register(&mut SourceFd(&fd), token, interest)
            }
            outcome => outcome,
        }?;
        self.watches.insert(watch.source(), watch);
        Ok(())
    }

    fn unwatch(&mut self, source: Source) {
        self.watches.remove(&source);
        if let Ok(fd) = RawFd::try_from(source.0) {
            let _ = self.poll.registry().deregister(&mut SourceFd(&fd));
        }
    }

    fn poll(&mut self, timeout: Timeout, events: &mut Events<'_>) -> Result<()> {
        let limit = match timeout {
            Timeout::Immediate => Some(Duration::ZERO),
            Timeout::At(deadline) => Some(deadline - self.now()),
            Timeout::Never => None,
        };
        match self.poll.poll(&mut self.batch, limit) {
            Err(error) if error.kind() == ErrorKind::Interrupted => return Ok(()),
            outcome => outcome?,
        }
        for event in &self.batch {
            // Reporting too much is harmless: a task that finds nothing waits again.
            if let Some(watch) = self.watches.remove(&Source(event.token().0 as u64)) {
                events.push(watch, Interest::all());
            }
        }
        Ok(())
    }

    fn waker(&self) -> Waker {
        self.waker.clone()
    }

    fn sockets(&self) -> Option<Shared<dyn Sockets>> {
        Some(cokern_os::sockets())
    }
}
