//! The things that a select can wait for.

#![allow(unsafe_code)]

use core::cell::{Cell, UnsafeCell};
use core::fmt;
use core::ptr::NonNull;

use super::arms::{AcquireArm, ChangedArm, Ends, Exchange, JoinArm, RecvArm, SendArm, SignalArm};
use super::event::{BoundEvent, Event};
use crate::base::{Error, Instant, Result};
use crate::channel::{Receiver, Sender};
use crate::inspect::TaskId;
use crate::kernel::{Cx, Slot, Waiter, WaiterList};
use crate::net::{Direction, Readiness, Socket};
use crate::sync::{Signal, SignalWaiter};
use crate::task::JoinHandle;

/// One thing for [`Cx::select`](crate::Cx::select) to wait for.
pub struct Case<'a> {
    pub(super) kind: Kind<'a>,
    /// Its place in a queue, during a select.
    pub(super) enlisted: EnlistedCell,
    /// What `is_ready` last said. Asking an event can take a lock or a system call.
    pub(super) was_ready: Cell<bool>,
    /// What its socket last said.
    pub(super) readiness: Option<Readiness<'a>>,
}

#[derive(Clone, Copy)]
pub(super) enum Kind<'a> {
    Local(Operation<'a>),
    Signal(&'a Signal),
    Event(BoundEvent<'a>),
    Socket(&'a Socket, Direction),
    Deadline(Instant),
    Otherwise,
}

/// Gives the kind of the case at an index. It may be a copy that the compiler can see through: the cases
/// themselves are linked into lists, so it has to assume that any call changes them.
pub(super) trait KindOf<'a>: Fn(usize, &Case<'a>) -> Kind<'a> + Copy {}

impl<'a, F: Fn(usize, &Case<'a>) -> Kind<'a> + Copy> KindOf<'a> for F {}

pub(super) enum Enlisted {
    /// With the list that it was put in.
    Local(Waiter, NonNull<WaiterList>),
    Signal(SignalWaiter),
    /// The key, once the event has given one.
    Event(Cell<Option<u64>>),
}

/// A `OnceCell`, except that setting it is inlined. That of `core` moves the value through a cold call,
/// which takes a tenth of a select's time.
#[derive(Default)]
pub(super) struct EnlistedCell(UnsafeCell<Option<Enlisted>>);

impl EnlistedCell {
    #[inline(always)]
    pub(super) fn get(&self) -> Option<&Enlisted> {
        // SAFETY: while it is full, only `clear` changes it.
        unsafe { &*self.0.get() }.as_ref()
    }

    /// # Panics
    /// If it is full.
    #[inline(always)]
    pub(super) fn set(&self, enlisted: Enlisted) -> &Enlisted {
        assert!(self.get().is_none());
        // SAFETY: it is empty, so `get` has lent nothing.
        unsafe { &mut *self.0.get() }.insert(enlisted)
    }

    #[inline(always)]
    pub(super) fn clear(&mut self) {
        *self.0.get_mut() = None;
    }
}

/// A target, and a slot of the type that it expects, borrowed mutably for as long.
#[derive(Clone, Copy)]
pub(super) struct Operation<'a> {
    pub(super) target: &'a dyn Target,
    pub(super) slot: NonNull<()>,
}

impl Operation<'_> {
    #[inline(always)]
    pub(super) fn is_enabled(self) -> bool {
        // SAFETY: the type's invariant.
        unsafe { self.target.is_slot_usable(self.slot) }
    }
}

/// Something on this thread that tasks queue for.
pub(crate) trait Target {
    /// Whether it can be done without a wait.
    fn is_ready(&self) -> bool;

    /// Those who are notified once it has been done.
    ///
    /// # Safety
    /// [`Target::left`] is called before the borrow ends.
    unsafe fn waiters(&self) -> &WaiterList;

    /// A waiter has left the queue.
    fn left(&self) {}

    /// The task that is waited for, if it is one of `cx`'s kernel. A `TaskId` means nothing in
    /// another.
    fn task(&self, _cx: &Cx) -> Option<TaskId> {
        None
    }

    /// Whether the case is enabled: a send's slot must hold a message, and a receive's must be empty.
    ///
    /// # Safety
    /// Here and below, the slot is valid and of the type that the target expects.
    unsafe fn is_slot_usable(&self, _slot: NonNull<()>) -> bool {
        true
    }

    /// Does it, if it is ready and the slot suits.
    unsafe fn attempt(&self, _slot: NonNull<()>) -> Result<()> {
        Ok(())
    }
}

impl<T> Target for Receiver<T> {
    fn is_ready(&self) -> bool {
        !self.is_empty() || !self.0.sending.is_empty() || self.is_closed()
    }

    unsafe fn waiters(&self) -> &WaiterList {
        self.0.receiving.list()
    }

    unsafe fn is_slot_usable(&self, slot: NonNull<()>) -> bool {
        // SAFETY: as the caller promises.
        unsafe { slot.cast::<Option<T>>().as_ref() }.is_none()
    }

    unsafe fn attempt(&self, slot: NonNull<()>) -> Result<()> {
        // SAFETY: as the caller promises.
        let slot = unsafe { slot.cast::<Slot<T>>().as_ref() };
        self.try_recv().map(|message| slot.set(Some(message)))
    }
}

impl<T> Target for Sender<T> {
    fn is_ready(&self) -> bool {
        self.capacity() != Some(self.len()) || !self.0.receiving.is_empty() || self.is_closed()
    }

    unsafe fn waiters(&self) -> &WaiterList {
        self.0.sending.list()
    }

    unsafe fn is_slot_usable(&self, slot: NonNull<()>) -> bool {
        // SAFETY: as the caller promises.
        unsafe { slot.cast::<Option<T>>().as_ref() }.is_some()
    }

    unsafe fn attempt(&self, slot: NonNull<()>) -> Result<()> {
        // SAFETY: as the caller promises.
        let slot = unsafe { slot.cast::<Slot<T>>().as_ref() };
        self.try_send(slot.take().ok_or(Error::WouldBlock)?).map_err(|rejected| {
            slot.set(Some(rejected.value));
            rejected.error
        })
    }
}

impl<T> Target for JoinHandle<T> {
    fn is_ready(&self) -> bool {
        self.is_finished()
    }

    unsafe fn waiters(&self) -> &WaiterList {
        // SAFETY: `left` closes it.
        unsafe { self.open_queue() }.list()
    }

    fn left(&self) {
        self.close_queue();
    }

    fn task(&self, cx: &Cx) -> Option<TaskId> {
        self.belongs_to(cx).then(|| self.id())
    }
}

impl<T> Exchange<RecvArm> for Receiver<T> {
    type Value = T;
    type Output = Result<T>;

    fn case<'a>(&'a self, slot: &'a mut Option<T>) -> Case<'a> {
        Case::new(Kind::Local(Operation { target: self, slot: NonNull::from(slot).cast() }))
    }
}

impl<T> Exchange<SendArm> for Sender<T> {
    type Value = T;
    type Output = Result<T>;

    fn case<'a>(&'a self, slot: &'a mut Option<T>) -> Case<'a> {
        Case::new(Kind::Local(Operation { target: self, slot: NonNull::from(slot).cast() }))
    }
}

impl Exchange<SignalArm> for Signal {
    type Value = ();
    type Output = Result<()>;

    fn case<'a>(&'a self, slot: &'a mut Option<()>) -> Case<'a> {
        *slot = Some(());
        Case::signal(self)
    }
}

impl<T> Ends<JoinArm> for JoinHandle<T> {
    type Value = T;

    fn case(&self) -> Case<'_> {
        // SAFETY: joiners have no slot.
        unsafe { Case::ended(self) }
    }
}

impl<'a> Case<'a> {
    #[inline]
    pub(super) fn new(kind: Kind<'a>) -> Self {
        Self {
            kind,
            enlisted: EnlistedCell::default(),
            was_ready: Cell::new(false),
            readiness: None,
        }
    }

    /// Receives a message into `slot`. If the channel is closed and empty, it happens too and leaves
    /// `slot` empty. While `slot` is full it never happens.
    ///
    /// It takes a [`Receiver`], or one of `cokern-os`'s: that of a channel across threads; that of
    /// a broadcast, whose slot gets the message or [`Error::Lagged`]; or signals of the system.
    pub fn recv<T>(
        receiver: &'a impl Exchange<RecvArm, Value = T>,
        slot: &'a mut Option<T>,
    ) -> Self {
        receiver.case(slot)
    }

    /// Sends the message out of `slot`. If the channel is closed, it happens too and leaves `slot`
    /// full. While `slot` is empty it never happens.
    ///
    /// It takes a [`Sender`], or that of a channel across threads.
    pub fn send<T>(sender: &'a impl Exchange<SendArm, Value = T>, slot: &'a mut Option<T>) -> Self {
        sender.case(slot)
    }

    /// A receiver of `cokern-os`'s `watch` has a value that it has not seen, and marks that as
    /// seen. `slot` is used as for [`recv`](Self::recv).
    pub fn changed(
        receiver: &'a impl Exchange<ChangedArm, Value = ()>,
        slot: &'a mut Option<()>,
    ) -> Self {
        receiver.case(slot)
    }

    /// Takes a permit of `cokern-os`'s `Semaphore`. `slot` is used as for [`recv`](Self::recv).
    pub fn acquire<P>(
        semaphore: &'a impl Exchange<AcquireArm, Value = P>,
        slot: &'a mut Option<P>,
    ) -> Self {
        semaphore.case(slot)
    }

    /// The task of a [`JoinHandle`] has ended. Its result stays in the handle.
    ///
    /// It also takes `cokern-os`'s `JobHandle`, and its `WaitGroup`, whose count has to be zero.
    pub fn join<T>(task: &'a impl Ends<JoinArm, Value = T>) -> Self {
        task.case()
    }

    /// # Safety
    /// The target uses no slot.
    pub(crate) unsafe fn ended(target: &'a dyn Target) -> Self {
        Self::new(Kind::Local(Operation { target, slot: NonNull::dangling() }))
    }

    /// The signal is raised; this lowers it.
    pub fn signal(signal: &'a Signal) -> Self {
        Self::new(Kind::Signal(signal))
    }

    /// The event has happened, with `slot` for what it takes or gives.
    #[doc(hidden)]
    pub fn event<E: Event>(event: &'a E, slot: &'a mut E::Slot) -> Self {
        Self::new(Kind::Event(BoundEvent::new(event, slot)))
    }

    /// [`Case::event`], for one that takes and gives nothing.
    #[doc(hidden)]
    pub fn event_without_slot(event: &'a impl Event<Slot = ()>) -> Self {
        Self::new(Kind::Event(BoundEvent::without_slot(event)))
    }

    /// The clock has reached `deadline`. It is then as ready as any other case, so a busy channel
    /// cannot starve it.
    pub fn deadline(deadline: Instant) -> Self {
        Self::new(Kind::Deadline(deadline))
    }

    /// No other case is ready. With this one, a select does not wait.
    pub fn otherwise() -> Self {
        Self::new(Kind::Otherwise)
    }

    /// It never happens, and just keeps the others at their indices.
    pub fn never() -> Self {
        Self::deadline(Instant::NEVER)
    }

    pub(super) fn due(&self) -> Instant {
        if let Kind::Deadline(deadline) = self.kind { deadline } else { Instant::NEVER }
    }

    #[inline(always)]
    pub(super) fn is_ready(&self, kind: Kind<'a>, now: Instant) -> bool {
        match kind {
            Kind::Local(operation) => operation.target.is_ready() && operation.is_enabled(),
            Kind::Signal(signal) => signal.is_raised(),
            Kind::Event(event) => event.is_ready(),
            Kind::Socket(..) => self.readiness.as_ref().is_none_or(Readiness::is_ready),
            Kind::Deadline(deadline) => deadline <= now,
            Kind::Otherwise => false,
        }
    }

    /// Makes a ready case happen.
    pub(super) fn attempt(&self) -> Result<()> {
        match self.kind {
            // SAFETY: the operation's invariant.
            Kind::Local(operation) => unsafe { operation.target.attempt(operation.slot) },
            Kind::Signal(signal) if !signal.lower() => Err(Error::WouldBlock),
            Kind::Event(event) => event.attempt(),
            _ => Ok(()),
        }
    }

    /// # Safety
    /// As [`WaiterList::push`], with [`Case::leave_list`] to undo it. The case is not enlisted.
    #[inline(always)]
    pub(super) unsafe fn join_list(&self, list: &WaiterList, waiter: Waiter) {
        if let Enlisted::Local(waiter, _) = self.enlisted.set(Enlisted::Local(waiter, list.into()))
        {
            // SAFETY: as the caller promises.
            unsafe { list.push(waiter) };
        }
    }

    /// # Safety
    /// The list that the case has joined, if any, is still there.
    #[inline(always)]
    pub(super) unsafe fn leave_list(&self, kind: Kind<'a>) {
        if let Some(Enlisted::Local(waiter, list)) = self.enlisted.get() {
            // SAFETY: as the caller promises.
            unsafe { list.as_ref().remove(waiter) };
            if let Kind::Local(operation) = kind {
                operation.target.left();
            }
        }
    }

    /// Its waiter, if a notification of that makes the case happen.
    #[inline]
    pub(super) fn local_waiter(&self) -> Option<&Waiter> {
        match (self.kind, self.enlisted.get()) {
            (Kind::Local(_), Some(Enlisted::Local(waiter, _))) => Some(waiter),
            _ => None,
        }
    }

    pub(super) fn event_key(&self) -> Option<(BoundEvent<'a>, &Cell<Option<u64>>)> {
        match (self.kind, self.enlisted.get()) {
            (Kind::Event(event), Some(Enlisted::Event(key))) => Some((event, key)),
            _ => None,
        }
    }

    pub(super) fn signal_waiter(&self) -> Option<(&'a Signal, &SignalWaiter)> {
        match (self.kind, self.enlisted.get()) {
            (Kind::Signal(signal), Some(Enlisted::Signal(waiter))) => Some((signal, waiter)),
            _ => None,
        }
    }
}

impl fmt::Debug for Case<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Case").finish_non_exhaustive()
    }
}
