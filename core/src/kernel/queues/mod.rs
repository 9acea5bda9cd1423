//! What decides which task is next. None of it knows the scheduler, and each has a model test.

mod pace;
mod policy;
#[cfg(not(bare_metal))]
mod prefetch;
mod ranked;
mod run_queue;
#[cfg(any(microcontroller, test, fuzzing))]
mod sleep_list;
#[cfg(not(microcontroller))]
mod sleep_set;
mod wait_set;

pub(super) use pace::Pace;
pub use policy::{Call, Policy};
pub use ranked::Ranked;
pub(super) use run_queue::RunQueue;
pub(super) use wait_set::{Change, Entry, WaitSet};
#[cfg(fuzzing)]
pub use {sleep_set::model::check_sleep_set, wait_set::model::check_wait_set};

use super::block::Task;

/// The tasks that have a timer.
#[cfg(microcontroller)]
pub(super) type Sleepers = sleep_list::SleepList<Task>;
#[cfg(not(microcontroller))]
pub(super) type Sleepers = sleep_set::SleepSet<Task, super::block::ByDeadline>;

pub(super) const fn no_sleepers() -> Sleepers {
    #[cfg(microcontroller)]
    return Sleepers::new();
    #[cfg(not(microcontroller))]
    Sleepers::new(super::block::ByDeadline::NEW)
}

#[cfg(test)]
mod models;
