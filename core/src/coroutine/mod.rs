//! Coroutines: functions with a stack of their own, resumed by hand.

#![allow(unsafe_code)]

mod builder;
mod yielder;

use core::marker::PhantomData;
use core::mem::ManuallyDrop;
use core::ptr::{self, NonNull};
use core::{fmt, iter};

pub use builder::CoroutineBuilder;
pub use yielder::Yielder;

use crate::base::unwind::Outcome;
use crate::base::{Error, Failure, Shared};
use crate::inspect::{Listener, State, Subject, Suspension};
use crate::stack::{Flow, Header, Stack};

/// How often a dropped coroutine may catch the unwind and suspend again before it is leaked.
const UNWIND_ATTEMPTS: usize = if cfg!(all(feature = "std", panic = "unwind")) { 64 } else { 0 };

/// A function that can suspend itself. It takes an `I` at each resume, gives a `Y` at each suspend,
/// and ends with an `R`.
///
/// ```
/// use cokern::{Coroutine, Resumed};
///
/// let mut total = Coroutine::new(|yielder, mut amount: u32| {
///     let mut sum = 0;
///     while amount != 0 {
///         sum += amount;
///         amount = yielder.suspend(sum);
///     }
///     "done"
/// })?;
/// assert_eq!(total.resume(2)?, Resumed::Yielded(2));
/// assert_eq!(total.resume(3)?, Resumed::Yielded(5));
/// assert_eq!(total.resume(0)?, Resumed::Returned("done"));
/// # Ok::<(), cokern::Failure>(())
/// ```
///
/// Dropping a suspended coroutine unwinds it, so its destructors run; one that suspends then aborts
/// the program. Where nothing can unwind (without `std`, or with `panic = "abort"`), and if the
/// coroutine catches the unwind 64 times, its stack is leaked instead.
pub struct Coroutine<I, Y, R> {
    flow: NonNull<Flow>,
    phase: Phase,
    /// Suspended, with no listener or guard to tell.
    plain: bool,
    listener: Option<Shared<dyn Listener>>,
    #[cfg(feature = "std")]
    panic_message: Option<alloc::boxed::Box<str>>,
    // Invariant, since the code on the stack has its own copy of these types.
    types: PhantomData<*mut (I, Y, R)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Unstarted,
    Suspended,
    Ended,
}

/// How a [`Coroutine`] gave control back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Resumed<Y, R> {
    /// It suspended, and can be resumed again.
    Yielded(Y),
    /// It has ended.
    Returned(R),
}

#[cfg(feature = "libc")]
impl<I: 'static, Y: 'static, R: 'static> Coroutine<I, Y, R> {
    /// A coroutine on a mapped stack of the default size. Its first resume calls `function`. See
    /// [`CoroutineBuilder`] for other settings.
    ///
    /// # Errors
    /// As [`CoroutineBuilder::build`].
    pub fn new<F>(function: F) -> Result<Self, crate::Rejected<F>>
    where
        F: FnOnce(&Yielder<I, Y>, I) -> R + 'static,
    {
        CoroutineBuilder::new().build(function)
    }
}

impl<I, Y, R> Coroutine<I, Y, R> {
    /// Runs the coroutine until it suspends or ends.
    ///
    /// Inside it, a task's blocking calls fail; [`Cx::resume`](crate::Cx::resume) allows them.
    ///
    /// # Errors
    /// [`Failure::Panicked`] if it panics, which ends it. [`Error::Finished`] if it had ended.
    #[inline(always)]
    pub fn resume(&mut self, input: I) -> Result<Resumed<Y, R>, Failure> {
        self.resume_under(input, |_| ())
    }

    /// Resumes it. Calls `enter` just before the switch, and drops its result just after, so that no
    /// listener runs in between.
    #[inline(always)]
    pub(crate) fn resume_under<G>(
        &mut self,
        input: I,
        enter: impl FnOnce(NonNull<Flow>) -> G,
    ) -> Result<Resumed<Y, R>, Failure> {
        if !self.plain {
            return self.resume_announced(input, enter);
        }
        let (mut input, _entered) = (ManuallyDrop::new(input), enter(self.flow));
        // SAFETY: it is suspended and has no follower. It takes the input before it answers.
        unsafe {
            let reply = self.flow().enter((&raw mut input).cast());
            self.read_reply(reply)
        }
    }

    #[cold]
    fn resume_announced<G>(
        &mut self,
        input: I,
        enter: impl FnOnce(NonNull<Flow>) -> G,
    ) -> Result<Resumed<Y, R>, Failure> {
        if self.phase == Phase::Ended {
            return Err(Error::Finished.into());
        }
        self.announce(State::Running);
        let mut input = ManuallyDrop::new(input);
        self.phase = Phase::Suspended;
        self.plain = self.listener.is_none() && self.header().switching_guard().is_none();
        let entered = enter(self.flow);
        // SAFETY: it has not ended, and takes the input before it answers.
        let resumed = unsafe { self.exchange((&raw mut input).cast()) };
        drop(entered);
        self.announce(self.state());
        resumed
    }

    /// # Safety
    /// The coroutine has not ended. `message` is null, to end it, or gives away an `I`.
    unsafe fn exchange(&mut self, message: *mut ()) -> Result<Resumed<Y, R>, Failure> {
        // SAFETY: as the caller promises; `&mut self` shows that it is not running.
        unsafe {
            let reply = self.header().protected(|| self.flow().enter(message));
            self.read_reply(reply)
        }
    }

    /// # Safety
    /// `reply` has just come from the coroutine.
    #[inline(always)]
    unsafe fn read_reply(&mut self, reply: *mut ()) -> Result<Resumed<Y, R>, Failure> {
        // SAFETY: a suspend gives away a `Y`; null means that the entry has left an outcome.
        unsafe {
            if reply.is_null() {
                self.end()
            } else {
                Ok(Resumed::Yielded(reply.cast::<Y>().read()))
            }
        }
    }

    /// # Safety
    /// The entry has just returned.
    #[cold]
    unsafe fn end(&mut self) -> Result<Resumed<Y, R>, Failure> {
        (self.phase, self.plain) = (Phase::Ended, false);
        // SAFETY: the entry wrote this, and `Ended` keeps it from being read again.
        match unsafe { self.header().payload::<Outcome<Option<R>>>().read() } {
            Ok(value) => value.map(Resumed::Returned).ok_or(Error::Finished.into()),
            Err(panic) => {
                #[cfg(feature = "std")]
                let _ = self.panic_message.insert(panic.message().into());
                Err(Failure::Panicked(panic))
            }
        }
    }

    /// Its name; empty if it has none.
    pub fn name(&self) -> &str {
        self.header().name()
    }

    /// What it is doing.
    pub fn state(&self) -> State<'_> {
        #[cfg(feature = "std")]
        if let Some(message) = &self.panic_message {
            return State::Failed(message);
        }
        match self.phase {
            Phase::Unstarted => State::Ready,
            Phase::Suspended => State::Suspended(Suspension {
                operation: "suspend",
                location: None,
                task: None,
                source: None,
                wake_at: None,
            }),
            Phase::Ended => State::Complete,
        }
    }

    /// The most bytes of its stack ever in use, if it was built with
    /// [`measure_stack`](CoroutineBuilder::measure_stack).
    pub fn stack_high_water_mark(&self) -> Option<usize> {
        self.header().high_water_mark()
    }

    /// Ends the coroutine as dropping it would, and returns its stack, unless that is leaked.
    pub fn into_stack(self) -> Option<Stack> {
        let mut this = ManuallyDrop::new(self);
        let stack = this.close();
        this.listener = None;
        #[cfg(feature = "std")]
        drop(this.panic_message.take());
        stack
    }

    /// Ends the coroutine. If this gives a stack, `self` must not be used again.
    fn close(&mut self) -> Option<Stack> {
        // One that has not started just drops its closure.
        let attempts = match self.phase {
            Phase::Unstarted => 1,
            Phase::Suspended => UNWIND_ATTEMPTS,
            Phase::Ended => 0,
        };
        for _ in 0..attempts {
            self.announce(State::Running);
            // SAFETY: it has not ended.
            drop(unsafe { self.exchange(ptr::null_mut()) });
            if self.phase == Phase::Ended {
                self.announce(State::Complete);
                break;
            }
        }
        // SAFETY: an ended coroutine has no frames.
        (self.phase == Phase::Ended).then(|| unsafe { Stack::from_raw(self.flow.cast()) })
    }

    fn announce(&self, state: State<'_>) {
        if let Some(listener) = &self.listener {
            listener.transition(Subject { id: None, name: self.name() }, state);
        }
    }

    #[inline(always)]
    fn flow(&self) -> &Flow {
        // SAFETY: the coroutine owns its control block.
        unsafe { self.flow.as_ref() }
    }

    #[inline]
    pub(crate) fn header(&self) -> &Header {
        &self.flow().header
    }
}

impl<I, Y, R> Drop for Coroutine<I, Y, R> {
    fn drop(&mut self) {
        self.close();
    }
}

/// A coroutine that takes and returns nothing is a generator. Its panic continues in the caller.
impl<Y> Iterator for Coroutine<(), Y, ()> {
    type Item = Y;

    #[inline]
    fn next(&mut self) -> Option<Y> {
        match self.resume(()) {
            Ok(Resumed::Yielded(item)) => Some(item),
            Err(Failure::Panicked(panic)) => panic.resume(),
            _ => None,
        }
    }
}

impl<Y> iter::FusedIterator for Coroutine<(), Y, ()> {}

impl<I, Y, R> fmt::Debug for Coroutine<I, Y, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Coroutine")
            .field("name", &self.name())
            .field("state", &self.state())
            .finish()
    }
}
