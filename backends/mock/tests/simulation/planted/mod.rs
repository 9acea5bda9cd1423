//! Classic bugs. Each function has the bug unless `fixed`, and none shows in the plain schedule.

mod distributed;
mod protocols;
mod tasks;

use cokern_mock::{Cause, Schedule, Sim, Simulation};

use crate::support::{assert_has, fails};

fn prove(name: &str, cause: Cause, test: fn(&Sim, bool)) {
    let plain = Simulation::new().schedule(Schedule::Exhaustive { reorderings: 0 }).runs(1);
    plain.check(|sim| test(sim, false));

    let report = fails(cause, |sim| test(sim, false));
    assert!(report.to_string().lines().count() <= 50, "{report}");
    let replay = report.replay().unwrap().to_string();
    let again = Simulation::new().replay(&replay).run(|sim| test(sim, false)).unwrap_err();
    assert_eq!((again.message(), again.trace()), (report.message(), report.trace()));

    // The default seeds are not lucky ones.
    let from = |start| Simulation::new().seeds(start..start + 1000).run(|sim| test(sim, false));
    let most = (0..10).map(|block| from(block * 1000).unwrap_err().runs()).max().unwrap();
    let row = format!("| `{name}` | {} | {most} |", report.runs());
    assert_has(include_str!("../../../../../docs/simulation.md"), &row);

    assert_eq!(Simulation::new().regression(&replay).check(|sim| test(sim, true)).runs(), 1000);
}

macro_rules! planted {
    ($($module:ident::$name:ident => $cause:ident,)*) => {$(
        #[test]
        fn $name() {
            prove(stringify!($name), Cause::$cause, $module::$name);
        }
    )*};
}

planted! {
    tasks::lost_wake_up => Deadlock,
    tasks::lock_order => Deadlock,
    tasks::check_then_act => Panic,
    tasks::wait_without_a_loop => Panic,
    tasks::wait_group_added_late => Panic,
    tasks::recursive_read_lock => Deadlock,
    tasks::abandoned_worker => Leak,
    protocols::short_read => Panic,
    protocols::short_write => Panic,
    protocols::timeout_races_reply => Panic,
    protocols::retry_not_idempotent => Panic,
    protocols::reordered_datagrams => Panic,
    protocols::duplicated_datagram => Panic,
    distributed::split_brain => Panic,
    distributed::acknowledged_before_durable => Panic,
    distributed::no_reconnect => NoProgress,
}
