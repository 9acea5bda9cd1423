//! What must not allocate, and what must free all that it does.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use cokern::pool::Pool;
use cokern::{Error, channel, select};

use crate::support::{ms, run};

thread_local! {
    static MADE: Cell<usize> = const { Cell::new(0) };
    static FREED: Cell<usize> = const { Cell::new(0) };
    static EXHAUSTED: Cell<bool> = const { Cell::new(false) };
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: it only forwards to the system's allocator, or fails.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if EXHAUSTED.get() {
            return std::ptr::null_mut();
        }
        MADE.set(MADE.get() + 1);
        // SAFETY: as the caller promises.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        FREED.set(FREED.get() + 1);
        // SAFETY: as the caller promises.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[test]
fn channels_select_and_a_pool_allocate_nothing_once_warm() {
    run(|cx| {
        let pool = Pool::builder(4).preallocate(4).build(cx).unwrap();
        let (sender, receiver) = channel::bounded(1);
        let round = |n: u64| {
            let sender = sender.clone();
            let job = pool.submit(cx, move |cx| sender.send(cx, n).is_ok()).unwrap();
            (0..2).for_each(|_| drop(pool.submit(cx, |_| ()).unwrap()));
            assert!(job.join(cx).unwrap());
            assert_eq!(select!(cx; it = recv(&receiver) => it), Ok(Ok(n)));
        };
        round(0);
        let before = MADE.get();
        (0..1000).for_each(round);
        assert_eq!(MADE.get(), before);
    });
}

#[test]
fn a_pool_gives_its_memory_back_after_a_burst() {
    run(|cx| {
        let live = || MADE.get().wrapping_sub(FREED.get());
        let pool = Pool::new(cx, 200).unwrap();
        let burst = || {
            let submit = |_| pool.submit(cx, |cx| cx.sleep(ms(1))).unwrap();
            drop((0..1000).map(submit).collect::<Vec<_>>());
            cx.sleep(ms(5000)).unwrap();
        };
        let before = live();
        burst();
        // The kernel keeps a few of its own, for stacks.
        assert!(live() < before + 20, "{before} to {}", live());
    });
}

#[test]
fn a_channel_that_cannot_grow_hands_the_message_back() {
    let (sender, receiver) = channel::unbounded();
    sender.try_send(0).unwrap();
    EXHAUSTED.set(true);
    let refused = (1..).find_map(|n| sender.try_send(n).err());
    EXHAUSTED.set(false);
    let refused = refused.unwrap();
    assert_eq!(refused.error, Error::OutOfMemory);
    assert!(std::iter::from_fn(|| receiver.try_recv().ok()).eq(0..refused.value));
}
