//! generator: the stackful generators under may.

use generator::Gn;
use harness::{Params, Sample, Stopwatch, three_frames_down};

pub fn switch<const DEEP: bool>(params: Params) -> Sample {
    let values = Gn::<()>::new_scoped_local(move |mut scope| {
        for value in 0..params.operations {
            if DEEP {
                three_frames_down(|| scope.yield_with(value));
            } else {
                scope.yield_with(value);
            }
        }
        // A generator's result is its last item.
        0
    });
    let stopwatch = Stopwatch::start();
    stopwatch.stop(values.sum())
}
