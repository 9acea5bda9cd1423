//! Seeded property tests, which hold each structure against a plain model.

#![allow(unsafe_code)]

use core::cell::Cell;
use core::num::NonZeroUsize;
use core::ptr::NonNull;
use std::collections::VecDeque;
use std::vec::Vec;

use proptest::collection::vec;
use proptest::test_runner::{Config, RngSeed};

use super::sleep_set::model::check_sleep_set;
use super::wait_set::model::check_wait_set;
use super::{Pace, Ranked, RunQueue};
use crate::base::Instant;
use crate::inspect::TaskId;
use crate::kernel::block::{Priority, TaskPtr};
use crate::stack::{Block, Stack};

proptest::proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(0xC0CE), failure_persistence: None, ..Config::default() })]

    #[test]
    fn both_sleep_sets_are_stably_sorted_lists(steps in vec((0..5u8, 0..12u64, 0..usize::MAX), 1..300)) {
        check_sleep_set(&steps);
    }

    #[test]
    fn the_wait_set_is_a_plain_list(steps in vec((0..4u8, 0..4u64, 1..8u8, 0..usize::MAX), 1..200)) {
        check_wait_set(&steps);
    }

    #[test]
    fn the_run_queue_is_a_deque(steps in vec((0..8u8, 0..100usize), 1..600)) {
        extern "C" fn never_called(_: *mut (), _: *mut ()) {}
        let block = || Stack::new(1).unwrap().into_block();
        let id = TaskId(NonZeroUsize::MIN);
        // SAFETY: each task is in at most one queue, never runs, and is released at the end.
        unsafe {
            let new = |_| TaskPtr::new(block(), NonNull::dangling(), id, Priority::Normal, never_called);
            let (mut idle, mut model) = (Vec::from_iter((0..100).map(new)), VecDeque::new());
            let queue = RunQueue::new();
            for (action, index) in steps {
                queue.look_ahead();
                match (action, idle.pop()) {
                    (0..4, Some(task)) => (queue.push(task), model.push_back(task)).0,
                    (4, Some(task)) => (queue.push_front(task), model.push_front(task)).0,
                    (5, Some(task)) if !model.is_empty() => {
                        model.push_back(task);
                        idle.extend(model.pop_front().inspect(|&first| assert_eq!(queue.rotate(task), Some(first))));
                    }
                    (_, task) => {
                        let expected = model.remove(index).or_else(|| model.pop_front());
                        assert_eq!(queue.remove(index), expected);
                        idle.extend(task.into_iter().chain(expected));
                    }
                }
                assert!(queue.iter().eq(model.iter().copied()));
            }
            idle.into_iter().chain(model).for_each(|task| drop(Block::from_raw(task.as_raw().cast())));
        }
    }

    #[test]
    fn no_priority_waits_longer_than_is_promised(has_work in vec((1..8u8, 1..40usize), 1..20)) {
        let (ranked, passed_over) = (Ranked::new([0, 1, 2]), [0, 0].map(Cell::new));
        for set in has_work.into_iter().flat_map(|(set, turns)| core::iter::repeat_n(set, turns)) {
            let served = ranked.serve(|&rank| (set >> rank & 1 == 1).then_some(rank)).unwrap();
            for (rank, most) in [(0, 15), (1, 3)] {
                passed_over[rank].update(|turns| if set >> rank & 1 == 1 && served != rank { turns + 1 } else { 0 });
                assert!(passed_over[rank].get() <= most);
            }
        }
    }

    #[test]
    fn a_poll_comes_within_128_units_and_at_the_first_reading_after_5_ms(nanos in vec(0..200_000u64, 1..2_000)) {
        let (pace, mut now, mut polled_at, mut units) = (Pace::new(), 0, 0, 0);
        for step in nanos {
            (now, units) = (now + step * step / 200_000, units + 1);
            if pace.spend() {
                assert!(units <= 2 * 128);
            } else if pace.renew(Instant::from_nanos(now), Instant::NEVER, Pace::LONGEST_STRIDE) {
                assert!(units <= 128 && now - polled_at < 5_000_000);
            } else {
                pace.polled(Instant::from_nanos(now), Instant::NEVER);
                (polled_at, units) = (now, 0);
            }
        }
    }
}
