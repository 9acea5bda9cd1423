use std::time::Duration;

use cokern::{Error, Instant, Rejected};

use crate::support::{Log, at, ms, run, run_with};

#[test]
fn sleeps_are_exact() {
    run(|cx| {
        for duration in
            [Duration::ZERO, Duration::from_micros(300), Duration::from_secs(60 * 86_400)]
        {
            let start = cx.now();
            cx.sleep(duration).unwrap();
            assert_eq!(cx.now() - start, duration);
        }
    });
}

#[test]
fn an_endless_sleep_can_be_cancelled() {
    run(|cx| {
        cx.sleep(ms(1)).unwrap();
        assert_eq!(cx.now() + Duration::MAX, Instant::NEVER);
        let sleeper = cx.spawn(|cx| cx.timeout(Duration::MAX, || cx.sleep(Duration::MAX))).unwrap();
        cx.sleep(Duration::from_secs(1 << 33)).unwrap();
        sleeper.cancel();
        assert_eq!(sleeper.join(cx).unwrap(), Err(Error::Cancelled));
    });
}

#[test]
fn equal_deadlines_wake_in_arrival_order() {
    run(|cx| {
        let log = Log::new();
        let spawn = |index| {
            let log = log.clone();
            cx.spawn(move |cx| cx.sleep_until(at(10)).map(|()| log.push(index))).unwrap()
        };
        let sleepers: Vec<_> = (0..1000).map(spawn).collect();
        cx.sleep(ms(1)).unwrap();
        sleepers.iter().step_by(3).for_each(|sleeper| sleeper.cancel());
        cx.sleep(ms(20)).unwrap();
        assert!(log.take().into_iter().eq((0..1000).filter(|index| index % 3 != 0)));
    });
}

#[test]
fn each_timeout_reports_only_its_own_expiry() {
    run(|cx| {
        let nested = |outer, inner| {
            let mut seen = Ok(());
            let result = cx.timeout(ms(outer), || {
                seen = cx.timeout(ms(inner), || cx.sleep(ms(100)));
                if seen == Err(Error::TimedOut) { cx.sleep(ms(1)) } else { seen }
            });
            (result, seen)
        };
        assert_eq!(nested(50, 10), (Ok(()), Err(Error::TimedOut)));
        assert_eq!(nested(10, 50), (Err(Error::TimedOut), Err(Error::Cancelled)));
        assert_eq!(nested(10, 10), (Err(Error::TimedOut), Err(Error::Cancelled)));
        assert_eq!(nested(200, 150), (Ok(()), Ok(())));
        assert_eq!(cx.now(), at(11 + 10 + 10 + 100));
    });
}

#[test]
fn a_timeout_keeps_values_and_unrelated_errors() {
    run_with(|cx, mock| {
        assert_eq!(cx.timeout(ms(5), || cx.sleep(ms(5))), Ok(()));
        assert_eq!(
            cx.timeout(ms(1), || Ok::<_, Error>(cx.sleep(ms(5)))),
            Ok(Err(Error::Cancelled))
        );
        let unrelated = cx.timeout(ms(1), || {
            mock.advance(ms(2));
            cx.now();
            Err::<(), _>(Error::ConnectionReset)
        });
        assert_eq!(unrelated, Err(Error::ConnectionReset));

        let send = || cx.sleep(ms(5)).map_err(|error| Rejected::new("letter", error));
        assert_eq!(cx.timeout(ms(1), send), Err(Rejected::new("letter", Error::TimedOut)));
        let io = cx.timeout(ms(1), || std::io::Result::Ok(cx.sleep(ms(5))?));
        assert_eq!(io.unwrap_err().kind(), std::io::ErrorKind::TimedOut);
    });
}

#[test]
fn a_timeout_that_was_due_first_wins_however_late_the_task_runs() {
    run_with(|cx, mock| {
        let late = cx.spawn(|cx| cx.timeout(ms(1), || cx.sleep(ms(2)))).unwrap();
        cx.yield_now().unwrap();
        mock.advance(ms(50));
        assert_eq!(late.join(cx).unwrap(), Err(Error::TimedOut));
    });
}

#[test]
fn a_caught_panic_ends_the_timeouts_it_passes() {
    run(|cx| {
        let timed = || cx.timeout(ms(1), || -> cokern::Result<()> { panic!("inside") });
        assert!(std::panic::catch_unwind(std::panic::AssertUnwindSafe(timed)).is_err());
        assert_eq!(cx.sleep(ms(5)), Ok(()));
    });
}

#[test]
fn a_join_that_succeeds_after_the_deadline_keeps_its_error() {
    run(|cx| {
        let task = cx.spawn(|_| Err::<(), _>(Error::InvalidData)).unwrap();
        task.wait(cx).unwrap();
        assert_eq!(cx.timeout(ms(0), || task.join(cx).unwrap()), Err(Error::InvalidData));
    });
}

#[test]
fn an_expiry_that_was_handled_is_not_charged_to_an_outer_timeout() {
    run(|cx| {
        let result = cx.timeout(ms(5), || {
            let handled = cx.timeout(ms(1), || Ok::<_, Error>(cx.sleep(ms(2)).is_err()));
            assert_eq!(handled, Ok(true));
            cx.shield(|| cx.sleep(ms(10)))?;
            Err::<(), _>(Error::InvalidData)
        });
        assert_eq!(result, Err(Error::InvalidData));
    });
}

#[test]
fn a_shield_that_a_coroutine_suspended_in_does_not_end_its_resumers() {
    run(|cx| {
        let own = cx.clone();
        let coroutine = cokern::Coroutine::new(move |yielder, ()| {
            own.shield(|| yielder.suspend(()));
            own.sleep(ms(5))
        });
        let mut coroutine = coroutine.unwrap();
        cx.timeout(ms(1), || cx.resume(&mut coroutine, ())).unwrap();
        let resumed = cx.shield(|| cx.resume(&mut coroutine, ()));
        assert_eq!(resumed.unwrap(), cokern::Resumed::Returned(Ok(())));
    });
}

#[test]
fn a_timeout_reports_its_expiry_after_a_coroutine_suspended_in_a_shield() {
    run(|cx| {
        let own = cx.clone();
        let body = move |yielder: &cokern::Yielder<(), ()>, ()| own.shield(|| yielder.suspend(()));
        let mut coroutine = cokern::Coroutine::new(body).unwrap();
        let result = cx.timeout(ms(1), || {
            let slept = cx.sleep(ms(2));
            cx.resume(&mut coroutine, ()).unwrap();
            slept
        });
        assert_eq!(result, Err(Error::TimedOut));
    });
}
