//! Which types each arm of `select!` takes, so that one name serves types of several crates.

use core::marker::PhantomData;
use core::ops::Deref;

use super::Case;
use crate::base::{Error, Result};

macro_rules! names {
    ($($name:ident $arm:literal),*) => {$(
        #[doc = concat!("Stands for the arm `", $arm, "`.")]
        #[derive(Debug)]
        pub enum $name {}
    )*};
}

names!(RecvArm "recv", SendArm "send", ChangedArm "changed", AcquireArm "acquire");
names!(SignalArm "signal", JoinArm "join", JobArm "job");

/// What an `Arm` with a slot takes.
#[diagnostic::on_unimplemented(message = "this arm of a select does not take a `{Self}`")]
pub trait Exchange<Arm> {
    /// What the slot holds.
    type Value;
    /// What the pattern of a `recv` gets.
    type Output: FromSlot<Self::Value>;

    /// The case.
    fn case<'a>(&'a self, slot: &'a mut Option<Self::Value>) -> Case<'a>;
}

/// What an `Arm` takes that waits for something to end.
#[diagnostic::on_unimplemented(message = "this arm of a select does not take a `{Self}`")]
pub trait Ends<Arm> {
    /// The result that it keeps.
    type Value;

    /// The case.
    fn case(&self) -> Case<'_>;
}

// A generic argument is not coerced, so these two let `&Rc<Receiver<T>>` and its like through.
impl<Arm, P: Deref<Target: Exchange<Arm>>> Exchange<Arm> for P {
    type Value = <P::Target as Exchange<Arm>>::Value;
    type Output = <P::Target as Exchange<Arm>>::Output;

    fn case<'a>(&'a self, slot: &'a mut Option<Self::Value>) -> Case<'a> {
        Exchange::case(&**self, slot)
    }
}

impl<Arm, P: Deref<Target: Ends<Arm>>> Ends<Arm> for P {
    type Value = <P::Target as Ends<Arm>>::Value;

    fn case(&self) -> Case<'_> {
        Ends::case(&**self)
    }
}

/// The outcome of a `recv` whose slot holds a `V`, or nothing if the channel is closed.
pub trait FromSlot<V> {
    /// Converts it.
    fn from_slot(slot: Option<V>) -> Self;
}

impl<T> FromSlot<T> for Result<T> {
    fn from_slot(slot: Option<T>) -> Self {
        slot.ok_or(Error::Closed)
    }
}

/// For a channel that has errors of its own.
impl<T> FromSlot<Result<T>> for Result<T> {
    fn from_slot(slot: Option<Result<T>>) -> Self {
        slot.unwrap_or(Err(Error::Closed))
    }
}

/// The slot of a `recv` arm. It carries the output's type past the borrow of the receiver.
#[derive(Debug)]
pub struct Received<V, O>(Option<V>, PhantomData<fn() -> O>);

impl<V, O: FromSlot<V>> Received<V, O> {
    /// [`Case::recv`], into a new slot at `place`.
    pub fn case<'a>(
        receiver: &'a impl Exchange<RecvArm, Value = V, Output = O>,
        place: &'a mut Option<Self>,
    ) -> Case<'a> {
        receiver.case(&mut place.insert(Self(None, PhantomData)).0)
    }

    /// What the arm's pattern gets.
    pub fn output(place: Option<Self>) -> O {
        O::from_slot(place.and_then(|received| received.0))
    }
}

/// The case of a `signal` arm. If it happens, `slot` is full.
pub fn signal<'a, S: Exchange<SignalArm>>(
    signal: &'a S,
    slot: &'a mut Option<S::Value>,
) -> Case<'a> {
    signal.case(slot)
}
