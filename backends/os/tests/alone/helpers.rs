use std::num::NonZeroUsize;
use std::sync::{Arc, Barrier, mpsc};
use std::time::Duration;

use cokern::{Cx, Error};
use cokern_os::{blocking, unblock, unblock_scoped};

use crate::support::passes_in_child;

const MOMENT: Duration = Duration::from_millis(5);

fn in_task<F: FnOnce(&Cx) + 'static>(f: F) {
    let bounded = |cx: &Cx| cx.timeout(Duration::from_secs(60), || cx.yield_now().map(|()| f(cx)));
    crate::backend::run(bounded).unwrap().unwrap();
}

#[test]
fn threads_grow_to_the_limit_and_end_when_idle() {
    passes_in_child(|| {
        in_task(|cx| {
            (0..50).for_each(|_| unblock(cx, || ()).unwrap());
            assert_eq!(blocking::threads(), 1);

            blocking::set_thread_limit(NonZeroUsize::new(4).unwrap());
            let barrier = Arc::new(Barrier::new(4));
            let tasks = [(); 40].map(|()| {
                let barrier = Arc::clone(&barrier);
                cx.spawn(move |cx| unblock(cx, move || (barrier.wait(), blocking::threads()).1))
            });
            assert_eq!(tasks.map(|task| task.unwrap().join(cx).unwrap()), [Ok(4); 40]);

            blocking::set_idle_timeout(MOMENT);
            while blocking::threads() > 0 {
                cx.sleep(MOMENT).unwrap();
            }
            assert_eq!(unblock(cx, || 1), Ok(1));
        })
    });
}

#[test]
fn work_that_is_given_up_before_its_start_never_runs() {
    passes_in_child(|| {
        in_task(|cx| {
            blocking::set_thread_limit(NonZeroUsize::MIN);
            let (release, released) = mpsc::channel();
            cx.spawn(|cx| unblock(cx, move || released.recv())).unwrap().detach();
            while blocking::threads() == 0 {
                cx.sleep(MOMENT).unwrap();
            }
            let (witness, mut ran) = (Arc::new(()), false);
            let held = Arc::clone(&witness);
            assert_eq!(cx.timeout(MOMENT, || unblock(cx, || held)), Err(Error::TimedOut));
            let borrowing = || unblock_scoped(cx, || ran = true);
            assert_eq!(cx.timeout(MOMENT, borrowing), Err(Error::TimedOut));
            assert_eq!(Arc::strong_count(&witness), 1);
            release.send(()).unwrap();
            unblock(cx, || ()).unwrap();
            assert!(!ran);
        })
    });
}

#[cfg(target_os = "linux")]
#[test]
fn with_no_thread_to_be_had_the_call_fails() {
    passes_in_child(|| {
        for call in [libc::SYS_clone, libc::SYS_clone3] {
            crate::linux::filter_syscall(call, None, libc::SECCOMP_RET_ERRNO | libc::ENOMEM as u32);
        }
        in_task(|cx| assert_eq!(unblock(cx, || ()), Err(Error::TooManyThreads)));
        assert_eq!(blocking::threads(), 0);
    });
}

#[cfg(unix)]
#[test]
fn the_child_of_a_fork_gets_helpers_of_its_own() {
    use crate::support::SUCCESS;
    passes_in_child(|| {
        let use_helper = || in_task(|cx| unblock(cx, || ()).unwrap());
        use_helper();
        // Wait until the helper is idle, so that the fork copies no lock that it holds.
        std::thread::sleep(Duration::from_millis(200));
        let mut status = 0;
        // SAFETY: the other threads are asleep, and hold no lock.
        unsafe {
            match libc::fork() {
                0 => libc::_exit(std::panic::catch_unwind(use_helper).map_or(1, |()| SUCCESS)),
                child => libc::waitpid(child, &mut status, 0),
            };
        }
        assert_eq!(libc::WEXITSTATUS(status), SUCCESS);
    });
}

#[test]
fn spare_threads_end_while_a_trickle_of_work_goes_on() {
    passes_in_child(|| {
        in_task(|cx| {
            let barrier = Barrier::new(16);
            cx.scope(|scope| {
                (0..16).for_each(|_| {
                    scope.spawn(|cx| unblock_scoped(cx, || barrier.wait())).unwrap().detach()
                })
            });
            blocking::set_idle_timeout(MOMENT * 200);
            while blocking::threads() > 2 {
                unblock(cx, || ()).and(cx.sleep(MOMENT / 5)).unwrap();
            }
        })
    });
}

#[test]
fn closures_that_wait_hold_up_neither_files_nor_names() {
    passes_in_child(|| {
        in_task(|cx| {
            blocking::set_thread_limit(NonZeroUsize::MIN);
            let (_release, released) = mpsc::channel::<()>();
            cx.spawn(|cx| unblock(cx, move || released.recv())).unwrap().detach();
            cx.sleep(MOMENT).unwrap();
            cokern_os::fs::read(cx, "Cargo.toml").unwrap();
            cokern::net::lookup_host(cx, "localhost:80").unwrap();
        })
    });
}
