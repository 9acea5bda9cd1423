//! Instruments and small fixtures that routines share.

use std::hint::black_box;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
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

/// Measures the growth of resident memory.
#[derive(Debug)]
pub struct Resident(u64);

impl Resident {
    /// How long a parked task sleeps.
    pub const SLEEP: Duration = Duration::from_secs(3600);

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

/// A number shared by the tasks of one thread. It is `Sync`, for runtimes that demand it, but
/// costs no more than a `Cell`.
#[derive(Debug, Default)]
pub struct Counter(AtomicU64);

impl Counter {
    /// A zero that tasks can share without counting references.
    pub fn leak() -> &'static Self {
        Box::leak(Box::default())
    }

    #[inline]
    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }

    #[inline]
    pub fn set(&self, value: u64) {
        self.0.store(value, Relaxed);
    }

    #[inline]
    pub fn add(&self, amount: u64) {
        self.set(self.get() + amount);
    }
}

/// Durations spread evenly from 60 to 160 seconds, the same sequence in every language.
#[derive(Debug, Default)]
pub struct Timeouts(u64);

impl Timeouts {
    #[inline]
    pub fn draw(&mut self) -> Duration {
        // Knuth's MMIX generator; only its high bits are good.
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        Duration::from_micros(60_000_000 + (((self.0 >> 32) * 100_000_000) >> 32))
    }
}

/// Computes for about a tenth of a millisecond, and returns `index`.
#[inline(never)]
pub fn crunch(index: u64) -> u64 {
    black_box(
        (0..100_000).fold(black_box(index), |state, _| (state ^ state >> 29).wrapping_mul(3)),
    );
    index
}

/// Calls `suspend` from the innermost of three real frames.
#[inline(always)]
pub fn three_frames_down(suspend: impl FnOnce()) {
    frame(|| frame(|| frame(suspend)));
}

#[inline(never)]
fn frame(inner: impl FnOnce()) {
    inner();
    // Keeps the call from becoming a jump.
    black_box(());
}
