//! What real programs cost in the simulator. It needs `redis-server`.

use std::hint::black_box;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, fs};

use cokern_examples::{login, race};
use cokern_mock::Simulation;
use cokern_process::Processes;

const CALLS: u32 = 200_000;
const SAMPLES: usize = 5;
/// The unit of the times in `/proc/self/stat`.
const TICK: Duration = Duration::from_millis(10);

/// That of this process and of the children that it has reaped.
fn processor_time() -> Duration {
    let status = fs::read_to_string("/proc/self/stat").expect("Linux has it");
    let fields = status.rsplit(") ").next().unwrap_or_default().split(' ');
    TICK * fields.skip(11).take(4).map(|ticks| ticks.parse::<u32>().expect("a number")).sum()
}

/// Prints the median time for one of the `count` operations that `work` makes, and the range.
fn measure(name: &str, count: u32, work: impl Fn()) {
    let samples = [(); SAMPLES].map(|()| {
        let (start, used) = (Instant::now(), processor_time());
        work();
        [start.elapsed() / count, (processor_time() - used) / count]
    });
    let [wall, processor] = [0, 1].map(|kind| {
        let mut times = samples.map(|sample| sample[kind]);
        times.sort();
        format!("{:.1?} ({:.1?} to {:.1?})", times[SAMPLES / 2], times[0], times[SAMPLES - 1])
    });
    let load = fs::read_to_string("/proc/loadavg").expect("Linux has it");
    println!("{name}: wall {wall}, processor {processor}, load {:.4}", load);
}

/// Runs this program as a host, `runs` times, with an argument that says which call to repeat.
fn run_own(runs: u32, call: &str) {
    Simulation::new().runs(runs.into()).step_limit(u64::MAX).check(|sim| {
        let mut command = Command::new(env::current_exe().expect("Linux has it"));
        command.arg(call);
        assert!(sim.process("host", command).wait().success());
    });
}

fn main() {
    match env::args().nth(1).as_deref() {
        Some("getpid") => return (0..CALLS).for_each(|_| _ = black_box(std::process::id())),
        Some("clock_gettime") => return (0..CALLS).for_each(|_| _ = black_box(Instant::now())),
        Some(_) => return,
        None => {}
    }
    measure("getpid", CALLS, || run_own(1, "getpid"));
    measure("clock_gettime", CALLS, || run_own(1, "clock_gettime"));
    measure("a run of a program that exits at once", 100, || run_own(100, "nothing"));
    measure("a run of the login scenario with Redis", 40, || {
        Simulation::new().runs(40).check(|sim| race::with_real_redis(sim, login::set_if_new));
    });
    measure("an idle minute of Redis", 4, || {
        Simulation::new().runs(4).check(|sim| {
            sim.process("store", Command::new("redis-server"));
            sim.sleep(Duration::from_secs(60));
        });
    });
}
