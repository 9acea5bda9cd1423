//! Bugs between the tasks of one host.

use std::cell::Cell;
use std::rc::Rc;

use cokern::Result;
use cokern::sync::{Condvar, Mutex, RwLock, Semaphore, WaitGroup};
use cokern_mock::Sim;

use crate::support::{alone, ms, together};

/// The flag is checked, the lock let go, and only then does the task wait.
pub(super) fn lost_wake_up(sim: &Sim, fixed: bool) {
    alone(sim, move |cx| {
        let (ready, changed) = (Mutex::new(false), Condvar::new());
        together(cx, 2, |cx, index| {
            if index == 1 {
                *ready.lock(cx)? = true;
                changed.notify_one();
            } else if fixed {
                drop(changed.wait_while(cx, ready.lock(cx)?, |ready| !*ready)?);
            } else if !*ready.lock(cx)? {
                drop(changed.wait(cx, ready.lock(cx)?)?);
            }
            Ok(())
        });
        Ok(())
    });
}

/// Two transfers lock their accounts in opposite orders.
pub(super) fn lock_order(sim: &Sim, fixed: bool) {
    alone(sim, move |cx| {
        let accounts = [Mutex::new(()), Mutex::new(())];
        together(cx, 2, |cx, from| {
            let first = if fixed { 0 } else { from };
            let _first = accounts[first].lock(cx)?;
            accounts[1 - first].lock(cx).map(drop)
        });
        Ok(())
    });
}

/// The balance is checked under one hold of the lock, and spent under another.
pub(super) fn check_then_act(sim: &Sim, fixed: bool) {
    let left = alone(sim, move |cx| {
        let balance = Mutex::new(100);
        together(cx, 2, |cx, _| {
            let mut held = balance.lock(cx)?;
            if *held >= 70 {
                if !fixed {
                    drop(held);
                    held = balance.lock(cx)?;
                }
                *held -= 70;
            }
            Ok(())
        });
        Ok(balance.into_inner())
    });
    assert_eq!(left, 30);
}

/// A consumer trusts a notification, but another has taken the item first.
pub(super) fn wait_without_a_loop(sim: &Sim, fixed: bool) {
    alone(sim, move |cx| {
        let (items, added) = (Mutex::new(Vec::new()), Condvar::new());
        together(cx, 4, |cx, index| {
            let mut items = items.lock(cx)?;
            if index < 2 {
                while items.is_empty() {
                    items = added.wait(cx, items)?;
                    if !fixed {
                        break;
                    }
                }
                items.pop().expect("an item");
            } else {
                items.push(index);
                added.notify_one();
            }
            Ok(())
        });
        Ok(())
    });
}

/// The worker counts itself in, so the wait can be over before it has started.
pub(super) fn wait_group_added_late(sim: &Sim, fixed: bool) {
    alone(sim, move |cx| {
        let (group, done) = (WaitGroup::new(), Cell::new(false));
        group.add(usize::from(fixed));
        together(cx, 2, |cx, index| {
            if index == 0 {
                group.add(usize::from(!fixed));
                cx.sleep(ms(1))?;
                done.set(true);
                group.done();
            } else {
                group.wait(cx)?;
                assert!(done.get());
            }
            Ok(())
        });
        Ok(())
    });
}

/// A reader locks again, and a writer has queued up in between.
pub(super) fn recursive_read_lock(sim: &Sim, fixed: bool) {
    alone(sim, move |cx| {
        let table = RwLock::new(0);
        together(cx, 2, |cx, index| {
            if index == 1 {
                return table.write(cx).map(drop);
            }
            let _outer = if fixed { None } else { Some(table.read(cx)?) };
            table.read(cx).map(drop)
        });
        Ok(())
    });
}

/// After a timeout nobody takes the worker's result, and it waits for ever to hand it over.
pub(super) fn abandoned_worker(sim: &Sim, fixed: bool) {
    let work = ms(sim.random(1..12));
    alone(sim, move |cx| {
        let handshake = Rc::new([Semaphore::new(0), Semaphore::new(0)]);
        let theirs = Rc::clone(&handshake);
        let worker = cx.spawn(move |cx| -> Result<()> {
            cx.sleep(work)?;
            theirs[0].add_permits(1);
            theirs[1].acquire(cx).map(drop)
        })?;
        match cx.timeout(ms(10), || handshake[0].acquire(cx)) {
            Ok(_) => handshake[1].add_permits(1),
            Err(_) if fixed => worker.cancel(),
            Err(_) => {}
        }
        Ok(())
    });
}
