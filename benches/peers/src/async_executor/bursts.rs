//! Many tasks that are spawned before any is joined.

use async_executor::{LocalExecutor, Task};
use async_io::Timer;
use harness::{Naps, Params, ProcessorTime, Resident, Sample, Subtree};

use super::{Executor, run};

pub fn burst(params: Params) -> Sample {
    run(|executor| in_batches(params, move |index| executor.spawn(async move { index })))
}

pub fn sleepers(params: Params) -> Sample {
    let (executor, mut naps) = (LocalExecutor::new().leak(), Naps::default());
    let spawn = move |index| {
        let nap = naps.draw();
        executor.spawn(async move {
            Timer::after(nap).await;
            index
        })
    };
    // This `block_on` fires the timers itself, where the other would leave that to a thread.
    async_io::block_on(executor.run(executor.spawn(in_batches(params, spawn))))
}

async fn in_batches(params: Params, mut spawn: impl FnMut(u64) -> Task<u64>) -> Sample {
    let time = ProcessorTime::start();
    let (mut tasks, mut sum) = (Vec::new(), 0);
    for batch in params.batches() {
        tasks.extend(batch.map(&mut spawn));
        sum += join_all(tasks.drain(..)).await;
    }
    time.stop(sum)
}

async fn join_all(tasks: impl IntoIterator<Item = Task<u64>>) -> u64 {
    let mut sum = 0;
    for task in tasks {
        sum += task.await;
    }
    sum
}

pub fn skynet(params: Params) -> Sample {
    fn spawn(executor: Executor, tree: Subtree) -> Task<u64> {
        // A leaf's future is of its own type, so that it has no room for ten handles.
        match tree.leaf() {
            Some(number) => executor.spawn(async move { number }),
            None => executor.spawn(async move {
                join_all(tree.children().map(|child| spawn(executor, child))).await
            }),
        }
    }
    run(|executor| async move {
        let time = ProcessorTime::start();
        time.stop(spawn(executor, Subtree::root(params.size)).await)
    })
}

pub fn unstarted(params: Params) -> Sample {
    run(|executor| async move {
        let resident = Resident::start();
        let spawn = |index| executor.spawn(async move { index });
        let tasks = Vec::from_iter((0..params.size).map(spawn));
        let Sample { quantity, .. } = resident.stop(0);
        Sample { quantity, checksum: join_all(tasks).await }
    })
}
