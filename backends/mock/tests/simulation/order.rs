//! With no reorderings, tasks run in a real kernel's order.

use std::cell::RefCell;

use cokern::kernel::Priority;
use cokern::sync::{Mutex, Semaphore};
use cokern::{Cx, Kernel};
use cokern_mock::{Mock, Schedule, Simulation};

use crate::support::{alone, ms};

struct Shared {
    log: RefCell<Vec<u64>>,
    lock: Mutex<()>,
    permits: Semaphore,
}

/// Takes a few random steps, and logs each. A real kernel also yields after so many calls without a
/// wait, at a point that the simulator treats as a reordering, so the programs are short.
fn task(cx: &Cx, shared: &Shared, seed: u64, depth: u32) {
    let mut rng = fastrand::Rng::with_seed(seed);
    for _ in 0..3 {
        shared.log.borrow_mut().push(seed);
        match rng.u8(if depth == 0 {
            0..1
        } else if depth == 1 {
            0..5
        } else {
            1..5
        }) {
            0 => cx.scope(|scope| {
                for _ in 0..3 - depth {
                    let priority = *rng
                        .choice(&[
                            Priority::Low,
                            Priority::Normal,
                            Priority::Normal,
                            Priority::High,
                        ])
                        .unwrap();
                    let seed = rng.u64(..);
                    let child = move |cx: &Cx| task(cx, shared, seed, depth + 1);
                    cx.task().priority(priority).spawn_scoped(scope, child).unwrap().detach();
                }
            }),
            1 => cx.yield_now().unwrap(),
            2 => cx.sleep(ms(rng.u64(1..3))).unwrap(),
            3 => shared.lock.lock(cx).and_then(|_held| cx.yield_now()).unwrap(),
            _ => shared.permits.acquire(cx).and_then(|_held| cx.sleep(ms(1))).unwrap(),
        }
    }
}

fn program(cx: &Cx, seed: u64) -> Vec<u64> {
    let shared =
        Shared { log: RefCell::default(), lock: Mutex::new(()), permits: Semaphore::new(2) };
    task(cx, &shared, seed, 0);
    shared.log.into_inner()
}

#[test]
fn random_programs_with_priorities_run_as_on_a_real_kernel() {
    for seed in 0..300 {
        let mut kernel = Kernel::new(Mock::new());
        let real = kernel.spawn(move |cx| program(cx, seed)).unwrap();
        let real = kernel.join(real).unwrap();
        let plain = Simulation::new().schedule(Schedule::Exhaustive { reorderings: 0 });
        let compare =
            |sim: &_| assert_eq!(alone(sim, move |cx| Ok(program(cx, seed))), real, "seed {seed}");
        assert_eq!(plain.run(compare).unwrap().runs(), 1);
    }
}
