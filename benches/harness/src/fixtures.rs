//! Small pieces of work and state that routines share.

use std::hint::black_box;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

/// A number shared by the tasks of one thread. It is `Sync`, for runtimes that demand it, but
/// costs no more than a `Cell`.
#[derive(Debug, Default)]
pub struct Counter(AtomicU64);

impl Counter {
    /// A zero that tasks can share without counting references.
    pub fn leak() -> &'static Self {
        Box::leak(Box::default())
    }

    #[inline]
    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }

    #[inline]
    pub fn set(&self, value: u64) {
        self.0.store(value, Relaxed);
    }

    #[inline]
    pub fn add(&self, amount: u64) {
        self.set(self.get() + amount);
    }
}

/// Durations spread evenly from 60 to 160 seconds, the same sequence in every language.
#[derive(Debug, Default)]
pub struct Timeouts(u64);

impl Timeouts {
    #[inline]
    pub fn draw(&mut self) -> Duration {
        Duration::from_micros(60_000_000 + draw_below(&mut self.0, 100_000_000))
    }
}

/// Whole milliseconds spread evenly from 1 to 50, the same sequence in every language.
#[derive(Debug, Default)]
pub struct Naps(u64);

impl Naps {
    #[inline]
    pub fn draw(&mut self) -> Duration {
        Duration::from_millis(1 + draw_below(&mut self.0, 50))
    }
}

#[inline]
fn draw_below(state: &mut u64, bound: u64) -> u64 {
    // Knuth's MMIX generator; only its high bits are good.
    *state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
    ((*state >> 32) * bound) >> 32
}

/// Computes for about a tenth of a millisecond, and returns `index`.
#[inline(never)]
pub fn crunch(index: u64) -> u64 {
    black_box(
        (0..100_000).fold(black_box(index), |state, _| (state ^ state >> 29).wrapping_mul(3)),
    );
    index
}

/// Calls `suspend` from the innermost of three real frames.
#[inline(always)]
pub fn three_frames_down(suspend: impl FnOnce()) {
    frame(|| frame(|| frame(suspend)));
}

#[inline(never)]
fn frame(inner: impl FnOnce()) {
    inner();
    // Keeps the call from becoming a jump.
    black_box(());
}

/// Writes to 100 KiB of the stack, and returns.
#[inline(never)]
pub fn touch_stack() {
    black_box(&mut [1u8; 100 << 10]);
}

/// A part of the tree of [`Routine::Skynet`](crate::Routine::Skynet).
#[derive(Clone, Copy, Debug)]
pub struct Subtree {
    first: u64,
    leaves: u64,
}

impl Subtree {
    /// The whole tree. `leaves` is a power of ten.
    pub fn root(leaves: u64) -> Self {
        Self { first: 0, leaves }
    }

    /// Its number, if it is a leaf.
    #[inline]
    pub fn leaf(self) -> Option<u64> {
        (self.leaves == 1).then_some(self.first)
    }

    #[inline]
    pub fn children(self) -> [Self; 10] {
        let leaves = self.leaves / 10;
        std::array::from_fn(|index| Self { first: self.first + index as u64 * leaves, leaves })
    }
}

#[test]
fn naps_cover_their_range() {
    let mut naps = Naps::default();
    let drawn = std::collections::BTreeSet::from_iter((0..1_000).map(|_| naps.draw().as_millis()));
    assert!(drawn.into_iter().eq(1..=50));
}
