//! Random programs on the mock poller, against the reference model.

#![no_main]

use cokern_fuzz::{Machine, Program};
use cokern_mock::Mock;

libfuzzer_sys::fuzz_target!(|program: Program| {
    let mock = Mock::new();
    let (machine, kernel) = Machine::new(mock.clone(), &mock, true, &program);
    machine.start(kernel.cx(), &program);
    machine.finish(kernel);
});
