//! Evidence that a measured stack has overflowed, where its paint has none.
//!
//! Without stack probes, a large frame can reach past the limit and write nothing near it. Two things
//! can still show that:
//!
//! - A stack pointer below the limit, [noted](crate::base::depth) at an interrupt or a call.
//! - A change, during one *turn* on the stack, to memory below it that nothing may write meanwhile: what
//!   the guard took, and the unused part of a stopped task's stack. Those are summed as the turn
//!   begins and as it ends.
//!
//! Other memory, such as statics and live frames, is written for good reasons, so it tells nothing.
//!
//! `others` below is the sum of [`Header::sum_of_unused`] over the stopped tasks.

#![allow(unsafe_code)]

use core::ops::Range;

use super::{Header, Origin, lent};
use crate::base::depth::{self, Paused};

/// How far below a limit evidence is looked for. It bounds the time that a turn takes.
const REACH: usize = 8 << 10;

impl Header {
    /// Whether its turns are watched.
    #[inline(always)]
    pub(crate) fn is_watched(&self) -> bool {
        depth::is_tracked() && self.is_painted() && matches!(self.origin, Origin::Lent(_))
    }

    /// Call it first of all on this stack.
    #[inline(always)]
    pub(crate) fn begin_first_turn(&self, others: impl FnOnce() -> u32) {
        if self.is_watched() {
            self.record_sum(others());
            depth::restart();
        }
    }

    /// Precedes each switch that stops this task or coroutine, and its end.
    #[inline(always)]
    pub(crate) fn end_turn(&self, others: impl FnOnce() -> u32) -> Paused {
        if self.is_watched() {
            self.review_turn(others());
        }
        depth::pause()
    }

    /// Follows the switch back.
    #[inline(always)]
    pub(crate) fn begin_turn(&self, paused: Paused, others: impl FnOnce() -> u32) {
        paused.resume();
        if self.is_watched() {
            self.record_sum(others());
        }
    }

    #[inline(never)]
    fn record_sum(&self, others: u32) {
        // SAFETY: a watched stack is lent, and only its own thread uses the sum.
        unsafe { lent::sum(self).write(others.wrapping_add(self.sum_of_spare())) };
    }

    /// Records the evidence so far in the high-water mark. The turn may go on.
    #[inline(never)]
    pub(crate) fn review_turn(&self, others: u32) {
        // SAFETY: as in `record_sum`, which has written it.
        if unsafe { lent::sum(self).read() } != others.wrapping_add(self.sum_of_spare()) {
            self.note_overflow();
        }
        // On a segment or a coroutine, the notes are that one's.
        let here = cokern_asm::stack_pointer();
        if self.contains(here) {
            let (lowest, limit) = (depth::restart(), self.low().addr());
            if (limit..here).contains(&lowest) {
                // SAFETY: that byte is on this stack, below every frame. Zero is not the paint.
                unsafe { self.low().with_addr(lowest).write_volatile(0) };
            } else if (self.lowest_watched()..limit).contains(&lowest) {
                self.note_overflow();
            }
        }
    }

    /// During a turn, takes in a task that is new, and whose part of `others` is `sum`.
    pub(crate) fn add_to_turn(&self, sum: u32) {
        // SAFETY: as in `review_turn`.
        unsafe { lent::sum(self).write(lent::sum(self).read().wrapping_add(sum)) };
    }

    /// A checksum of what lies below `pointer` in `other`, a stopped stack, and within reach of this one.
    pub(crate) fn sum_of_unused(&self, other: &Self, pointer: usize) -> u32 {
        let start = other.guard_memory().map_or(other.low(), |(taken, _)| taken);
        let is_below = other.contains(pointer) && pointer <= self.low().addr();
        // SAFETY: the range is in that stack's memory, which is readable while it is stopped.
        if is_below { unsafe { self.sum_within_reach(start..start.with_addr(pointer)) } } else { 0 }
    }

    /// A checksum of what the guard took, apart from what it forbids.
    fn sum_of_spare(&self) -> u32 {
        let Some((start, forbidden)) = self.guard_memory() else { return 0 };
        // SAFETY: the guard says that this much is readable.
        unsafe { self.sum_within_reach(start..self.low().wrapping_sub(forbidden)) }
    }

    /// The start of what the guard took, and how much of it the guard forbids, if it tells.
    fn guard_memory(&self) -> Option<(*mut u8, usize)> {
        #[allow(irrefutable_let_patterns, reason = "only with `libc` is there another origin")]
        let Origin::Lent(guard) = self.origin else { return None };
        let forbidden = guard.get()?.forbidden_bytes()?;
        // SAFETY: the stack is lent, and has a guard.
        Some((self.low().wrapping_sub(unsafe { lent::below_limit(self) }), forbidden))
    }

    fn lowest_watched(&self) -> usize {
        self.low().addr().saturating_sub(REACH)
    }

    /// # Safety
    /// `memory` is readable.
    unsafe fn sum_within_reach(&self, memory: Range<*mut u8>) -> u32 {
        let start = memory.start.map_addr(|start| (start.max(self.lowest_watched()) + 3) & !3);
        let (mut word, mut sum) = (start.cast::<u32>(), 0_u32);
        while word.addr() < memory.end.addr() & !3 {
            // SAFETY: as the caller promises. Being volatile, the read yields whatever the memory holds.
            sum = sum.rotate_left(7).wrapping_add(unsafe { word.read_volatile() });
            word = word.wrapping_add(1);
        }
        sum
    }
}
