//! All the threads of a run: which have something to report, and which one is running.

use std::cell::{Cell, RefCell};
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::rc::Rc;

use cokern::machine::SimulatedRun;
use cokern::{Cx, Instant};

use super::process::Process;
use super::thread::{Purpose, Thread};
use crate::simulation::world::World;

/// How many steps each task may take to end, once the run is over.
const STEPS_TO_END: usize = 1_000;

pub(super) struct Threads {
    world: Rc<World>,
    /// By index in the world. The test, and a thread that has ended, have `None`.
    all: RefCell<Vec<Option<Rc<Thread>>>>,
    /// An entry counts only while it is its thread's `due`.
    timers: RefCell<BinaryHeap<Reverse<(Instant, usize)>>>,
    /// The threads to collect from, besides those whose waker has been used.
    woken: RefCell<Vec<usize>>,
    running: Cell<Option<Cx>>,
}

impl Threads {
    pub(super) fn new(world: Rc<World>) -> Self {
        let mut all = Vec::with_capacity(8);
        all.push(None);
        let (timers, woken, running) = Default::default();
        Self { world, all: RefCell::new(all), timers, woken, running }
    }

    pub(super) fn add(
        &self,
        process: Rc<Process>,
        number: u32,
        purpose: Purpose<'_>,
    ) -> Rc<Thread> {
        self.world.state.borrow_mut().add_thread();
        let thread = Rc::new(Thread::new(process, self.all.borrow().len(), number, purpose));
        self.all.borrow_mut().push(Some(Rc::clone(&thread)));
        thread
    }

    #[inline]
    pub(super) fn get(&self, index: usize) -> Option<Rc<Thread>> {
        self.all.borrow().get(index)?.clone()
    }

    /// Drops a thread, which runs the tasks that it still has.
    pub(super) fn remove(&self, index: usize) {
        let thread = self.all.borrow_mut().get_mut(index).and_then(Option::take);
        if let Some(thread) = thread {
            self.running_on(thread.identity(), || drop(thread));
        }
    }

    /// The kernel whose task is running.
    pub(super) fn running(&self) -> Option<Cx> {
        let running = self.running.take();
        self.running.set(running.clone());
        running
    }

    #[inline]
    fn running_on<T>(&self, (cx, host): (Cx, Rc<str>), run: impl FnOnce() -> T) -> T {
        let (outer, outer_host) =
            (self.running.replace(Some(cx)), SimulatedRun::replace_host(Some(host)));
        let value = run();
        SimulatedRun::replace_host(outer_host);
        self.running.set(outer);
        value
    }

    /// Has the run's loop collect from a thread before it picks a task.
    pub(super) fn wake(&self, index: usize) {
        self.woken.borrow_mut().push(index);
        self.world.request_return_to_loop();
    }

    /// Adds the newly ready tasks of all threads to the world's queue, the oldest thread's first.
    #[inline]
    pub(super) fn collect(&self) {
        while self.world.wakes.any() || !self.woken.borrow().is_empty() {
            let mut woken = self.woken.take();
            self.world.wakes.take(&mut woken);
            woken.sort_unstable();
            woken.dedup();
            for thread in woken.drain(..).filter_map(|index| self.get(index)) {
                if !thread.hooks.process.is_dead() {
                    self.collect_from(&thread);
                    self.remove_if_done(thread);
                }
            }
            woken.append(&mut self.woken.borrow_mut());
            self.woken.replace(woken);
        }
    }

    #[inline]
    fn collect_from(&self, thread: &Thread) {
        let due = thread.collect();
        if thread.due.replace(due) != due && due != Instant::NEVER {
            self.timers.borrow_mut().push(Reverse((due, thread.hooks.index)));
        }
    }

    /// A process keeps its first thread, and a core for as long as that has a driver.
    #[inline]
    fn remove_if_done(&self, thread: Rc<Thread>) {
        let (process, index) = (&thread.hooks.process, thread.hooks.index);
        if index != process.first_thread
            && thread.live_tasks() == 0
            && thread.hooks.driver.borrow().is_none()
        {
            process.other_threads.borrow_mut().remove(&index);
            drop(thread);
            self.remove(index);
        }
    }

    /// Runs one task, and then each task that `World::on_call` picks to follow it.
    #[inline]
    pub(super) fn run_tasks(&self) {
        let state = || self.world.state.borrow_mut();
        let mut next = state().pick(self.world.now.get());
        while let Some(task) = next {
            let index = state().ready.thread_of(task);
            let lent = state().take_lent(task);
            let (lent, thread) = lent.zip(self.get(index)).expect("a ready task has a kernel");
            let has_ended = self.running_on(thread.identity(), || thread.run(lent));
            self.collect_from(&thread);
            if has_ended {
                self.remove_if_done(thread);
            }
            next = state().decided.take();
        }
    }

    /// When the next timer of any thread is due.
    #[inline]
    pub(super) fn next_timer(&self) -> Instant {
        let (mut timers, all) = (self.timers.borrow_mut(), self.all.borrow());
        while let Some(&Reverse((time, index))) = timers.peek() {
            if all[index].as_ref().is_some_and(|thread| thread.due.get() == time) {
                return time;
            }
            timers.pop();
        }
        Instant::NEVER
    }

    #[inline]
    pub(super) fn wake_sleepers(&self, now: Instant) {
        while self.next_timer() <= now
            && let Some(Reverse((_, index))) = self.timers.borrow_mut().pop()
        {
            self.get(index).inspect(|thread| thread.due.set(Instant::NEVER));
            self.woken.borrow_mut().push(index);
        }
    }

    /// Once the run is over, ends the tasks of a dead process, and drops its threads. They take turns,
    /// since a task may wait for another thread's.
    pub(super) fn end(&self, process: &Process) {
        let threads = Vec::from_iter(process.threads());
        let live: usize = threads.iter().map(|thread| thread.live_tasks()).sum();
        if live > 0 {
            threads.iter().for_each(|thread| thread.leave_world());
            let (mut left, mut has_run) = (STEPS_TO_END * live, true);
            while std::mem::take(&mut has_run) {
                for thread in &threads {
                    for _ in 0..thread.live_tasks().min(left) {
                        if !self.running_on(thread.identity(), || thread.step_alone()) {
                            break;
                        }
                        (left, has_run) = (left - 1, true);
                    }
                }
            }
        }
        let indices = Vec::from_iter(threads.into_iter().map(|thread| thread.hooks.index));
        indices.into_iter().for_each(|index| self.remove(index));
    }

    pub(super) fn next_index(&self) -> usize {
        self.all.borrow().len()
    }
}
