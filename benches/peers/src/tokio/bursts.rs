//! Many tasks that are spawned before any is joined.

use harness::{Naps, Params, ProcessorTime, Resident, Sample, Subtree};
use tokio::runtime::Builder;
use tokio::task::{self, JoinHandle};
use tokio::time;

use super::run;

pub fn burst(params: Params) -> Sample {
    let spawn = |index| task::spawn(async move { index });
    run(&mut Builder::new_current_thread(), in_batches(params, spawn))
}

pub fn sleepers(params: Params) -> Sample {
    let mut naps = Naps::default();
    let spawn = move |index| {
        let nap = naps.draw();
        task::spawn(async move {
            time::sleep(nap).await;
            index
        })
    };
    run(Builder::new_current_thread().enable_time(), in_batches(params, spawn))
}

async fn in_batches(params: Params, mut spawn: impl FnMut(u64) -> JoinHandle<u64>) -> Sample {
    let time = ProcessorTime::start();
    let (mut tasks, mut sum) = (Vec::new(), 0);
    for batch in params.batches() {
        tasks.extend(batch.map(&mut spawn));
        sum += join_all(tasks.drain(..)).await;
    }
    time.stop(sum)
}

async fn join_all(tasks: impl IntoIterator<Item = JoinHandle<u64>>) -> u64 {
    let mut sum = 0;
    for task in tasks {
        sum += task.await.unwrap();
    }
    sum
}

pub fn skynet(params: Params) -> Sample {
    fn spawn(tree: Subtree) -> JoinHandle<u64> {
        // A leaf's future is of its own type, so that it has no room for ten handles.
        match tree.leaf() {
            Some(number) => task::spawn(async move { number }),
            None => task::spawn(async move { join_all(tree.children().map(spawn)).await }),
        }
    }
    run(&mut Builder::new_current_thread(), async move {
        let time = ProcessorTime::start();
        time.stop(spawn(Subtree::root(params.size)).await.unwrap())
    })
}

pub fn unstarted(params: Params) -> Sample {
    run(&mut Builder::new_current_thread(), async move {
        let resident = Resident::start();
        let tasks = Vec::from_iter((0..params.size).map(|index| task::spawn(async move { index })));
        let Sample { quantity, .. } = resident.stop(0);
        Sample { quantity, checksum: join_all(tasks).await }
    })
}
