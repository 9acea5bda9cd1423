//! The kernel: control blocks, the sets that they wait in, and the loop that runs them.

// # Folders
//
// Each imports only from those above it, and keeps its fields to itself.
//
//   block/     a task's control block, and what it points to
//   queues/    plain data structures that order tasks
//   sched/     the scheduler: parking, waking, cancelling, the loop
//   blocking/  what a task calls: `Cx`, and the things to wait on
//   embedder/  what the embedder calls: `Kernel`
//
// # A task's states
//
// Each arrow is a method in `sched/` or `block/status.rs`, and nothing else changes the state.
//
//              admit          run_slice, hand_over           finish             retire, release
//   (spawn) ---------> READY ---------------------> RUNNING --------> FINISHED ----------------> (free)
//                      ^   ^                         |   |
//                      |   '--- requeue, give_way ---'   |
//                      |                                 |
//                      '- make_ready - PARKED <- park ---'
//
// A parked task is made ready by its timer, a source, a wait queue, a waker or a cancellation. It then
// checks for itself whether its wait is over. Beside the state, these change independently:
//
//   cancellation  cancel                         for good; calls fail unless the task is shielded
//   regions       enter_region, leave_region     set and restore the deadline and the shield
//   drain         set_awaits_work                a drain that begins makes its deadline pass
//   wakes         note_wake, take_wake           what `Cx::park` and `block_on` wait for
//   trimming      sweep, mark_untrimmed          how long it has been parked
//   handle        detach                         the task will drop its own result
//
// # Glossary
//
//   embedder       the code that owns a `Kernel`, and calls `run` or `step`
//   loop           the code that polls and picks tasks; it runs on the embedder's stack
//   control block  a task's record, `Task`; a `Block` is an unused one
//   area           where a task's name, closure and result lie
//   bind           give a task its stack; mostly *late*, when it first runs
//   trim           give back the pages below a long-parked task's stack pointer
//   sweep          one pass of trimming over the tasks
//   slice          one run of a task, from a switch to it until it parks, yields or ends
//   hand-over      the switch away from a task; a *direct* one goes to the next task, not to the loop
//   round          the slices between two polls
//   stride         the hand-overs and blocking calls between two readings of the clock
//   checkpoint     the start of a blocking call: it may yield, and fails if the task is interrupted
//   region         the code inside a `timeout` or a `shield`
//   interrupted    cancelled, or past a region's deadline; nothing to do with hardware interrupts
//   notify         end a task's wait with success
//   source         something that the poller watches, such as a descriptor
//   external       of a wait: a thread or an interrupt can end it, so it is never a deadlock
//   inbox          the lock-free list through which wakers reach the loop
//   alert          use the poller's waker, to tell an embedder that waits between steps of a ready task
//   user code      any code that is not cokern's: closures, destructors, pollers, wakers, listeners
//
// # Invariants
//
// Safety comments cite these by number.
//
// 1. A `TaskPtr` points to a live control block. That lives until its task has finished, its join
//    handle is gone, and so are its wakers. Only `unsafe` code can get a `TaskPtr`.
// 2. A `TaskPtr` to the calling task is valid only until user code runs. That code may suspend a
//    coroutine that the caller is in, which may be resumed after the task has ended. So the caller
//    looks the task up again afterwards, or runs the code inside `Header::without_suspending`.
// 3. A live task is in exactly one place: `Scheduler::current`, one run queue, a `ReadyTask`, or
//    parked. Unless it is current, its saved context is valid; or it is ready with no stack, and
//    `start` makes that.
// 4. Whatever a parked task has linked into a set (its `Wait`, a waiter, a timer, a source) lives in
//    its frames. It unlinks each before that frame ends, and frames that never end are never freed.
// 5. While a task is in the sleep set, its deadline is its key there, and does not change.
// 6. No user code runs while a list or a set is borrowed, or between waking a task and alerting.
// 7. A scheduler lives as long as any `Handle`, and a kernel with live tasks keeps one for good.
// 8. Other threads touch only an `Inbox`, and a task's `Remote` and its pointer to the inbox.
//    Whoever drops the last reference frees the block, on any thread. A `Probe` reads more, but as a
//    debugger would, through the operating system.
// 9. A mapped stack belongs to one header or one free list. Nothing below a stopped context is in use,
//    unless the task has forbidden trimming.
//
// A file that denies `unsafe` cannot break these through what it can call. But `unsafe` code relies on
// `base/{unwind,usage,critical,shared}.rs`, `queues/{pace,prefetch}.rs` and `stack/mapped/geometry.rs`
// being right, and a `mod.rs` sees the fields of its folder, so here and in `stack/` those hold only
// declarations.

mod block;
mod blocking;
mod embedder;
mod queues;
mod sched;

#[cfg(feature = "std")]
#[doc(hidden)]
pub use block::Claim;
pub(crate) use block::{
    Bounds, Group, Member, Race, TaskPtr, TaskWaker, Waiter, WaiterList, WakeUser,
};
pub use block::{Priority, Wait};
pub use blocking::{Cx, Drained, WaitQueue, Watcher};
pub(crate) use blocking::{Region, Slot, SlotQueue};
#[cfg(feature = "std")]
#[doc(hidden)]
pub use blocking::{SingleWaiter, WaitArray};
pub use embedder::{Dump, Kernel, KernelBuilder, KernelStorage};
#[cfg(feature = "std")]
#[doc(hidden)]
pub use embedder::{Probe, Sample};
#[doc(hidden)]
pub use queues::Ranked;
pub use queues::{Call, Policy};
#[cfg(fuzzing)]
pub use queues::{check_sleep_set, check_wait_set};
pub(crate) use sched::Alerts;
#[doc(hidden)]
pub use sched::Label;
pub use sched::{Budget, Counters, Step, TaskReport, Tasks};
#[cfg(feature = "std")]
#[doc(hidden)]
pub use sched::{ReadyTask, SliceEnd};
