//! Random programs on the mock poller, against the reference model.

#![no_main]

use cokern::Kernel;
use cokern_fuzz::{Machine, Program};
use cokern_mock::Mock;

libfuzzer_sys::fuzz_target!(|program: Program| {
    let mock = Mock::new();
    let kernel = Kernel::new(mock.clone());
    Machine::start(kernel.cx(), &mock, true, &program).finish(kernel);
});
