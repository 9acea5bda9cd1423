//! Each case prints the same on tasks as on threads.

use std::thread;

use crate::program::{Program, library};

/// Brings in the `_chk` functions and, on a 32-bit target, the 64-bit aliases.
pub(crate) const HARDENED: &[&str] = &[
    "-O2",
    "-U_FORTIFY_SOURCE",
    "-D_FORTIFY_SOURCE=3",
    "-fstack-protector-strong",
    "-D_FILE_OFFSET_BITS=64",
    "-D_TIME_BITS=64",
    "-Wl,-z,now",
];

fn compare(topic: &str, label: &str, flags: &[&str], file: &str) {
    let source = format!("differential/{topic}.c");
    let threads = Program::build(&source, &format!("{label}-threads"), flags);
    let tasks = Program::build(&source, label, &[flags, &["-DON_COKERN", &library(file)]].concat());
    threads.for_each_case(|case| {
        let (expected, actual) = thread::scope(|scope| {
            let expected = scope.spawn(|| threads.run(case));
            let actual = tasks.run(case);
            (expected.join().unwrap(), actual)
        });
        assert!(!expected.is_empty(), "{case} prints nothing");
        assert!(
            actual == expected,
            "{case}, {label}\non threads:\n{expected}\non tasks:\n{actual}"
        );
    });
}

macro_rules! topics {
    ($($topic:ident),*) => {$(
        #[test]
        fn $topic() {
            thread::scope(|scope| {
                scope.spawn(|| compare(stringify!($topic), "plain", &[], "libcokern_hook.so"));
                compare(stringify!($topic), "hardened", HARDENED, "libcokern_hook.a");
            });
        }
    )*};
}
topics!(
    conversations,
    crowds,
    descriptors,
    epoll,
    exclusion,
    exits,
    files,
    futexes,
    locks,
    numbers,
    ownership,
    refusals,
    resolver,
    stacks,
    standard,
    streams,
    threads,
    transfers,
    waits
);
