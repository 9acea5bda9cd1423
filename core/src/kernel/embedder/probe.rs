//! Seeing from another thread which task a kernel is running, at no cost to its switches.

use core::num::NonZeroUsize;
use core::ptr;
use std::string::String;
use std::vec::Vec;

use super::Kernel;
use crate::inspect::TaskId;
use crate::kernel::block::Task;
use crate::kernel::queues::Pace;
use crate::kernel::sched::Scheduler;
use crate::stack::Header;

/// The address of a kernel's state. It keeps nothing alive.
#[derive(Clone, Copy, Debug)]
pub struct Probe(usize);

/// What a kernel was doing. Two are equal only if the task has made no blocking call in between.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sample {
    /// The running task.
    pub task: TaskId,
    /// Its name.
    pub name: String,
    progress: [Vec<u8>; 3],
}

impl<P> Kernel<P> {
    /// For another thread to sample it with.
    #[doc(hidden)]
    pub fn probe(&self) -> Probe {
        Probe(ptr::from_ref(self.cx().scheduler()).expose_provenance())
    }
}

impl Probe {
    /// `None` unless a task is running. Only a sample that repeats can be trusted.
    ///
    /// `read` copies so many bytes from an address as a debugger would: the memory may be changing,
    /// or be unmapped.
    pub fn sample(self, read: impl Fn(usize, usize) -> Option<Vec<u8>>) -> Option<Sample> {
        let word = |address| {
            Some(usize::from_ne_bytes(read(address, size_of::<usize>())?.try_into().ok()?))
        };
        let [current, switches, polls, pace] = Scheduler::OFFSETS.map(|offset| self.0 + offset);
        let task = NonZeroUsize::new(word(current)?)?.get();
        let [header, id] = Task::OFFSETS.map(|offset| task.wrapping_add(offset));
        let name = Header::name_at(header, word, &read)?;
        Some(Sample {
            task: TaskId(NonZeroUsize::new(word(id)?)?),
            name: String::from_utf8_lossy(&name).into_owned(),
            progress: [
                read(switches, size_of::<usize>())?,
                read(polls, size_of::<usize>())?,
                read(pace, size_of::<Pace>())?,
            ],
        })
    }
}
