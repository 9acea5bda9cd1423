//! The bottom frame of a task.

use core::ptr::NonNull;

use crate::base::unwind::{self, Outcome};
use crate::base::{Panic, Result};
use crate::inspect::State;
use crate::kernel::{Cx, Status, TaskPtr};
use crate::stack::Header;

/// Whoever answers for a task, besides its handle.
pub(super) trait Supervisor: Copy {
    /// Takes what it needs from the top of the task's stack.
    #[inline]
    fn reserve(&mut self, _: &Header) -> Result<()> {
        Ok(())
    }

    /// # Safety
    /// As for all that follow: `reserve` has succeeded for this task's stack, and each is called at
    /// most once, in order.
    #[inline]
    unsafe fn admitted(self, _: TaskPtr) {}

    /// The task has panicked.
    #[inline]
    unsafe fn failed(self) {}

    /// Nobody will join the task, and this is its panic.
    #[inline]
    unsafe fn unobserved(self, task: TaskPtr, panic: Panic) {
        report_panic(task, &panic);
        unwind::discard(panic);
    }

    /// The task will run no more user code.
    #[inline]
    unsafe fn ended(self) {}
}

#[derive(Clone, Copy)]
pub(super) struct Unsupervised;

impl Supervisor for Unsupervised {}

/// # Safety
/// `task` was admitted with an `(S, F)` as its payload.
pub(super) unsafe extern "C" fn entry<S, F, T>(_: *mut (), task: *mut ())
where
    S: Supervisor,
    F: FnOnce(&Cx) -> T,
{
    // SAFETY: as the caller promises. Each part of the payload is read once, before the outcome
    // takes its place.
    unsafe {
        let task = TaskPtr(NonNull::new_unchecked(task.cast()));
        let (cx, payload) = (task.borrowed_cx(), task.header.payload::<(S, F)>());
        let supervisor = (*payload).0;
        let outcome = unwind::catch(|| (&raw const (*payload).1).read()(&cx));
        if outcome.is_err() {
            supervisor.failed();
        }
        task.header.drop_locals();
        if outcome.is_err() || task.scheduler().has_listener() {
            conclude(task, outcome.as_ref().err());
        }
        match outcome {
            outcome if !task.is(Status::DETACHED) => {
                task.header.payload::<Outcome<T>>().write(outcome)
            }
            Ok(value) => unwind::discard(value),
            Err(panic) => supervisor.unobserved(task, panic),
        }
        // The destructor of a result may have made new ones.
        task.header.drop_locals();
        supervisor.ended();
        task.finish();
    }
}

#[cold]
fn conclude(task: TaskPtr, panic: Option<&Panic>) {
    let scheduler = task.scheduler();
    if panic.is_some() {
        scheduler.failed.update(|count| count.wrapping_add(1));
    }
    let state = || panic.map_or(State::Complete, |panic| State::Failed(panic.message()));
    // Nothing may unwind out of the entry, and the task's own outcome stands.
    if let Err(panic) = unwind::catch(|| scheduler.announce(task, state)) {
        unwind::discard(panic);
    }
}

/// Names the task of a panic that nobody will receive. The panic hook could name only its thread.
#[cold]
pub(super) fn report_panic(task: TaskPtr, panic: &Panic) {
    task.scheduler().report(format_args!("{} panicked: {}", task.label(), panic.message()));
}
