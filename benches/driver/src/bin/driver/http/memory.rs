//! The memory of another process, from `/proc`.

use std::fs::read_to_string;

use anyhow::{Context, Result};

pub struct Memory {
    /// Resident pages and page tables.
    pub bytes: f64,
    pub threads: f64,
}

impl Memory {
    pub fn of(process: u32) -> Result<Self> {
        let status = read_to_string(format!("/proc/{process}/status"))?;
        // It counts the pages, whereas `VmRSS` can lag behind by many.
        let resident = field(&read_to_string(format!("/proc/{process}/smaps_rollup"))?, "Rss:")?;
        let bytes = (resident + field(&status, "VmPTE:")?) * 1024.0;
        Ok(Self { bytes, threads: field(&status, "Threads:")? })
    }
}

/// The size of one thread's stack in Linux, which gives only the machine's total.
pub fn kernel_stack_bytes() -> Result<f64> {
    stack_bytes(&read_to_string("/proc/meminfo")?, &read_to_string("/proc/loadavg")?)
}

fn stack_bytes(meminfo: &str, loadavg: &str) -> Result<f64> {
    let threads = loadavg.split_once('/').and_then(|(_, rest)| rest.split(' ').next());
    let threads: f64 = threads.context("/proc/loadavg has no count of threads")?.parse()?;
    // The size is a power of two, and the total includes some stacks that are not yet freed.
    Ok((field(meminfo, "KernelStack:")? * 1024.0 / threads).log2().round().exp2())
}

fn field(text: &str, label: &str) -> Result<f64> {
    let word = text.split_whitespace().skip_while(|word| *word != label).nth(1);
    Ok(word.with_context(|| format!("/proc has no `{label}`"))?.parse()?)
}

#[test]
fn a_kernel_stack_is_the_total_over_all_threads() {
    let loadavg = "0.53 0.59 1.50 2/175 4242\n";
    assert_eq!(stack_bytes("Slab: 9 kB\nKernelStack:  2904 kB\n", loadavg).unwrap(), 16384.0);
    assert!(stack_bytes("Slab: 9 kB\n", loadavg).is_err());
}
