//! The instruments with which routines measure themselves.

use std::time::{Duration, Instant};

/// What one run reports.
#[derive(Clone, Copy, Debug)]
pub struct Sample {
    /// Nanoseconds or bytes, for all operations together.
    pub quantity: u64,
    /// Evidence that the work was done, which the driver checks.
    pub checksum: u64,
}

/// Times a region.
#[derive(Debug)]
pub struct Stopwatch(Instant);

impl Stopwatch {
    pub fn start() -> Self {
        Self(Instant::now())
    }

    pub fn stop(&self, checksum: u64) -> Sample {
        Sample { quantity: self.0.elapsed().as_nanos() as u64, checksum }
    }
}

/// Measures the processor time of all the process's threads, system time included.
#[cfg(unix)]
#[derive(Debug)]
pub struct ProcessorTime(u64);

#[cfg(unix)]
impl ProcessorTime {
    pub fn start() -> Self {
        Self(processor_nanoseconds())
    }

    pub fn stop(&self, checksum: u64) -> Sample {
        Sample { quantity: processor_nanoseconds() - self.0, checksum }
    }
}

#[cfg(unix)]
fn processor_nanoseconds() -> u64 {
    use rustix::time::{ClockId, clock_gettime};
    let time = clock_gettime(ClockId::ProcessCPUTime);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

/// Measures the growth of resident memory.
#[derive(Debug)]
pub struct Resident(u64);

impl Resident {
    /// How long a parked task sleeps.
    pub const SLEEP: Duration = Duration::from_secs(3600);
    /// How long the tasks of [`Routine::IdleAfterDeep`](crate::Routine::IdleAfterDeep) are left.
    pub const IDLE: Duration = Duration::from_secs(12);

    pub fn start() -> Self {
        Self(resident_bytes())
    }

    pub fn stop(&self, checksum: u64) -> Sample {
        Sample { quantity: resident_bytes() - self.0, checksum }
    }
}

fn resident_bytes() -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").expect("/proc is mounted");
    let field = status.split_whitespace().skip_while(|word| *word != "VmRSS:").nth(1);
    field.and_then(|kib| kib.parse::<u64>().ok()).expect("the status has a resident size") * 1024
}
