//! Crashes, power cuts, pauses and sources.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use cokern::net::{TcpListener, TcpStream};
use cokern::poller::{Interest, Source};
use cokern::{Cx, Error, Instant, Result};
use cokern_mock::{Faults, Sim, Simulation};

use crate::support::{alone, ask, byte, echo, few, ms, outcomes, serve};

struct CountsDrops(Rc<Cell<u32>>);

impl Drop for CountsDrops {
    fn drop(&mut self) {
        self.0.update(|count| count + 1);
    }
}

#[test]
fn a_crashed_host_runs_nothing_until_the_run_is_over() {
    let drops = Rc::new(Cell::new(0));
    few().check(|sim| {
        let (before, theirs) = (drops.get(), Rc::clone(&drops));
        sim.server("server", move |cx| {
            let _guard = CountsDrops(Rc::clone(&theirs));
            _ = cx.shield(|| cx.sleep(ms(200)));
            panic!("nobody should hear this")
        });
        sim.sleep(ms(100));
        sim.restart("server");
        sim.sleep(ms(100));
        sim.power_cut("server");
        sim.sleep(ms(1_000));
        assert_eq!(drops.get(), before);
    });
    assert_eq!(drops.get(), 2 * 50, "each run frees what its hosts held");
}

#[test]
fn a_random_crash_stops_the_task_in_its_send() {
    for faults in [Faults::none().crashes(1.0), Faults::none().power_cuts(1.0)] {
        let replies = outcomes(few().faults(faults), |sim| {
            sim.server("server", |cx| {
                serve(cx, |_, stream| stream.write_all(b"!").map(|()| panic!("it went on")))
            });
            alone(sim, |cx| Ok(byte(&TcpStream::connect(cx, "server:1")?).is_ok()))
        });
        assert_eq!(replies, [false, true]);
    }
}

/// What a client sees that has sent `request`, and waits for a second byte when the server goes `down`.
fn second_byte(sim: &Sim, request: &'static [u8], down: fn(&Sim)) -> Result<u8> {
    sim.server("server", |cx| {
        serve(cx, |cx, stream| stream.write_all(b"1").and(cx.sleep(ms(60_000))))
    });
    let client = sim.host("client", |cx| {
        let stream = TcpStream::connect(cx, "server:1")?;
        stream.write_all(request).and(cx.sleep(ms(200))).and(byte(&stream))?;
        cx.timeout(ms(5_000), || byte(&stream))
    });
    sim.sleep(ms(100));
    down(sim);
    sim.join(client)
}

#[test]
fn a_crash_closes_connections_and_a_power_cut_leaves_them_silent() {
    let crash: fn(&Sim) = |sim| sim.crash("server");
    let cut: fn(&Sim) = |sim| {
        sim.power_cut("server");
        sim.restart("server");
    };
    let unheard: fn(&Sim) = |sim| {
        sim.isolate("server");
        sim.crash("server");
        sim.sleep(ms(500));
        sim.heal("server", "client");
    };
    few().check(|sim| assert_eq!(second_byte(sim, b"", crash), Err(Error::UnexpectedEof)));
    few().check(|sim| assert_eq!(second_byte(sim, b"unread", crash), Err(Error::ConnectionReset)));
    few().check(|sim| assert_eq!(second_byte(sim, b"", cut), Err(Error::TimedOut)));
    // An end is sent again, and a reset is not.
    few().check(|sim| assert_eq!(second_byte(sim, b"", unheard), Err(Error::UnexpectedEof)));
    few().check(|sim| assert_eq!(second_byte(sim, b"unread", unheard), Err(Error::TimedOut)));
}

#[test]
fn a_host_without_power_answers_only_once_it_is_back() {
    few().check(|sim| {
        sim.server("server", echo);
        let client = sim.host("client", |cx| -> Result<_> {
            let old =
                TcpStream::connect(cx, "server:1").and_then(|it| cx.sleep(ms(200)).map(|()| it))?;
            Ok((
                ask(&old, 1),
                cx.now() >= Instant::ZERO + ms(1_100),
                ask(&TcpStream::connect(cx, "server:1")?, 2),
            ))
        });
        sim.sleep(ms(100));
        sim.power_cut("server");
        sim.sleep(ms(1_000));
        sim.restart("server");
        assert_eq!(sim.join(client), Ok((Err(Error::ConnectionReset), true, Ok(2))));
        sim.crash("server");
        let refusal = alone(sim, |cx| Ok(TcpStream::connect(cx, "server:1").unwrap_err()));
        assert_eq!(refusal, Error::ConnectionRefused);
    });
}

#[test]
fn a_paused_host_takes_connections_and_data_but_runs_nothing() {
    few().check(|sim| {
        let server = sim.host("server", |cx| -> Result<_> {
            let listener = TcpListener::bind(cx, "0.0.0.0:1")?;
            cx.sleep(ms(10))?;
            Ok((cx.now(), byte(&listener.accept()?.0)?))
        });
        sim.sleep(ms(5));
        sim.pause("server");
        alone(sim, |cx| TcpStream::connect(cx, "server:1")?.write_all(&[7]));
        sim.sleep(Instant::ZERO + ms(3_000) - sim.now());
        assert!(!server.is_finished());
        sim.resume("server");
        assert_eq!(sim.join(server), Ok((Instant::ZERO + ms(3_000), 7)));
    });
}

#[test]
fn random_pauses_end_by_themselves() {
    let slow = outcomes(few().faults(Faults::none().pauses(0.5)), |sim| {
        sim.server("server", echo);
        assert_eq!(alone(sim, |cx| ask(&TcpStream::connect(cx, "server:1")?, 3)), 3);
        sim.now() > Instant::ZERO + ms(100)
    });
    assert_eq!(slow, [false, true]);
}

#[test]
fn the_end_of_a_random_outage_leaves_the_tests_own_alone() {
    few().faults(Faults::none().pauses(1.0)).check(|sim| {
        sim.server("server", echo);
        let client = sim.host("client", |cx| ask(&TcpStream::connect(cx, "server:1")?, 3));
        sim.sleep(ms(40));
        sim.pause("server");
        sim.sleep(ms(20));
        let was_finished = client.is_finished();
        sim.sleep(ms(60_000));
        assert_eq!(client.is_finished(), was_finished);
    });
}

const BUTTON: Source = Source(7);

#[test]
fn a_source_is_ready_from_its_trigger_until_a_wait_has_seen_that() {
    let press = |cx: &Cx| {
        cx.timeout(ms(50), || cx.wait(BUTTON, Interest::READABLE)).map(|_| cx.now() - Instant::ZERO)
    };
    few().check(|sim| {
        let chip = sim.host("chip", move |cx| [(); 3].map(|()| press(cx)));
        let other = sim.host("other", press);
        sim.trigger("chip", BUTTON, Interest::READABLE);
        let device = sim.clone();
        alone(sim, move |cx| {
            cx.sleep(ms(20)).map(|()| device.trigger("chip", BUTTON, Interest::READABLE))
        });
        sim.trigger("chip", BUTTON, Interest::WRITABLE);
        assert_eq!(sim.join(chip), [Ok(ms(0)), Ok(ms(20)), Err(Error::TimedOut)]);
        assert_eq!(sim.join(other), Err(Error::TimedOut));
    });
}

#[test]
fn hosts_have_as_much_stack_as_a_main_thread() {
    const BYTES: usize = if usize::BITS < 64 { 400 << 10 } else { 3 << 20 };
    few().runs(2).check(|sim| {
        assert_eq!(alone(sim, |_| Ok(std::hint::black_box(&mut [0_u8; BYTES]).len())), BYTES)
    });
}

#[test]
fn random_bytes_come_from_the_seed_and_differ_by_start() {
    let draw = |cx: &Cx| {
        let mut bytes = [[0; 16]; 2];
        assert!(cx.fill_random(&mut bytes[0]).is_ok() && cokern_mock::fill_random(&mut bytes[1]));
        Ok(bytes)
    };
    let search = |simulation: Simulation| {
        let all = RefCell::new(Vec::new());
        simulation.check(|sim| {
            let mut own = [0; 16];
            assert!(cokern_mock::fill_random(&mut own));
            let drawn = [alone(sim, draw), alone(sim, draw)].concat();
            all.borrow_mut().extend(drawn.into_iter().chain([own]));
        });
        all.into_inner()
    };
    let distinct = |all: Vec<_>| std::collections::BTreeSet::from_iter(all).len();
    assert_eq!(search(few()), search(few()));
    assert_eq!(distinct(search(few())), 5 * 50);
    assert_eq!(
        distinct(search(few().schedule(cokern_mock::Schedule::Exhaustive { reorderings: 0 }))),
        5
    );
    assert!(!cokern_mock::fill_random(&mut [0]));
}
