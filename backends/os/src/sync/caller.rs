//! Who blocks: a task or a thread.

use std::sync::Arc;
use std::task::{Wake, Waker};
use std::thread::{self, Thread};
use std::time::Duration;

use cokern::kernel::Wait;
use cokern::machine::simulated_caller;
use cokern::{Cx, Error, Instant, Result};

use crate::threads;

/// Who makes a blocking call. A task's `&Cx` converts to it.
///
/// # Errors of blocking calls
///
/// A task's call can fail as [any of its blocking calls](Cx#errors-of-blocking-calls), and a
/// thread's with [`Error::TimedOut`] at its deadline. The call has then had no effect. One that is
/// served at the same moment succeeds.
#[derive(Clone, Copy, Debug)]
pub struct Caller<'a>(Kind<'a>);

#[derive(Clone, Copy, Debug)]
enum Kind<'a> {
    Task(&'a Cx),
    /// With its deadline.
    Thread(Instant),
}

impl<'a> From<&'a Cx> for Caller<'a> {
    #[inline]
    fn from(cx: &'a Cx) -> Self {
        Self(Kind::Task(cx))
    }
}

impl<'a> Caller<'a> {
    /// The calling thread. In a task, this would block every task of its kernel.
    ///
    /// It does so in a simulation too, while the host's other threads go on. There it fails with
    /// [`Error::Cancelled`] if it still waits once the test has returned and all is idle.
    pub fn thread() -> Self {
        Self(Kind::Thread(Instant::NEVER))
    }

    /// The calling thread, which gives up once `timeout` from now has passed.
    pub fn thread_for(timeout: Duration) -> Self {
        Self(Kind::Thread(threads::now() + timeout))
    }

    #[inline]
    pub(crate) fn cx(self) -> Option<&'a Cx> {
        match self.0 {
            Kind::Task(cx) => Some(cx),
            Kind::Thread(_) => None,
        }
    }

    #[inline(always)]
    #[track_caller]
    pub(crate) fn checkpoint(self, operation: &'static str) -> Result<()> {
        match self.0 {
            Kind::Task(cx) => cx.checkpoint(operation),
            Kind::Thread(_) => {
                if let Some(cx) = simulated_caller()
                    && let Some(process) = cx.process()
                {
                    process.switch_threads(&cx, operation);
                }
                Ok(())
            }
        }
    }

    /// A number unique among live tasks and threads: the address of the task, of a simulated thread's
    /// kernel, or of a thread-local.
    pub(super) fn identity(self) -> usize {
        thread_local!(static THREAD: u8 = const { 0 });
        self.cx()
            .and_then(Cx::task_address)
            .or_else(|| simulated_caller().map(|cx| cx.kernel_address()))
            .unwrap_or_else(|| THREAD.with(|own| std::ptr::from_ref(own).addr()))
    }

    pub(super) fn has_deadline(self) -> bool {
        match self.0 {
            Kind::Task(cx) => cx.deadline() != Instant::NEVER,
            Kind::Thread(deadline) => deadline != Instant::NEVER,
        }
    }

    /// Whether a seed has to decide all that it does.
    pub(super) fn is_simulated(self) -> bool {
        self.cx().map_or_else(|| simulated_caller().is_some(), Cx::has_policy)
    }

    /// Whether it has time left and no other task is ready. A task also yields, so that timers and
    /// sockets are polled.
    pub(super) fn may_spin(self) -> bool {
        match self.0 {
            Kind::Task(cx) => !cx.has_ready() && cx.yield_now().is_ok(),
            Kind::Thread(deadline) => deadline == Instant::NEVER || threads::now() < deadline,
        }
    }

    pub(super) fn waker(self) -> Result<Waker> {
        let of_thread = || match simulated_caller() {
            Some(cx) => cx.waker(),
            None => Ok(Arc::new(Unpark(thread::current())).into()),
        };
        self.cx().map_or_else(of_thread, Cx::waker)
    }

    /// Blocks until `check` gives a value. It is called again whenever the caller's waker is used.
    pub(super) fn park_until<T>(
        self,
        wait: Wait<'_>,
        mut check: impl FnMut() -> Option<T>,
    ) -> Result<T> {
        let deadline = match self.0 {
            Kind::Task(cx) => return cx.park_until(&wait.external(), check),
            Kind::Thread(deadline) => deadline,
        };
        if let Some(cx) = simulated_caller()
            && let Some(process) = cx.process()
        {
            let mut value = None;
            let mut is_done = || {
                value = check();
                value.is_some()
            };
            process.block_thread(&cx, wait.until(deadline), &mut is_done)?;
            return value.ok_or(Error::WouldBlock);
        }
        loop {
            if let Some(value) = check() {
                return Ok(value);
            }
            match (deadline != Instant::NEVER).then(|| deadline - threads::now()) {
                None => thread::park(),
                Some(Duration::ZERO) => return Err(Error::TimedOut),
                Some(left) => thread::park_timeout(left),
            }
        }
    }
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}
