//! The sleep set and the wait set, each against a plain list.

#![no_main]

use cokern::kernel::{check_sleep_set, check_wait_set};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let steps = bytes.as_chunks().0.iter();
    let sleep = |&[action, time, pick]: &[u8; 3]| (action % 5, time.into(), pick.into());
    let wait =
        |&[action, on, pick]: &[u8; 3]| (action % 4, (on / 32).into(), 1 + on % 7, pick.into());
    check_sleep_set(&Vec::from_iter(steps.clone().map(sleep)));
    check_wait_set(&Vec::from_iter(steps.map(wait)));
});
