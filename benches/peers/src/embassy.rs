//! embassy: a stackless executor for firmware, with no timers or I/O attached. For reference.

use embassy_executor::raw::{Executor, TaskStorage};
use harness::{Counter, Laps, Params, Sample};

#[allow(unsafe_code, reason = "the safe executor never returns")]
pub fn yielding(params: Params) -> Sample {
    let executor: &Executor = Box::leak(Box::new(Executor::new(std::ptr::null_mut())));
    let (laps, ended) = (Laps::leak(params), Counter::leak());
    for storage in Vec::from_iter((0..params.size).map(|_| TaskStorage::new())).leak() {
        let task = storage.spawn(|| async {
            let mut runner = laps.enter();
            while runner.again() {
                embassy_futures::yield_now().await;
            }
            ended.add(1);
        });
        executor.spawner().spawn(task.expect("the storage is unused"));
    }
    while ended.get() < params.size {
        // SAFETY: No task polls the executor, so this call is not re-entered.
        unsafe { executor.poll() };
    }
    laps.sample()
}
