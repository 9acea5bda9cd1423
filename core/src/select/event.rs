//! Kinds of case that other modules and crates add, and that wake the task through a `Waker`.

#![allow(unsafe_code)]

use core::fmt;
use core::ptr::NonNull;
use core::task::Waker;

use crate::base::Result;
#[cfg(feature = "std")]
use crate::kernel::{Claim, Race};

/// Something that a select can wait for. [`Case::event`](super::Case::event) makes it a case.
///
/// A select attempts one of the cases that are ready. If none is, it enlists with all, parks once,
/// and withdraws from all. Unless a case has then won through its claim, it starts again. So a
/// stray wake is harmless, and an event works in one of two ways:
///
/// - It wakes *every* enlisted task when it may have become ready, and stays ready until an
///   `attempt` uses it up. A woken case that loses has taken nothing from the others.
/// - It serves one task, having first won that task's claim. Such a case cannot lose.
///
/// No method may block. A wrong implementation gives wrong results, and nothing worse.
pub trait Event {
    /// What the case offers or gets. `()` if nothing.
    type Slot;

    /// Whether an attempt is worth making. If one then fails with `WouldBlock`, this has to turn
    /// false, or the select spins.
    fn is_ready(&self, slot: &Self::Slot) -> bool;

    /// Makes the case happen.
    ///
    /// # Errors
    /// `WouldBlock` if it is not ready after all. `Closed` counts as having happened. Any other
    /// fails the select.
    fn attempt(&self, _slot: &mut Self::Slot) -> Result<()> {
        Ok(())
    }

    /// Arranges for the task to be woken, and returns a key of its own choice for `withdraw`. If it
    /// has become ready since `is_ready`, it arranges nothing and returns `None`.
    ///
    /// # Errors
    /// Any error fails the select, unless another case has happened.
    fn enlist(&self, slot: &mut Self::Slot, selector: &Selector<'_>) -> Result<Option<u64>>;

    /// Undoes `enlist`, woken or not. It is called once for each key, also during a panic. If the
    /// case's claim has won, this puts the outcome in `slot`.
    fn withdraw(&self, slot: &mut Self::Slot, key: u64);

    /// Whether something other than the kernel's tasks could make it ready. See
    /// [`Wait::external`](crate::kernel::Wait::external).
    fn is_external(&self) -> bool {
        true
    }
}

/// The task that enlists with an [`Event`].
pub struct Selector<'a> {
    pub(super) waker: &'a Waker,
    #[cfg(feature = "std")]
    pub(super) race: &'a Race,
    #[cfg(feature = "std")]
    pub(super) index: usize,
}

impl Selector<'_> {
    /// Wakes the task, from any thread.
    pub fn waker(&self) -> &Waker {
        self.waker
    }

    /// For an event that completes the case on the task's behalf. A select's first allocates.
    #[cfg(feature = "std")]
    pub fn claim(&self) -> Claim {
        self.race.claim(self.index)
    }
}

impl fmt::Debug for Selector<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Selector").finish_non_exhaustive()
    }
}

/// [`Event`] without the type of its slot.
///
/// # Safety
/// Each method takes a pointer to an `Event::Slot` that nothing else uses during the call.
trait Erased {
    unsafe fn is_ready(&self, slot: NonNull<()>) -> bool;
    unsafe fn attempt(&self, slot: NonNull<()>) -> Result<()>;
    unsafe fn enlist(&self, slot: NonNull<()>, selector: &Selector<'_>) -> Result<Option<u64>>;
    unsafe fn withdraw(&self, slot: NonNull<()>, key: u64);
    fn is_external(&self) -> bool;
}

impl<E: Event> Erased for E {
    unsafe fn is_ready(&self, slot: NonNull<()>) -> bool {
        // SAFETY: as the caller promises.
        Event::is_ready(self, unsafe { slot.cast().as_ref() })
    }

    unsafe fn attempt(&self, slot: NonNull<()>) -> Result<()> {
        // SAFETY: as the caller promises.
        Event::attempt(self, unsafe { slot.cast().as_mut() })
    }

    unsafe fn enlist(&self, slot: NonNull<()>, selector: &Selector<'_>) -> Result<Option<u64>> {
        // SAFETY: as the caller promises.
        Event::enlist(self, unsafe { slot.cast().as_mut() }, selector)
    }

    unsafe fn withdraw(&self, slot: NonNull<()>, key: u64) {
        // SAFETY: as the caller promises.
        Event::withdraw(self, unsafe { slot.cast().as_mut() }, key);
    }

    fn is_external(&self) -> bool {
        Event::is_external(self)
    }
}

/// An event, and its slot, borrowed mutably for as long. Only the select that has the case uses
/// them, one call at a time.
#[derive(Clone, Copy)]
pub(super) struct BoundEvent<'a> {
    event: &'a dyn Erased,
    slot: NonNull<()>,
}

impl<'a> BoundEvent<'a> {
    pub(super) fn new<E: Event>(event: &'a E, slot: &'a mut E::Slot) -> Self {
        Self { event, slot: NonNull::from(slot).cast() }
    }

    pub(super) fn without_slot(event: &'a impl Event<Slot = ()>) -> Self {
        Self { event, slot: NonNull::dangling() }
    }

    pub(super) fn is_ready(self) -> bool {
        // SAFETY: the type's invariant.
        unsafe { self.event.is_ready(self.slot) }
    }

    pub(super) fn attempt(self) -> Result<()> {
        // SAFETY: the type's invariant.
        unsafe { self.event.attempt(self.slot) }
    }

    pub(super) fn enlist(self, selector: &Selector<'_>) -> Result<Option<u64>> {
        // SAFETY: the type's invariant.
        unsafe { self.event.enlist(self.slot, selector) }
    }

    pub(super) fn withdraw(self, key: u64) {
        // SAFETY: the type's invariant.
        unsafe { self.event.withdraw(self.slot, key) }
    }

    pub(super) fn is_external(self) -> bool {
        self.event.is_external()
    }
}
