//! Bare coroutines.

use cokern::{Coroutine, Resumed, Yielder};
use harness::{Params, Sample, Stopwatch, three_frames_down};

pub fn switch<const DEEP: bool>(params: Params) -> Sample {
    let count = move |yielder: &Yielder<(), u64>, ()| {
        for value in 0..params.operations {
            if DEEP {
                three_frames_down(move || yielder.suspend(value));
            } else {
                yielder.suspend(value);
            }
        }
    };
    let mut coroutine = Coroutine::new(count).unwrap();
    let stopwatch = Stopwatch::start();
    let mut sum = 0;
    while let Resumed::Yielded(value) = coroutine.resume(()).unwrap() {
        sum += value;
    }
    stopwatch.stop(sum)
}
