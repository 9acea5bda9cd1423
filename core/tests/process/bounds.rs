use cokern::coroutine::CoroutineBuilder;
use cokern::stack::{Bounds, bounds_holding, use_c_stacks};

use crate::support::passes_in_child;

/// An address on a stack of `size` bytes whose coroutine has since ended, and its bounds until then.
fn visit_a_stack(size: usize) -> (usize, Bounds) {
    let body = |yielder: &cokern::Yielder<(), usize>, ()| {
        let local = 0_u8;
        yielder.suspend((&raw const local).addr());
    };
    let mut coroutine = CoroutineBuilder::new().stack_size(size).build(body).unwrap();
    let Ok(cokern::Resumed::Yielded(address)) = coroutine.resume(()) else { panic!() };
    let bounds = bounds_holding(address).unwrap();
    for inside in [bounds.stack.start, bounds.stack.end - 1] {
        assert_eq!(bounds_holding(inside).as_ref(), Some(&bounds));
    }
    assert_eq!(bounds_holding(bounds.stack.start - 1), None);
    (address, bounds)
}

#[test]
fn only_a_stack_in_use_has_bounds() {
    passes_in_child(|| {
        let (address, Bounds { stack, .. }) = visit_a_stack(256 << 10);
        assert!(stack.contains(&address) && (256 << 10..512 << 10).contains(&stack.len()));
        for elsewhere in [address, (&raw const address).addr(), 0, usize::MAX] {
            assert_eq!(bounds_holding(elsewhere), None);
        }
    });
}

#[test]
#[cfg(target_pointer_width = "64")]
fn a_small_stack_for_c_has_a_wide_guard() {
    passes_in_child(|| {
        use_c_stacks();
        assert_eq!(visit_a_stack(64 << 10).1.guard, 1 << 20);
    });
}

#[test]
fn the_first_stack_fixes_the_width_of_guards() {
    passes_in_child(|| {
        let guard = visit_a_stack(64 << 10).1.guard;
        use_c_stacks();
        assert_eq!(visit_a_stack(64 << 10).1.guard, guard);
    });
}
