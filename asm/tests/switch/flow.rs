//! Starting, passing messages, and finishing.

use std::hint::black_box;
use std::panic::catch_unwind;

use cokern_asm::{Context, STACK_ALIGN, stack_pointer};

use crate::fiber::{Fiber, pass, stack, with_fiber};

#[test]
fn messages_travel_both_ways_and_a_return_sends_null() {
    let body = |fiber: &Fiber, first| assert_eq!(fiber.suspend(fiber.suspend(first + 1) + 1), 30);
    with_fiber(&mut stack(), body, |fiber| {
        assert_eq!([10, 20, 30].map(|message| fiber.resume(message)), [11, 21, 0]);
    });
}

#[test]
fn a_stack_is_plain_memory_again_after_its_entry_returns() {
    let mut stack = stack();
    for round in 1..200 {
        let body = |fiber: &Fiber, n| _ = fiber.suspend(black_box([n; 100]).iter().sum());
        with_fiber(&mut stack, body, |fiber| {
            assert_eq!([fiber.resume(round), fiber.resume(0)], [100 * round, 0]);
        });
        let top = stack.len() - 8192;
        black_box(&mut stack[top..]).fill(round as u8);
    }
}

#[test]
fn a_fiber_nests_and_hands_over_to_a_context_that_is_not_its_parent() {
    let (inside, outside) = (Context::empty(), Context::empty());
    let outer = |_: &Fiber, _| {
        let inner = |_: &Fiber, n| assert_eq!(pass(&inside, &outside, n), 3);
        with_fiber(&mut stack(), inner, |fiber| assert_eq!(fiber.resume(2), 0));
    };
    with_fiber(&mut stack(), outer, |fiber| {
        assert_eq!(pass(&outside, &fiber.context, 1), 2);
        assert_eq!(pass(fiber.parent.context(), &inside, 3), 0);
    });
}

#[test]
fn the_entry_runs_aligned_inside_memory_at_any_offset() {
    #[cfg_attr(not(target_arch = "arm"), repr(align(16)))]
    struct Aligned(#[allow(dead_code)] u64);

    let mut memory = stack();
    for offset in 0..16 {
        let stack = &mut memory[offset..64 * 1024 + offset];
        let inside = stack.as_ptr().addr()..stack.as_ptr_range().end.addr();
        let body = |fiber: &Fiber, _| {
            assert!(inside.contains(&stack_pointer()));
            // The compiler trusts the ABI for this much alignment.
            fiber.suspend(std::ptr::from_ref(black_box(&Aligned(0))).addr());
        };
        with_fiber(stack, body, |fiber| {
            assert_eq!(fiber.resume(0) % STACK_ALIGN, 0);
            assert!(inside.contains(&fiber.context.stack_pointer()));
            fiber.resume(0);
        });
    }
}

#[test]
fn a_panic_is_caught_inside_a_stack() {
    let body = |fiber: &Fiber, _| {
        let payload = catch_unwind(|| std::panic::resume_unwind(Box::new(7_usize))).unwrap_err();
        fiber.suspend(*payload.downcast().unwrap());
    };
    with_fiber(&mut stack(), body, |fiber| assert_eq!([fiber.resume(0), fiber.resume(0)], [7, 0]));
}
