//! The C API's own cases, which check themselves.

use crate::program::{Program, library};

fn check(topic: &str) {
    let program = Program::build(
        &format!("api/{topic}.c"),
        "api",
        &["-DON_COKERN", &library("libcokern_hook.so")],
    );
    program.for_each_case(|case| assert_eq!(program.run(case), "", "{case}"));
}

#[test]
fn giving_up() {
    check("giving_up");
}

#[test]
fn ownership() {
    check("ownership");
}

#[test]
fn stacks() {
    check("stacks");
}

#[test]
fn tasks() {
    check("tasks");
}

#[test]
fn toolkit() {
    check("toolkit");
}
