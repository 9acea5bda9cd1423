//! Many tasks that are spawned before any is joined.

use cokern::{Cx, JoinHandle};
use harness::{Naps, Params, ProcessorTime, Resident, Sample, Subtree};

use crate::tasks::run;

pub fn burst(params: Params) -> Sample {
    run(move |cx| in_batches(cx, params, |index| cx.spawn(move |_| index).unwrap()))
}

pub fn sleepers(params: Params) -> Sample {
    run(move |cx| {
        let mut naps = Naps::default();
        in_batches(cx, params, |index| {
            let nap = naps.draw();
            let sleeper = move |cx: &Cx| {
                cx.sleep(nap).unwrap();
                index
            };
            cx.spawn(sleeper).unwrap()
        })
    })
}

fn in_batches(cx: &Cx, params: Params, mut spawn: impl FnMut(u64) -> JoinHandle<u64>) -> Sample {
    let time = ProcessorTime::start();
    let (mut tasks, mut sum) = (Vec::new(), 0);
    for batch in params.batches() {
        tasks.extend(batch.map(&mut spawn));
        sum += join_all(cx, tasks.drain(..));
    }
    time.stop(sum)
}

fn join_all(cx: &Cx, tasks: impl IntoIterator<Item = JoinHandle<u64>>) -> u64 {
    tasks.into_iter().map(|task| task.join(cx).unwrap()).sum()
}

pub fn skynet(params: Params) -> Sample {
    fn sum(cx: &Cx, tree: Subtree) -> u64 {
        let spawn = |child| cx.spawn(move |cx| sum(cx, child)).unwrap();
        tree.leaf().unwrap_or_else(|| join_all(cx, tree.children().map(spawn)))
    }
    run(move |cx| {
        let time = ProcessorTime::start();
        time.stop(sum(cx, Subtree::root(params.size)))
    })
}

pub fn unstarted(params: Params) -> Sample {
    run(move |cx| {
        let resident = Resident::start();
        let tasks = Vec::from_iter((0..params.size).map(|index| cx.spawn(move |_| index).unwrap()));
        let Sample { quantity, .. } = resident.stop(0);
        Sample { quantity, checksum: join_all(cx, tasks) }
    })
}
