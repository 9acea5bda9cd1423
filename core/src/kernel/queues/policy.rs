//! Which task runs next.

use core::panic::Location;

use crate::base::shared_from_implementers;
use crate::inspect::TaskId;
use crate::kernel::block::Priority;

/// Takes over every choice that a kernel makes, as a simulator does.
///
/// A kernel with a policy does not hand idle stacks back by its clock, which may be virtual.
/// When a task becomes ready between steps it uses the poller's waker, even if others were ready.
pub trait Policy {
    /// The index of the task to run next. They are in order of arrival, and there is at least one.
    /// An index past the end means the first.
    fn pick(&self, ready: &mut dyn Iterator<Item = (TaskId, Priority)>) -> usize;

    /// Whether the running task yields before it goes on with `call`. Without a policy it does so
    /// now and then, at any such call, so that it cannot starve the others.
    ///
    /// The policy also hears of `yield_now`, which yields whatever the answer.
    fn preempt(&self, call: Call) -> bool;

    /// Chooses one of `options`, at least two, that are equally good: a tie in a `select`, say.
    fn choose(&self, options: usize) -> usize;
}

shared_from_implementers!(Policy);

/// A call that could block, as a [`Policy`] sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Call {
    /// Who makes it.
    pub task: TaskId,
    /// Its name, such as `Mutex::lock`.
    pub operation: &'static str,
    /// Where it is.
    pub location: &'static Location<'static>,
    /// Whether other tasks of this kernel have become ready since this one was switched to.
    #[doc(hidden)]
    pub woke_others: bool,
}
