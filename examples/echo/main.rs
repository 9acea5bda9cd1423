//! An echo server: `echo ADDR [--cores N] [--backend epoll|uring|polling]`.

use std::process::ExitCode;

use cokern_examples::{echo::echo, launch};

fn main() -> ExitCode {
    launch::main("echo", |_, stream| echo(stream, &mut [0; 16 * 1024]))
}
