//! A million guarded tasks, all parked at once, then woken and joined.
//!
//! `million [COUNT]`. It needs about 4.4 GB, and Linux 6.13 for more than some 32,000 tasks.

use std::error::Error;
use std::rc::Rc;
use std::time::Instant;
use std::{env, fs};

use cokern::Cx;
use cokern::kernel::{Wait, WaitQueue};

fn main() -> Result<(), Box<dyn Error>> {
    let count = match env::args().nth(1) {
        Some(text) => text.parse().map_err(|_| "usage: million [COUNT]")?,
        None => 1_000_000,
    };
    cokern_epoll::run(move |cx| crowd(cx, count))?
}

fn crowd(cx: &Cx, count: u64) -> Result<(), Box<dyn Error>> {
    let (gate, start) = (Rc::new(WaitQueue::new()), Instant::now());
    let before = [memory("VmRSS")?, memory("VmPTE")?];

    let mut tasks = Vec::new();
    for index in 0..count {
        let gate = Rc::clone(&gate);
        let wait = move |cx: &Cx| gate.wait(cx, &Wait::new("gate")).map(|()| index);
        let task = cx.task().stack_size(16 << 10).spawn(wait);
        tasks.push(task.map_err(|refused| format!("after {index} tasks: {refused}"))?);
    }
    // Every other task runs before this one does again.
    cx.yield_now()?;

    let each = |now: u64, before: u64| now.saturating_sub(before) / count.max(1);
    println!("{} tasks parked after {:.2?}", cx.counters().live - 1, start.elapsed());
    println!("{} bytes resident a task", each(memory("VmRSS")?, before[0]));
    println!("{} bytes of page tables a task", each(memory("VmPTE")?, before[1]));

    let start = Instant::now();
    gate.notify_all();
    for (index, task) in (0..).zip(tasks) {
        assert_eq!(task.join(cx)??, index);
    }
    println!("{count} tasks woken and joined in {:.2?}", start.elapsed());
    Ok(())
}

/// A figure from `/proc/self/status`, in bytes.
fn memory(field: &str) -> Result<u64, Box<dyn Error>> {
    let status = fs::read_to_string("/proc/self/status")?;
    let line = status.lines().find(|line| line.starts_with(field));
    let kibibytes = line.and_then(|line| line.split_whitespace().nth(1)).ok_or("no such field")?;
    Ok(kibibytes.parse::<u64>()? << 10)
}
