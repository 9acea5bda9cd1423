//! Each side of a switch keeps its own callee-saved registers.

mod probe;

use std::hint::black_box;

use crate::fiber::{Fiber, stack, with_fiber};

#[test]
fn every_callee_saved_register_survives() {
    let body = |fiber: &Fiber, _| {
        for round in 0..100 {
            assert_eq!(probe::changed_by(0x5000 + round, &|| _ = fiber.suspend(0)), 0);
        }
    };
    with_fiber(&mut stack(), body, |fiber| {
        for round in 0..=100 {
            assert_eq!(probe::changed_by(0x9000 + round, &|| _ = fiber.resume(0)), 0);
        }
    });
}

#[test]
fn the_probe_notices_a_changed_register() {
    assert_ne!(probe::changed_by_vandal(1), 0);
}

#[test]
fn values_that_are_live_across_an_inlined_switch_survive() {
    #[inline(always)]
    fn churn(seed: usize, switch: impl Fn()) -> ([usize; 14], [f64; 14]) {
        let mut integers: [usize; 14] = std::array::from_fn(|i| black_box(seed + i));
        let mut floats = integers.map(|n| n as f64);
        for _ in 0..50 {
            switch();
            integers = integers.map(|n| n.wrapping_mul(31) ^ n >> 3);
            floats = floats.map(|x| x * 1.5 + 1.0);
        }
        (integers, floats)
    }
    let body = |fiber: &Fiber, _| assert_eq!(churn(1, || _ = fiber.suspend(0)), churn(1, || ()));
    with_fiber(&mut stack(), body, |fiber| {
        assert_eq!(churn(99, || _ = fiber.resume(0)), churn(99, || ()));
        fiber.resume(0);
    });
}
