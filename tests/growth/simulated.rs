//! Simulations with many of one thing.

use std::time::Duration;

use cokern::kernel::Priority;
use cokern::net::{TcpListener, TcpStream, UdpSocket};
use cokern::{Cx, Result};
use cokern_mock::{Faults, Schedule, Sim, Simulation};
use cokern_os::sync::{Caller, bounded};
use cokern_os::{fs, unblock};

const TICK: Duration = Duration::from_millis(1);
const HOUR: Duration = Duration::from_secs(3600);

/// They are all ready at once, each joins the one before, and they still wait when the test returns.
fn tasks(sim: &Sim, count: usize) {
    sim.host("host", move |cx| {
        let first = cx.task().priority(Priority::High).spawn(|cx| _ = cx.sleep(HOUR)).unwrap();
        let join =
            |last: cokern::JoinHandle<()>| move |cx: &Cx| drop((cx.yield_now(), last.join(cx)));
        (0..count).fold(first, |last, _| cx.spawn(join(last)).unwrap()).join(cx)
    });
    sim.sleep(TICK);
}

/// Each has a timer of its own, and asks one server by name.
fn hosts(sim: &Sim, count: usize) {
    sim.host("server", |cx| {
        TcpListener::bind(cx, "0.0.0.0:1")?.incoming().try_for_each(|it| it?.write_all(b"!"))
    });
    let ask = |cx: &Cx, index| {
        cx.sleep(TICK * index).and(TcpStream::connect(cx, "server:1")?.read_exact(&mut [0]))
    };
    let all = Vec::from_iter(
        (0..count as u32).map(|index| sim.host(&index.to_string(), move |cx| ask(cx, index))),
    );
    all.into_iter().for_each(|host| sim.join(host).unwrap());
}

fn sockets(sim: &Sim, count: usize) {
    let open_all = move |cx: &Cx| -> Result<_> {
        let listener = TcpListener::bind(cx, "0.0.0.0:1")?;
        let open = |_| {
            Ok((
                UdpSocket::bind(cx, "0.0.0.0:0")?,
                TcpStream::connect(cx, "host:1")?,
                listener.accept()?,
            ))
        };
        (0..count).map(open).collect::<Result<Vec<_>>>().map(drop)
    };
    sim.join(sim.host("host", open_all)).unwrap();
}

/// Each start leaves a socket, a helper thread and a file.
fn restarts(sim: &Sim, count: usize) {
    sim.server("server", |cx| {
        unblock(cx, || ()).and(fs::write(cx, format!("{:?}", cx.now()), "x"))?;
        TcpListener::bind(cx, "0.0.0.0:1")?.accept().map(drop)
    });
    for _ in 0..count {
        sim.sleep(TICK);
        sim.power_cut("server");
        sim.restart("server");
    }
}

/// A task that blocks its thread again and again, while many others there are ready.
fn blocks(sim: &Sim, count: usize) {
    sim.join(sim.host("host", move |cx| {
        let (_sender, receiver) = bounded::<()>(0);
        (0..count).for_each(|_| cx.spawn(|_| ()).unwrap().detach());
        (0..count).for_each(|_| _ = receiver.recv(Caller::thread_for(TICK)));
    }));
}

/// A host that keeps spawning tasks, and is paused while an old one is ready.
fn pauses(sim: &Sim, count: usize) {
    sim.host("host", move |cx| {
        (0..count).try_for_each(|_| cx.spawn(|_| ())?.wait(cx).and(cx.sleep(TICK)))
    });
    for _ in 0..count {
        sim.pause("host");
        sim.sleep(TICK);
        sim.resume("host");
        sim.pause("host");
        sim.resume("host");
        sim.sleep(Duration::ZERO);
    }
}

fn partitions(sim: &Sim, count: usize) {
    let names = Vec::from_iter((0..(20 * count).isqrt()).map(|host| host.to_string()));
    names.iter().for_each(|name| _ = sim.address(name));
    names.iter().for_each(|name| sim.isolate(name));
}

/// Small writes wait behind a partition that outlasts their connection.
fn held(sim: &Sim, count: usize) {
    sim.host("server", |cx| {
        TcpListener::bind(cx, "0.0.0.0:1")?.accept().and_then(|_open| cx.sleep(HOUR))
    });
    let test = sim.clone();
    let write_all = move |cx: &Cx| {
        let stream = TcpStream::connect(cx, "server:1")?;
        test.partition("client", "server");
        (0..count).try_for_each(|_| stream.write_all(b"x").and(cx.sleep(TICK))).and(cx.sleep(HOUR))
    };
    sim.join(sim.host("client", write_all)).unwrap();
}

pub(crate) fn run(work: &str, count: usize) {
    let test = match work {
        "tasks" => tasks,
        "hosts" => hosts,
        "sockets" => sockets,
        "restarts" => restarts,
        "partitions" => partitions,
        "held" => held,
        "blocks" => blocks,
        "pauses" => pauses,
        _ => panic!("there is no work named {work:?}"),
    };
    for schedule in [Schedule::Random, Schedule::Pct { depth: 3 }] {
        let simulation = Simulation::new().runs(1).faults(Faults::none()).step_limit(u64::MAX);
        simulation.schedule(schedule).check(|sim| test(sim, count));
    }
}
