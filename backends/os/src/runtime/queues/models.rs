//! Loom models of pushes that race with cores going to sleep. A lost wake-up shows as a deadlock.

use std::sync::Arc;
use std::task::Wake;

use loom::sync::Notify;
use loom::thread::{self, JoinHandle};

use super::{JobQueues, Placement};

struct CoreWaker(Notify);

impl Wake for CoreWaker {
    fn wake(self: Arc<Self>) {
        self.0.notify();
    }
}

/// Mimics `Worker::serve` until it gets an item or the queues close. It then stops, like a core
/// whose task never yields. If it `gets_busy`, it also stops after one attempt to sleep.
fn core(queues: &Arc<JobQueues<u32>>, core: usize, gets_busy: bool) -> JoinHandle<Option<u32>> {
    let (queues, waker) = (Arc::clone(queues), Arc::new(CoreWaker(Notify::new())));
    queues.set_waker(core, Arc::clone(&waker).into());
    thread::spawn(move || {
        let mut batch = Vec::new();
        while queues.collect(core, 1, &mut batch) {
            if let Some(item) = batch.pop().or_else(|| queues.steal(core)) {
                queues.wake_thief(core);
                return Some(item);
            }
            if queues.prepare_to_sleep(core) && !gets_busy {
                waker.0.wait();
            }
            queues.end_sleep(core);
            if gets_busy {
                queues.wake_thief(core);
                break;
            }
            thread::yield_now();
        }
        batch.pop()
    })
}

fn model(cores: usize, body: fn(&Arc<JobQueues<u32>>)) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound.get_or_insert(2);
    builder.check(move || body(&Arc::new(JobQueues::new(cores))));
}

fn push(queues: &JobQueues<u32>, core: usize, placement: Placement, item: u32) {
    queues.push(core, placement, item, |item| item).unwrap();
}

#[test]
fn an_urgent_item_wakes_its_core() {
    model(1, |queues| {
        let taker = core(queues, 0, false);
        push(queues, 0, Placement::Urgent, 1);
        assert_eq!(taker.join().unwrap(), Some(1));
    });
}

#[test]
fn a_pinned_item_wakes_its_core() {
    model(1, |queues| {
        let taker = core(queues, 0, false);
        push(queues, 0, Placement::Pinned, 1);
        assert_eq!(taker.join().unwrap(), Some(1));
    });
}

#[test]
fn an_item_on_a_busy_core_wakes_a_thief() {
    model(2, |queues| {
        let thief = core(queues, 1, false);
        push(queues, 0, Placement::Stealable, 1);
        assert_eq!(thief.join().unwrap(), Some(1));
    });
}

#[test]
fn two_items_find_two_thieves() {
    model(3, |queues| {
        let thieves = [1, 2].map(|index| core(queues, index, false));
        [1, 2].into_iter().for_each(|item| push(queues, 0, Placement::Stealable, item));
        assert_eq!(thieves.into_iter().flat_map(|thief| thief.join().unwrap()).sum::<u32>(), 3);
    });
}

#[test]
fn a_core_that_is_woken_but_gets_other_work_passes_the_item_on() {
    model(3, |queues| {
        let (busy, idle) = (core(queues, 1, true), core(queues, 2, false));
        push(queues, 0, Placement::Stealable, 1);
        if busy.join().unwrap().is_some() {
            queues.close();
            assert_eq!(idle.join().unwrap(), None);
        } else {
            assert_eq!(idle.join().unwrap(), Some(1));
        }
    });
}

#[test]
fn closing_wakes_a_core_and_loses_no_item() {
    model(3, |queues| {
        let (taker, shared) = (core(queues, 1, false), Arc::clone(queues));
        let pusher =
            thread::spawn(move || shared.push(0, Placement::Stealable, 1, |item| item).err());
        queues.close();
        let left = queues.drain(0);
        let ends = [taker, pusher].into_iter().flat_map(|thread| thread.join().unwrap());
        assert!(ends.chain(left).eq([1]));
    });
}
