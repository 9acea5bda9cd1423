//! The end of a run: finding the tasks that have leaked, and dropping all that is left.

use std::rc::Rc;
use std::time::Duration;

use cokern::Instant;

use super::cluster::{Cluster, Failed};
use super::process::Process;
use super::stuck;
use crate::simulation::world::Cause;

/// How long tasks get to end once the test has returned: by themselves, and again once cancelled.
const GRACE_TIME: Duration = Duration::from_secs(60);
const GRACE_STEPS: u64 = 10_000;
/// A thread cannot be cancelled, so the call that blocks it is made to fail, up to this many times.
const INTERRUPTIONS: usize = 16;

impl Cluster {
    /// Runs the hosts until no task is ready and none of `processes` is `lingering`, or until the grace
    /// is over. Returns those that still are.
    fn settle(
        &self,
        processes: &[Rc<Process>],
        lingering: fn(&Process) -> bool,
    ) -> Result<Vec<Rc<Process>>, Failed> {
        let threads = || processes.iter().flat_map(|process| process.threads());
        let live: usize = threads().map(|thread| thread.live_tasks()).sum();
        if live == 0 {
            return Ok(Vec::new());
        }
        // The search goes on from the last one that it found, or it would take quadratic time.
        let (last_step, mut last) = (self.steps() + GRACE_STEPS + 10 * live as u64, 0);
        self.advance(self.world.now.get() + GRACE_TIME, last_step, &mut |has_ready| {
            let mut all = (last..processes.len()).chain(0..last);
            !has_ready
                && all
                    .find(|index| lingering(&processes[*index]))
                    .map(|found| last = found)
                    .is_none()
        })?;
        if let Some(thread) = threads().find(|thread| stuck::has_wait_cycle(thread)) {
            let process = Rc::clone(&thread.hooks.process);
            return Err(self.fail(
                Cause::Deadlock,
                "deadlock: tasks wait for each other:",
                &[process],
            ));
        }
        Ok(processes.iter().filter(|process| lingering(process)).cloned().collect())
    }

    fn check_no_leak(&self, lingering: &[Rc<Process>], complaint: &str) -> Result<(), Failed> {
        if lingering.is_empty() {
            Ok(())
        } else {
            Err(self.fail(Cause::Leak, complaint, lingering))
        }
    }

    fn forget_servers(&self) {
        let count = self.hosts.borrow().len();
        (0..count).for_each(|host| self.set_server(host, None));
    }

    /// After the test has returned: checks for leaked tasks, and shuts the hosts down.
    pub(super) fn finish(&self) -> Result<(), Failed> {
        self.forget_servers();
        self.stop_faults();
        let processes = self.processes();
        let with_orphans =
            self.settle(&processes, |process| process.main_ended.get() && process.has_tasks())?;
        self.check_no_leak(&with_orphans, "leaked tasks outlive their host's function:")?;
        for process in &processes {
            process.is_closing.set(true);
            process
                .threads()
                .filter(|thread| thread.live_tasks() > 0)
                .for_each(|thread| thread.close(Instant::NEVER));
        }
        let mut left = self.settle(&processes, Process::has_tasks)?;
        for _ in 0..INTERRUPTIONS {
            if left.iter().filter(|process| process.interrupt_threads()).count() == 0 {
                break;
            }
            left = self.settle(&left, Process::has_tasks)?;
        }
        self.check_no_leak(&left, "leaked tasks did not end when they were cancelled:")
    }

    /// Ends the remaining tasks, those of crashed hosts too. They may hold clones of the `Sim`, which
    /// would leak as `Rc` cycles.
    pub(super) fn clear(&self) {
        self.forget_servers();
        let mut processes = self.dead.take();
        processes.extend(self.hosts.borrow_mut().iter_mut().filter_map(|host| host.process.take()));
        processes.iter().for_each(|process| process.mark_dead());
        for process in processes {
            process.interrupt_threads();
            self.threads.end(&process);
        }
    }
}
