//! Every interleaving of posters with cores that go to sleep. An item that nobody takes shows as a
//! deadlock.

use std::sync::Arc;
use std::task::Wake;

use loom::sync::Notify;
use loom::thread::{self, JoinHandle};

use super::{Board, Kind};

struct Bell(Notify);

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        self.0.notify();
    }
}

/// Does as a worker does, until it has an item or the board closes. Like a task that never yields,
/// an item then keeps the core for good, and so does other work if the core `gets_busy`.
fn core(board: &Arc<Board<u32>>, core: usize, gets_busy: bool) -> JoinHandle<Option<u32>> {
    let (board, bell) = (Arc::clone(board), Arc::new(Bell(Notify::new())));
    board.attend(core, Arc::clone(&bell).into());
    thread::spawn(move || {
        let mut batch = Vec::new();
        while board.collect(core, true, &mut batch) {
            if let Some(item) = batch.pop().or_else(|| board.steal(core)) {
                board.recruit(core);
                return Some(item);
            }
            if board.fall_asleep(core) && !gets_busy {
                bell.0.wait();
            }
            board.wake_up(core);
            if gets_busy {
                board.recruit(core);
                break;
            }
            thread::yield_now();
        }
        batch.pop()
    })
}

fn model(cores: usize, body: fn(&Arc<Board<u32>>)) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound.get_or_insert(2);
    builder.check(move || body(&Arc::new(Board::new(cores))));
}

fn post(board: &Board<u32>, core: usize, kind: Kind, item: u32) {
    board.post(core, kind, item, |item| item).unwrap();
}

#[test]
fn a_bound_item_wakes_its_core() {
    model(1, |board| {
        let taker = core(board, 0, false);
        post(board, 0, Kind::Bound, 1);
        assert_eq!(taker.join().unwrap(), Some(1));
    });
}

#[test]
fn an_item_on_a_busy_core_wakes_a_thief() {
    model(2, |board| {
        let thief = core(board, 1, false);
        post(board, 0, Kind::Loose, 1);
        assert_eq!(thief.join().unwrap(), Some(1));
    });
}

#[test]
fn two_items_find_two_thieves() {
    model(3, |board| {
        let thieves = [1, 2].map(|index| core(board, index, false));
        [1, 2].into_iter().for_each(|item| post(board, 0, Kind::Loose, item));
        assert_eq!(thieves.into_iter().flat_map(|thief| thief.join().unwrap()).sum::<u32>(), 3);
    });
}

#[test]
fn a_core_that_is_woken_but_gets_other_work_passes_the_item_on() {
    model(3, |board| {
        let (busy, idle) = (core(board, 1, true), core(board, 2, false));
        post(board, 0, Kind::Loose, 1);
        if busy.join().unwrap().is_some() {
            board.close();
            assert_eq!(idle.join().unwrap(), None);
        } else {
            assert_eq!(idle.join().unwrap(), Some(1));
        }
    });
}

#[test]
fn closing_wakes_a_core_and_loses_no_item() {
    model(3, |board| {
        let (taker, shared) = (core(board, 1, false), Arc::clone(board));
        let poster = thread::spawn(move || shared.post(0, Kind::Loose, 1, |item| item).err());
        board.close();
        let left = board.drain(0);
        let ends = [taker, poster].into_iter().flat_map(|thread| thread.join().unwrap());
        assert!(ends.chain(left).eq([1]));
    });
}
