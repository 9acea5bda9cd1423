//! `tracing` spans stay with their task, with the real subscriber and no set-up.

#![allow(unsafe_code)]

#[cfg(target_os = "linux")]
#[allow(dead_code)]
#[path = "../../core/tests/process/linux.rs"]
mod linux;
#[allow(dead_code)]
#[path = "../../core/tests/process/support.rs"]
mod support;

use std::sync::atomic::{AtomicIsize, Ordering::SeqCst};
use std::time::Duration;

use cokern::Cx;
use cokern_os::sync::Caller;
use cokern_os::{Runtime, unblock, unblock_scoped};
use support::passes_in_child;
use tracing::span::{Attributes, Id};
use tracing::{Span, Subscriber, info_span};
use tracing_subscriber::Registry;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::registry::LookupSpan;

static OPEN: AtomicIsize = AtomicIsize::new(0);

struct CountOpen;

impl<S: Subscriber> Layer<S> for CountOpen {
    fn on_new_span(&self, _: &Attributes<'_>, _: &Id, _: Context<'_, S>) {
        OPEN.fetch_add(1, SeqCst);
    }

    fn on_close(&self, _: Id, _: Context<'_, S>) {
        OPEN.fetch_sub(1, SeqCst);
    }
}

fn subscribe() {
    tracing::subscriber::set_global_default(Registry::default().with(CountOpen)).unwrap();
}

/// The names of the current span and its parents.
fn path() -> Vec<&'static str> {
    let names = Span::current().with_subscriber(|(id, subscriber)| {
        let span = subscriber.downcast_ref::<Registry>().unwrap().span(id).unwrap();
        span.scope().map(|span| span.name()).collect()
    });
    names.unwrap_or_default()
}

/// Runs requests that overlap, and demands that each sees its own spans below `outer`.
fn overlap(cx: &Cx, requests: u64, outer: &[&str]) {
    cx.scope(|scope| {
        for number in 0..requests {
            let request = move |cx: &Cx| {
                assert_eq!(path(), outer);
                let request = info_span!("request").entered();
                info_span!("query").in_scope(|| {
                    cx.yield_now().and(cx.sleep(Duration::from_micros(number % 7))).unwrap();
                    assert_eq!(path(), [&["query", "request"], outer].concat());
                });
                cx.yield_now().unwrap();
                assert_eq!(Span::current().id(), request.id());
            };
            scope.spawn(request).unwrap().detach();
        }
    });
}

#[test]
fn under_run_each_task_has_its_own_spans_and_all_are_closed() {
    passes_in_child(|| {
        subscribe();
        cokern_polling::run(|cx| overlap(cx, 2_000, &[])).unwrap();
        info_span!("host").in_scope(|| {
            cokern_polling::run(|cx| overlap(cx, 10, &["host"])).unwrap();
            assert_eq!(path(), ["host"]);
        });
        assert_eq!(OPEN.load(SeqCst), 0);
    });
}

#[test]
fn a_subscriber_that_a_task_sets_counts_from_its_next_switch() {
    passes_in_child(|| {
        let main = |cx: &Cx| {
            let other =
                cx.spawn(|cx| (0..1_000).all(|_| cx.yield_now().is_ok() && path().is_empty()));
            // By now, tasks switch straight to each other.
            (0..300).for_each(|_| cx.yield_now().unwrap());
            subscribe();
            let _span = info_span!("main").entered();
            assert!(other.unwrap().join(cx).unwrap() && path() == ["main"]);
        };
        cokern_polling::run(main).unwrap();
    });
}

#[test]
fn jobs_helpers_and_simulated_hosts_keep_theirs() {
    passes_in_child(|| {
        subscribe();
        let runtime = Runtime::builder().cores(2).start(cokern_polling::Polling::new).unwrap();
        let job = |cx: &Cx| {
            let _span = info_span!("job").entered();
            overlap(cx, 20, &[]);
            [unblock(cx, path), unblock_scoped(cx, path)].map(Result::unwrap)
        };
        for job in [(); 8].map(|()| runtime.spawn(job).unwrap()) {
            assert_eq!(job.join(Caller::thread()).unwrap(), [["job"]; 2]);
        }
        assert!(cokern_polling::run(|cx| unblock(cx, path)).unwrap().unwrap().is_empty());
        cokern_mock::Simulation::new().runs(20).check(|sim| {
            ["a", "b"]
                .map(|name| sim.host(name, |cx| overlap(cx, 3, &[])))
                .into_iter()
                .for_each(|host| sim.join(host));
        });
        assert_eq!(OPEN.load(SeqCst), 0);
    });
}

#[test]
fn a_guard_may_be_dropped_by_another_task() {
    passes_in_child(|| {
        subscribe();
        let main = |cx: &Cx| {
            let guard = info_span!("request").entered();
            cx.spawn(|_| drop(guard))?.detach();
            (0..3).try_for_each(|_| cx.yield_now())
        };
        cokern_polling::run(main).unwrap().unwrap();
        assert_eq!(OPEN.load(SeqCst), 0);
    });
}

#[test]
fn a_subscriber_that_comes_unannounced_counts_from_the_next_round() {
    passes_in_child(|| {
        let main = |cx: &Cx| {
            let bystander = cx.spawn(|cx| {
                (0..3_000).filter(|_| cx.yield_now().is_ok() && !path().is_empty()).count()
            });
            (0..310).for_each(|_| cx.yield_now().unwrap());
            std::thread::spawn(subscribe).join().unwrap();
            let _guard = info_span!("own").entered();
            (0..1_000).for_each(|_| cx.yield_now().unwrap());
            bystander.unwrap().join(cx).unwrap()
        };
        // Until the round ends, tasks switch straight to each other.
        assert!(cokern_polling::run(main).unwrap() <= 128);
    });
}
