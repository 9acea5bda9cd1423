//! corosensei: bare stackful coroutines.

use corosensei::{Coroutine, Yielder};
use harness::{Params, Sample, Stopwatch, three_frames_down};

pub fn switch<const DEEP: bool>(params: Params) -> Sample {
    let mut coroutine = Coroutine::new(move |yielder: &Yielder<(), u64>, ()| {
        for value in 0..params.operations {
            if DEEP {
                three_frames_down(move || yielder.suspend(value));
            } else {
                yielder.suspend(value);
            }
        }
    });
    let stopwatch = Stopwatch::start();
    let mut sum = 0;
    while let Some(value) = coroutine.resume(()).as_yield() {
        sum += value;
    }
    stopwatch.stop(sum)
}
