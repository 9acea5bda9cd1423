//! An HTTP/1.1 server that greets: `hello_http ADDR [--cores N] [--backend epoll|uring|polling]`.

use std::process::ExitCode;

use cokern_examples::{hello_http, launch};

fn main() -> ExitCode {
    launch::main("hello_http", hello_http::converse)
}
