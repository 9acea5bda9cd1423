//! Making a coroutine.

#![allow(unsafe_code)]

use core::marker::PhantomData;

use super::{Coroutine, Phase, Yielder};
use crate::base::unwind::{self, Outcome};
use crate::base::{Rejected, Result, Shared};
use crate::inspect::{Listener, State};
use crate::stack::{Flow, Options, Role, Stack, stack_options};

/// The settings of a new [`Coroutine`].
#[derive(Debug, Default)]
#[must_use]
pub struct CoroutineBuilder<'a> {
    options: Options<'a>,
    listener: Option<Shared<dyn Listener>>,
}

impl<'a> CoroutineBuilder<'a> {
    /// No name, no listener, and a mapped stack of the default size.
    pub fn new() -> Self {
        Self::default()
    }

    stack_options!('a);

    /// Tells `listener` of every change of the coroutine's state.
    pub fn listener(mut self, listener: impl Into<Shared<dyn Listener>>) -> Self {
        self.listener = Some(listener.into());
        self
    }

    /// Makes the coroutine. Its first resume calls `function`.
    ///
    /// Everything is `'static` because a suspended coroutine can be leaked, with its frames.
    ///
    /// # Errors
    /// Hands `function` back if the name is too long, or the stack is too small or cannot be mapped.
    /// Without `libc`, that includes not having been given a [`stack`](Self::stack).
    pub fn build<I, Y, R, F>(self, function: F) -> Result<Coroutine<I, Y, R>, Rejected<F>>
    where
        F: FnOnce(&Yielder<I, Y>, I) -> R + 'static,
        I: 'static,
        Y: 'static,
        R: 'static,
    {
        let mut options = self.options;
        let stack = options.given.take().unwrap_or_else(|| default_stack(options.size));
        let placed = stack.and_then(|stack| {
            // SAFETY: the stack is unused.
            unsafe { options.apply(stack.header(), Role::Coroutine) }?;
            let frames = stack.header().frames::<F, Option<R>>()?;
            Ok((stack, frames))
        });
        let (stack, frames) = match placed {
            Ok(placed) => placed,
            Err(error) => return Err(Rejected { value: function, error }),
        };
        // SAFETY: `frames` has left room for the closure, and for the outcome that the entry writes.
        let flow = unsafe {
            stack.header().payload::<F>().write(function);
            Flow::start(stack, frames, entry::<I, Y, R, F>)
        };
        let coroutine = Coroutine {
            flow,
            phase: Phase::Unstarted,
            plain: false,
            listener: self.listener,
            #[cfg(feature = "std")]
            panic_message: None,
            types: PhantomData,
        };
        coroutine.announce(State::Ready);
        Ok(coroutine)
    }
}

fn default_stack(_size: Option<usize>) -> Result<Stack> {
    #[cfg(feature = "libc")]
    return Stack::new(_size.unwrap_or(crate::stack::DEFAULT_SIZE));
    #[cfg(not(feature = "libc"))]
    Err(crate::Error::NoStorage)
}

/// # Safety
/// `flow` was started by `build` with these types. `input` is null, or gives away an `I`.
unsafe extern "C" fn entry<I, Y, R, F>(input: *mut (), flow: *mut ())
where
    F: FnOnce(&Yielder<I, Y>, I) -> R,
{
    // SAFETY: as the caller promises; a yielder is a flow.
    unsafe {
        let yielder = &*flow.cast::<Yielder<I, Y>>();
        let header = yielder.header();
        header.begin_first_turn(|| 0);
        let outcome = unwind::catch(|| {
            let function = header.payload::<F>().read();
            (!input.is_null()).then(|| function(yielder, input.cast::<I>().read()))
        });
        header.drop_locals();
        header.payload::<Outcome<Option<R>>>().write(outcome);
        header.end_turn(|| 0);
    }
}
