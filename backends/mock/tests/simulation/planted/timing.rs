//! Bugs that need a wrong clock, a pause or a second core.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;

use cokern::{Cx, Instant, Result};
use cokern_mock::{Mock, Sim};
use cokern_os::Runtime;
use cokern_os::sync::Mutex;

use crate::support::{alone, ms};

/// A lease names the date at which it ends, and two hosts each read that on their own clock.
pub(super) fn lease_on_the_wall_clock(sim: &Sim, fixed: bool) {
    let (end, is_held) = (sim.system_time("old") + ms(1_000), Rc::new(Cell::new(true)));
    let has_passed = move |cx: &Cx, margin| match fixed {
        true => cx.now() >= Instant::ZERO + ms(1_000 + margin),
        false => cx.system_time() >= end + ms(margin),
    };
    let wait = move |cx: &Cx, margin| while !has_passed(cx, margin) && cx.sleep(ms(50)).is_ok() {};
    let held = Rc::clone(&is_held);
    sim.host("old", move |cx| (wait(cx, 0), held.set(false)));
    sim.join(sim.host("new", move |cx| wait(cx, 200)));
    assert!(!is_held.get(), "two holders");
}

/// A leader checks its lease, with time to spare, and then writes without a fencing token.
pub(super) fn paused_leader(sim: &Sim, fixed: bool) {
    let newest_term = Rc::new(Cell::new(0));
    let lead = |term: u8, start: u64| {
        let newest_term = Rc::clone(&newest_term);
        move |cx: &Cx| -> Result<()> {
            cx.sleep(ms(start))?;
            while cx.now() + ms(30) < Instant::ZERO + ms(start + 100) {
                cx.sleep(ms(2))?;
                if term >= newest_term.get() || !fixed {
                    assert!(newest_term.replace(term) <= term, "an old leader has written");
                }
                cx.sleep(ms(8))?;
            }
            Ok(())
        }
    };
    sim.host("old", lead(1, 0));
    sim.host("new", lead(2, 100));
    sim.sleep(ms(sim.random(0..100)));
    sim.pause("old");
    sim.sleep(ms(sim.random(0..200)));
    sim.resume("old");
    sim.sleep(ms(200));
}

/// Two cores each read a total under a lock, and store it under the lock again.
pub(super) fn race_between_cores(sim: &Sim, fixed: bool) {
    let total = alone(sim, move |cx| {
        let (runtime, total) =
            (Runtime::builder().start(|| Result::<_>::Ok(Mock::new()))?, Arc::new(Mutex::new(0)));
        let jobs = [0, 1].map(|core| {
            let total = Arc::clone(&total);
            let add = move |cx: &Cx| {
                let before = *total.lock(cx)?;
                total.lock(cx).map(|mut total| *total = if fixed { *total } else { before } + 1)
            };
            runtime.job().core(core).spawn(add).unwrap()
        });
        jobs.into_iter().try_for_each(|job| job.join(cx).unwrap())?;
        Ok(*total.lock(cx)?)
    });
    assert_eq!(total, 2);
}
