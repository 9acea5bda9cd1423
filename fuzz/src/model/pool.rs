//! The jobs of the pool, and who may be let in.

use std::collections::BTreeMap;
use std::rc::Rc;

use cokern::{Error, Result};

use super::{Ending, Region, Turns};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    Queued,
    Running,
    Ended(Ending),
}

#[derive(Debug)]
pub struct Job {
    pub region: Rc<Region>,
    pub stage: Stage,
}

/// A submit that has not returned. It may have been decided at any moment since it began.
#[derive(Debug)]
struct Offer {
    most_capacity: usize,
    saw_open: bool,
    saw_closed: bool,
}

/// Offers and jobs go by the tick at which they were offered.
#[derive(Debug, Default)]
pub struct Pool {
    pub capacity: usize,
    pub closed: bool,
    pub max_waiting: usize,
    pub jobs: BTreeMap<u64, Job>,
    pub unfinished: usize,
    /// How often the last unfinished job has finished.
    pub drains: usize,
    /// Panics of jobs that the handler has yet to get.
    pub unhandled_panics: usize,
    offers: BTreeMap<u64, Offer>,
    queue: Turns,
}

impl Pool {
    pub fn configure(&mut self, capacity: usize, closed: bool) {
        (self.capacity, self.closed) = (capacity, closed);
        for offer in self.offers.values_mut() {
            offer.most_capacity = offer.most_capacity.max(capacity);
            offer.saw_open |= !closed;
            offer.saw_closed |= closed;
        }
    }

    pub fn offer(&mut self, id: u64) {
        let (most_capacity, closed) = (self.capacity, self.closed);
        self.offers.insert(id, Offer { most_capacity, saw_open: !closed, saw_closed: closed });
    }

    pub fn accepted(&mut self, id: u64, region: Rc<Region>) {
        let offer = self.offers.remove(&id).unwrap();
        assert!(offer.saw_open, "a closed pool took a job");
        assert!(self.unfinished < offer.most_capacity, "a full pool took a job");
        self.unfinished += 1;
        self.queue.waiting.arrive(region.runner.priority, id);
        self.jobs.insert(id, Job { region, stage: Stage::Queued });
    }

    /// Returns `error` unless the state of the pool alone explains it.
    pub fn refused(&mut self, id: u64, error: Error, may_wait: bool) -> Result<()> {
        let offer = self.offers.remove(&id).unwrap();
        // The other submitters may have been let in, and not yet have returned.
        let full = !self.closed && self.unfinished + self.offers.len() >= self.capacity;
        let explained = match error {
            Error::Closed => offer.saw_closed,
            Error::WouldBlock => full && !may_wait,
            Error::Full => full && may_wait && self.offers.len() >= self.max_waiting,
            _ => false,
        };
        if explained { Ok(()) } else { Err(error) }
    }

    /// A worker has taken the job, to run it or else to drop it.
    pub fn taken(&mut self, id: u64, runs: bool) {
        let job = self.jobs.get_mut(&id).expect("a refused job was run");
        assert_eq!(job.stage, Stage::Queued, "a job was taken twice");
        assert_eq!(runs, !job.region.cancelled.get(), "a job runs unless it was cancelled");
        job.stage = Stage::Running;
        self.queue.serve(job.region.runner.priority, id);
    }

    pub fn ended(&mut self, id: u64, ending: Ending) {
        self.jobs.get_mut(&id).unwrap().stage = Stage::Ended(ending);
        self.unfinished -= 1;
        self.drains += usize::from(self.unfinished == 0);
        self.unhandled_panics += usize::from(ending == Ending::Panicked);
    }

    pub fn ending(&self, id: u64) -> Option<Ending> {
        if let Stage::Ended(ending) = self.jobs[&id].stage { Some(ending) } else { None }
    }

    pub fn cancel_all(&self) {
        self.jobs.values().for_each(|job| job.region.cancelled.set(true));
    }

    /// With no task ready, checks that no job is held up. Returns the number of submitters.
    pub fn check_at_rest(&self) -> usize {
        assert!(self.queue.waiting.is_empty(), "a job was let in and has not started");
        assert_eq!(self.unhandled_panics, 0, "the handler missed a panic");
        assert!(self.offers.len() <= self.max_waiting, "too many submitters wait");
        self.offers.len()
    }
}
