//! Many tasks that are spawned before any is joined.

use harness::{Naps, Params, ProcessorTime, Resident, Sample, Subtree};
use may::coroutine::{self, Builder, JoinHandle};

use super::{go, run};

/// Runs the task at once, until it first waits. One that never does hands its stack to the next, so
/// [`most_tasks`](super::most_tasks) does not apply.
#[allow(unsafe_code, reason = "may has no safe spawn")]
fn go_now(task: impl FnOnce() -> u64 + Send + 'static) -> JoinHandle<u64> {
    // SAFETY: No task here holds a thread-local across a switch or comes near its stack's end.
    unsafe { Builder::new().spawn_local(task) }.unwrap()
}

pub fn burst(params: Params) -> Sample {
    run(move || in_batches(params, |index| go_now(move || index)))
}

pub fn sleepers(params: Params) -> Sample {
    run(move || {
        let mut naps = Naps::default();
        in_batches(params, |index| {
            let nap = naps.draw();
            go(move || {
                coroutine::sleep(nap);
                index
            })
        })
    })
}

fn in_batches(params: Params, mut spawn: impl FnMut(u64) -> JoinHandle<u64>) -> Sample {
    let time = ProcessorTime::start();
    let (mut tasks, mut sum) = (Vec::new(), 0);
    for batch in params.batches() {
        tasks.extend(batch.map(&mut spawn));
        sum += join_all(tasks.drain(..));
    }
    time.stop(sum)
}

fn join_all(tasks: impl IntoIterator<Item = JoinHandle<u64>>) -> u64 {
    tasks.into_iter().map(|task| task.join().unwrap()).sum()
}

pub fn skynet(params: Params) -> Sample {
    fn sum(tree: Subtree) -> u64 {
        let spawn = |child| go_now(move || sum(child));
        tree.leaf().unwrap_or_else(|| join_all(tree.children().map(spawn)))
    }
    run(move || {
        let time = ProcessorTime::start();
        time.stop(sum(Subtree::root(params.size)))
    })
}

pub fn unstarted(params: Params) -> Sample {
    // Stacks made in advance would not be counted.
    may::config().set_pool_capacity(1);
    run(move || {
        let resident = Resident::start();
        let tasks = Vec::from_iter((0..params.size).map(|index| go(move || index)));
        let Sample { quantity, .. } = resident.stop(0);
        Sample { quantity, checksum: join_all(tasks) }
    })
}
