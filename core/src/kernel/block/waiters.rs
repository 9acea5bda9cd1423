//! Lists of parked tasks, whose links lie in those tasks' frames.

#![allow(unsafe_code)]

use core::cell::UnsafeCell;
use core::hint::cold_path;
use core::mem::ManuallyDrop;
use core::ptr::NonNull;

use intrusive_collections::{LinkedList, LinkedListLink, UnsafeRef, intrusive_adapter};

use super::{Race, TaskPtr};

/// A task's place in a list. Outside a race, it has been notified once it is no longer linked.
pub(crate) struct Waiter {
    link: LinkedListLink,
    task: TaskPtr,
    /// What the task offers or expects; the list's owner knows the type.
    slot: NonNull<()>,
    race: Option<NonNull<Race>>,
}

intrusive_adapter!(Waiters = UnsafeRef<Waiter>: Waiter { link => LinkedListLink });

impl Waiter {
    #[inline(always)]
    pub(crate) fn new(task: TaskPtr, slot: NonNull<()>, race: Option<&Race>) -> Self {
        Self { link: LinkedListLink::new(), task, slot, race: race.map(NonNull::from) }
    }

    #[inline(always)]
    pub(in crate::kernel) fn is_waiting(&self) -> bool {
        self.link.is_linked()
    }

    #[inline(always)]
    fn race(&self) -> Option<&Race> {
        // SAFETY: only lists call this, and a race outlasts its waiters' time in them.
        self.race.map(|race| unsafe { race.as_ref() })
    }
}

/// In order of arrival. Its waiters borrow it, so it is empty when it is dropped.
pub(crate) struct WaiterList(ManuallyDrop<UnsafeCell<LinkedList<Waiters>>>);

impl WaiterList {
    #[inline]
    pub(crate) const fn new() -> Self {
        Self(ManuallyDrop::new(UnsafeCell::new(LinkedList::new(Waiters::NEW))))
    }

    /// # Safety
    /// `waiter` is new, and its slot has the type that the list's owner expects. It stays in place,
    /// and its task, slot and race stay alive, until [`WaiterList::remove`].
    #[inline(always)]
    pub(crate) unsafe fn push(&self, waiter: &Waiter) {
        // SAFETY: as the caller promises. Here and below, no borrow of the list outlives a method.
        unsafe { (*self.0.get()).push_back(UnsafeRef::from_raw(waiter)) }
    }

    /// # Safety
    /// `waiter` was pushed here.
    #[inline(always)]
    pub(crate) unsafe fn remove(&self, waiter: &Waiter) {
        if waiter.link.is_linked() {
            cold_path();
            // SAFETY: as the caller promises.
            unsafe { (*self.0.get()).cursor_mut_from_ptr(waiter).remove() };
        }
    }

    /// The slot of the first waiter that has not lost a race. It is valid until user code runs.
    /// Another thread can decide a race at any moment, so a `pop` may still find nobody.
    #[inline(always)]
    pub(crate) fn first_slot(&self) -> Option<NonNull<()>> {
        // SAFETY: see `push`.
        let waiters = unsafe { &mut *self.0.get() };
        loop {
            let waiter = waiters.front().get()?;
            if waiter.race().is_none_or(Race::is_open) {
                return Some(waiter.slot);
            }
            cold_path();
            waiters.pop_front();
        }
    }

    /// Takes out the first waiter that has not lost a race, which thereby wins its own.
    ///
    /// # Safety
    /// The caller wakes the task before user code runs, and keeps it no longer.
    #[inline(always)]
    pub(in crate::kernel) unsafe fn pop(&self) -> Option<(TaskPtr, NonNull<()>)> {
        loop {
            // SAFETY: see `push`.
            let waiter = unsafe { &mut *self.0.get() }.pop_front()?;
            if let Some(race) = waiter.race() {
                cold_path();
                if !race.try_win(&waiter) {
                    continue;
                }
            }
            return Some((waiter.task, waiter.slot));
        }
    }

    /// Takes out the last waiter, of a list that takes part in no race.
    ///
    /// # Safety
    /// As [`WaiterList::pop`].
    pub(in crate::kernel) unsafe fn pop_newest(&self) -> Option<TaskPtr> {
        // SAFETY: see `push`.
        unsafe { &mut *self.0.get() }.pop_back().map(|waiter| waiter.task)
    }
}
