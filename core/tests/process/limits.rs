use std::time::Duration;

use cokern::{Budget, Cx, Error, Kernel};
use cokern_mock::Mock;

use crate::linux::{filter_syscall, has_guard_markers, status_bytes, without_guard_markers};
use crate::overflow::{RUNAWAY, assert_aborts_with, recurse, run_among_others};
use crate::support::{in_child, passes_in_child};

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
        let kept = kernel.spawn(Cx::yield_now).unwrap();
        kernel.step(Budget::slices(1)).unwrap();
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
        kernel.join(kept).unwrap().unwrap();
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
        cokern::stack::use_plain_guards();
        let mut stacks: Vec<_> = (0..300).map(|_| new_stack().unwrap()).collect();
        filter_syscall(libc::SYS_mprotect, Some(0), libc::SECCOMP_RET_ERRNO | libc::ENOMEM as u32);
        stacks.extend(std::iter::from_fn(|| new_stack().ok()));
        let count = stacks.len();
        // Every other one, so that no mapping goes.
        let mut kept = Vec::from_iter(stacks.into_iter().step_by(2).skip(2));
        kept.extend(std::iter::from_fn(|| new_stack().ok()));
        assert!(kept.len().abs_diff(count) <= 4, "{} of {count}", kept.len());
    });
}

#[test]
fn a_guard_that_is_refused_at_the_first_run_names_the_task() {
    let ending = in_child(|| {
        let mut kernel = Kernel::new(Mock::new());
        kernel.task().name("late").spawn(|_| ()).unwrap().detach();
        without_guard_markers(libc::EINVAL);
        filter_syscall(libc::SYS_mprotect, Some(0), libc::SECCOMP_RET_ERRNO | libc::ENOMEM as u32);
        kernel.run().unwrap();
    });
    if has_guard_markers() {
        assert!(ending.stderr.contains("task 'late' cannot start"), "{}", ending.stderr);
        assert_eq!(ending.signal, Some(libc::SIGABRT));
    } else {
        // A plain guard is made before the spawn succeeds.
        assert_eq!(ending.code, Some(crate::support::SUCCESS));
    }
}

#[test]
fn a_few_tasks_take_little_address_space_whatever_their_sizes() {
    passes_in_child(|| {
        let mut kernel = Kernel::new(Mock::new());
        let start = status_bytes("VmSize");
        for size in (64..224).step_by(4) {
            kernel.task().stack_size(size << 10).spawn(Cx::yield_now).unwrap().detach();
        }
        kernel.step(Budget::slices(40)).unwrap();
        // With the widest guards, 40 such stacks take 46 MiB.
        let most = if cfg!(target_arch = "riscv64") { 50 << 20 } else { 16 << 20 };
        assert!(status_bytes("VmSize") < start + most);
    });
}

#[test]
fn plain_guards_can_be_asked_for() {
    let guards = || {
        let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
        maps.lines().filter(|line| line.contains(" ---p ")).count()
    };
    passes_in_child(|| {
        cokern::stack::use_plain_guards();
        let start = guards();
        let _stacks =
            Vec::from_iter((0..100).map(|_| cokern::stack::Stack::new(16 << 10).unwrap()));
        assert!(guards() >= start + 100);
    });
}

#[test]
fn guards_hold_without_markers() {
    let ending = in_child(|| {
        without_guard_markers(libc::EINVAL);
        run_among_others(|_| recurse(0));
    });
    assert_aborts_with(ending, RUNAWAY);
}

#[test]
fn guards_hold_where_markers_only_pretend() {
    let ending = in_child(|| {
        without_guard_markers(0);
        run_among_others(|_| recurse(0));
    });
    assert_aborts_with(ending, RUNAWAY);
}
