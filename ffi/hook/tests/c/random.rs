//! Random programs do on tasks only what POSIX allows threads, and print the same digests.
//!
//! `COKERN_SEED=7` replays one seed, and `COKERN_SEED=0..1000` tries more.

use std::ops::Range;
use std::{env, thread};

use crate::differential::HARDENED;
use crate::program::{Program, library};

const SOURCE: &str = "differential/random/main.c";

fn seeds(usual: Range<u64>) -> Range<u64> {
    let Ok(text) = env::var("COKERN_SEED") else { return usual };
    let number = |text: &str| text.parse().expect("COKERN_SEED is a number, or FIRST..END");
    let seeds = match text.split_once("..") {
        Some((first, end)) => number(first)..number(end),
        None => number(&text)..number(&text) + 1,
    };
    assert!(!seeds.is_empty(), "COKERN_SEED names no seed");
    seeds
}

fn compare(label: &str, flags: &[&str], file: &str, usual_seeds: Range<u64>) {
    let seeds = seeds(usual_seeds);
    let flags = [flags, &["-Werror"]].concat();
    let threads = Program::build(SOURCE, &format!("{label}-threads"), &flags);
    let tasks =
        Program::build(SOURCE, label, &[&flags[..], &["-DON_COKERN", &library(file)]].concat());
    threads.for_each_case(|case| {
        for seed in seeds.clone() {
            let (expected, actual) = thread::scope(|scope| {
                let expected = scope.spawn(|| threads.run_seed(case, seed));
                let actual = tasks.run_seed(case, seed);
                (expected.join().unwrap(), actual)
            });
            assert!(!expected.is_empty(), "{case} prints nothing");
            assert!(
                actual == expected,
                "{case}, seed {seed}\non threads:\n{expected}\non tasks:\n{actual}"
            );
        }
    });
}

#[test]
fn plain() {
    compare("plain", &[], "libcokern_hook.so", 0..6);
}

#[test]
fn hardened() {
    compare("hardened", HARDENED, "libcokern_hook.a", 6..12);
}
