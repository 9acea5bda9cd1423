//! Futures, both ways: a task can wait for one, and an executor can run blocking-style code.

mod block_on;
#[cfg(feature = "std")]
mod from_fn;

use core::future::poll_fn;
use core::task::Poll;
use core::time::Duration;

#[cfg(feature = "std")]
pub use from_fn::from_fn;

use crate::base::Result;
use crate::kernel::{Budget, Cx, Kernel};

impl<P> Kernel<P> {
    /// Runs until every task has ended, as a future on another executor's thread.
    ///
    /// Whenever no task is ready it awaits `idle`, which must end when the poller has an event or its
    /// waker is woken, and after the given time at the latest. With a poller that has a pollable
    /// descriptor, that is just waiting for it to be readable.
    ///
    /// Dropping the future leaves the tasks as they are.
    ///
    /// # Errors
    /// As [`step`](Kernel::step).
    pub async fn run_async(&mut self, idle: impl AsyncFnMut(Option<Duration>)) -> Result<()> {
        self.run_async_until(|| false, idle).await
    }

    async fn run_async_until(
        &mut self,
        done: impl Fn() -> bool,
        mut idle: impl AsyncFnMut(Option<Duration>),
    ) -> Result<()> {
        let mut busy = Duration::ZERO;
        loop {
            let start = self.cx().now();
            let step = self.step(Budget::default())?;
            if step.is_finished() || done() {
                return Ok(());
            }
            busy += self.cx().now() - start;
            if busy >= LONGEST_BUSY {
                busy = Duration::ZERO;
                let_executor_poll(self.cx()).await;
            } else if step.has_ready() {
                yield_to_executor().await;
            }
            if !step.has_ready() {
                idle(step.next_deadline().map(|deadline| deadline - self.cx().now())).await;
            }
        }
    }
}

/// How long a kernel runs tasks before its executor gets to look at timers and sockets.
const LONGEST_BUSY: Duration = Duration::from_millis(1);

/// Executors take a poll to be short, and count polls to know when to look at their timers and
/// sockets: tokio does so after 61. A step can take milliseconds, so this yields that often at once.
async fn let_executor_poll(cx: &Cx) {
    // Beside other busy futures, so many yields would starve the kernel.
    let mut slow_yields_left = 3;
    for _ in 0..64 {
        let start = cx.now();
        yield_to_executor().await;
        slow_yields_left -= u32::from(cx.now() - start >= LONGEST_BUSY);
        if slow_yields_left == 0 {
            return;
        }
    }
}

fn yield_to_executor() -> impl Future<Output = ()> {
    let mut yielded = false;
    poll_fn(move |context| {
        if core::mem::replace(&mut yielded, true) {
            return Poll::Ready(());
        }
        context.waker().wake_by_ref();
        Poll::Pending
    })
}
