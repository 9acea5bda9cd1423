//! The types that span cores, on a simulated host.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use cokern::{Cx, Error, Result, select};
use cokern_mock::Simulation;
use cokern_os::sync::Semaphore;
use cokern_os::sync::{WaitGroup, bounded, broadcast, watch};

/// Three members say their number in a room, one at a time. Returns what each heard.
fn room(cx: &Cx) -> Result<Vec<Vec<u8>>> {
    let (room, open) = (broadcast::Sender::new(3), watch::Sender::new(false));
    let (turn, speaking) = (Arc::new(Semaphore::new(1)), Arc::new(WaitGroup::new()));
    let (report, reports) = bounded(0);
    for me in 0..3 {
        let (messages, room, open) = (room.subscribe(), room.clone(), open.subscribe());
        let (turn, work, report) = (Arc::clone(&turn), speaking.add_owned(), report.clone());
        let member = move |cx: &Cx| -> Result<()> {
            open.wait_for(cx, |&open| open)?;
            let permit = turn.acquire(cx)?;
            cx.sleep(Duration::from_secs(1))?;
            room.send(me)?;
            drop((permit, work));
            let mut heard = Some(Vec::from_iter(std::iter::from_fn(|| messages.recv(cx).ok())));
            select! { cx; sent = send(&report, &mut heard) => sent }?
        };
        cx.spawn(move |cx| member(cx).unwrap())?.detach();
    }
    open.send(true)?;
    speaking.wait(cx)?;
    room.close();
    (0..3).map(|_| select! { cx; heard = recv(&reports) => heard }?).collect()
}

#[test]
fn a_seed_decides_the_whole_run() {
    let search = || {
        let runs = RefCell::new(Vec::new());
        Simulation::new().seeds(0..100).check(|sim| {
            let host = sim.host("chat", room);
            let heard = sim.join(host).unwrap();
            assert!(heard.iter().all(|one| one.len() == 3 && *one == heard[0]));
            runs.borrow_mut().push(heard);
        });
        runs.into_inner()
    };
    let runs = search();
    assert_eq!(runs, search());
    assert!(BTreeSet::from_iter(runs).len() > 1);
}

#[test]
fn a_broadcast_reaches_another_host_before_time_passes() {
    Simulation::new().seeds(0..100).check(|sim| {
        let (sender, receiver) = broadcast::channel(1);
        let receiver = Arc::new(receiver);
        let listener = sim.host("listener", move |cx| {
            cx.timeout(Duration::from_secs(60), || receiver.recv(cx).map(|at| (at, cx.now())))
        });
        sim.host("speaker", move |cx| {
            cx.sleep(Duration::from_secs(1))?;
            sender.send(cx.now()).map_err(Error::from)
        });
        let (sent, received) = sim.join(listener).unwrap();
        assert!(received < sent + Duration::from_secs(30));
    });
}
