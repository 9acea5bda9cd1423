//! The Chrome trace-event format: a process for each host, and a thread for each task.

use std::collections::BTreeMap;
use std::io::{self, Write};

use serde_json::{Value, json};

use super::{Role, Step, Trace};

/// The width at which a step is drawn, in nanoseconds. Steps take no virtual time, and would
/// otherwise overlap.
const STEP_WIDTH: u64 = 10_000;

impl Trace {
    /// Writes the trace as Chrome trace-event JSON, which Perfetto shows as a timeline.
    ///
    /// Steps at one virtual time are laid side by side, 10 µs each; `args.time` has the exact time.
    ///
    /// # Errors
    /// Those of `writer`.
    pub fn write_chrome(&self, writer: impl Write) -> io::Result<()> {
        let (mut hosts, mut tasks) = (BTreeMap::new(), BTreeMap::new());
        let mut events: Vec<Value> = Vec::new();
        // For each task that waits: the event of its wait, and when that began.
        let mut waiting = BTreeMap::<usize, (usize, u64)>::new();
        let mut free_from = 0_u64;
        for step in &self.steps {
            let (next_host, next_task) = (hosts.len() + 1, tasks.len() + 1);
            let pid = *hosts.entry(&step.host).or_insert_with(|| {
                let name = if step.host.is_empty() { "simulation" } else { &step.host };
                events.push(label("process_name", next_host, 0, name));
                next_host
            });
            let tid = *tasks.entry((pid, &step.task)).or_insert_with(|| {
                events.push(label("thread_name", pid, next_task, &step.task));
                next_task
            });
            let start = free_from.max(step.time.as_nanos());
            free_from = start.saturating_add(STEP_WIDTH);
            if let Some((event, since)) = waiting.remove(&tid) {
                events[event]["dur"] = microseconds(start - since).into();
            }
            if step.waits {
                waiting.insert(tid, (events.len(), start));
            }
            events.push(slice(step, pid, tid, start));
        }
        for (event, since) in waiting.into_values() {
            events[event]["dur"] = microseconds(free_from - since).into();
        }
        let mut writer = io::BufWriter::new(writer);
        serde_json::to_writer(&mut writer, &json!({ "traceEvents": events }))?;
        writer.flush()
    }
}

fn microseconds(nanoseconds: u64) -> f64 {
    nanoseconds as f64 / 1000.0
}

fn label(what: &str, pid: usize, tid: usize, name: &str) -> Value {
    json!({ "ph": "M", "name": what, "pid": pid, "tid": tid, "args": { "name": name } })
}

fn slice(step: &Step, pid: usize, tid: usize, start: u64) -> Value {
    let (category, prefix) = match step.role {
        _ if step.waits => ("wait", "waits in "),
        Role::Notable => ("event", ""),
        Role::Call | Role::Effect | Role::Edge | Role::Quiet => ("call", ""),
    };
    json!({
        "ph": "X",
        "cat": category,
        "name": format!("{prefix}{}", step.operation),
        "pid": pid,
        "tid": tid,
        "ts": microseconds(start),
        "dur": microseconds(STEP_WIDTH),
        "args": { "time": format!("{:?}", step.time), "detail": step.detail, "location": step.place() },
    })
}
