//! A blocking-style function as a future.

use core::cell::Cell;
use core::future::poll_fn;
use core::mem;
use core::pin::pin;
use core::task::{Poll, Waker};
use core::time::Duration;
use std::rc::Rc;
use std::sync::{Arc, Mutex, PoisonError};
use std::task::Wake;

use crate::base::{Error, Failure, Instant, Result};
use crate::kernel::{Cx, Kernel};
use crate::poller::{Events, Poller, Source, Timeout, Watch};

/// How long dropping the future may block its thread.
const GRACE: Duration = Duration::from_secs(1);

/// Runs `function` as a future, on the thread of any executor.
///
/// It gets a kernel of its own, so it can spawn, sleep and synchronise. That kernel has no sources
/// or sockets: use the executor's, through [`Cx::block_on`]. `sleep` is the executor's timer, such as
/// `tokio::time::sleep`. The future is not `Send`, since a started task never changes thread.
///
/// When `function` returns, the tasks that it left are cancelled and run to their end. Dropping the
/// future drops that [`Kernel`], with a limit of one second for which it may block the thread.
///
/// # Errors
/// [`Failure::Panicked`], or the reason why there is no stack.
pub async fn from_fn<S: Future, T: 'static>(
    mut sleep: impl FnMut(Duration) -> S,
    function: impl FnOnce(&Cx) -> T + 'static,
) -> Result<T, Failure> {
    let relay = Arc::new(Relay::default());
    let clock = Rc::new(Clock { origin: std::time::Instant::now(), skipped: Cell::default() });
    let mut kernel = Kernel::new(RelayPoller(Arc::clone(&relay), Rc::clone(&clock)));
    kernel.grace = Some(GRACE);
    let task = kernel.spawn(function)?;

    let mut idle = async |limit: Option<Duration>| {
        let due = limit.map(|limit| clock.now() + limit);
        let mut timer = pin!(limit.map(&mut sleep));
        let expired = poll_fn(|context| match timer.as_mut().as_pin_mut() {
            _ if relay.take_or_forward_to(context.waker()) => Poll::Ready(false),
            Some(timer) => timer.poll(context).map(|_| true),
            None => Poll::Pending,
        });
        if let (true, Some(due)) = (expired.await, due) {
            clock.skipped.update(|skipped| skipped + (due - clock.now()));
        }
    };
    kernel.run_async_until(|| task.is_finished(), &mut idle).await?;
    kernel.close();
    kernel.run_async(idle).await?;
    kernel.join(task)
}

/// The system's clock, moved on where the executor's timer is ahead of it, as a paused one is.
struct Clock {
    origin: std::time::Instant,
    skipped: Cell<Duration>,
}

impl Clock {
    fn now(&self) -> Instant {
        Instant::ZERO + self.origin.elapsed() + self.skipped.get()
    }
}

/// Passes the kernel's wakes on to whoever waits for it at the moment.
#[derive(Default)]
struct Relay(Mutex<(bool, Option<Waker>)>);

impl Relay {
    fn replace(&self, woken: bool, waiting: Option<Waker>) -> (bool, Option<Waker>) {
        mem::replace(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner), (woken, waiting))
    }

    fn take_or_forward_to(&self, waker: &Waker) -> bool {
        self.replace(false, Some(waker.clone())).0
    }
}

impl Wake for Relay {
    fn wake(self: Arc<Self>) {
        if let (_, Some(waker)) = self.replace(true, None) {
            waker.wake();
        }
    }
}

struct RelayPoller(Arc<Relay>, Rc<Clock>);

impl Poller for RelayPoller {
    fn now(&self) -> Instant {
        self.1.now()
    }

    fn watch(&mut self, _: Watch) -> Result<()> {
        Err(Error::Unsupported)
    }

    fn unwatch(&mut self, _: Source) {}

    /// Waits only while the future is being dropped, when there is no executor to wait in.
    fn poll(&mut self, timeout: Timeout, _: &mut Events<'_>) -> Result<()> {
        struct Unpark(std::thread::Thread);
        impl Wake for Unpark {
            fn wake(self: Arc<Self>) {
                self.0.unpark();
            }
        }
        if let Timeout::At(deadline) = timeout
            && !self.0.take_or_forward_to(&Arc::new(Unpark(std::thread::current())).into())
        {
            std::thread::park_timeout(deadline - self.now());
        }
        Ok(())
    }

    fn waker(&self) -> Waker {
        Arc::clone(&self.0).into()
    }
}
