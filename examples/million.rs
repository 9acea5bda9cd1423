//! A million guarded tasks, all parked at once, then woken and joined.
//!
//! `million [COUNT]`. It needs about 4.4 GB, and Linux 6.13 for more than some 32,000 tasks.

use std::error::Error;
use std::rc::Rc;
use std::time::Instant;
use std::{env, fs};

use cokern::Cx;
use cokern::kernel::{Wait, WaitQueue};

const MEMORY: [(&str, &str); 2] = [("VmRSS", "resident"), ("VmPTE", "of page tables")];

fn main() -> Result<(), Box<dyn Error>> {
    let count = match env::args().nth(1) {
        Some(text) => text.parse().map_err(|_| "usage: million [COUNT]")?,
        None => 1_000_000,
    };
    cokern_polling::run(move |cx| crowd(cx, count))?
}

fn crowd(cx: &Cx, count: u64) -> Result<(), Box<dyn Error>> {
    let (gate, start) = (Rc::new(WaitQueue::new()), Instant::now());
    let before = MEMORY.map(|(field, _)| memory(field));

    let mut tasks = Vec::new();
    for index in 0..count {
        let gate = Rc::clone(&gate);
        let wait = move |cx: &Cx| gate.wait(cx, &Wait::new("gate")).map(|()| index);
        let task = cx.task().stack_size(16 << 10).spawn(wait);
        tasks.push(task.map_err(|refused| format!("after {index} tasks: {refused}"))?);
    }
    // Every other task runs before this one does again.
    cx.yield_now()?;

    println!("{} tasks parked after {:.2?}", cx.counters().live - 1, start.elapsed());
    for ((field, meaning), before) in MEMORY.into_iter().zip(before) {
        if let Some((now, before)) = memory(field).zip(before) {
            println!("{} bytes {meaning} a task", now.saturating_sub(before) / count.max(1));
        }
    }

    let start = Instant::now();
    gate.notify_all();
    for (index, task) in (0..).zip(tasks) {
        assert_eq!(task.join(cx)??, index);
    }
    println!("{count} tasks woken and joined in {:.2?}", start.elapsed());
    Ok(())
}

/// A figure from `/proc/self/status`, in bytes. Only Linux has them.
fn memory(field: &str) -> Option<u64> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    let line = status.lines().find(|line| line.starts_with(field))?;
    Some(line.split_whitespace().nth(1)?.parse::<u64>().ok()? << 10)
}
