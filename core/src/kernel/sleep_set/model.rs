//! The sleep set against a plain list, for the property test and the fuzzer.

use alloc::vec::Vec;

use intrusive_collections::{RBTreeLink, intrusive_adapter};

use super::*;

#[derive(Default)]
struct Sleeper {
    link: RBTreeLink,
    deadline: Instant,
}

intrusive_adapter!(Adapter = UnsafeRef<Sleeper>: Sleeper { link => RBTreeLink });

impl KeyAdapter<'_> for Adapter {
    type Key = Instant;

    fn get_key(&self, sleeper: &Sleeper) -> Instant {
        sleeper.deadline
    }
}

/// Panics unless the set behaves like the list.
///
/// A step is an action below 5, a time and a pick.
pub fn check_sleep_set(steps: &[(u8, u64, usize)]) {
    let sleepers: Vec<_> = (steps.iter())
        .map(|step| Sleeper { deadline: Instant::from_nanos(step.1), ..Sleeper::default() })
        .collect();
    let mut set = SleepSet::<Sleeper, _>::new(Adapter::NEW);
    let mut model: Vec<&Sleeper> = Vec::new();
    for (index, &(action, time, pick)) in steps.iter().enumerate() {
        match action {
            0..3 => {
                // SAFETY: each is inserted once, and outlives the set.
                unsafe { set.insert((&sleepers[index]).into()) };
                model.push(&sleepers[index]);
                model.sort_by_key(|sleeper| sleeper.deadline);
            }
            3 => {
                // Mostly a recent one; it may have left already.
                let sleeper = &sleepers[index.saturating_sub(pick % 12)];
                // SAFETY: it is alive.
                unsafe { set.remove(sleeper.into()) };
                model.retain(|other| !core::ptr::eq(*other, sleeper));
            }
            _ => {
                let now = Instant::from_nanos(time);
                let due = model.first().is_some_and(|first| first.deadline <= now);
                assert_eq!(set.pop_due(now), due.then(|| model.remove(0).into()));
            }
        }
        assert_eq!(
            set.next_deadline(),
            model.first().map_or(Instant::NEVER, |first| first.deadline)
        );
    }
}

#[cfg(test)]
proptest::proptest! {
    #![proptest_config(crate::kernel::seeded())]

    #[test]
    fn behaves_like_a_stably_sorted_list(steps in proptest::collection::vec((0..5u8, 0..12u64, 0..usize::MAX), 1..300)) {
        check_sleep_set(&steps);
    }
}
