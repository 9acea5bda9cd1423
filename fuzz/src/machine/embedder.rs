//! The embedder's part: making the kernel, stepping it, and judging it whenever it is at rest.

use std::cell::RefCell;
use std::rc::Rc;

use cokern::inspect::{Listener, State, Subject};
use cokern::kernel::Step;
use cokern::poller::Source;
use cokern::{Budget, Cx, Instant, Kernel, Poller, channel};
use cokern_mock::Mock;

use super::Machine;
use super::pool::Jobs;
use super::tasks::ending;
use crate::model::{Call, Model};
use crate::program::{Program, SOURCES};

/// Tells the model who is ready and who runs. The priorities are the model's own.
struct TurnListener(Rc<RefCell<Model>>);

impl Listener for TurnListener {
    fn transition(&self, subject: Subject<'_>, state: State<'_>) {
        let (mut model, task) = (self.0.borrow_mut(), subject.id.unwrap().as_u64());
        let priority = model.priorities.get(&task).copied().unwrap_or_default();
        match state {
            State::Ready => model.turns.waiting.arrive(priority, task),
            State::Running => model.turns.serve(priority, task),
            _ => {}
        }
    }
}

impl Machine {
    /// A kernel with the program's settings. `mock` is, or is behind, `poller`.
    pub fn new<P: Poller + 'static>(
        poller: P,
        mock: &Mock,
        honest: bool,
        program: &Program,
    ) -> (Rc<Self>, Kernel<P>) {
        let capacities = program.capacities.map(|capacity| usize::from(capacity % 4));
        let model = Rc::<RefCell<Model>>::default();
        (model.borrow_mut().channels.iter_mut().zip(capacities))
            .for_each(|(channel, size)| channel.capacity = size);
        let mut builder = Kernel::builder(poller);
        if program.listens {
            builder = builder.listener(Rc::new(TurnListener(Rc::clone(&model))));
        }
        let kernel = builder.build();
        let slices = program.slices.map(|count| Budget::slices(1 + usize::from(count % 4)));
        let machine = Self {
            mock: mock.clone(),
            honest,
            channels: capacities.map(channel::bounded),
            locks: Default::default(),
            handles: RefCell::default(),
            jobs: Jobs::new(kernel.cx(), &model, &program.pool),
            wakers: Default::default(),
            budget: slices.unwrap_or_default(),
            model,
        };
        (Rc::new(machine), kernel)
    }

    /// Spawns the program's tasks.
    pub fn start(self: &Rc<Self>, cx: &Cx, program: &Program) {
        program.tasks.iter().for_each(|task| self.spawn(cx, task));
    }

    pub fn budget(&self) -> Budget {
        self.budget
    }

    /// Runs until nothing more can happen, closes the kernel, and demands that every task ends.
    pub fn finish<P: Poller>(&self, mut kernel: Kernel<P>) {
        self.run_dry(&mut kernel);
        let mut model = self.model();
        model.closed = true;
        model.tasks.iter().for_each(|(region, _)| region.cancelled.set(true));
        model.pool.cancel_all();
        drop(model);
        kernel.close();
        assert!(self.run_dry(&mut kernel).is_finished(), "left over:\n{}", kernel.cx().dump());
        for (index, handle) in self.handles.take().into_iter().enumerate() {
            let result = Rc::into_inner(handle).unwrap().try_join().unwrap();
            assert_eq!(Some(ending(result)), self.model().tasks[index].1);
        }
        self.collect_jobs();
        drop(kernel);
        // A waker may outlive its task and its kernel.
        self.wakers.iter().flat_map(RefCell::take).for_each(|(_, waker)| waker.wake());
    }

    fn run_dry<P: Poller>(&self, kernel: &mut Kernel<P>) -> Step {
        loop {
            let before = kernel.cx().counters().switches;
            let step = kernel.step(self.budget).unwrap();
            if step.has_ready() || kernel.cx().counters().switches != before {
                continue;
            }
            if self.honest {
                self.check_at_rest(step);
            }
            let Some(next) = step.next_deadline() else { return step };
            self.mock.advance(next - self.mock.now());
        }
    }

    fn check_at_rest(&self, step: Step) {
        let (model, now) = (self.model.borrow(), self.mock.now());
        let (next, reported) =
            (model.check_blocked(now), step.next_deadline().unwrap_or(Instant::NEVER));
        assert!(model.arrivals.is_empty() && model.turns.waiting.is_empty(), "a turn was lost");
        let idle_workers = self.jobs.check_at_rest(&model, now, reported);
        assert!(
            reported == next || reported < next && self.jobs.may_retire_at(now, reported),
            "the next deadline is {reported:?} in place of {next:?}"
        );
        for (expected, (_, receiver)) in model.channels.iter().zip(&self.channels) {
            assert_eq!(receiver.len(), expected.held());
        }
        for source in 0..SOURCES {
            let watched = !self.mock.watched(Source(source as u64)).is_empty();
            assert_eq!(watched, model.pending(&Call::Wait(source)) > 0);
        }
        let finished = model.calls.is_empty() && idle_workers == 0;
        let stuck = !finished && reported == Instant::NEVER && !model.waits_for_outside();
        assert_eq!((step.is_finished(), step.is_deadlocked()), (finished, stuck));
    }
}
