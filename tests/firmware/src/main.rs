//! The firmware suite. One boot runs the test that the command line names; `list` names them all.
//!
//! There is no allocator, so the image would not link if anything allocated.

#![no_std]
#![no_main]

mod board;
mod harness;
#[cfg(all(clippy, board = "mps2-an505"))]
mod manual;
mod sweep;
mod tests;

#[cfg(target_arch = "arm")]
use cortex_m_rt::entry;
#[cfg(target_arch = "riscv32")]
use riscv_rt::entry;
use semihosting::{println, process};

#[entry]
fn main() -> ! {
    if let Some(test) = chosen_test() {
        board::init();
        test();
        harness::returned();
    }
    process::exit(0)
}

/// Apart, so that its buffer is off the stack while the test runs.
#[inline(never)]
fn chosen_test() -> Option<fn()> {
    let arguments = semihosting::experimental::env::args::<160>().unwrap();
    let wanted = (&arguments).next().unwrap().unwrap();
    let mut tests = tests::MODULES
        .iter()
        .copied()
        .flatten()
        .map(|&(path, test)| (path.trim_start_matches("suite::tests::"), test));
    if wanted == "list" {
        tests.for_each(|(name, _)| println!("{name}"));
        return None;
    }
    Some(tests.find(|(name, _)| *name == wanted).expect("no such test").1)
}
