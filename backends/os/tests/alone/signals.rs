use std::time::Duration;

use cokern::{Error, select};
use cokern_os::sync::Caller;
use cokern_os::{SignalKind, Signals, StopSignal, StopSignals};

use crate::support::{in_child, passes_in_child};

const LONG: Duration = Duration::from_secs(60);

fn raise(signal: libc::c_int) {
    // SAFETY: it touches no memory.
    unsafe { libc::raise(signal) };
}

#[test]
fn every_listener_hears_each_signal_whether_it_waits_yet_or_not() {
    passes_in_child(|| {
        let main = |cx: &cokern::Cx| {
            let (task, thread) = (StopSignals::new().unwrap(), StopSignals::new().unwrap());
            let moment = Duration::from_millis(5);
            assert_eq!(cx.timeout(moment, || task.wait(cx)), Err(Error::TimedOut));
            for (number, signal) in
                [(libc::SIGINT, StopSignal::Interrupt), (libc::SIGTERM, StopSignal::Terminate)]
            {
                cx.spawn(move |cx| cx.sleep(moment).map(|()| raise(number))).unwrap().detach();
                assert_eq!(cx.timeout(LONG, || task.wait(cx)), Ok(signal));
                assert_eq!(thread.wait(Caller::thread_for(LONG)), Ok(signal));
            }
        };
        crate::backend::run(main).unwrap();
    });
}

#[test]
fn dropping_the_last_listener_restores_the_earlier_handling() {
    let ending = in_child(|| {
        let (first, second) = (StopSignals::new().unwrap(), StopSignals::new().unwrap());
        drop(first);
        raise(libc::SIGTERM);
        eprintln!("caught {}", second.wait(Caller::thread_for(LONG)).unwrap());
        drop(second);
        raise(libc::SIGTERM);
    });
    assert_eq!((ending.stderr.trim(), ending.signal), ("caught SIGTERM", Some(libc::SIGTERM)));
}

#[cfg(target_os = "linux")]
#[test]
fn the_relay_takes_none_of_the_programs_signals() {
    passes_in_child(|| {
        let signals = StopSignals::new().unwrap();
        // After forwarding a signal, the thread is sure to have set its name and its mask.
        raise(libc::SIGTERM);
        signals.wait(Caller::thread_for(LONG)).unwrap();
        let statuses = std::fs::read_dir("/proc/self/task").unwrap().flatten();
        let relay = (statuses
            .flat_map(|thread| std::fs::read_to_string(thread.path().join("status"))))
        .find(|status| status.contains("cokern-signals"))
        .unwrap();
        let mask = relay.lines().find_map(|line| line.strip_prefix("SigBlk:\t")).unwrap();
        assert_ne!(u64::from_str_radix(mask, 16).unwrap() & 1 << (libc::SIGUSR1 - 1), 0);
    });
}

#[test]
fn the_child_of_a_fork_can_still_be_stopped() {
    passes_in_child(|| {
        let (_signals, mut status) = (StopSignals::new().unwrap(), 0);
        // SAFETY: the child makes only calls that are safe after a fork.
        unsafe {
            match libc::fork() {
                0 => libc::_exit(libc::raise(libc::SIGTERM)),
                child => libc::waitpid(child, &mut status, 0),
            };
        }
        assert_eq!(libc::WTERMSIG(status), libc::SIGTERM);
    });
}

#[test]
fn the_child_of_a_fork_can_catch_a_signal_that_it_has_ignored() {
    passes_in_child(|| {
        let catch = || Signals::new([SignalKind::from_raw(libc::SIGWINCH)]).unwrap();
        let (_signals, mut status) = (catch(), 0);
        // SAFETY: no other thread holds a lock, and glibc's allocator works after a fork.
        unsafe {
            match libc::fork() {
                0 => {
                    libc::raise(libc::SIGWINCH);
                    let signals = catch();
                    libc::raise(libc::SIGWINCH);
                    libc::_exit(signals.wait(Caller::thread_for(LONG)).is_err().into())
                }
                child => libc::waitpid(child, &mut status, 0),
            };
        }
        assert_eq!(status, 0);
    });
}

#[test]
fn any_signal_is_kept_between_waits_and_a_flood_hides_no_other() {
    passes_in_child(|| {
        let late = cfg_select! {
            target_os = "linux" => libc::SIGRTMIN() + 3,
            _ => libc::SIGUSR2,
        };
        let (hangup, last) = (SignalKind::hangup(), SignalKind::from_raw(late));
        let (signals, witness) =
            (Signals::new([hangup, last]).unwrap(), Signals::new([last]).unwrap());
        let each = Signals::new([hangup]).unwrap();
        for _ in 0..100 {
            raise(libc::SIGHUP);
            assert_eq!(each.wait(Caller::thread_for(LONG)), Ok(hangup));
        }
        raise(last.as_raw_value());
        assert_eq!(witness.wait(Caller::thread_for(LONG)), Ok(last));
        let kept = [(); 3].map(|()| signals.try_wait());
        assert_eq!(kept, [Ok(hangup), Ok(last), Err(Error::WouldBlock)]);
        assert_eq!(hangup.to_string(), "SIGHUP");
    });
}

#[test]
fn a_signal_that_cannot_be_caught_is_refused_and_nothing_is_caught() {
    let ending = in_child(|| {
        for number in [libc::SIGKILL, libc::SIGSTOP, libc::SIGSEGV, 32, 0, -1, 1000] {
            let refused = Signals::new([SignalKind::hangup(), SignalKind::from_raw(number)]);
            assert_eq!(refused.unwrap_err(), Error::UncatchableSignal);
        }
        assert_eq!(Signals::new([]).unwrap_err(), Error::InvalidInput);
        // Each kind gets its handling back on its own.
        let stop = StopSignals::new().unwrap();
        drop(Signals::new([SignalKind::user_defined1(), SignalKind::terminate()]).unwrap());
        raise(libc::SIGTERM);
        stop.wait(Caller::thread_for(LONG)).unwrap();
        raise(libc::SIGUSR1);
    });
    assert_eq!(ending.signal, Some(libc::SIGUSR1), "{}", ending.stderr);
}

#[test]
fn a_select_takes_a_signal_only_if_its_case_wins() {
    passes_in_child(|| {
        let main = |cx: &cokern::Cx| {
            let (reload, stop) = (Signals::new([SignalKind::hangup()])?, StopSignals::new()?);
            cx.spawn(|_| [libc::SIGHUP, libc::SIGTERM].map(raise))?.detach();
            let next = || {
                select! { cx;
                    kind = signal(&reload) => kind.to_string(),
                    request = signal(&stop) => request.to_string(),
                }
            };
            cx.timeout(LONG, || Ok::<_, Error>([next()?, next()?]))
        };
        let mut heard = crate::backend::run(main).unwrap().unwrap();
        heard.sort();
        assert_eq!(heard, ["SIGHUP", "SIGTERM"]);
    });
}
