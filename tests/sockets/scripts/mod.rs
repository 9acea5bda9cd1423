//! Seeded random scripts, each of whose calls has to give the same outcome on Linux and in the simulator.

mod files;
mod streams;

use std::fmt::Debug;

/// Says which step is the first to differ, and what led to it.
fn difference<S: Debug>(
    seed: u64,
    script: &[S],
    real: &[String],
    simulated: &[String],
) -> Option<String> {
    let index = (0..script.len()).find(|index| real[*index] != simulated[*index])?;
    let before =
        String::from_iter((0..index).map(|step| format!("\n  {:?}: {}", script[step], real[step])));
    let (step, real, simulated) = (&script[index], &real[index], &simulated[index]);
    Some(format!(
        "seed {seed}:{before}\n  {step:?}: {real} on Linux, and {simulated} in the simulator"
    ))
}
