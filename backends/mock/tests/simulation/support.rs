use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::time::Duration;

use cokern::net::{TcpListener, TcpStream};
use cokern::{Cx, Result};
use cokern_mock::{Cause, Report, Sim, Simulation};

pub(crate) fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

pub(crate) fn few() -> Simulation {
    Simulation::new().runs(50)
}

#[track_caller]
pub(crate) fn fails(cause: Cause, test: impl Fn(&Sim)) -> Report {
    let report = Simulation::new().run(test).expect_err("no run failed");
    assert_eq!(report.cause(), cause, "{report}");
    report
}

#[track_caller]
pub(crate) fn assert_has(text: impl ToString, part: &str) {
    let text = text.to_string();
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}

/// All that `test` returns in the runs of `simulation`, in order and once each.
pub(crate) fn outcomes<T: Ord>(simulation: Simulation, test: impl Fn(&Sim) -> T) -> Vec<T> {
    let seen = RefCell::new(BTreeSet::new());
    simulation.check(|sim| {
        let outcome = test(sim);
        seen.borrow_mut().insert(outcome);
    });
    seen.into_inner().into_iter().collect()
}

/// Runs `count` copies of `body` at once.
pub(crate) fn together(cx: &Cx, count: usize, body: impl Fn(&Cx, usize) -> Result<()>) {
    cx.scope(|scope| {
        for index in 0..count {
            let body = &body;
            scope.spawn(move |cx| body(cx, index)).unwrap().detach();
        }
    });
}

/// Runs `main` on a host of its own.
pub(crate) fn alone<T: 'static>(sim: &Sim, main: impl FnOnce(&Cx) -> Result<T> + 'static) -> T {
    sim.join(sim.host("app", main)).unwrap()
}

/// Gives each connection to port 1 a task.
pub(crate) fn serve(cx: &Cx, session: impl Fn(&Cx, &TcpStream) -> Result<()>) -> Result<()> {
    let (listener, session) = (TcpListener::bind(cx, "0.0.0.0:1")?, &session);
    cx.scope(|scope| {
        loop {
            let (stream, _) = listener.accept()?;
            scope.spawn(move |cx| session(cx, &stream))?.detach();
        }
    })
}

pub(crate) fn byte(stream: &TcpStream) -> Result<u8> {
    let mut byte = [0];
    stream.read_exact(&mut byte).map(|()| byte[0])
}

pub(crate) fn ask(stream: &TcpStream, request: u8) -> Result<u8> {
    stream.write_all(&[request])?;
    byte(stream)
}

pub(crate) fn echo(cx: &Cx) -> Result<()> {
    serve(cx, |_, stream| {
        loop {
            stream.write_all(&[byte(stream)?])?;
        }
    })
}

/// Two tasks add one to a counter. If `racy`, there is a switch point between a read and its write.
pub(crate) fn count_twice(sim: &Sim, racy: bool) {
    let total = alone(sim, move |cx| {
        let counter = Cell::new(0);
        together(cx, 2, |cx, _| {
            let before = counter.get();
            cx.checkpoint("think")?;
            counter.set(if racy { before } else { counter.get() } + 1);
            Ok(())
        });
        Ok(counter.get())
    });
    assert_eq!(total, 2);
}

pub(crate) fn race(sim: &Sim) {
    count_twice(sim, true);
}
