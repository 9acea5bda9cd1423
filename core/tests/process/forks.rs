use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use cokern::stack::Stack;

#[test]
fn a_child_gets_stacks_although_another_thread_was_getting_one() {
    let stop = AtomicBool::new(false);
    let child_gets_a_stack = || {
        let mut status = 0;
        // SAFETY: the child only takes a stack and exits, or dies of the alarm.
        unsafe {
            let child = libc::fork();
            if child == 0 {
                libc::alarm(20);
                libc::_exit(Stack::new(4096).is_err().into());
            }
            libc::waitpid(child, &mut status, 0) == child && status == 0
        }
    };
    Stack::new(4096).unwrap();
    thread::scope(|scope| {
        scope.spawn(|| {
            while !stop.load(Ordering::Relaxed) {
                Stack::new(4096).unwrap();
            }
        });
        let all = (0..100).all(|_| child_gets_a_stack());
        stop.store(true, Ordering::Relaxed);
        assert!(all);
    });
}
