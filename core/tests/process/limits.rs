use std::time::Duration;

use cokern::{Cx, Error, Kernel};
use cokern_mock::Mock;

use crate::support::{filter_syscall, passes_in_child, status_bytes, without_guard_markers};

/// Spawns until that fails, ends the tasks, and lets their stacks go back.
fn exhaust(kernel: &mut Kernel<Mock>) -> (usize, Error) {
    let refusal = (0..).find_map(|count| Some((count, kernel.spawn(|_| ()).err()?.error))).unwrap();
    kernel.run().unwrap();
    let later = kernel.spawn(|cx| cx.sleep(Duration::from_secs(1))).unwrap();
    kernel.join(later).unwrap().unwrap();
    refusal
}

#[test]
fn running_out_of_address_space_is_an_error_that_leaks_nothing() {
    passes_in_child(|| {
        let mut kernel = Kernel::new(Mock::new());
        let most = (status_bytes("VmSize") + (100 << 20)) as _;
        let limit = libc::rlimit { rlim_cur: most, rlim_max: most };
        // SAFETY: the pointer is to a local.
        assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_AS, &limit) }, 0);
        let (first, error) = exhaust(&mut kernel);
        assert!(first > 200 && error == Error::OutOfMemory, "{first} {error}");
        for _ in 0..5 {
            assert!(exhaust(&mut kernel).0.abs_diff(first) < 10);
        }
        // Unused stacks of one size do not stand in the way of another.
        (0..first - 10).for_each(|_| drop(kernel.spawn(|_| ()).unwrap()));
        kernel.run().unwrap();
        assert!(kernel.task().stack_size(80 << 20).spawn(|_| ()).is_ok());
    });
}

#[test]
fn a_guard_that_fails_is_an_error_that_names_the_limit() {
    passes_in_child(|| {
        let mut kernel = Kernel::new(Mock::new());
        let kept = kernel.spawn(|_| ()).unwrap();
        let before = status_bytes("VmSize");
        // What Linux before 6.13 does once `vm.max_map_count` is reached.
        without_guard_markers(libc::EINVAL);
        filter_syscall(libc::SYS_mprotect, Some(0), libc::SECCOMP_RET_ERRNO | libc::ENOMEM as u32);
        for size in [cokern::stack::DEFAULT_SIZE, 1 << 20].repeat(100) {
            let error = kernel.task().stack_size(size).spawn(|_| ()).unwrap_err().error;
            assert!(
                error == Error::TooManyMappings && error.to_string().contains("vm.max_map_count")
            );
        }
        assert!(status_bytes("VmSize") < before + (1 << 20));
        kernel.join(kept).unwrap();
        assert!(kernel.spawn(|_| ()).is_ok());
    });
}

#[test]
fn crossing_a_segments_edge_in_a_loop_makes_no_system_call() {
    passes_in_child(|| {
        let cross =
            |cx: &Cx, size| cx.maybe_grow(usize::MAX, size, || cx.yield_now()).unwrap().unwrap();
        let mut kernel = Kernel::new(Mock::new());
        let task = kernel.spawn(move |cx| {
            cross(cx, 1 << 20);
            cross(cx, 8 << 20);
            for number in
                [libc::SYS_madvise, libc::SYS_munmap, libc::SYS_mprotect, libc::SYS_sigaltstack]
            {
                filter_syscall(number, None, libc::SECCOMP_RET_KILL_PROCESS);
            }
            [1 << 20, 8 << 20].into_iter().cycle().take(10_000).for_each(|size| cross(cx, size));
            // SAFETY: it has no requirements. An orderly exit would unmap things.
            unsafe { libc::_exit(crate::support::SUCCESS) }
        });
        kernel.join(task.unwrap()).unwrap();
    });
}

#[test]
fn freed_stacks_are_reused_when_no_more_can_be_guarded() {
    passes_in_child(|| {
        let new_stack = || cokern::stack::Stack::new(16 << 10);
        // One full mapping, and one with room for stacks that have no guard yet.
        let mut stacks: Vec<_> = (0..300).map(|_| new_stack().unwrap()).collect();
        without_guard_markers(libc::EINVAL);
        filter_syscall(libc::SYS_mprotect, Some(0), libc::SECCOMP_RET_ERRNO | libc::ENOMEM as u32);
        stacks.drain(..200);
        stacks.extend(std::iter::from_fn(|| new_stack().ok()));
        assert_eq!(stacks.len(), 300);
    });
}
