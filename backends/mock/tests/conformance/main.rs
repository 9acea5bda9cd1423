//! The conformance suite passes `Mock`, and names the rule that each broken poller breaks.

mod broken;

use std::time::Duration;

use broken::{Broken, Bug};
use cokern::Error;
use cokern::poller::{Interest, Source};
use cokern_mock::conformance::{Fixture, check};

struct Sources {
    bug: Bug,
    opened: u64,
}

impl Fixture for Sources {
    type Poller = Broken;

    fn poller(&mut self) -> Broken {
        Broken::new(self.bug)
    }

    fn open(&mut self, _: &mut Broken) -> Option<Source> {
        self.opened += 1;
        Some(Source(self.opened))
    }

    fn make_ready(&mut self, poller: &mut Broken, source: Source, way: Interest) {
        poller.trigger(source, way);
    }

    fn ways(&self) -> Interest {
        Interest::all()
    }

    fn stays_ready(&self) -> bool {
        self.bug == Bug::ClaimsToStayReady
    }

    fn hang_up(&mut self, poller: &mut Broken, source: Source) -> bool {
        let readable_only = self.bug == Bug::HangUpIsOnlyReadable;
        poller.trigger(source, if readable_only { Interest::READABLE } else { Interest::all() });
        true
    }

    fn close(&mut self, _: &mut Broken, _: Source) -> bool {
        self.opened -= 1;
        true
    }

    fn refuse_next_watch(&mut self, poller: &mut Broken, _: Source) -> bool {
        poller.mock.refuse_next_watch(Error::OutOfMemory);
        true
    }

    fn patience(&self) -> Duration {
        Duration::from_secs(if self.bug == Bug::IgnoresDeadlines { 1 } else { 30 })
    }
}

#[test]
fn mock_passes_and_the_summary_names_what_was_left_out() {
    let summary = check(&mut Sources { bug: Bug::None, opened: 0 }).unwrap();
    assert_eq!(summary.left_out().count(), 1, "{summary}");
    assert!(summary.to_string().ends_with("(needs `Fixture::stays_ready`)"), "{summary}");
}

#[test]
fn occasional_spurious_reports_and_early_returns_pass() {
    check(&mut Sources { bug: Bug::Jittery, opened: 0 }).unwrap();
}

#[test]
fn each_broken_poller_is_told_which_rule_it_breaks() {
    for (bug, words) in [
        (Bug::ClockGoesBack, "the clock never goes back: the clock went from"),
        (Bug::AlwaysWaits, "do not wait: `poll` waited"),
        (Bug::NeverWaits, "until its deadline: `poll` keeps returning"),
        (Bug::Oversleeps, "until its deadline: `poll` returned long after"),
        (Bug::IgnoresDeadlines, "until its deadline: a call did not return"),
        (Bug::DeafWaker, "and only that: the wake was lost"),
        (Bug::TruncatesTokens, "becomes ready: it reported Watch"),
        (Bug::ReportsNoWay, "becomes ready: it reported Watch"),
        (Bug::ForgetsEarlyEdges, "ready before the watch is reported: Watch"),
        (Bug::ImmediateSkipsSources, "does not wait still reports"),
        (Bug::KeepsWatching, "which has ended or was never started"),
        (Bug::ClaimsToStayReady, "to each new watch"),
        (Bug::AlwaysReady, "lets the poll wait: it keeps reporting"),
        (Bug::IgnoresInterest, "only in the ways that it asks for"),
        (Bug::KeepsFirstWatch, "replaces the earlier one"),
        (Bug::RefusalEndsWatch, "a refused watch"),
        (Bug::IgnoresUnwatch, "`unwatch` ends that watch"),
        (Bug::HangUpIsOnlyReadable, "a hang-up"),
        (Bug::DropsLargeBatches, "when many are due"),
        (Bug::FlushEatsEvents, "`flush` does not wait"),
        (Bug::NeverIsImmediate, "another thread"),
    ] {
        let outcome = check(&mut Sources { bug, opened: 0 });
        let message = outcome.expect_err(&format!("{bug:?} passed")).to_string();
        assert!(message.contains(words), "{bug:?}: {message}");
    }
}
