//! The sleep set and the sleep list against a plain list, for the property test and the fuzzer.

#![allow(unsafe_code)]

use alloc::vec::Vec;
use core::cell::Cell;

use intrusive_collections::{RBTreeLink, intrusive_adapter};

use super::*;
use crate::kernel::queues::sleep_list::{self, SleepList};

#[derive(Default)]
struct Sleeper {
    link: RBTreeLink,
    next: Cell<Option<NonNull<Sleeper>>>,
    deadline: Instant,
}

intrusive_adapter!(ByDeadline = UnsafeRef<Sleeper>: Sleeper { link => RBTreeLink });

impl KeyAdapter<'_> for ByDeadline {
    type Key = Instant;

    fn get_key(&self, sleeper: &Sleeper) -> Instant {
        sleeper.deadline
    }
}

impl sleep_list::Sleeper for Sleeper {
    fn link(&self) -> &Cell<Option<NonNull<Self>>> {
        &self.next
    }

    fn wake_time(&self) -> Instant {
        self.deadline
    }
}

/// Panics unless both behave like the model.
///
/// A step is an action below 5, a time and a pick.
pub fn check_sleep_set(steps: &[(u8, u64, usize)]) {
    let sleepers: Vec<_> = (steps.iter())
        .map(|step| Sleeper { deadline: Instant::from_nanos(step.1), ..Sleeper::default() })
        .collect();
    let (mut set, mut list) = (SleepSet::<Sleeper, _>::new(ByDeadline::NEW), SleepList::new());
    let mut model: Vec<&Sleeper> = Vec::new();
    for (index, &(action, time, pick)) in steps.iter().enumerate() {
        match action {
            0..3 => {
                // SAFETY: each is inserted once, and outlives the set.
                unsafe {
                    (set.insert((&sleepers[index]).into()), list.insert((&sleepers[index]).into()))
                };
                model.push(&sleepers[index]);
                model.sort_by_key(|sleeper| sleeper.deadline);
            }
            3 => {
                // Mostly a recent one; it may have left already.
                let sleeper = &sleepers[index.saturating_sub(pick % 12)];
                // SAFETY: it is alive.
                unsafe { (set.remove(sleeper.into()), list.remove(sleeper.into())) };
                model.retain(|other| !core::ptr::eq(*other, sleeper));
            }
            _ => {
                let now = Instant::from_nanos(time);
                let due = model.first().is_some_and(|first| first.deadline <= now);
                assert_eq!(
                    [set.pop_due(now), list.pop_due(now)],
                    [due.then(|| model.remove(0).into()); 2]
                );
            }
        }
        let next = model.first().map_or(Instant::NEVER, |first| first.deadline);
        assert_eq!([set.next_deadline(), list.next_deadline()], [next; 2]);
    }
}
