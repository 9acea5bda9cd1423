//! The function that every task starts in.

#![allow(unsafe_code)]

use core::alloc::Layout;
use core::ptr::NonNull;

use crate::base::Panic;
use crate::base::unwind::{self, Outcome};
use crate::inspect::State;
use crate::kernel::{Cx, Label, TaskPtr};

/// Hooks that tell a scope of its child's start, panic and end. Other tasks are [`Unsupervised`].
pub(super) trait Supervisor: Copy {
    /// What it needs in the task's area. That is reserved last.
    const RESERVES: Option<Layout> = None;

    /// # Safety
    /// These four are called in this order for one task, each at most once.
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
    unsafe fn ended(self, _: TaskPtr) {}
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
        let task = TaskPtr::from_raw(NonNull::new_unchecked(task.cast()));
        task.header().begin_first_turn(|| task.sum_of_neighbours());
        let (cx, payload) = (Cx::borrowed(task), task.header().payload::<(S, F)>());
        let supervisor = (*payload).0;
        let outcome = unwind::catch(|| (&raw const (*payload).1).read()(&cx));
        if outcome.is_err() {
            supervisor.failed();
        }
        task.header().drop_locals();
        if outcome.is_err() || task.scheduler().has_listener() {
            announce_end(task, outcome.as_ref().err());
        }
        match outcome {
            outcome if !task.is_detached() => task.header().payload::<Outcome<T>>().write(outcome),
            Ok(value) => unwind::discard(value),
            Err(panic) => supervisor.unobserved(task, panic),
        }
        // The destructor of a result may have made new ones.
        task.header().drop_locals();
        supervisor.ended(task);
        task.header().end_turn(|| task.sum_of_neighbours());
        task.finish();
    }
}

#[cold]
fn announce_end(task: TaskPtr, panic: Option<&Panic>) {
    let scheduler = task.scheduler();
    if panic.is_some() {
        scheduler.count_failure();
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
    let label = Label(task.id(), task.header().name());
    task.scheduler().report(format_args!("{label} panicked: {}", panic.message()));
}
