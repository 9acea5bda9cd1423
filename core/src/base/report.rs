//! Telling the user of a fault that no call can return.

use core::fmt;

/// Writes a line to standard error or, in a simulation, to its trace. Without `std` there is nowhere
/// to write it.
pub fn report(_message: fmt::Arguments<'_>) {
    #[cfg(feature = "std")]
    if let Some(run) = super::SimulatedRun::current() {
        (run.report)(_message);
    } else {
        // `eprint!`, which tests capture, panics if it cannot write.
        super::unwind::discard(super::unwind::catch(|| {
            // In one piece, so that the lines of two threads do not mix.
            let line = std::format!("cokern: {}\n", std::format!("{_message}").trim_end());
            std::eprint!("{line}");
        }));
    }
}
