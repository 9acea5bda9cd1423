//! Several cores on a host, helper threads and signals.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::thread;

use cokern::net::{BindOptions, TcpListener, TcpStream};
use cokern::{Cx, Error, Failure, Instant, Kernel, Result};
use cokern_mock::{Cause, Faults, Mock, Sim};
use cokern_os::runtime::Pool;
use cokern_os::sync::{Caller, Mutex, bounded};
use cokern_os::{Runtime, SignalKind, StopSignals, unblock, unblock_scoped};

use crate::support::{alone, ask, assert_has, fails, few, ms, outcomes};

fn runtime() -> Runtime {
    Runtime::builder().start(|| -> Result<Mock> { unreachable!("a real poller") }).unwrap()
}

/// Answers each byte with the number of its core, 100 ms later. Returns how many tasks it had to cancel.
fn server(_: &Cx) -> Result<usize, Box<dyn std::error::Error>> {
    let (signals, runtime) = (StopSignals::new()?, runtime());
    for core in 0..runtime.cores() {
        let handle = runtime.handle().clone();
        let answer = move |cx: &Cx, stream: TcpStream| -> Result<()> {
            while stream.read_next_request(&mut [0])? > 0 {
                cx.sleep(ms(100)).and(stream.write_all(&[handle.current_core().unwrap() as u8]))?;
            }
            Ok(())
        };
        let listen = move |cx: &Cx| -> Result<()> {
            let mut options = BindOptions::default();
            options.reuse_port = true;
            for stream in TcpListener::bind_with(cx, "0.0.0.0:1", &options)?.incoming() {
                let (answer, stream) = (answer.clone(), stream?);
                cx.spawn(move |cx| answer(cx, stream))?.detach();
            }
            Ok(())
        };
        runtime.job().core(core).spawn(listen)?.detach();
    }
    signals.wait(Caller::thread())?;
    Ok(runtime.drain(ms(10_000))?.cancelled)
}

fn two_requests(sim: &Sim) -> cokern_mock::Host<[Result<u8>; 2]> {
    sim.host("client", |cx| {
        let request = |cx: &Cx| ask(&TcpStream::connect(cx, "server:1")?, 0);
        [cx.spawn(request), cx.spawn(request)].map(|task| task.unwrap().join(cx).unwrap())
    })
}

#[test]
fn a_server_on_two_cores_drains_on_a_signal() {
    few().twice().check(|sim| {
        let (server, client) = (sim.host("server", server), two_requests(sim));
        sim.sleep(ms(50));
        sim.signal("server", SignalKind::terminate());
        assert!(matches!(sim.join(client), [Ok(0), Ok(1)] | [Ok(1), Ok(0)]));
        assert_eq!(sim.join_within(server, ms(100)).unwrap(), 0);
    });
}

#[test]
fn it_also_ends_when_the_test_returns_and_dies_of_another_signal_or_at_random() {
    few().check(|sim| drop((sim.host("server", server), sim.join(two_requests(sim)))));
    few().check(|sim| {
        let (_, client) = (sim.host("server", server), two_requests(sim));
        sim.sleep(ms(50));
        sim.signal("server", SignalKind::hangup());
        assert_eq!(sim.join(client), [Err(Error::UnexpectedEof); 2]);
    });
    few().faults(Faults::all().crashes(0.3).pauses(0.3)).check(|sim| {
        sim.server("server", server);
        _ = sim.join(two_requests(sim));
        sim.stop_faults();
        assert!(sim.join(two_requests(sim)).iter().all(Result::is_ok));
    });
}

#[test]
fn jobs_are_stolen_bounded_cancelled_and_reported_as_on_real_cores() {
    let cores = outcomes(few().twice(), |sim| {
        alone(sim, |cx| {
            let runtime = runtime();
            let (pool, handle) = (Pool::new(&runtime, 2), runtime.handle().clone());
            let jobs =
                Vec::from_iter((0..6).map(|_| pool.submit(cx, |cx| cx.sleep(ms(10))).unwrap()));
            jobs.into_iter().try_for_each(|job| job.join(cx).unwrap())?;
            assert_eq!(cx.now(), Instant::ZERO + ms(30));

            let many = Vec::from_iter(
                (0..100).map(|_| runtime.job().core(1).spawn(|cx| cx.sleep(ms(60_000))).unwrap()),
            );
            many.iter().for_each(|job| job.cancel());
            assert!(many.into_iter().all(|job| job.join(cx).unwrap() == Err(Error::Cancelled)));

            let core = runtime.spawn(move |_| handle.current_core()).unwrap().join(cx).unwrap();
            runtime
                .job()
                .name("slow")
                .spawn(|cx| cx.shield(|| cx.sleep(ms(500))))
                .unwrap()
                .detach();
            let error = runtime.shutdown(ms(100)).unwrap_err();
            assert_eq!(Vec::from_iter(error.stragglers().map(|task| &task.name)), ["slow"]);
            Ok(core)
        })
    });
    assert!(cores.iter().all(Option::is_some));
}

#[test]
fn a_core_that_is_never_idle_still_takes_jobs() {
    few().runs(10).check(|sim| {
        alone(sim, |cx| {
            let runtime = runtime();
            let spin = |cx: &Cx| while cx.checkpoint("spin").is_ok() {};
            runtime.job().core(0).spawn(spin).unwrap().detach();
            cx.sleep(ms(1))?;
            runtime.job().core(0).spawn(|_| ()).unwrap().wait(cx)
        });
    });
}

#[test]
fn kernels_of_ones_own_give_their_stack_size() {
    few().runs(1).check(|sim| {
        alone(sim, |cx| {
            let large =
                |_| Result::<_>::Ok(Kernel::builder(Mock::new()).stack_size(4 << 20).build());
            let runtime = Runtime::builder().cores(1).start_with(large)?;
            runtime.spawn(|_| std::hint::black_box(&mut [0_u8; 1 << 20]).len()).unwrap().wait(cx)
        });
    });
}

#[test]
fn a_task_that_blocks_its_thread_holds_up_the_others_there_and_no_one_else() {
    let wait_for = |other_core: bool| {
        move |cx: &Cx| -> Result<u8, Failure> {
            let (runtime, (sender, receiver)) = (runtime(), bounded(1));
            let send = move |cx: &Cx| cx.sleep(ms(1)).map(|()| sender.try_send(7).is_ok());
            if other_core {
                runtime.spawn(send)?.detach()
            } else {
                cx.spawn(send)?.detach()
            }
            assert_eq!(receiver.recv(Caller::thread_for(ms(1) / 2)), Err(Error::TimedOut));
            Ok(receiver.recv(Caller::thread())?)
        }
    };
    few().check(|sim| assert_eq!(sim.join(sim.host("app", wait_for(true))).unwrap(), 7));
    let report = fails(Cause::Deadlock, |sim| drop(sim.join(sim.host("app", wait_for(false)))));
    assert_has(report.message(), "task 'main' on host 'app' waits in Receiver::recv");
}

#[test]
fn unblock_runs_on_the_simulators_thread_in_any_order() {
    let orders = outcomes(few().twice(), |sim| {
        let own = thread::current().id();
        alone(sim, move |cx| {
            let log = Arc::new(Mutex::new(Vec::new()));
            let push = |number| {
                let log = Arc::clone(&log);
                move |cx: &Cx| {
                    unblock(cx, move || log.lock(Caller::thread()).map(|mut log| log.push(number)))
                }
            };
            for task in [cx.spawn(push(1))?, cx.spawn(push(2))?] {
                task.join(cx).unwrap()??;
            }
            assert_eq!(unblock_scoped(cx, || thread::current().id())?, own);
            Ok(log.lock(cx)?.clone())
        })
    });
    assert_eq!(orders, [[1, 2], [2, 1]]);
}

#[test]
fn a_crash_stops_every_core_and_helper() {
    few().check(|sim| {
        let (ticks, (_sender, never)) = (Arc::new(AtomicU32::new(0)), bounded::<()>(0));
        let theirs = Arc::clone(&ticks);
        sim.host("app", move |cx| {
            let runtime = runtime();
            let tick = move |cx: &Cx| {
                while cx.sleep(ms(10)).is_ok() {
                    theirs.fetch_add(1, Relaxed);
                }
            };
            runtime.spawn(tick).unwrap().detach();
            unblock_scoped(cx, || never.recv(Caller::thread()))
        });
        sim.sleep(ms(35));
        sim.crash("app");
        sim.sleep(ms(100));
        assert_eq!(ticks.load(Relaxed), 3);
    });
}

#[test]
fn a_report_names_the_core_of_a_job_that_panics_and_a_runtime_that_is_leaked() {
    let report = fails(Cause::Panic, |sim| {
        sim.host("app", |cx| {
            runtime().job().core(1).name("resize").spawn(|_| panic!("boom")).unwrap().wait(cx)
        });
    });
    assert_has(
        report.message(),
        "task 'core-1/resize#1' on host 'app' panicked at backends/mock/tests/",
    );
    let report = fails(Cause::Leak, |sim| drop(sim.host("app", |_| std::mem::forget(runtime()))));
    assert_has(report.message(), "'core-0/loop#1'");
    few().check(|sim| drop(alone(sim, |_| Ok(runtime()))));
}

#[test]
fn a_thread_that_ignores_errors_is_a_leak_and_hangs_nothing() {
    let deaf = |sim: &Sim| {
        let (sender, receiver) = bounded::<()>(0);
        sim.host(
            "app",
            move |_| while (&sender, receiver.recv(Caller::thread_for(ms(100)))).1.is_err() {},
        );
        sim.sleep(ms(1));
    };
    few().runs(2).check(|sim| (deaf(sim), sim.crash("app")).1);
    assert_has(fails(Cause::Leak, deaf).message(), "did not end");
}
