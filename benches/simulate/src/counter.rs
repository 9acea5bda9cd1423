//! Tasks that count under a lock. shuttle has no network, so this is what both can run.

use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use cokern::Cx;
use cokern_mock::{Schedule, Simulation};
use harness::{Params, Sample, Stopwatch};
use shuttle::scheduler::RandomScheduler;

const TURNS: u64 = 4;

#[derive(Default)]
struct Checksum {
    runs: AtomicU64,
    sum: AtomicU64,
}

impl Checksum {
    fn add_run(&self, is_right: bool) {
        self.sum.fetch_add(self.runs.fetch_add(1, Relaxed) * u64::from(is_right), Relaxed);
    }
}

pub fn ours(Params { size, operations }: Params) -> Sample {
    let (checksum, stopwatch) = (Checksum::default(), Stopwatch::start());
    let count = move |cx: &Cx| {
        let counter = Rc::new(cokern::sync::Mutex::new(0));
        let add = |counter: Rc<cokern::sync::Mutex<u64>>| {
            move |cx: &Cx| (0..TURNS).for_each(|_| *counter.lock(cx).unwrap() += 1)
        };
        let tasks = Vec::from_iter((0..size).map(|_| cx.spawn(add(Rc::clone(&counter))).unwrap()));
        tasks.into_iter().for_each(|task| task.join(cx).unwrap());
        *counter.lock(cx).unwrap()
    };
    let simulation = Simulation::new().runs(operations).schedule(Schedule::Random);
    simulation.check(|sim| checksum.add_run(sim.join(sim.host("host", count)) == size * TURNS));
    stopwatch.stop(checksum.sum.into_inner())
}

pub fn shuttle(Params { size, operations }: Params) -> Sample {
    let (checksum, stopwatch) = (Arc::new(Checksum::default()), Stopwatch::start());
    let theirs = Arc::clone(&checksum);
    let scheduler = RandomScheduler::new_from_seed(0, operations as usize);
    shuttle::Runner::new(scheduler, shuttle::Config::new()).run(move || {
        let counter = Arc::new(shuttle::sync::Mutex::new(0));
        let add = |counter: Arc<shuttle::sync::Mutex<u64>>| {
            move || (0..TURNS).for_each(|_| *counter.lock().unwrap() += 1)
        };
        let tasks =
            Vec::from_iter((0..size).map(|_| shuttle::thread::spawn(add(Arc::clone(&counter)))));
        tasks.into_iter().for_each(|task| task.join().unwrap());
        theirs.add_run(*counter.lock().unwrap() == size * TURNS);
    });
    stopwatch.stop(checksum.sum.load(Relaxed))
}
