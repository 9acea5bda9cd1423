//! Sleeping on the real clock.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{ptr, thread};

use cokern::{Cx, Error, Poller};

use crate::harness::{MOMENT, assert_idle, listen, pair, run};

suite! {
    linux a_short_sleep_is_neither_early_nor_rounded_nor_spun,
    real a_sleep_is_never_early_and_takes_few_polls,
    real parked_tasks_cost_nothing,
    unix signals_neither_shorten_nor_restart_a_wait(poller),
}

fn a_short_sleep_is_neither_early_nor_rounded_nor_spun(cx: &Cx) {
    const SLEEP: Duration = Duration::from_micros(300);
    // A loaded machine makes most of them late, but rounding would make all of them so.
    let (polls, mut sleeps, mut shortest) = (cx.counters().polls, 0, Duration::MAX);
    while sleeps < 50 || shortest >= Duration::from_millis(1) && sleeps < 5_000 {
        let start = Instant::now();
        cx.sleep(SLEEP).unwrap();
        (sleeps, shortest) = (sleeps + 1, shortest.min(start.elapsed()));
    }
    assert!((SLEEP..Duration::from_millis(1)).contains(&shortest), "{shortest:?}");
    assert!(cx.counters().polls - polls <= sleeps * 3);
}

fn a_sleep_is_never_early_and_takes_few_polls(cx: &Cx) {
    let polls = cx.counters().polls;
    for micros in [1, 300, 999, 1_001, 15_700, 20_000] {
        let (start, length) = (Instant::now(), Duration::from_micros(micros));
        cx.sleep(length).unwrap();
        assert!(start.elapsed() >= length);
    }
    assert!(cx.counters().polls - polls <= 30, "{}", cx.counters().polls - polls);
}

fn parked_tasks_cost_nothing(cx: &Cx) {
    let (listener, (near, _far)) = (listen(cx), pair(cx));
    cx.spawn(move |_| listener.accept().map(drop)).unwrap().detach();
    cx.spawn(move |_| near.read(&mut [0])).unwrap().detach();
    cx.spawn(|cx| cx.sleep(Duration::MAX)).unwrap().detach();
    assert_idle(cx);
}

#[cfg(unix)]
fn signals_neither_shorten_nor_restart_a_wait<P: Poller + 'static>(poller: fn() -> P) {
    static CAUGHT: AtomicU32 = AtomicU32::new(0);
    static DONE: AtomicBool = AtomicBool::new(false);
    extern "C" fn count(_: i32) {
        CAUGHT.fetch_add(1, Relaxed);
    }
    // SAFETY: the handler is async-signal-safe. Without `SA_RESTART`, it interrupts calls.
    let target = unsafe {
        let action =
            libc::sigaction { sa_sigaction: count as *const () as usize, ..std::mem::zeroed() };
        libc::sigaction(libc::SIGUSR1, &action, ptr::null_mut());
        // With musl it is a pointer, which cannot be sent.
        libc::pthread_self() as usize
    };
    // It goes on to the end, so a wait that started afresh at each signal would never finish.
    let signaller = thread::spawn(move || {
        while !DONE.load(Relaxed) {
            // SAFETY: that thread joins this one.
            unsafe { libc::pthread_kill(target as libc::pthread_t, libc::SIGUSR1) };
            thread::sleep(MOMENT / 2);
        }
    });
    run(poller, |cx| {
        let (near, _far) = pair(cx);
        while CAUGHT.load(Relaxed) < 20 {
            let start = Instant::now();
            assert_eq!(cx.timeout(MOMENT * 10, || near.read(&mut [0])), Err(Error::TimedOut));
            assert!((MOMENT * 10..MOMENT * 300).contains(&start.elapsed()));
        }
    });
    DONE.store(true, Relaxed);
    signaller.join().unwrap();
}
