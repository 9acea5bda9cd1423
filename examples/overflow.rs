//! A task recurses for ever. Its guard stops the program, with a message that names it.

use std::hint::black_box;

use cokern::Failure;

fn recurse(depth: u64) -> u64 {
    // `black_box` keeps the compiler from making a loop of it.
    if black_box(true) { black_box(recurse(depth + 1)) + 1 } else { depth }
}

fn main() -> Result<(), Failure> {
    cokern_polling::run(|cx| cx.task().name("runaway").spawn(|_| recurse(0))?.join(cx).map(drop))?
}
