//! What can interrupt a call, and who makes it.

use std::cell::Cell;
use std::iter;
use std::rc::Rc;

use cokern::Instant;
use cokern::kernel::Priority;

/// The task that runs a region's code.
#[derive(Clone, Copy, Debug)]
pub struct Runner {
    pub priority: Priority,
    /// Whether it runs a job of the pool, or is in a scope of one.
    pub in_job: bool,
}

/// A task, a job, a scope or a timeout: whatever can interrupt the calls inside it.
#[derive(Debug)]
pub struct Region {
    pub runner: Runner,
    pub cancelled: Cell<bool>,
    deadline: Instant,
    outer: Option<Rc<Region>>,
}

impl Region {
    /// One that nothing outside it interrupts.
    pub fn root(runner: Runner) -> Rc<Self> {
        Rc::new(Self { runner, cancelled: Cell::new(false), deadline: Instant::NEVER, outer: None })
    }

    pub fn inner(self: &Rc<Self>, runner: Runner, deadline: Instant) -> Rc<Self> {
        let outer = Some(Rc::clone(self));
        Rc::new(Self { runner, cancelled: Cell::new(false), deadline, outer })
    }

    /// When its calls begin to fail.
    pub fn end(&self) -> Instant {
        let regions = iter::successors(Some(self), |region| region.outer.as_deref());
        let end =
            |region: &Self| if region.cancelled.get() { Instant::ZERO } else { region.deadline };
        regions.map(end).fold(Instant::NEVER, Instant::min)
    }
}
