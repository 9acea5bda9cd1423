//! Where a task cannot do as a thread does, the program stops and says why.

use crate::program::{Program, library};

fn build(label: &str, first: &str) -> Program {
    let arguments = ["-DON_COKERN", "-Wl,--no-as-needed", first, &library("libcokern_hook.so")];
    Program::build("api/refusals.c", label, &arguments)
}

#[test]
fn each_names_the_call_and_the_task() {
    let program = build("refusals", "-lm");
    program.for_each_case(|case| {
        let expected = match case {
            "lock_within_loader" => "pthread_mutex_lock in task 3 'culprit': a parked task holds",
            "write_lock_between_steps" => "pthread_rwlock_wrlock outside any task: a parked task",
            "lock_between_steps" | "recursive_lock_between_steps" => {
                "pthread_mutex_lock outside any task: a parked task holds"
            }
            "read_between_steps" => "a call of stdio outside any task: a parked task holds",
            "exit_from_shield" => "pthread_exit in task 2 'culprit': it cannot leave",
            "jump_out_of_cokern" => "longjmp outside any task: a signal handler cannot jump",
            _ => panic!("{case} is not known"),
        };
        let said = program.last_words(case);
        assert!(said.starts_with(&format!("cokern: {expected}")), "{case}: {said}");
    });
}

#[test]
fn a_hook_that_is_linked_after_libc_is_refused() {
    let said = build("late", "-lc").last_words("exit_from_shield");
    assert!(said.contains("read outside any task: it is glibc's"), "{said}");
}
