//! Which task holds each lock whose owner matters. glibc records only the thread, so to it all of a
//! thread's tasks are one owner.

use core::cell::RefCell;
use core::hash::{BuildHasherDefault, Hasher};
use core::mem::ManuallyDrop;
use std::collections::HashMap;

use cokern_ffi::context::inside;

use super::record::Owned;

#[derive(Clone, Copy)]
pub(crate) struct Holder {
    identity: u64,
    depth: usize,
    is_robust: bool,
}

impl Holder {
    pub(crate) fn is(self, task: &Owned<'_>) -> bool {
        self.identity == task.identity()
    }
}

/// Addresses are no adversary's choice, so one multiplication spreads them well enough.
#[derive(Default)]
struct AddressHasher(u64);

impl Hasher for AddressHasher {
    fn finish(&self) -> u64 {
        self.0.wrapping_mul(0x9E37_79B9_7F4A_7C15).rotate_left(32)
    }

    fn write(&mut self, _: &[u8]) {
        unreachable!("the keys are numbers");
    }

    fn write_usize(&mut self, address: usize) {
        self.0 = address as u64;
    }
}

type Holders = HashMap<usize, Holder, BuildHasherDefault<AddressHasher>>;

thread_local! {
    // It has no destructor, so that exit handlers can use it.
    static HOLDERS: ManuallyDrop<RefCell<Holders>> =
        const { ManuallyDrop::new(RefCell::new(HashMap::with_hasher(BuildHasherDefault::new()))) };
}

/// `None` if no task of this thread holds the lock at `address`, or if the caller has interrupted a
/// change: it may be a signal handler, or the allocator.
#[inline]
pub(crate) fn holder(address: usize) -> Option<Holder> {
    HOLDERS.with(|holders| holders.try_borrow().ok()?.get(&address).copied())
}

/// Makes room for one more. Call it before taking the lock, which may be the allocator's.
#[inline]
pub(crate) fn reserve() {
    HOLDERS.with(|holders| {
        if holders.borrow().len() == holders.borrow().capacity() {
            inside(|| holders.borrow_mut().reserve(1));
        }
    });
}

#[inline]
pub(crate) fn acquired(task: &Owned<'_>, address: usize, is_robust: bool) {
    let first = Holder { identity: task.identity(), depth: 0, is_robust };
    HOLDERS.with(|holders| holders.borrow_mut().entry(address).or_insert(first).depth += 1);
}

#[inline]
pub(crate) fn released(address: usize) {
    HOLDERS.with(|holders| {
        let Ok(mut holders) = holders.try_borrow_mut() else { return };
        match holders.get_mut(&address) {
            Some(holder) if holder.depth > 1 => holder.depth -= 1,
            _ => _ = holders.remove(&address),
        }
    });
}

pub(crate) fn forget(address: usize) {
    HOLDERS
        .with(|holders| holders.try_borrow_mut().map(|mut holders| holders.remove(&address)).ok());
}

/// Forgets the robust mutexes that `task` holds, and returns them. Call it inside.
pub(crate) fn take_robust(task: &Owned<'_>) -> Vec<usize> {
    HOLDERS.with(|holders| {
        let mut holders = holders.borrow_mut();
        let held = holders.extract_if(|_, holder| holder.is_robust && holder.is(task));
        held.map(|(address, _)| address).collect()
    })
}

/// Frees the table's memory, if it is empty. Call it inside.
pub(crate) fn shrink() {
    HOLDERS.with(|holders| holders.borrow_mut().shrink_to_fit());
}

/// For the child of a `fork`, in which the holders never run.
pub(crate) fn forget_all() {
    HOLDERS.with(|holders| holders.borrow_mut().clear());
}
