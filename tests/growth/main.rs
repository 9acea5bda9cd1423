//! `growth WORK SIZE` does work whose instructions `.ci/checks/instructions` counts at two sizes.

mod simulated;

use std::time::Duration;

use cokern::{Coroutine, Cx, Instant, Kernel};
use cokern_mock::Mock;

/// Coroutines that resume each other as part of a task, and each make blocking calls.
fn nest(cx: &Cx, depth: usize) {
    (0..20).for_each(|_| cx.checkpoint("nest").unwrap());
    if let Some(below) = depth.checked_sub(1) {
        let own = cx.clone();
        let mut inner = Coroutine::<(), (), ()>::new(move |_, ()| nest(&own, below)).unwrap();
        cx.resume(&mut inner, ()).unwrap();
    }
}

/// Two listings of the tasks that take turns, far apart.
fn list(cx: &Cx, tasks: usize) {
    (0..tasks).for_each(|_| cx.spawn(|_| ()).unwrap().detach());
    assert_eq!(cx.tasks().zip(cx.tasks().skip(tasks / 2)).count(), tasks / 2 + 1);
}

/// Tasks that wake a minute apart, and then all at once, so that sweeps are due all the time.
fn sweep(cx: &Cx, tasks: usize) {
    let minutes = |count| Instant::ZERO + Duration::from_secs(60 * count as u64);
    cx.scope(|scope| {
        for index in 0..tasks {
            let wake = move |cx: &Cx| {
                cx.sleep_until(minutes(index))
                    .and_then(|()| cx.sleep_until(minutes(1 << 20)))
                    .unwrap();
                (0..20).for_each(|_| cx.yield_now().unwrap());
            };
            scope.spawn(wake).unwrap().detach();
        }
    });
}

fn main() {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let (work, size): (fn(&Cx, usize), _) = match &arguments[..] {
        [work, size] if work == "nest" => (nest, size),
        [work, size] if work == "list" => (list, size),
        [work, size] if work == "sweep" => (sweep, size),
        [work, size] => return simulated::run(work, size.parse().unwrap()),
        _ => panic!("usage: growth WORK SIZE"),
    };
    let (mut kernel, size) = (Kernel::new(Mock::new()), size.parse().unwrap());
    let task = kernel.spawn(move |cx| work(cx, size)).unwrap();
    kernel.join(task).unwrap();
}
