//! Checks a [`Poller`] against the trait's contract.
//!
//! Say how to make your poller and its sources with a [`Fixture`], and call [`check`] from a test.
//! Without the `std` feature it allocates nothing and starts no thread, so it runs on a device.
//!
//! ```
//! use cokern::poller::{Interest, Source};
//! use cokern_mock::{Mock, conformance};
//!
//! struct Counting(u64);
//!
//! impl conformance::Fixture for Counting {
//!     type Poller = Mock;
//!
//!     fn poller(&mut self) -> Mock {
//!         Mock::new()
//!     }
//!
//!     fn open(&mut self, _: &mut Mock) -> Option<Source> {
//!         self.0 += 1;
//!         Some(Source(self.0))
//!     }
//!
//!     fn make_ready(&mut self, poller: &mut Mock, source: Source, way: Interest) {
//!         poller.trigger(source, way);
//!     }
//! }
//!
//! println!("{}", conformance::check(&mut Counting(0)).unwrap());
//! ```

mod harness;
mod report;
#[cfg(feature = "std")]
mod threads;
mod waiting;
mod watches;

use core::time::Duration;

use cokern::Poller;
use cokern::poller::{Interest, Source};
use harness::Harness;
use report::Fault;
pub use report::{Summary, Violation};

/// Makes the poller under test, and drives its sources.
///
/// A method that is left at its default leaves out the rules that need it, and the [`Summary`]
/// names those.
pub trait Fixture {
    /// The poller under test.
    type Poller: Poller;

    /// A new poller. The previous one has been dropped, and its sources are no longer needed.
    fn poller(&mut self) -> Self::Poller;

    /// A new source that is ready in none of the [`ways`](Fixture::ways), or `None` if there can be
    /// no more. One rule asks for 300; the others need at most two.
    fn open(&mut self, poller: &mut Self::Poller) -> Option<Source>;

    /// Makes `source` ready in one of the [`ways`](Fixture::ways), perhaps not for the first time.
    fn make_ready(&mut self, poller: &mut Self::Poller, source: Source, way: Interest);

    /// The ways in which a source can be made ready.
    fn ways(&self) -> Interest {
        Interest::READABLE
    }

    /// Whether a source is still ready after a report, as a descriptor is until it is read.
    fn stays_ready(&self) -> bool {
        false
    }

    /// Whether the poller waits by returning at once, which is harmless but uses the processor.
    fn spins(&self) -> bool {
        false
    }

    /// Makes `source` fail or hang up, and returns true.
    fn hang_up(&mut self, poller: &mut Self::Poller, source: Source) -> bool {
        let _ = (poller, source);
        false
    }

    /// Destroys `source`, and returns true. Its number may be given out again.
    fn close(&mut self, poller: &mut Self::Poller, source: Source) -> bool {
        let _ = (poller, source);
        false
    }

    /// Makes the next [`Poller::watch`] of `source` fail, and returns true.
    fn refuse_next_watch(&mut self, poller: &mut Self::Poller, source: Source) -> bool {
        let _ = (poller, source);
        false
    }

    /// How late something may be before it counts as lost. Only a broken poller waits this long.
    fn patience(&self) -> Duration {
        Duration::from_secs(10)
    }
}

/// What a rule demands, and its check.
type Rule<F> = (&'static str, fn(&mut Harness<'_, F>) -> Result<(), Fault>);

const RULES: usize = 21;

fn rules<F: Fixture>() -> [Rule<F>; RULES] {
    [
        ("the clock never goes back", waiting::clock),
        ("`Timeout::Immediate` and a past deadline do not wait", waiting::no_wait),
        ("an idle poll waits until its deadline", waiting::deadline),
        ("a wake ends the next poll's wait, and only that", waiting::wake_before),
        ("a watch is reported unchanged when its source becomes ready", watches::becomes_ready),
        ("a source that was ready before the watch is reported", watches::was_ready),
        ("a poll that does not wait still reports", watches::immediate),
        ("a watch is reported once, and can be started again", watches::one_shot),
        ("a source that stays ready is reported to each new watch", watches::stays_ready),
        ("a source that is not ready lets the poll wait", watches::idle),
        ("a watch is due only in the ways that it asks for", watches::other_way),
        ("a watch replaces the earlier one on its source", watches::replaced),
        ("a refused watch leaves the earlier one as it was", watches::refused),
        ("`unwatch` ends that watch and no other", watches::unwatched),
        ("`unwatch` takes a source that no longer exists", watches::closed),
        ("an error or a hang-up is reported as every way of being ready", watches::hang_up),
        ("no report is lost when many are due", watches::many),
        ("`flush` does not wait, and loses neither a watch nor a wake", waiting::flush),
        ("a wait without a limit ends at a wake or a report", waiting::unlimited),
        ("another thread can end the poll in progress", waiting::wake_from_thread),
        ("the waker can be used after the poller is dropped", waiting::wake_after_drop),
    ]
}

/// Checks each rule of the contract on a new poller.
///
/// With `std`, a poll that is stuck for twice the [`patience`](Fixture::patience) is ended through
/// the waker. If that fails too, the rule is named on standard error and the process aborts.
///
/// # Errors
/// The first rule that the poller breaks.
pub fn check<F: Fixture>(fixture: &mut F) -> Result<Summary, Violation> {
    let mut left_out = [None; RULES];
    for ((rule, check), left_out) in rules().into_iter().zip(&mut left_out) {
        let mut harness = Harness::new(fixture);
        #[cfg(feature = "std")]
        let outcome = threads::supervise(rule, harness.waker.clone(), harness.patience, || {
            check(&mut harness)
        });
        #[cfg(not(feature = "std"))]
        let outcome = check(&mut harness);
        match outcome {
            Ok(()) => {}
            Err(Fault::Needs(what)) => *left_out = Some((rule, what)),
            Err(fault) => return Err(Violation { rule, fault }),
        }
    }
    Ok(Summary { left_out })
}
