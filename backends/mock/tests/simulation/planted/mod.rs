//! Classic bugs. Each function has the bug unless `fixed`, and none shows in the plain schedule.

mod distributed;
mod protocols;
mod storage;
mod tasks;
mod timing;

use cokern_mock::{Cause, Schedule, Sim, Simulation};

use crate::support::fails;

/// A name and a replay string on each line, as the first release has saved them.
const VERSION_1: &str = include_str!("version-1.txt");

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
    assert_eq!(Simulation::new().regression(&replay).check(|sim| test(sim, true)).runs(), 1000);

    if let Some((_, old)) =
        VERSION_1.lines().filter_map(|line| line.split_once(' ')).find(|line| line.0 == name)
    {
        let again = Simulation::new().regression(old).run(|sim| test(sim, false)).unwrap_err();
        assert_eq!(
            (again.cause(), again.runs()),
            (cause, 0),
            "the string of version 1 no longer fails"
        );
    }
    assert!(
        include_str!("../../../../../docs/checking.md").contains(&row),
        "the manual lacks {row}"
    );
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
    storage::acknowledged_before_sync => Panic,
    storage::rename_before_sync => Panic,
    storage::no_directory_sync => Panic,
    storage::torn_tail => Panic,
    storage::retried_failed_sync => Panic,
    timing::lease_on_the_wall_clock => Panic,
    timing::paused_leader => Panic,
    timing::race_between_cores => Panic,
}
